"""The code of a loop kernel:

    for each place along the kept axes:
        totals = neutral
        for each place along the reduced axes:
            run the instructions, store some, add others to the totals
        store the totals

One of the axes advances several vectors at a time.
"""

from fwdgraph.compiler.cpu.emit.cursor import Cursor, Frame
from fwdgraph.compiler.cpu.emit.elementwise import REDUCTIONS, evaluate
from fwdgraph.compiler.cpu.emit.values import Value, Variable
from fwdgraph.compiler.kernels import Loop, Store
from fwdgraph.compiler.schedules import LoopSchedule
from fwdgraph.ir.op import Op


def emit_loop(frame: Frame, loop: Loop, schedule: LoopSchedule) -> None:
    kept_axes, reduced_axes = schedule.order[: loop.first_reduced], schedule.order[loop.first_reduced :]
    widths = (schedule.width, schedule.tail_width)
    reductions = [(store, store.reduction) for store in loop.stores if store.reduction]
    dtypes = [loop.body[store.instruction].dtype for store, _ in reductions]
    neutrals = [reduction.neutral(dtype) for (_, reduction), dtype in zip(reductions, dtypes)]

    for outer in Cursor.at_start(frame, schedule.vector_axis).nest(kept_axes, widths):
        width = outer.lanes.width if schedule.vector_axis in kept_axes else schedule.width
        totals = [Variable(frame.code.constant(*pair, width)) for pair in zip(neutrals, dtypes)]
        for inner in outer.nest(reduced_axes, widths):
            values = evaluate(loop.body, inner)
            for store in loop.stores:
                if not store.reduction:
                    _store(inner, store, values[store.instruction])
            for (store, reduction), total, filler in zip(reductions, totals, neutrals):
                share = inner.where_used(values[store.instruction], filler).padded(width, filler)
                total.set(REDUCTIONS[reduction.name](total.get(), share))
        for (store, reduction), total in zip(reductions, totals):
            _store(outer, store, _across_lanes(total.get(), reduction, outer.lanes.width))


def _across_lanes(total: Value, reduction: Op, lanes: int) -> Value:
    while total.lanes > lanes:
        half = total.lanes // 2
        total = REDUCTIONS[reduction.name](total.shuffled(range(half)), total.shuffled(range(half, 2 * half)))
    return total


def _store(cursor: Cursor, store: Store, value: Value) -> None:
    value = value.to(cursor.frame.kernel.operands[store.operand].dtype)
    if store.accumulates:
        value = REDUCTIONS[store.reduction.name if store.reduction else "sum"](
            cursor.load(store.operand), value
        )
    cursor.store(store.operand, value)
