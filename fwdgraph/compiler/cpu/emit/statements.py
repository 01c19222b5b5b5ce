"""The code of a plan's statements. Each of these functions says whether it failed.

    body(given_buffers, sizes, scratch, team)
    piece(arguments, number, local_memory)        one piece of a `Parallel`

A team is null, or else starts with a function that runs pieces: see runtime/pool_code.py.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, groupby
from typing import Any, NamedTuple

from fwdgraph.compiler.cpu.emit.cursor import size_of
from fwdgraph.compiler.cpu.emit.sizes import Sizes, full_tile, names_in
from fwdgraph.compiler.cpu.emit.values import BYTE, INT32, POINTER, Code, Index, Value, divided
from fwdgraph.compiler.kernels import Kernel, can_fail, flops_of
from fwdgraph.compiler.plan import (
    ALIGNMENT,
    FULL_TILE,
    Address,
    Call,
    Check,
    For,
    If,
    Parallel,
    Plan,
    Role,
    Statement,
    While,
)
from fwdgraph.compiler.schedules import Schedule
from fwdgraph.ir.arrays import BOOL, FLOAT64, INT64
from fwdgraph.ir.sizes import Size, evaluate

_CALLS_PER_FUNCTION = 100  # LLVM takes more than linear time over a long function


def internal_function(module: Any, name: str, parameters: list[Any]) -> Code:
    """A function that says whether it failed."""
    code = Code(module, name, BOOL, parameters)
    code.function.linkage = "internal"
    code.function.attributes.add("noinline")
    return code


def nanoseconds(code: Code) -> Value:
    """Python's clock, which needs no GIL."""
    now = code.stack(INT64)
    code.call("PyTime_PerfCounterRaw", INT32, now)
    return now.load(INT64)


class _Scope(NamedTuple):
    """What the statements in one function can reach."""

    given: Value  # a table of addresses, as is `scratch`
    scratch: Value
    sizes: Sizes
    local: Sequence[Value] = ()

    def knowing(self, sizes: Sizes) -> _Scope:
        return self._replace(sizes={**self.sizes, **sizes})


def _laid_out(start: Value, buffers: Sequence[Size], sizes: Sizes) -> Iterator[Value]:
    address = start.at(-start.as_number() & (ALIGNMENT - 1))
    for size in buffers:
        yield address
        address = address.at((size_of(size, sizes) + (ALIGNMENT - 1)) & -ALIGNMENT)


