"""Choosing how a loop kernel runs: which axis is vectorised, and how widely."""

import math

from fwdgraph.compiler.estimates import estimate
from fwdgraph.compiler.kernels import LOAD, Loop, is_window_sum
from fwdgraph.compiler.passes.rewrite import COPY
from fwdgraph.compiler.schedules import LoopSchedule, TransposeSchedule, WindowBlock
from fwdgraph.compiler.target import Target
from fwdgraph.ir.sizes import product

_MOST_LANES = 16
_MOST_PLACES, _MOST_TAPS = 8, 7  # in a block of windows
_GATHER_COST = 3  # for each element of an operand that is not contiguous


def schedule_loop(loop: Loop, target: Target) -> LoopSchedule | TransposeSchedule:
    if transpose := _as_transpose(loop, target):
        return transpose
    axes = range(len(loop.extents))
    vector_axis = min(reversed(axes), key=lambda axis: _cost_per_element(loop, axis, target))
    # The reduced axes are inside the others, and within each of the two the vector axis is innermost.
    order = sorted(axes, key=lambda axis: (axis >= loop.first_reduced, axis == vector_axis))
    width, tail_width = _widths(loop, vector_axis, target)
    block = _window_block(loop, order, vector_axis, target)
    if block:
        width = min(width, _lanes(loop, target))
    return LoopSchedule(tuple(order), vector_axis, width, tail_width, block)


def _window_block(loop: Loop, order: list[int], vector_axis: int, target: Target) -> WindowBlock | None:
    """For a sum of products in which one factor, the weights, is the same from place to place."""
    kept = [axis for axis in order[: loop.first_reduced] if axis != vector_axis and loop.extents[axis] != 1]
    if not (kept and is_window_sum(loop)) or _gathered_operands(loop, vector_axis):
        return None
    axis, last = kept[-1], loop.extents[order[-1]]
    if all(operand.strides[axis] != 0 for operand in loop.operands[:2]):
        return None
    taps = last if order[-1] != vector_axis and isinstance(last, int) and 0 < last <= _MOST_TAPS else 1
    most, extent = min(_MOST_PLACES, target.registers - taps - 2), loop.extents[axis]
    places = math.ceil(extent / math.ceil(extent / most)) if isinstance(extent, int) and extent else most
    return WindowBlock(axis, places, taps)


def _as_transpose(loop: Loop, target: Target) -> TransposeSchedule | None:
    """For a plain copy whose source and result are contiguous along different axes."""
    is_copy = (
        [each.op for each in loop.body] in ([LOAD], [LOAD, COPY])
        and len(loop.operands) == 2
        and not loop.reduced
    )
    is_copy = is_copy and not loop.stores[0].accumulates
    dtype = loop.body[0].dtype
    if not (is_copy and dtype.kind == "f" and all(1 in each.strides for each in loop.operands)):
        return None
    source_axis, result_axis = (each.strides.index(1) for each in loop.operands)
    extents = (loop.extents[source_axis], loop.extents[result_axis])
    if (
        source_axis != result_axis
        and extents[1] in (2, 3)
        and loop.operands[1].strides[source_axis] == extents[1]
    ):
        return TransposeSchedule(source_axis, result_axis, target.lanes(dtype), interleaves=True)
    if source_axis == result_axis or any(isinstance(extent, int) and extent <= 3 for extent in extents):
        return None
    return TransposeSchedule(source_axis, result_axis, target.lanes(dtype))


def _lanes(loop: Loop, target: Target) -> int:
    return min(target.lanes(instruction.dtype) for instruction in loop.body)


def _cost(loop: Loop) -> int:
    return sum(instruction.op.cost for instruction in loop.body)


def _gathered_operands(loop: Loop, axis: int) -> int:
    return sum(operand.strides[axis] not in (0, 1) for operand in loop.operands)


def _can_vectorise(loop: Loop, axis: int) -> bool:
    """All lanes must share one index, and no two may write to one place."""
    indices = [loop.operands[each.indexed_by[0]] for each in loop.operands if each.indexed_by]
    stored = [loop.operands[store.operand] for store in loop.stores if not store.reduction]
    share_index = all(each.strides[axis] == 0 for each in indices)
    return loop.extents[axis] == 1 or (share_index and all(each.strides[axis] != 0 for each in stored))


def _cost_per_element(loop: Loop, axis: int, target: Target) -> float:
    """Roughly, in instructions, if vectors run along `axis`."""
    if not _can_vectorise(loop, axis):
        return math.inf
    extent = max(estimate(loop.extents[axis]), 1)
    vectors = math.ceil(extent / _lanes(loop, target))
    cost = (2 + _cost(loop)) * vectors / extent + _GATHER_COST * _gathered_operands(loop, axis)
    if axis >= loop.first_reduced:  # the lanes must be combined in the end
        terms = max(estimate(product(loop.extents[loop.first_reduced :])), 1)
        cost += 2 * math.log2(min(extent, _MOST_LANES)) / terms
    return cost


def _widths(loop: Loop, axis: int, target: Target) -> tuple[int, int]:
    """The lanes for most of the vector axis, and for what is left of it."""
    lanes, gathers = min(_MOST_LANES, _lanes(loop, target)), _gathered_operands(loop, axis) > 0
    # Several registers side by side hide the latency of a chain of instructions.
    registers = 1 if gathers or _cost(loop) > 100 else 2 if _cost(loop) > 40 else 4
    width, extent = lanes * registers, loop.extents[axis]
    if isinstance(extent, int):
        width = min(width, 1 << (max(extent, 1) - 1).bit_length())  # the next power of two
    return width, 1 if gathers else lanes
