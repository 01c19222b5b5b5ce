"""Gathers and scatters, which have an index for each element, and other ops on the positions of elements."""

from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, GraphError, ShapeError
from fwdgraph.ir.arrays import INT64, convert
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, from_end, replace_axis, show
from fwdgraph.ir.sizes import Size, product
from fwdgraph.ops import indexing
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.counts import arange
from fwdgraph.ops.define import Indices, Operand, composite
from fwdgraph.ops.elementwise import equal, to_dtype, where
from fwdgraph.ops.leaves import CONSTANT, constant
from fwdgraph.ops.movement import broadcast_to, full_like, reshape, to_shape
from fwdgraph.ops.size_checks import provided
from fwdgraph.ops.slices import strided_slice


def positions(shape: Shape, axis: int) -> Node:
    """0, 1, ... along `axis`, shaped to broadcast against `shape`."""
    return to_shape(arange(shape[axis]), (shape[axis], *[1] * (-from_end(axis, len(shape)) - 1)))


def flat_positions(shape: Shape) -> Node:
    """Where each element of an array of this shape lies once that is flattened."""
    return reshape(arange(product(shape)), shape)


@composite()
def gather(x: Operand, axis: int, index: Indices, *, name: str | None = None) -> Node:
    """An element of `x` for each of `index`. Along axis 1, `y[i, j] = x[i, index[i, j]]`."""
    if x.ndim != index.ndim:
        raise ShapeError("index must have as many axes as x")
    along = from_end(axis, x.ndim)
    for asked, size in zip(replace_axis(index.shape, along), replace_axis(x.shape, along)):
        if isinstance(asked, int) and isinstance(size, int) and asked > size:
            raise ShapeError(f"index can be larger than x only along axis {axis}")
    return x[tuple(index if each == along else positions(index.shape, each) for each in range(-x.ndim, 0))]


@composite()
def scatter(
    x: Operand, axis: int, index: Indices, src: Operand, *, reduce: str | None = None, name: str | None = None
) -> Node:
    """`x` with elements of `src`, or one number, put in. Along axis 1, `y[i, index[i, j]] = src[i, j]`.

    With `reduce="add"` they are added. Without it, two elements for one place are an `OutOfRangeError`.
    """
    if reduce not in (None, "add"):
        raise GraphError(f"reduce is None or 'add', got {reduce!r}")
    targets = gather(flat_positions(x.shape), axis, index)
    src = _in_dtype_of(x, src)
    if reduce is None and not src.ndim:
        return where(_hits(targets, x.shape) > 0, src, x)
    updates = _corner(src, index.shape) if src.ndim else broadcast_to(src, index.shape)
    return _scattered(x, x.ndim, targets, updates, add=reduce == "add")


def scatter_add(x: Operand, axis: int, index: Indices, src: Operand, *, name: str | None = None) -> Node:
    """`x` with elements of `src` added. Along axis 1, `y[i, index[i, j]] += src[i, j]`."""
    return scatter(x, axis, index, src, reduce="add", name=name)  # in a file, "scatter_add" is a primitive


def _in_dtype_of(x: Node, src: Node) -> Node:
    """`src` may be rounded to a float, but never cut or wrapped around."""
    if x.dtype.kind == "f" or np.can_cast(src.dtype, x.dtype):
        return to_dtype(src, x.dtype)
    if src.is_a(CONSTANT):
        return constant(convert(src.attrs["value"], x.dtype, "src", copy=False))
    raise DTypeError(f"src may not fit {x.dtype}; convert it with fg.cast")


def _corner(src: Node, shape: Shape) -> Node:
    """The first elements of `src` along each axis, which fill `shape`."""
    if src.ndim != len(shape):
        raise ShapeError("src must be one number, or have as many axes as index")
    for axis, size in enumerate(shape, -len(shape)):
        if size != src.shape[axis]:
            cause = f"src must be at least as large as index, {show(shape)}"
            src = provided(src, size, src.shape[axis], cause)
            src = strided_slice(src, axis, 0, 1, size)
    return src


def gather_nd(x: Node, indices: Node, batch_axes: int = 0) -> Node:
    """The parts of `x` whose coordinates, after the batch axes, lie along the last axis of `indices`."""
    depth = fixed(indices.shape[-1])
    if batch_axes + depth > x.ndim:
        raise ShapeError("the indices are for more axes than there are")
    rows = [positions(indices.shape[:-1], axis) for axis in range(batch_axes)]
    return x[(*rows, *(indices[..., at] for at in range(depth)))]


def scatter_nd(x: Node, indices: Node, updates: Node, add: bool) -> Node:
    """`x` with `updates` in, or added to, the parts that `gather_nd` would read."""
    depth = fixed(indices.shape[-1])
    return _scattered(x, depth, gather_nd(flat_positions(x.shape[:depth]), indices), updates, add)


def _scattered(x: Node, depth: int, targets: Node, updates: Node, add: bool) -> Node:
    """`x` with `updates` at `targets`, which number the places in its first `depth` axes."""
    slots, rest = x.shape[:depth], x.shape[depth:]
    targets = reshape(targets, (product(targets.shape),))
    values = reshape(updates, (*targets.shape, *rest))
    placed = reshape(indexing.scatter_add(values, targets, -values.ndim, product(slots)), x.shape)
    if add:
        return x + placed
    hits = indexing.check_indices(_hits(targets, slots), 2, wrap=False, cause="one place is updated twice")
    return where(reshape(hits, (*slots, *[1] * len(rest))) > 0, placed, x)


def _hits(targets: Node, shape: Shape) -> Node:
    """How often each place in an array of this shape is among the `targets`."""
    return reshape(indexing.scatter_add(full_like(targets, 1), targets, -1, product(shape)), shape)


def one_hot(indices: Node, classes: Size, axis: int = -1) -> Node:
    """Booleans with a new axis of `classes`, along which they are True at the index."""
    along = from_end(axis, indices.ndim + 1)
    cut = indices.ndim + 1 + along
    chosen = reshape(to_dtype(indices, INT64), (*indices.shape[:cut], 1, *indices.shape[cut:]))
    return equal(chosen, positions(replace_axis(chosen.shape, along, classes), along))


def triangle(x: Node, diagonal: Any, upper: bool) -> Node:
    """The part of each matrix on and above a diagonal, or on and below it. The rest is zeros."""
    offsets = positions(x.shape, -1) - positions(x.shape, -2)
    return where(offsets >= diagonal if upper else offsets <= diagonal, x, x.dtype.type(0))


def reverse_sequences(x: Node, lengths: Node, time_axis: int) -> Node:
    """Each sequence with its first `lengths` steps reversed. Time and the batch are the first two axes."""
    steps, rows = positions(x.shape[:2], time_axis), positions(x.shape[:2], 1 - time_axis)
    ends = to_shape(lengths, rows.shape)
    steps = where(steps < ends, ends - 1 - steps, steps)
    return x[steps, rows] if time_axis == 0 else x[rows, steps]
