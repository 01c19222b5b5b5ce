"""Cumulative sums, and products. Each takes log2(n) elementwise passes along an axis of n, or a scan."""

import math

import numpy as np

from fwdgraph.errors import ShapeError
from fwdgraph.ir.arrays import FLOAT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.control import scan
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import to_shape, transpose
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.reductions import Axes, reduced_shape, widened
from fwdgraph.ops.slices import strided_slice


@composite()
def cumsum(x: Operand, axis: int, *, name: str | None = None) -> Node:
    """The sum of each element and those before it along an axis. Integers widen, as in `sum`."""
    return prefix_sum(widened(x), axis)


def prefix_sum(x: Node, axis: int, exclusive: bool = False, reverse: bool = False) -> Node:
    """`cumsum` in the dtype of `x`. An exclusive sum leaves out the element itself."""
    along = from_end(axis, x.ndim)
    if not isinstance(length := x.shape[along], int):
        return _scanned(x, along, exclusive, reverse)

    def shifted(values: Node, distance: int) -> Node:
        before = -distance if reverse else distance
        return pad_axis(values, axis, before, -before)

    distance = 1
    while distance < length:  # each element is the sum of `distance` terms so far
        x = x + shifted(x, distance)
        distance *= 2
    return shifted(x, 1) if exclusive and length else x


def _scanned(x: Node, axis: int, exclusive: bool, reverse: bool) -> Node:
    def step(total: Node, term: Node) -> tuple[Node, Node]:
        more = total + to_dtype(term, total.dtype)
        return more, to_dtype(total if exclusive else more, x.dtype)

    order = [axis, *(each for each in range(-x.ndim, 0) if each != axis)]
    zero = scalar(0, FLOAT64 if x.dtype.kind == "f" else x.dtype)  # float32 would drift over a long axis
    _, sums = scan(step, zero, transpose(x, order), reverse=reverse)
    return transpose(sums, np.argsort(order))


def prod(x: Node, axes: Axes, keepdims: bool) -> Node:
    """The product over axes that count from the end: one half times the other, until one element is left."""
    if len(set(axes)) < len(axes):
        raise ShapeError(f"the axes {axes} repeat an axis")
    shape = reduced_shape(x.shape, axes, keepdims)
    for axis in axes:
        while (length := fixed(x.shape[axis])) != 1:
            half = max(1, math.ceil(length / 2))
            x = pad_axis(x, axis, 0, 2 * half - length, 1)
            x = strided_slice(x, axis, 0, 1, half) * strided_slice(x, axis, half, 1, half)
    return to_shape(x, shape)
