"""The functions that run a plan. They use the C calling convention and nothing of Python.

double  scratch_bytes(const int64_t *sizes);
int32_t run(void *const *regions, const int64_t *sizes, void *scratch);     0 on success
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from fwdgraph.arrays import BOOL, FLOAT64, INT64
from fwdgraph.compiler.emit.cursor import Frame, size_of
from fwdgraph.compiler.emit.loops import emit_loop
from fwdgraph.compiler.emit.matmul import emit_matmul
from fwdgraph.compiler.emit.values import INT32, POINTER, Code, Index, Value, Variable
from fwdgraph.compiler.plan import ALIGNMENT, ROWS, Call, Kernel, Matmul, Plan, Region, added, can_fail
from fwdgraph.compiler.target import Target
from fwdgraph.shapes import Size, factors

_FLUSH_SUBNORMALS = 0x8040  # the FTZ and DAZ bits of the x86 register MXCSR


def emit_program(module: Any, plan: Plan, target: Target) -> None:
    names = {kernel: f"kernel_{number}" for number, kernel in enumerate(plan.kernels)}
    for kernel, name in names.items():
        _emit_kernel(module, name, kernel, plan, target)
    _emit_phases(module, plan, names)
    # Subnormal weights or activations would slow a matmul a hundredfold on some x86 processors.
    _emit_run(module, flush=target.is_x86 and any(isinstance(kernel, Matmul) for kernel in names))


def scratch_bytes(plan: Plan, code: Code, sizes: Mapping[str, Value]) -> Value:
    """Enough for every block at any alignment."""
    return total_of([*plan.scratch, ALIGNMENT * (len(plan.scratch) + 1)], code, sizes)


def total_of(terms: Iterable[Size], code: Code, sizes: Mapping[str, Value]) -> Value:
    """A sum of sizes in floating point, where it cannot overflow."""
    total = code.constant(0, FLOAT64)
    for term in map(factors, added(terms)):
        value = code.constant(term.factor, FLOAT64)
        for name in term.names:
            value = value * sizes[name].to(FLOAT64)
        total = total + value
    return total


def _internal(module: Any, name: str, parameters: list[Any]) -> Code:
    code = Code(module, name, BOOL, parameters)
    code.function.linkage = "internal"
    code.function.attributes.add("noinline")
    return code


def _emit_kernel(module: Any, name: str, kernel: Kernel, plan: Plan, target: Target) -> None:
    count = len(kernel.operands)
    code = _internal(module, name, [POINTER] * count + [INT64] * (1 + len(plan.sizes)))
    for pointer in code.function.args[:count]:
        pointer.add_attribute("noalias")
    sizes = dict(zip((ROWS, *plan.sizes), code.arguments[count:]))
    frame = Frame(code, kernel, target, code.arguments[:count], sizes, Variable(code.constant(False, BOOL)))
    if isinstance(kernel, Matmul):
        emit_matmul(frame, kernel)
    else:
        emit_loop(frame, kernel)
    code.finish(frame.failed.get())


def _emit_phases(module: Any, plan: Plan, names: Mapping[Kernel, str]) -> None:
    code = _internal(module, "phases", [POINTER] * 3)
    given, size_array, scratch = code.arguments
    failure = code.constant(True, BOOL)
    sizes = {name: size_array.at(at, INT64).load(INT64) for at, name in enumerate(plan.sizes)}
    for size in plan.nonempty:
        code.return_unless(code.index(size_of(size, sizes)) > 0, failure)

    count = len(Region) + len(plan.inputs) + len(plan.outputs)
    regions = [given.at(at, POINTER).load(POINTER) for at in range(count)]
    used: Index = -Value(code, code.builder.ptrtoint(scratch.ir, code.index(0).ir.type), INT64) & (
        ALIGNMENT - 1
    )
    for size in plan.scratch:
        regions.append(scratch.at(used))
        used = used + (code.index(size_of(size, sizes) + ALIGNMENT - 1) & -ALIGNMENT)

    def call_all(calls: Iterable[Call], first_row: Index, rows: Index) -> None:
        known = {ROWS: code.index(rows), **sizes}
        for kernel, addresses in calls:
            pointers = []
            for region, offset, row_stride in addresses:
                start = first_row * size_of(row_stride, sizes) if row_stride != 0 else 0
                pointers.append(regions[region].at(sum((size_of(term, known) for term in offset), start)))
            failed = code.call(names[kernel], BOOL, *pointers, *known.values())
            if can_fail(kernel):
                code.return_unless(~failed, failure)

    for phase in plan.phases:
        if phase.tiled and plan.batch:
            for first_row in code.range(0, sizes[plan.batch], plan.tile):
                call_all(phase.calls, first_row, code.smaller(sizes[plan.batch] - first_row, plan.tile))
        else:
            call_all(phase.calls, 0, 0)
    code.finish(~failure)


def _emit_run(module: Any, flush: bool) -> None:
    code = Code(module, "run", INT32, [POINTER] * 3)
    code.function.linkage = "internal"
    before, during = code.stack(INT32), code.stack(INT32)
    if flush:
        code.call("llvm.x86.sse.stmxcsr", None, before)
        during.store(before.load(INT32) | _FLUSH_SUBNORMALS)
        code.call("llvm.x86.sse.ldmxcsr", None, during)
    failed = code.call("phases", BOOL, *code.arguments)
    if flush:
        code.call("llvm.x86.sse.ldmxcsr", None, before)
    code.finish(failed.to(INT32))
