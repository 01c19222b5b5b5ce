"""The code of a loop kernel:

    for each place along the kept axes:
        totals = neutral
        for each place along the reduced axes:
            run the instructions, store some, add others to the totals
        store the totals

One of the axes advances several vectors at a time.
"""

from __future__ import annotations

from fwdgraph.compiler.cpu.emit.cursor import Cursor, Frame, Lanes
from fwdgraph.compiler.cpu.emit.elementwise import REDUCTIONS, evaluate
from fwdgraph.compiler.cpu.emit.transpose import crossed_axes, emit_transpose
from fwdgraph.compiler.cpu.emit.values import Value, Variable
from fwdgraph.compiler.passes.lower import neutral
from fwdgraph.compiler.plan import Loop, Store, cost


def emit_loop(frame: Frame, loop: Loop) -> None:
    if crossed := crossed_axes(loop):
        emit_transpose(frame, loop, *crossed)
        return
    axes = sorted(range(len(loop.extents)), key=lambda axis: axis == loop.vector_axis)
    first_reduced = len(loop.extents) - loop.reduced
    reductions = [(store, store.reduction) for store in loop.stores if store.reduction]
    widths = _widths(frame, loop)
    start = Cursor.at_start(frame, loop.vector_axis)

    for outer in start.nest([axis for axis in axes if axis < first_reduced], widths):
        width = outer.lanes.width if loop.vector_axis < first_reduced else widths[0]
        dtypes = [loop.body[store.instruction].dtype for store, _ in reductions]
        neutrals = [neutral(reduction, dtype) for (_, reduction), dtype in zip(reductions, dtypes)]
        totals = [Variable(frame.code.constant(*pair, width)) for pair in zip(neutrals, dtypes)]
        for inner in outer.nest([axis for axis in axes if axis >= first_reduced], widths):
            values = evaluate(loop.body, inner)
            for store in loop.stores:
                if not store.reduction:
                    _store(inner, store, values[store.instruction])
            for (store, reduction), total, filler in zip(reductions, totals, neutrals):
                share = inner.where_used(values[store.instruction], filler).padded(width, filler)
                total.set(REDUCTIONS[reduction](total.get(), share))
        for (store, reduction), total in zip(reductions, totals):
            _store(outer, store, _folded(total.get(), reduction, outer.lanes.width))


def _widths(frame: Frame, loop: Loop) -> tuple[int, int]:
    """The lanes for most of the vector axis, and for what is left of it."""
    lanes = min(16, *(frame.target.lanes(instruction.dtype) for instruction in loop.body))
    strided = any(operand.strides[loop.vector_axis] not in (0, 1) for operand in loop.operands)
    weight = sum(cost(instruction.op) for instruction in loop.body)
    # Several registers side by side hide the latency of a chain of instructions.
    width = lanes * (1 if strided or weight > 100 else 2 if weight > 40 else 4)
    extent = loop.extents[loop.vector_axis]
    if isinstance(extent, int):
        width = min(width, Lanes.fitting(max(extent, 1)).width)
    return width, 1 if strided else lanes


def _folded(total: Value, reduction: str, lanes: int) -> Value:
    while total.lanes > lanes:
        half = total.lanes // 2
        total = REDUCTIONS[reduction](total.shuffled(range(half)), total.shuffled(range(half, 2 * half)))
    return total


def _store(cursor: Cursor, store: Store, value: Value) -> None:
    value = value.to(cursor.frame.kernel.operands[store.operand].dtype)
    if store.accumulates:
        value = REDUCTIONS[store.reduction or "sum"](cursor.load(store.operand), value)
    cursor.store(store.operand, value)
