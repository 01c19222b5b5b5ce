"""Operators that pick elements by position."""

from __future__ import annotations

from typing import Literal

from fwdgraph.errors import ShapeError
from fwdgraph.interop.onnx.rules import rule
from fwdgraph.interop.onnx.values import Ints, as_ints, fixed, require
from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Shape, Size, factors, from_end, product, replace_axis, total
from fwdgraph.ops.counts import arange, count
from fwdgraph.ops.elementwise import equal, to_dtype, where
from fwdgraph.ops.indexing import check_indices, flipped, scatter_add, take
from fwdgraph.ops.leaves import CONSTANT
from fwdgraph.ops.movement import full_like, reshape, to_shape
from fwdgraph.ops.slices import strided_slice
from fwdgraph.ops.subscripts import index_along

_ENDLESS = 2**31 - 1  # exporters write this or more for "to the end"


def positions(shape: Shape, axis: int) -> Node:
    """0, 1, ... along `axis`, shaped to broadcast against `shape`."""
    return to_shape(arange(shape[axis]), (shape[axis], *[1] * (-from_end(axis, len(shape)) - 1)))


@rule("Slice")
def slice_of(
    x: Node, starts: Shape, ends: Shape, axes: Ints | None = None, steps: Ints | None = None
) -> Node:
    chosen = axes or range(len(starts))
    for axis, start, end, step in zip(chosen, starts, ends, steps or [1] * len(starts), strict=True):
        x = _sliced(x, from_end(axis, x.ndim), start, end, step)
    return x


def _sliced(x: Node, axis: int, start: Size, end: Size, step: int) -> Node:
    size = x.shape[axis]
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        kept = range(size)[max(start, -size) : end : step]
        return strided_slice(x, axis, kept.start if kept else 0, step if len(kept) > 1 else 1, len(kept))
    to_the_end = end == size or (isinstance(end, int) and end >= _ENDLESS)
    if step == 1 and start == 0 and to_the_end:
        return x
    if step == -1 and start == -1 and isinstance(end, int) and end <= -_ENDLESS:
        return flipped(x, axis)
    # ONNX shortens a slice that reaches past its axis. Here that is an error in the run.
    backward = factors(start).factor < 0
    stop = (0 if backward else size) if to_the_end else end
    length = total([stop, product([-1, start])])
    same_side = to_the_end or backward == (factors(stop).factor < 0)
    if (
        step != 1
        or not same_side
        or length is None
        or factors(length).factor < 0
        or (isinstance(length, int) and length > 1)
    ):
        raise ShapeError(f"a slice of an axis of {size} from {start} has no known length")
    return take(x, arange(length) + count(start, dtype=INT64), axis)


@rule("Gather")
def gather(x: Node, indices: Node, *, axis: int = 0) -> Node:
    along = from_end(axis, x.ndim)
    if indices.operation is CONSTANT and not indices.shape:
        return index_along(x, along, int(indices.attrs["value"]))  # a view, which copies nothing
    return take(x, indices, along)


@rule("GatherElements")
def gather_elements(x: Node, indices: Node, *, axis: int = 0) -> Node:
    require(x.ndim == indices.ndim, "the indices need as many axes as the data")
    along = from_end(axis, x.ndim)
    return x[
        tuple(indices if each == along else positions(indices.shape, each) for each in range(-x.ndim, 0))
    ]


@rule("ReverseSequence")
def reverse_sequence(
    x: Node, lengths: Node, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Node:
    stated = lengths.inputs[0] if lengths.op == "broadcast_to" else lengths
    if stated.operation is CONSTANT and set(as_ints(stated)) == {x.shape[time_axis]}:
        return x[::-1] if time_axis == 0 else x[:, ::-1]
    steps, rows = positions(x.shape[:2], time_axis), positions(x.shape[:2], batch_axis)
    ends = to_shape(lengths, rows.shape)
    steps = where(steps < ends, ends - 1 - steps, steps)
    return x[steps, rows] if time_axis == 0 else x[rows, steps]


@rule("GatherND")
def gather_nd(x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    require(batch_dims + fixed(indices.shape[-1]) <= x.ndim, "the indices are for more axes than there are")
    rows = [positions(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return x[(*rows, *(indices[..., at] for at in range(fixed(indices.shape[-1]))))]


@rule("ScatterElements")
def scatter_elements(
    x: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: Literal["none", "add"] = "none"
) -> Node:
    return _scattered(x, x.ndim, gather_elements(_numbered(x.shape), indices, axis=axis), updates, reduction)


@rule("ScatterND")
def scatter_nd(x: Node, indices: Node, updates: Node, *, reduction: Literal["none", "add"] = "none") -> Node:
    depth = fixed(indices.shape[-1])
    return _scattered(x, depth, gather_nd(_numbered(x.shape[:depth]), indices), updates, reduction)


def _numbered(shape: Shape) -> Node:
    return reshape(arange(product(shape)), shape)


def _scattered(x: Node, depth: int, targets: Node, updates: Node, reduction: str) -> Node:
    """`x` with `updates` at `targets`, which number the places in its first `depth` axes."""
    slots, rest = x.shape[:depth], x.shape[depth:]
    targets = reshape(targets, (product(targets.shape),))
    values = reshape(updates, (*targets.shape, *rest))
    placed = reshape(scatter_add(values, targets, -values.ndim, product(slots)), x.shape)
    if reduction == "add":
        return x + placed
    hits = scatter_add(full_like(targets, 1), targets, -1, product(slots))
    # ONNX forbids two updates of one place. They would be summed here, so the run checks for them.
    hits = check_indices(hits, 2, wrap=False)
    return where(reshape(hits, (*slots, *[1] * len(rest))) > 0, placed, x)


@rule("OneHot")
def one_hot(indices: Node, depth: Shape, values: Node, *, axis: int = -1) -> Node:
    along = from_end(axis, indices.ndim + 1)
    cut = indices.ndim + 1 + along
    chosen = reshape(to_dtype(indices, INT64), (*indices.shape[:cut], 1, *indices.shape[cut:]))
    chosen = where(chosen < 0, chosen + count(*depth, dtype=INT64), chosen)
    return where(
        equal(chosen, positions(replace_axis(chosen.shape, along, *depth), along)), values[1], values[0]
    )


@rule("Trilu")
def triangle(x: Node, k: Node | None = None, *, upper: int = 1) -> Node:
    diagonal = positions(x.shape, -1) - positions(x.shape, -2)
    offset = 0 if k is None else reshape(k, ())
    return where(diagonal >= offset if upper else diagonal <= offset, x, x.dtype.type(0))
