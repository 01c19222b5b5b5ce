"""Ops that rearrange elements without changing them."""

import operator
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, RowRole
from fwdgraph.ir.shapes import Shape, as_shape, broadcast, completed, from_end, show
from fwdgraph.ir.sizes import Size, may_be_equal, product, quotient
from fwdgraph.ops.define import Operand, node_of, primitive
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.size_checks import check_shape, matched_to


def _reshape_gradient(g: Node, y: Node, x: Node, shape: Shape) -> Node:
    return reshape(g, x.shape)


def _reshape_rows(node: Node, position: int, axis: int, rows: Size) -> int | RowRole:
    before = product(node.inputs[0].shape[:axis])
    for each in range(-node.ndim, 0):
        if product(node.shape[:each]) == before and quotient(node.shape[each], rows) is not None:
            return each
    return RowRole.MIXES


@primitive(
    Kind.MOVEMENT,
    lambda x, shape: x.reshape(shape),
    _reshape_gradient,
    sizes=("shape",),
    rows=_reshape_rows,
    is_view=True,
)
def reshape(x: Operand, shape: Any, *, name: str | None = None) -> Node:
    """The same elements in another shape, in which one size may be -1 for "the rest"."""
    asked = as_shape(shape, smallest=-1)
    sizes = completed(asked, x.shape)
    if -1 in sizes or not may_be_equal(product(sizes), product(x.shape)):
        raise ShapeError(f"its elements do not fill the shape {show(asked)}")
    if product(sizes) != product(x.shape):
        x = _with_elements_checked(x, sizes)
    return node_of("reshape", [x], sizes, x.dtype, shape=sizes)


def _with_elements_checked(x: Node, shape: Shape) -> Node:
    """The leading axes that stay, such as the batch, are left out of the check."""
    kept = x.shape[: len(list(takewhile(bool, map(operator.eq, x.shape, shape))))]
    flat = to_shape(x, (*kept, product(x.shape[len(kept) :])))
    return check_shape(flat, (*kept, product(shape[len(kept) :])))


def to_shape(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else reshape(x, shape)


def _transpose_gradient(g: Node, y: Node, x: Node, axes: tuple[int, ...]) -> Node:
    return transpose(g, np.argsort(axes))


def _transpose_rows(node: Node, position: int, axis: int, rows: Size) -> int:
    return int(node.attrs["axes"].index(axis + node.ndim)) - node.ndim


@primitive(Kind.MOVEMENT, np.transpose, _transpose_gradient, rows=_transpose_rows, is_view=True)
def transpose(x: Operand, axes: Any = None, *, name: str | None = None) -> Node:
    """The axes in another order; by default, reversed."""
    given = np.atleast_1d(np.arange(x.ndim)[::-1] if axes is None else axes)
    order = tuple(from_end(axis, x.ndim) + x.ndim for axis in given)
    if sorted(order) != list(range(x.ndim)):
        raise ShapeError(f"axes {axes} must name each of the {x.ndim} axes once")
    return node_of("transpose", [x], tuple(x.shape[axis] for axis in order), x.dtype, axes=order)


def swap_first_axes(x: Node) -> Node:
    return transpose(x, (1, 0, *range(2, x.ndim)))


def swap_last_axes(x: Node) -> Node:
    return transpose(x, (*range(x.ndim - 2), -1, -2))


@primitive(Kind.MOVEMENT, np.broadcast_to, lambda g, y, x, shape: g, sizes=("shape",), is_view=True)
def broadcast_to(x: Operand, shape: Any, *, name: str | None = None) -> Node:
    """`x` repeated to fill `shape`."""
    sizes = as_shape(shape)
    x = matched_to(x, sizes)
    if broadcast(x.shape, sizes) != sizes:
        raise ShapeError(f"it does not broadcast to {show(sizes)}")
    return node_of("broadcast_to", [x], sizes, x.dtype, shape=sizes)


def tile(x: Node, repeats: Sequence[Size]) -> Node:
    """`x` laid end to end, as often along each axis as `repeats` says."""
    pairs = list(zip(repeats, x.shape))
    spaced = reshape(x, [each for size in x.shape for each in (1, size)])
    return reshape(broadcast_to(spaced, [each for pair in pairs for each in pair]), list(map(product, pairs)))


def repeat(x: Node, repeats: Sequence[Size]) -> Node:
    """`x` with each element repeated, as often along each axis as `repeats` says."""
    pairs = [(size,) if times == 1 else (size, times) for size, times in zip(x.shape, repeats)]
    spaced = reshape(x, [each for pair in pairs for each in (pair[0], 1)[: len(pair)]])
    return reshape(broadcast_to(spaced, [each for pair in pairs for each in pair]), list(map(product, pairs)))


def full_like(x: Node, value: float) -> Node:
    number = scalar(value, x.dtype)
    return broadcast_to(number, x.shape) if x.shape else number
