"""Reading and adding at indices."""

from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, FeedError, OutOfRangeError
from fwdgraph.ir.arrays import FLOAT64, INT64, Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, RowRole
from fwdgraph.ir.shapes import Shape, from_end, replace_axis
from fwdgraph.ir.sizes import Size, product
from fwdgraph.ops.define import Indices, Operand, node_of, primitive
from fwdgraph.ops.leaves import CONSTANT
from fwdgraph.ops.movement import to_shape
from fwdgraph.ops.reductions import is_long_float32_sum

Cause = str | tuple[str, ...]
"""An error's message. Or a complaint and the names of columns, of which an index picks one, from 1."""


def wrapped(indices: Array, size: int, wrap: bool, cause: Cause = "") -> Array:
    lowest = -size if wrap else 0
    if (outside := (indices < lowest) | (indices >= size)).any():
        found = np.asarray(indices)[outside][0]
        if not isinstance(cause, str):
            raise FeedError(f"column {cause[found % len(cause)]} {cause[0]}")
        raise OutOfRangeError(cause or f"expected {lowest} <= index < {size}, got {found}")
    return np.where(indices < 0, indices.astype(INT64) + size, indices.astype(INT64))


@primitive(Kind.INDEXING, wrapped, None, sizes=("size",), can_fail=lambda node: True)
def check_indices(indices: Indices, size: Size, wrap: bool, cause: Cause = "") -> Node:
    """`indices` as int64 in [0, size), or an error. With `wrap`, negative ones count from the end."""
    if indices.dtype.kind not in "iu":
        raise DTypeError(f"indices and class labels must be integers, got {indices.dtype}")
    if indices.is_a(CONSTANT) and isinstance(size, int):
        wrapped(indices.attrs["value"], size, wrap)
    return node_of("check_indices", [indices], indices.shape, INT64, size=size, wrap=wrap, cause=cause)


def _take_gradient(g: Node, y: Node, x: Node, indices: Node, axis: int) -> tuple[Node, None]:
    return scatter_add(g, indices, axis, x.shape[axis]), None


def _take_rows(node: Node, position: int, axis: int, rows: Size) -> int | RowRole:
    indexed: int = node.attrs["axis"]
    if position == 1:
        return axis + indexed + 1
    if axis == indexed:
        return RowRole.MIXES
    return axis if axis > indexed else axis - (node.inputs[1].ndim - 1)


@primitive(Kind.INDEXING, np.take, _take_gradient, rows=_take_rows)
def take(x: Operand, indices: Indices, axis: int | None = None, *, name: str | None = None) -> Node:
    """The entries at `indices` along `axis`; by default, of the flattened `x`."""
    if axis is None:
        x, axis = to_shape(x, (product(x.shape),)), 0
    along = from_end(axis, x.ndim)
    return take_checked(x, check_indices(indices, x.shape[along], wrap=True), along)


def take_checked(x: Node, indices: Node, axis: int) -> Node:
    """`take`, for indices that are known to lie inside the axis, which counts from the end."""
    return node_of("take", [x, indices], replace_axis(x.shape, axis, *indices.shape), x.dtype, axis=axis)


def _scattered_shape(updates: Shape, index_axes: int, axis: int, length: Size) -> Shape:
    end = len(updates) + axis + 1
    return (*updates[: end - index_axes], length, *updates[end:])


def _scatter_add(updates: Array, indices: Array, axis: int, length: int) -> Array:
    shape: Any = _scattered_shape(updates.shape, indices.ndim, axis, length)
    result = np.zeros(shape, FLOAT64 if is_long_float32_sum(updates.dtype, indices.size) else updates.dtype)
    where: Any = (..., indices, *[slice(None)] * (-axis - 1))
    np.add.at(result, where, updates.astype(result.dtype, copy=False))  # a cast within add.at is very slow
    return result.astype(updates.dtype, copy=False)


def _scatter_gradient(g: Node, y: Node, updates: Node, indices: Node, axis: int, length: Size) -> Any:
    return take_checked(g, indices, axis), None


def _scatter_rows(node: Node, position: int, axis: int, rows: Size) -> int | RowRole:
    indexed, extra_axes = node.attrs["axis"], node.inputs[1].ndim - 1
    if position == 1 or indexed - extra_axes <= axis <= indexed:
        return RowRole.REDUCES
    return axis if axis > indexed else axis + extra_axes


@primitive(
    Kind.INDEXING, _scatter_add, _scatter_gradient, sizes=("length",), rows=_scatter_rows, adds_terms=True
)
def scatter_add(updates: Operand, indices: Indices, axis: int, length: Size) -> Node:
    """`length` zeros along `axis`, with `updates` added at `indices`, which are known to lie inside it."""
    shape = _scattered_shape(updates.shape, indices.ndim, axis, length)
    return node_of("scatter_add", [updates, indices], shape, updates.dtype, axis=axis, length=length)
