"""Pooling to a given size. The windows follow from the sizes, and may overlap and differ in length."""

from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, replace_axis
from fwdgraph.ir.sizes import Size, quotient
from fwdgraph.ops.counts import arange
from fwdgraph.ops.elementwise import cast, equal, where
from fwdgraph.ops.gathering import flat_positions, positions
from fwdgraph.ops.layers.pooling import first_max
from fwdgraph.ops.movement import broadcast_to, reshape
from fwdgraph.ops.reductions import argmax, lowest, mean, sum


def adaptive_average_pool(x: Node, sizes: Shape) -> Node:
    """The mean of each window, so that the last axes have these sizes."""
    if set(sizes) == {1}:
        return mean(x, tuple(range(-len(sizes), 0)), keepdims=True)
    for axis, size in enumerate(sizes, -len(sizes)):
        seen, inside = _windows(x, axis, size)
        if inside is None:
            x = mean(seen, axis)
        else:
            x = sum(where(inside, seen, 0), axis) / sum(cast(inside, x.dtype), axis)
    return x


def adaptive_max_pool(x: Node, sizes: Shape) -> tuple[Node, Node]:
    """The largest element of each window, and where the first such lies among the pooled axes."""
    places = broadcast_to(flat_positions(x.shape[-len(sizes) :]), x.shape)
    for axis in range(-1, -len(sizes) - 1, -1):  # from the last, so that a tie goes to the first in memory
        (seen, inside), (numbers, _) = (_windows(each, axis, sizes[axis]) for each in (x, places))
        seen = seen if inside is None else where(inside, seen, lowest(x.dtype))
        is_first = equal(argmax(seen, axis, keepdims=True), positions(seen.shape, axis))
        x, places = first_max(seen, (axis,)), sum(where(is_first, numbers, 0), axis)
    return x, places


def _windows(x: Node, axis: int, count: Size) -> tuple[Node, Node | None]:
    """`x` with `axis` as two, the windows and their elements, and a mask unless all of those count."""
    length = x.shape[axis]
    if (width := quotient(length, count)) is not None:
        return reshape(x, replace_axis(x.shape, axis, count, width)), None
    window, place = arange(count)[:, None], arange(length)
    inside = (place >= window * length // count) * (place * count < (window + 1) * length)
    spaced = reshape(x, replace_axis(x.shape, axis, 1, length))
    return spaced, reshape(inside, (count, length, *[1] * (-axis - 1)))
