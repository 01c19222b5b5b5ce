"""The code of a plan's statements: `body(given_buffers, sizes, scratch, team)` says whether one failed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched, groupby
from typing import Any

from fwdgraph.compiler.cpu.emit.scope import Scope, internal_function, laid_out
from fwdgraph.compiler.cpu.emit.sharing import FIRST_ROW, STOP_ROW, emit_parallel, emit_tiles
from fwdgraph.compiler.cpu.emit.sizes import full_tile, names_in
from fwdgraph.compiler.cpu.emit.values import BYTE, INT32, POINTER, Code, Index, Value
from fwdgraph.compiler.kernels import Kernel, can_fail, flops_of
from fwdgraph.compiler.plan import FULL_TILE, Call, Check, For, If, Parallel, Plan, Statement, While, leaves
from fwdgraph.compiler.schedules import Schedule
from fwdgraph.ir.arrays import BOOL, FLOAT64, INT64
from fwdgraph.ir.sizes import Size, evaluate

_CALLS_IN_PLACE, _CALLS_PER_FUNCTION = 20, 100  # LLVM takes more than linear time over a long function


def nanoseconds(code: Code) -> Value:
    """Python's clock, which needs no GIL."""
    now = code.stack(INT64)
    code.call("PyTime_PerfCounterRaw", INT32, now)
    return now.load(INT64)


class Statements:
    """With `timed`, each call adds its nanoseconds and its FLOPs to two words of the array "timings"."""

    def __init__(self, plan: Plan, kernel_names: Mapping[tuple[Kernel, Schedule], str], timed: bool) -> None:
        self._plan, self._kernel_names = plan, kernel_names
        self._timed = {id(call): number for number, call in enumerate(leaves(plan.body)) if timed}

    def emit(self, module: Any) -> None:
        code, plan = internal_function(module, "body", [POINTER] * 4), self._plan
        given, size_array, scratch, team = code.arguments
        given_sizes = {name: size_array.at(at, INT64).load(INT64) for at, name in enumerate(plan.sizes)}
        sizes = {**given_sizes, FULL_TILE: full_tile(plan, code, given_sizes)}
        buffers = code.array_of(list(laid_out(scratch, plan.scratch, sizes)), POINTER)
        self._statements(plan.body, Scope(code, plan, team, given, buffers, sizes))
        code.finish(code.constant(False, BOOL))

    def _statements(self, statements: Sequence[Statement], scope: Scope) -> None:
        for are_calls, run in groupby(statements, lambda statement: isinstance(statement, Call)):
            members: list[Any] = list(run)
            if are_calls and len(members) == len(statements) <= _CALLS_IN_PLACE:
                self._calls(members, scope)
                continue
            for calls in batched(members, _CALLS_PER_FUNCTION, strict=False) if are_calls else ():
                with scope.new_function("calls") as inner:
                    self._calls(calls, inner)
                scope.call(inner.code)
            for statement in () if are_calls else members:
                self._control(statement, scope)

    def _control(self, statement: Statement, scope: Scope) -> None:
        code = scope.code
        match statement:
            case Check(margins):
                for margin in margins:
                    _check(margin, scope)
            case For(sharing=None):
                self._steps(statement, 0, scope.size(statement.extent), scope)
            case For(extent=rows, sharing=sharing) if sharing:
                whole = scope.knowing({FIRST_ROW: 0, STOP_ROW: scope.size(rows)})
                with whole.new_function("tiles") as inner:
                    self._steps(statement, inner.sizes[FIRST_ROW], inner.sizes[STOP_ROW], inner)
                emit_tiles(sharing, inner.code, whole, self._calls)
            case If(flag, expected, body):
                with code.when(scope.pointer(flag).load(BYTE).to(BOOL).equals(expected)):
                    self._statements(body, scope)
            case While(flag, patience, body):
                for steps in code.count_while(lambda: scope.pointer(flag).load(BYTE).to(BOOL)):
                    self._statements(body, scope)
                    with code.when(((steps + 1) & patience - 1).equals(0), likely=False):
                        scope.fail_if(code.call("interrupted", BOOL))
            case Parallel():
                with scope.new_function("parallel") as inner:
                    emit_parallel(statement, inner, self._calls)
                scope.call(inner.code)

    def _steps(self, loop: For, first: Index, stop: Value, scope: Scope) -> None:
        step = scope.size(loop.step)
        for start in scope.code.range(first, stop, step):
            part = {loop.length: scope.code.smaller(stop - start, step)} if loop.length else {}
            self._statements(loop.body, scope.knowing({loop.start: start, **part}))

    def _calls(self, calls: Sequence[Call], scope: Scope) -> None:
        for call in calls:
            pointers = list(map(scope.pointer, call.addresses))
            sizes = (scope.sizes[name] for name in names_in(call.kernel))
            with self._timing(call, scope):
                failed = scope.code.call(
                    self._kernel_names[call.kernel, call.schedule], BOOL, *pointers, *sizes
                )
            if can_fail(call.kernel):
                scope.fail_if(failed)

    @contextmanager
    def _timing(self, call: Call, scope: Scope) -> Iterator[None]:
        if id(call) not in self._timed:
            yield
            return
        start = nanoseconds(scope.code)
        yield
        amounts = nanoseconds(scope.code) - start, scope.size(flops_of(call.kernel))
        for at, amount in enumerate(amounts, 2 * self._timed[id(call)]):
            word = scope.code.data("timings").at(at, INT64)
            word.store(word.load(INT64) + amount)


def _check(margin: Size, scope: Scope) -> None:
    largest = evaluate(  # a size that wrapped around could pass for one that fits
        margin,
        lambda name: scope.sizes[name].to(FLOAT64),
        lambda number: scope.code.constant(abs(number), FLOAT64),
        lambda numerator, divisor: numerator + divisor,
    )
    scope.fail_if(~(largest < 2.0**63))
    scope.fail_if(scope.size(margin) < 0)
