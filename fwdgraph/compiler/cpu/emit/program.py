"""The functions that run a plan. They use the C calling convention and nothing of Python.

int32_t run(void *const *given_buffers, const int64_t *sizes, void *scratch, void *team);     0 on success
"""

from typing import Any

from fwdgraph.compiler.cpu.emit.cursor import Frame, size_of
from fwdgraph.compiler.cpu.emit.gemm import emit_dense_gemm
from fwdgraph.compiler.cpu.emit.loops import emit_loop
from fwdgraph.compiler.cpu.emit.scope import internal_function
from fwdgraph.compiler.cpu.emit.sizes import Sizes, names_in
from fwdgraph.compiler.cpu.emit.sparse import emit_sparse_gemm
from fwdgraph.compiler.cpu.emit.statements import Statements
from fwdgraph.compiler.cpu.emit.transpose import emit_transpose
from fwdgraph.compiler.cpu.emit.values import INT32, POINTER, Code, Value, Variable
from fwdgraph.compiler.kernels import Gemm, Kernel, Loop, sizes_in
from fwdgraph.compiler.plan import (
    Plan,
)
from fwdgraph.compiler.schedules import GemmSchedule, LoopSchedule, Schedule, TransposeSchedule
from fwdgraph.compiler.target import Target
from fwdgraph.ir.arrays import BOOL, INT64

_FLUSH_SUBNORMALS = 0x8040  # the FTZ and DAZ bits of the x86 register MXCSR
_FLUSHING = '"denormal-fp-math"="preserve-sign,preserve-sign"'  # or LLVM may turn x == 0 into a test of bits


def emit_program(module: Any, plan: Plan, target: Target, timed: bool = False) -> None:
    names = {scheduled: f"kernel_{number}" for number, scheduled in enumerate(plan.kernels)}
    for (kernel, schedule), name in names.items():
        _emit_kernel(module, name, kernel, schedule, target)
    Statements(plan, names, timed).emit(module)
    _emit_run(module, plan.flushes_subnormals, target)
    for function in module.functions if plan.flushes_subnormals else ():
        if not function.is_declaration:
            set.add(function.attributes, _FLUSHING)  # llvmlite's own add takes only the names that it knows


def _emit_kernel(module: Any, name: str, kernel: Kernel, schedule: Schedule, target: Target) -> None:
    operands, size_names = len(kernel.operands), names_in(kernel)
    code = internal_function(module, name, [POINTER] * operands + [INT64] * len(size_names))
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


def float_mode(code: Code, target: Target) -> Value:
    """The x86 register MXCSR. Elsewhere, no plan changes the mode."""
    word = code.array_of([code.constant(0, INT32)], INT32)
    if target.is_x86:
        code.call("llvm.x86.sse.stmxcsr", None, word)
    return word.load(INT32)


def set_float_mode(mode: Value, target: Target) -> None:
    if target.is_x86:
        mode.code.call("llvm.x86.sse.ldmxcsr", None, mode.code.array_of([mode], INT32))


def _emit_run(module: Any, flush: bool, target: Target) -> None:
    code = Code(module, "run", INT32, [POINTER] * 4)
    code.function.linkage = "internal"
    if flush:
        before = float_mode(code, target)
        set_float_mode(before | _FLUSH_SUBNORMALS, target)
    failed = code.call("body", BOOL, *code.arguments)
    if flush:
        set_float_mode(before, target)
    code.finish(failed.to(INT32))