class Statements:
    """With `timed`, each call adds its nanoseconds and its FLOPs to a pair of words in the array "timings"."""

    def __init__(
        self, module: Any, plan: Plan, kernel_names: Mapping[tuple[Kernel, Schedule], str], timed: bool
    ) -> None:
        self._module, self._plan, self._kernel_names, self._timed = module, plan, kernel_names, timed
        self._places = {buffer: at for at, buffer in enumerate(plan.given_buffers)}
        self._code = internal_function(module, "body", [POINTER] * 4)
        self._failure, self._call_numbers = self._code.constant(True, BOOL), count()

    def emit(self) -> None:
        code, plan = self._code, self._plan
        given, size_array, scratch, _ = code.arguments
        given_sizes = {name: size_array.at(at, INT64).load(INT64) for at, name in enumerate(plan.sizes)}
        sizes = {**given_sizes, FULL_TILE: full_tile(plan, code, given_sizes)}
        buffers = code.array_of(list(_laid_out(scratch, plan.scratch, sizes)), POINTER)
        self._statements(plan.body, _Scope(given, buffers, sizes))
        code.finish(code.constant(False, BOOL))

    def _statements(self, statements: Sequence[Statement], scope: _Scope) -> None:
        for are_calls, run in groupby(statements, lambda statement: isinstance(statement, Call)):
            members: list[Any] = list(run)
            if are_calls:
                for start in range(0, len(members), _CALLS_PER_FUNCTION):
                    self._calls(members[start : start + _CALLS_PER_FUNCTION], scope)
            else:
                for statement in members:
                    self._control(statement, scope)

    def _check(self, margin: Size, sizes: Sizes) -> None:
        largest = evaluate(  # a size that wrapped around could pass for one that fits
            margin,
            lambda name: sizes[name].to(FLOAT64),
            lambda number: self._code.constant(abs(number), FLOAT64),
            lambda numerator, divisor: numerator + divisor,
        )
        self._code.return_unless(largest < 2.0**63, self._failure)
        self._code.return_unless(self._code.index(size_of(margin, sizes)) >= 0, self._failure)

    def _control(self, statement: Statement, scope: _Scope) -> None:
        code = self._code
        match statement:
            case Check(margins):
                for margin in margins:
                    self._check(margin, scope.sizes)
            case For(extent, step, start, length, body):
                stop, stride = size_of(extent, scope.sizes), size_of(step, scope.sizes)
                for first in code.range(0, stop, stride):
                    part = {length: code.index(code.smaller(stop - first, stride))} if length else {}
                    self._statements(body, scope.knowing({start: code.index(first), **part}))
            case If(flag, expected, body):
                with code.when(self._flag(flag, scope).equals(expected)):
                    self._statements(body, scope)
            case While(flag, patience, body):
                for steps in code.count_while(lambda: self._flag(flag, scope)):
                    self._statements(body, scope)
                    with code.when(((steps + 1) & patience - 1).equals(0), likely=False):
                        code.return_unless(~code.call("interrupted", BOOL), self._failure)
            case Parallel():
                self._in_function(scope, lambda inner, own: self._parallel(statement, inner, own))

    def _flag(self, address: Address, scope: _Scope) -> Value:
        return self._pointer(address, scope).load(BYTE).to(BOOL)

    def _pointer(self, address: Address, scope: _Scope) -> Value:
        buffer, offset = address
        if buffer.role is Role.LOCAL:
            start = scope.local[buffer.number]
        elif buffer.role is Role.SCRATCH:
            start = scope.scratch.at(buffer.number, POINTER).load(POINTER)
        else:
            start = scope.given.at(self._places[buffer], POINTER).load(POINTER)
        return start.at(size_of(offset, scope.sizes))

    def _in_function(self, scope: _Scope, write: Any) -> None:
        """Call a new function, whose code comes from `write(code, scope)`. Its first argument is the team."""
        name = self._module.get_unique_name("part")
        code = internal_function(self._module, name, [POINTER] * 3 + [INT64] * len(scope.sizes))
        _, given, scratch, *sizes = code.arguments
        write(code, _Scope(given, scratch, dict(zip(scope.sizes, sizes))))
        code.finish(code.constant(False, BOOL))
        team = self._code.arguments[-1]
        failed = self._code.call(name, BOOL, team, scope.given, scope.scratch, *scope.sizes.values())
        self._code.return_unless(~failed, self._failure)

    def _calls(self, calls: Sequence[Call], scope: _Scope) -> None:
        self._in_function(scope, lambda code, own: self._call_each(calls, code, own))

    def _call_each(self, calls: Sequence[Call], code: Code, scope: _Scope) -> None:
        for kernel, schedule, addresses in calls:
            pointers = [self._pointer(address, scope) for address in addresses]
            needed = (scope.sizes[each] for each in names_in(kernel))
            with self._timing(kernel, code, scope.sizes):
                failed = code.call(self._kernel_names[kernel, schedule], BOOL, *pointers, *needed)
            if can_fail(kernel):
                code.return_unless(~failed, failed)

    @contextmanager
    def _timing(self, kernel: Kernel, code: Code, sizes: Sizes) -> Iterator[None]:
        if not self._timed:
            yield
            return
        start, first = nanoseconds(code), 2 * next(self._call_numbers)
        yield
        for at, amount in enumerate([nanoseconds(code) - start, size_of(flops_of(kernel), sizes)], first):
            word = code.data("timings").at(at, INT64)
            word.store(word.load(INT64) + amount)

    def _parallel(self, parallel: Parallel, code: Code, scope: _Scope) -> None:
        piece, team = self._piece(parallel, list(scope.sizes)), code.arguments[0]
        arguments = code.array_of([scope.given, scope.scratch, *scope.sizes.values()], INT64)
        pieces = code.index(1)
        for cut in parallel.cuts:
            pieces = pieces * _part_count(cut.extent, cut.step, scope.sizes)
        local = scope.scratch.at(len(self._plan.scratch) - 1, POINTER).load(POINTER)
        with code.when(~team.equals(None) & (pieces > 1)):
            local_bytes = code.index(size_of(parallel.local_bytes, scope.sizes))
            share = team.load(POINTER)
            code.finish(share.call_address(BOOL, team, piece.address, arguments, pieces, local, local_bytes))
        for number in code.range(0, pieces):
            code.return_unless(~code.call(piece.function.name, BOOL, arguments, number, local), self._failure)

    def _piece(self, parallel: Parallel, names: list[Any]) -> Code:
        code = internal_function(
            self._module, self._module.get_unique_name("piece"), [POINTER, INT64, POINTER]
        )
        arguments, number, local = code.arguments
        given, scratch = (arguments.at(at, INT64).load(POINTER) for at in range(2))
        sizes = {name: arguments.at(at, INT64).load(INT64) for at, name in enumerate(names, 2)}
        for extent, step, start, length in reversed(parallel.cuts):
            parts = _part_count(extent, step, sizes)
            outer = code.index(divided(number, parts))
            sizes[start], number = (number - outer * parts) * step, outer
            if not isinstance(length, int):
                sizes[length] = code.index(code.smaller(size_of(extent, sizes) - sizes[start], step))
        self._call_each(
            parallel.body, code, _Scope(given, scratch, sizes, list(_laid_out(local, parallel.local, sizes)))
        )
        code.finish(code.constant(False, BOOL))
        return code


def _part_count(extent: Size, step: int, sizes: Sizes) -> Index:
    return divided(size_of(extent, sizes) + (step - 1), step)
