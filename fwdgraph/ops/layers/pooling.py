"""Layers that reduce each window of an image to one number."""

import math
from typing import Any

from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ir.sizes import is_nonnegative, product
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import cast, equal, to_float, where
from fwdgraph.ops.formulas import is_nan
from fwdgraph.ops.gathering import flat_positions, positions
from fwdgraph.ops.layers.windows import (
    Sweep,
    channels_first,
    kernel_axes,
    require_spatial_axes,
    sweeps,
    windows,
)
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, reshape, to_shape
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.reductions import Axes, argmax, highest, lowest, max, min, reduced_shape, sum
from fwdgraph.ops.slices import patches


@composite()
def max_pool2d(
    x: Operand,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    *,
    name: str | None = None,
) -> Node:
    """The largest value in each window. By default, windows lie side by side."""
    require_spatial_axes(x, 2)
    stride = kernel_size if stride is None else stride
    return max_pool(x, sweeps(x, kernel_size, stride, padding, dilation, ceil_mode))


@composite()
def avg_pool2d(
    x: Operand,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    name: str | None = None,
) -> Node:
    """The mean of each window. By default, windows lie side by side and padding counts as zeros."""
    require_spatial_axes(x, 2)
    stride = kernel_size if stride is None else stride
    return average_pool(x, sweeps(x, kernel_size, stride, padding, 1, ceil_mode), count_include_pad)


def _first_max_gradient(g: Node, y: Node, x: Node, axes: Axes) -> Node:
    axes = tuple(from_end(axis, x.ndim) for axis in axes)
    kept = reduced_shape(x.shape, axes)
    order = flat_positions(tuple(n if at in axes else 1 for at, n in enumerate(x.shape, -x.ndim)))
    order = cast(order, x.dtype if is_nonnegative(2**24 - product(order.shape)) else INT64)
    wins = where(is_nan(x), True, equal(x, to_shape(y, kept)))
    first = min(where(wins, order, highest(order.dtype)), axes, keepdims=True)
    return where(equal(order, first), to_shape(g, kept), 0)


@composite(_first_max_gradient)
def first_max(x: Operand, axes: Axes) -> Node:
    """As `max`, but in a tie the first element gets the whole gradient, as in PyTorch's pooling."""
    return max(x, axes)


def max_pool(x: Node, moves: list[Sweep]) -> Node:
    return channels_first(first_max(windows(x, moves, lowest(x.dtype)), kernel_axes(moves)))


def max_pool_indices(x: Node, moves: list[Sweep], numbers: Node) -> Node:
    """The entry of `numbers`, which has the shape of `x`, at the first largest element of each window."""
    seen, numbers = windows(x, moves, lowest(x.dtype)), windows(numbers, moves, -1)
    shape = (*seen.shape[: x.ndim - 1], product(sweep.size for sweep in moves), x.shape[1])
    seen, numbers = reshape(seen, shape), reshape(numbers, shape)
    is_largest = where(is_nan(seen), True, equal(seen, max(seen, -2, True)))
    wins = where(numbers < 0, False, is_largest)  # padding never does
    first = equal(argmax(cast(wins, INT64), -2, True), positions(shape, -2))
    return channels_first(sum(where(first, numbers, 0), -2))


def lp_pool(x: Node, moves: list[Sweep], order: float) -> Node:
    return sum_pool(abs(x) ** order, moves) ** (1 / order)


def sum_pool(x: Node, moves: list[Sweep]) -> Node:
    return channels_first(sum(windows(x, moves), kernel_axes(moves)))


def average_pool(x: Node, moves: list[Sweep], count_include_pad: bool) -> Node:
    x = to_float(x)
    counts = (_counts(x, sweep, count_include_pad, len(moves) - at) for at, sweep in enumerate(moves, 1))
    return sum_pool(x, moves) / math.prod(counts)


def _counts(x: Node, sweep: Sweep, count_include_pad: bool, later_axes: int) -> Any:
    """How many of the elements of each window count, along one axis."""
    inside, before, after = sweep.length, sweep.before, sweep.after + sweep.overhang
    if count_include_pad:
        inside, before, after = before + inside + sweep.after, 0, sweep.overhang
    if before == after == 0:
        return sweep.size
    ones = pad_axis(broadcast_to(scalar(1, x.dtype), (inside,)), 0, before, after)
    counts = sum(patches(ones, 0, sweep.size, sweep.stride, sweep.dilation), 1)
    return reshape(counts, (-1, *[1] * later_axes))
