"""The code of a loop kernel:

    for each place along the kept axes:
        totals = neutral
        for each place along the reduced axes:
            run the instructions, store some, add others to the totals
        store the totals, or run the epilogue on them

One of the axes advances several vectors at a time. A window that slides takes a block of places at once,
which share its weights and most of its elements.
"""

from collections.abc import Iterator
from itertools import product

from fwdgraph.compiler.cpu.emit.cursor import Cursor, Frame
from fwdgraph.compiler.cpu.emit.elementwise import REDUCTIONS, evaluate
from fwdgraph.compiler.cpu.emit.values import Value, Variable, rounded_down
from fwdgraph.compiler.kernels import Loop, Store, before_epilogue
from fwdgraph.compiler.schedules import LoopSchedule
from fwdgraph.ir.op import OPS, Op


def emit_loop(frame: Frame, loop: Loop, schedule: LoopSchedule) -> None:
    end = len(before_epilogue(loop))
    stores = [store for store in loop.stores if store.instruction < end]
    reductions = [(store.instruction, store.reduction) for store in stores if store.reduction]
    reductions += [(each.arguments[0], OPS["sum"]) for each in loop.body[end : end + 1]]

    for block in _blocks(frame, loop, schedule):
        lanes = block[0].lanes.width
        width = lanes if schedule.vector_axis < loop.first_reduced else schedule.width
        totals = [[_Total(frame, loop, *each, width) for each in reductions] for _ in block]
        for at, inner in _terms(block, loop, schedule):
            values = evaluate(loop.body[:end], inner)
            for store in stores:
                if not store.reduction:
                    _store(inner, store, values[store.instruction])
            for total in totals[at]:
                total.add(values, inner)
        for outer, own in zip(block, totals):
            results = [total.across_lanes(lanes) for total in own]
            for store, result in zip((store for store in stores if store.reduction), results):
                _store(outer, store, result)
            if loop.body[end:]:
                values = evaluate(loop.body, outer, results[-1], start=end)
                for store in loop.stores[len(stores) :]:
                    _store(outer, store, values[store.instruction])


def _blocks(frame: Frame, loop: Loop, schedule: LoopSchedule) -> Iterator[list[Cursor]]:
    """Loops along the kept axes. Each step gives the places that go through the reduced axes together."""
    kept, widths = schedule.order[: loop.first_reduced], (schedule.width, schedule.tail_width)
    start = Cursor.at_start(frame, schedule.vector_axis)
    if schedule.block is None:
        yield from ([place] for place in start.nest(kept, widths))
        return
    axis, size, _ = schedule.block
    count, at = frame.size(loop.extents[axis]), kept.index(axis)
    whole, last_size = rounded_down(count, size), count % size if isinstance(count, int) else 1
    for row in start.nest(kept[:at]):
        for first, stop, places in ((0, whole, size), (whole, count, last_size)):
            for step in frame.code.range(first, stop, places) if places else ():
                for corner in row.moved(axis, step).nest(kept[at + 1 :], widths):
                    corner = corner.anchored(*range(len(loop.operands)))
                    yield [corner.moved(axis, place) for place in range(places)]


def _terms(block: list[Cursor], loop: Loop, schedule: LoopSchedule) -> Iterator[tuple[int, Cursor]]:
    """Loops along the reduced axes. Each step gives a position in the block, and a term for that place."""
    axes, widths = schedule.order[loop.first_reduced :], (schedule.width, schedule.tail_width)
    if schedule.block is None:
        yield from ((0, inner) for inner in block[0].nest(axes, widths))
        return
    axis, _, taps = schedule.block
    steps = list(product(range(len(block)), range(taps)))
    for window in (
        each.strides for each in loop.operands if each.strides[axis] != 0 != each.strides[axes[-1]]
    ):
        if isinstance(slide := window[axis], int) and isinstance(gap := window[axes[-1]], int):
            steps.sort(key=lambda step: step[0] * slide + step[1] * gap)  # so each element is loaded once
    for inner in block[0].nest(axes[:-1] if taps > 1 else axes, widths):
        inner = inner.anchored(*range(len(loop.operands)))
        yield from ((place, inner.moved(axis, place).moved(axes[-1], tap)) for place, tap in steps)


class _Total:
    """A reduction of one instruction's values, so far."""

    def __init__(self, frame: Frame, loop: Loop, instruction: int, reduction: Op, width: int) -> None:
        self._at, self._term, self._combine = instruction, loop.body[instruction], REDUCTIONS[reduction.name]
        self._neutral, self._width = reduction.neutral(self._term.dtype), width
        self._adds_products = (reduction.name, self._term.op.name) == ("sum", "multiply")
        self._total = Variable(frame.code.constant(self._neutral, self._term.dtype, width))

    def add(self, values: list[Value], cursor: Cursor) -> None:
        if self._adds_products and cursor.lanes.are_full and cursor.lanes.width == self._width:
            a, b = (values[at] for at in self._term.arguments)
            self._total.set(a.times_plus(b, self._total.get()))
            return
        share = cursor.where_used(values[self._at], self._neutral).padded(self._width, self._neutral)
        self._total.set(self._combine(self._total.get(), share))

    def across_lanes(self, lanes: int) -> Value:
        total = self._total.get()
        while total.lanes > lanes:
            half = total.lanes // 2
            total = self._combine(total.shuffled(range(half)), total.shuffled(range(half, 2 * half)))
        return total


def _store(cursor: Cursor, store: Store, value: Value) -> None:
    value = value.to(cursor.frame.kernel.operands[store.operand].dtype)
    if store.accumulates:
        value = REDUCTIONS[store.reduction.name if store.reduction else "sum"](
            cursor.load(store.operand), value
        )
    cursor.store(store.operand, value)
