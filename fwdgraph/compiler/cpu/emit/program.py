"""The functions that run a plan. They use the C calling convention and nothing of Python.

int32_t run(void *const *given_buffers, const int64_t *sizes, void *scratch);     0 on success
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from fwdgraph.compiler.cpu.emit.cursor import Frame, size_of
from fwdgraph.compiler.cpu.emit.gemm import emit_dense_gemm
from fwdgraph.compiler.cpu.emit.loops import emit_loop
from fwdgraph.compiler.cpu.emit.sparse import emit_sparse_gemm
from fwdgraph.compiler.cpu.emit.transpose import emit_transpose
from fwdgraph.compiler.cpu.emit.values import BYTE, INT32, POINTER, Code, Value, Variable
from fwdgraph.compiler.kernels import Gemm, Kernel, Loop, can_fail, sizes_in
from fwdgraph.compiler.plan import (
    ALIGNMENT,
    FULL_TILE,
    MOST_TILE_BYTES,
    Address,
    Call,
    Check,
    For,
    If,
    Plan,
    Role,
    Statement,
    While,
)
from fwdgraph.compiler.schedules import GemmSchedule, LoopSchedule, Schedule, TransposeSchedule
from fwdgraph.compiler.target import Target
from fwdgraph.ir.arrays import BOOL, FLOAT64, INT64
from fwdgraph.ir.sizes import Name, Size, evaluate, free_names

Sizes = Mapping[Any, Value]

_FLUSH_SUBNORMALS = 0x8040  # the FTZ and DAZ bits of the x86 register MXCSR
_FLUSHING = '"denormal-fp-math"="preserve-sign,preserve-sign"'  # or LLVM may turn x == 0 into a test of bits
_CALLS_PER_FUNCTION = 100  # LLVM takes more than linear time over a long function


def emit_program(module: Any, plan: Plan, target: Target) -> None:
    names = {scheduled: f"kernel_{number}" for number, scheduled in enumerate(plan.kernels)}
    for (kernel, schedule), name in names.items():
        _emit_kernel(module, name, kernel, schedule, target)
    _Statements(module, plan, names).emit()
    _emit_run(module, plan.flushes_subnormals)
    for function in module.functions if plan.flushes_subnormals else ():
        if not function.is_declaration:
            set.add(function.attributes, _FLUSHING)  # llvmlite's own add takes only the names that it knows


def scratch_bytes(plan: Plan, code: Code, sizes: Sizes) -> Value:
    return in_floats(plan.scratch_bytes, code, _with_full_tile(sizes, plan, code))


def _with_full_tile(sizes: Sizes, plan: Plan, code: Code) -> Sizes:
    """As `Plan.tile_for`, but no more than the batch has."""
    rows = code.smaller(sizes[plan.batch] if plan.batch else 1, plan.tile)
    if plan.row_bytes:
        fitting = MOST_TILE_BYTES / (1 + in_floats(plan.row_bytes, code, sizes))
        rows = code.smaller(rows, 1 + fitting.to(INT64))
    return {**sizes, FULL_TILE: code.index(rows)}


def in_floats(size: Size, code: Code, sizes: Sizes) -> Value:
    """A size with no negative terms in floating point, where it cannot overflow."""
    result: Value = evaluate(
        size,
        lambda name: sizes[name].to(FLOAT64),
        lambda number: code.constant(number, FLOAT64),
        lambda numerator, divisor: divisor.equals(0).choose(0, (numerator / divisor).to(INT64).to(FLOAT64)),
    )
    return result


def _names_in(kernel: Kernel) -> list[Name]:
    return list(dict.fromkeys(free_names(sizes_in(kernel))))


def _internal(module: Any, name: str, parameters: list[Any]) -> Code:
    """A function that says whether it failed."""
    code = Code(module, name, BOOL, parameters)
    code.function.linkage = "internal"
    code.function.attributes.add("noinline")
    return code


def _emit_kernel(module: Any, name: str, kernel: Kernel, schedule: Schedule, target: Target) -> None:
    operands, size_names = len(kernel.operands), _names_in(kernel)
    code = _internal(module, name, [POINTER] * operands + [INT64] * len(size_names))
    for pointer in code.function.args[:operands]:
        pointer.add_attribute("noalias")
    named: Sizes = dict(zip(size_names, code.arguments[operands:]))
    sizes, failed = {x: size_of(x, named) for x in sizes_in(kernel)}, Variable(code.constant(False, BOOL))
    frame = Frame(code, kernel, target, code.arguments[:operands], sizes, failed)
    match kernel, schedule:
        case Loop() as loop, LoopSchedule() as loop_schedule:
            emit_loop(frame, loop, loop_schedule)
        case Loop(), TransposeSchedule() as transpose:
            emit_transpose(frame, transpose)
        case Gemm() as gemm, GemmSchedule(sparse=None) as gemm_schedule:
            emit_dense_gemm(frame, gemm, gemm_schedule)
        case Gemm() as gemm, GemmSchedule() as gemm_schedule:
            emit_sparse_gemm(frame, gemm, gemm_schedule)
    code.finish(failed.get())


class _Statements:
    """body(given_buffers, sizes, scratch) runs the plan's statements."""

    def __init__(self, module: Any, plan: Plan, kernel_names: Mapping[tuple[Kernel, Schedule], str]) -> None:
        self._module, self._plan, self._kernel_names = module, plan, kernel_names
        self._places = {buffer: at for at, buffer in enumerate(plan.given_buffers)}
        self._code = _internal(module, "body", [POINTER] * 3)
        self._scratch_buffers = self._code.stack(POINTER, len(plan.scratch))
        self._failure = self._code.constant(True, BOOL)

    def emit(self) -> None:
        code, plan = self._code, self._plan
        _, size_array, scratch = code.arguments
        given_sizes = {name: size_array.at(at, INT64).load(INT64) for at, name in enumerate(plan.sizes)}

        sizes = _with_full_tile(given_sizes, plan, code)
        buffer = scratch.at(-scratch.as_number() & (ALIGNMENT - 1))
        for number, size in enumerate(plan.scratch):
            self._scratch_buffers.at(number, POINTER).store(buffer)
            buffer = buffer.at((size_of(size, sizes) + (ALIGNMENT - 1)) & -ALIGNMENT)
        self._statements(plan.body, sizes)
        code.finish(~self._failure)

    def _statements(self, statements: Sequence[Statement], sizes: Sizes) -> None:
        for are_calls, run in groupby(statements, lambda statement: isinstance(statement, Call)):
            members: list[Any] = list(run)
            if are_calls:
                for start in range(0, len(members), _CALLS_PER_FUNCTION):
                    self._calls(members[start : start + _CALLS_PER_FUNCTION], sizes)
            else:
                for statement in members:
                    self._control(statement, sizes)

    def _check(self, margin: Size, sizes: Sizes) -> None:
        largest = evaluate(  # a size that wrapped around could pass for one that fits
            margin,
            lambda name: sizes[name].to(FLOAT64),
            lambda number: self._code.constant(abs(number), FLOAT64),
            lambda numerator, divisor: numerator + divisor,
        )
        self._code.return_unless(largest < 2.0**63, self._failure)
        self._code.return_unless(self._code.index(size_of(margin, sizes)) >= 0, self._failure)

    def _control(self, statement: Statement, sizes: Sizes) -> None:
        code = self._code
        match statement:
            case Check(margins):
                for margin in margins:
                    self._check(margin, sizes)
            case For(extent, step, start, length, body):
                count, stride = size_of(extent, sizes), size_of(step, sizes)
                for first in code.range(0, count, stride):
                    part = {length: code.index(code.smaller(count - first, stride))} if length else {}
                    self._statements(body, {**sizes, start: code.index(first), **part})
            case If(flag, expected, body):
                with code.when(self._flag(flag, sizes).equals(expected)):
                    self._statements(body, sizes)
            case While(flag, patience, body):
                for steps in code.count_while(lambda: self._flag(flag, sizes)):
                    self._statements(body, sizes)
                    with code.when(((steps + 1) & patience - 1).equals(0), likely=False):
                        code.return_unless(~code.call("interrupted", BOOL), self._failure)

    def _flag(self, address: Address, sizes: Sizes) -> Value:
        return (
            self._pointer(address, self._code.arguments[0], self._scratch_buffers, sizes).load(BYTE).to(BOOL)
        )

    def _pointer(self, address: Address, given: Value, scratch: Value, sizes: Sizes) -> Value:
        buffer, offset = address
        table, at = (scratch, buffer.number) if buffer.role is Role.SCRATCH else (given, self._places[buffer])
        return table.at(at, POINTER).load(POINTER).at(size_of(offset, sizes))

    def _calls(self, calls: Sequence[Call], sizes: Sizes) -> None:
        name = self._module.get_unique_name("calls")
        code = _internal(self._module, name, [POINTER, POINTER] + [INT64] * len(sizes))
        (given, scratch), own_sizes = code.arguments[:2], dict(zip(sizes, code.arguments[2:]))
        for kernel, schedule, addresses in calls:
            pointers = [self._pointer(address, given, scratch, own_sizes) for address in addresses]
            needed = (own_sizes[each] for each in _names_in(kernel))
            failed = code.call(self._kernel_names[kernel, schedule], BOOL, *pointers, *needed)
            if can_fail(kernel):
                code.return_unless(~failed, failed)
        code.finish(code.constant(False, BOOL))

        failed = self._code.call(name, BOOL, self._code.arguments[0], self._scratch_buffers, *sizes.values())
        self._code.return_unless(~failed, self._failure)


def _emit_run(module: Any, flush: bool) -> None:
    code = Code(module, "run", INT32, [POINTER] * 3)
    code.function.linkage = "internal"
    before, during = code.stack(INT32), code.stack(INT32)
    if flush:
        code.call("llvm.x86.sse.stmxcsr", None, before)
        during.store(before.load(INT32) | _FLUSH_SUBNORMALS)
        code.call("llvm.x86.sse.ldmxcsr", None, during)
    failed = code.call("body", BOOL, *code.arguments)
    if flush:
        code.call("llvm.x86.sse.ldmxcsr", None, before)
    code.finish(failed.to(INT32))
