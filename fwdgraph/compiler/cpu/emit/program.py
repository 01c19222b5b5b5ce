"""The functions that run a plan. They use the C calling convention and nothing of Python.

int32_t run(void *const *regions, const int64_t *sizes, void *scratch);     0 on success
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fwdgraph.compiler.cpu.emit.cursor import Frame, size_of
from fwdgraph.compiler.cpu.emit.loops import emit_loop
from fwdgraph.compiler.cpu.emit.sparse import emit_matmul
from fwdgraph.compiler.cpu.emit.values import INT32, POINTER, Code, Index, Value, Variable
from fwdgraph.compiler.plan import (
    ALIGNMENT,
    MOST_TILE_BYTES,
    ROWS,
    Call,
    Kernel,
    Matmul,
    Plan,
    Region,
    added,
    can_fail,
)
from fwdgraph.compiler.target import Target
from fwdgraph.ir.arrays import BOOL, FLOAT64, INT64
from fwdgraph.ir.sizes import Size, factors

_FLUSH_SUBNORMALS = 0x8040  # the FTZ and DAZ bits of the x86 register MXCSR
_FLUSHING = '"denormal-fp-math"="preserve-sign,preserve-sign"'  # or LLVM may turn x == 0 into a test of bits
_CALLS_PER_FUNCTION = 100  # LLVM takes more than linear time over a long function


def emit_program(module: Any, plan: Plan, target: Target) -> None:
    names = {kernel: f"kernel_{number}" for number, kernel in enumerate(plan.kernels)}
    for kernel, name in names.items():
        _emit_kernel(module, name, kernel, plan, target)
    _emit_phases(module, plan, names)
    _emit_run(module, plan.flushes_subnormals)
    for function in module.functions if plan.flushes_subnormals else ():
        if not function.is_declaration:
            set.add(function.attributes, _FLUSHING)  # llvmlite's own add takes only the names that it knows


def scratch_bytes(plan: Plan, code: Code, sizes: Mapping[str, Value]) -> Value:
    return total_of(plan.scratch_bytes, code, {**sizes, ROWS: _rows_in_tile(plan, code, sizes)})


def _rows_in_tile(plan: Plan, code: Code, sizes: Mapping[str, Value]) -> Value:
    """As `Plan.tile_for`, but no more than the batch has."""
    rows = code.smaller(sizes[plan.batch] if plan.batch else 1, plan.tile)
    if plan.row_bytes:
        rows = code.smaller(
            rows, 1 + (MOST_TILE_BYTES / (1 + total_of(plan.row_bytes, code, sizes))).to(INT64)
        )
    return code.index(rows)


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


def _emit_calls(
    module: Any, name: str, calls: Sequence[Call], plan: Plan, names: Mapping[Kernel, str]
) -> None:
    """A function that makes some calls for one tile. It says whether one failed."""
    code = _internal(module, name, [POINTER, POINTER, INT64, INT64] + [INT64] * len(plan.sizes))
    given, blocks, first_row = code.arguments[:3]
    sizes = dict(zip((ROWS, *plan.sizes), code.arguments[3:]))
    first_block = len(Region) + len(plan.inputs) + len(plan.outputs)
    for kernel, addresses in calls:
        pointers = []
        for region, offset, row_stride in addresses:
            place = (
                given.at(region, POINTER)
                if region < first_block
                else blocks.at(region - first_block, POINTER)
            )
            start = first_row * size_of(row_stride, sizes) if row_stride != 0 else 0
            pointers.append(place.load(POINTER).at(sum((size_of(term, sizes) for term in offset), start)))
        failed = code.call(names[kernel], BOOL, *pointers, *sizes.values())
        if can_fail(kernel):
            code.return_unless(~failed, failed)
    code.finish(code.constant(False, BOOL))


def _emit_phases(module: Any, plan: Plan, names: Mapping[Kernel, str]) -> None:
    code = _internal(module, "phases", [POINTER] * 3)
    given, size_array, scratch = code.arguments
    failure = code.constant(True, BOOL)
    sizes = {name: size_array.at(at, INT64).load(INT64) for at, name in enumerate(plan.sizes)}
    for size in plan.nonempty:
        code.return_unless(code.index(size_of(size, sizes)) > 0, failure)

    length, blocks = _rows_in_tile(plan, code, sizes), code.stack(POINTER, len(plan.scratch))
    block = scratch.at(-scratch.as_number() & (ALIGNMENT - 1))
    for at, size in enumerate(plan.scratch):
        blocks.at(at, POINTER).store(block)
        block = block.at((size_of(size, {**sizes, ROWS: length}) + (ALIGNMENT - 1)) & -ALIGNMENT)

    for number, phase in enumerate(plan.phases):
        rows: Index = sizes[plan.batch] if phase.tiled and plan.batch else 1
        step: Index = length if phase.tiled and plan.row_bytes else plan.tile
        for first_row in code.range(0, rows, step):
            tile = (first_row, code.smaller(rows - first_row, step))
            for start in range(0, len(phase.calls), _CALLS_PER_FUNCTION):
                name = f"phase_{number}_from_{start}"
                _emit_calls(module, name, phase.calls[start : start + _CALLS_PER_FUNCTION], plan, names)
                code.return_unless(~code.call(name, BOOL, given, blocks, *tile, *sizes.values()), failure)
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
