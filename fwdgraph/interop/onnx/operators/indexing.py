"""Operators that pick elements by position."""

from typing import Literal

from fwdgraph.interop.onnx.batch import rows_to_index, with_every_row
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import Ints, as_ints, require
from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, from_end
from fwdgraph.ir.sizes import Size
from fwdgraph.ops import gathering, sorting
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.counts import count
from fwdgraph.ops.elementwise import to_dtype, where
from fwdgraph.ops.indexing import take
from fwdgraph.ops.leaves import CONSTANT
from fwdgraph.ops.movement import broadcast_to, reshape
from fwdgraph.ops.subscripts import index_along, sliced

_ENDLESS = 10**9  # exporters write this or more for "to the end"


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
        return sliced(x, axis, slice(max(start, -size), end, step))
    ahead = 1 if step > 0 else -1
    from_the_start = (step < 0 and start in (-1, size - 1)) or (
        isinstance(start, int) and -ahead * start >= _ENDLESS
    )
    to_the_end = end == (size if step > 0 else -size - 1) or (
        isinstance(end, int) and ahead * end >= _ENDLESS
    )
    return sliced(x, axis, slice(None if from_the_start else start, None if to_the_end else end, step))


@rule("Gather")
def gather(x: Node, indices: Node, *, axis: int = 0, context: Context) -> Node:
    along = from_end(axis, x.ndim)
    if along == -x.ndim and (rows := rows_to_index(x, indices, context.freed)) is not None:
        return take(rows, indices[0], along)
    if indices.is_a(CONSTANT) and not indices.shape:
        return index_along(x, along, int(indices.attrs["value"]))  # a view, which copies nothing
    return take(x, indices, along)


@rule("GatherElements")
def gather_elements(x: Node, indices: Node, *, axis: int = 0, context: Context) -> Node:
    x, indices = with_every_row([x, indices], context.freed)
    return gathering.gather(x, axis, indices)


@rule("ReverseSequence")
def reverse_sequence(
    x: Node, lengths: Node, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Node:
    stated = lengths.inputs[0] if lengths.is_a(broadcast_to) else lengths
    if stated.is_a(CONSTANT) and set(as_ints(stated)) == {x.shape[time_axis]}:
        return x[::-1] if time_axis == 0 else x[:, ::-1]
    require(batch_axis != time_axis, "batch_axis and time_axis must differ")
    return gathering.reverse_sequences(x, lengths, time_axis)


@rule("GatherND")
def gather_nd(x: Node, indices: Node, *, batch_dims: int = 0, context: Context) -> Node:
    if not batch_dims and (rows := rows_to_index(x, indices, context.freed)) is not None:
        return rows[(slice(None), *(indices[0, ..., at] for at in range(fixed(indices.shape[-1]))))]
    return gathering.gather_nd(x, indices, batch_dims)


@rule("Scatter", "ScatterElements")
def scatter_elements(
    x: Node,
    indices: Node,
    updates: Node,
    *,
    axis: int = 0,
    reduction: Literal["none", "add"] = "none",
    context: Context,
) -> Node:
    x, indices, updates = with_every_row([x, indices, updates], context.freed)
    return gathering.scatter(x, axis, indices, updates, reduce="add" if reduction == "add" else None)


@rule("ScatterND")
def scatter_nd(x: Node, indices: Node, updates: Node, *, reduction: Literal["none", "add"] = "none") -> Node:
    return gathering.scatter_nd(x, indices, updates, add=reduction == "add")


@rule("TopK")
def top_k(x: Node, k: Shape, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Node, Node]:
    (wanted,) = k if isinstance(k, tuple) else [k]  # an attribute in the oldest opsets
    return sorting.topk(x, wanted, axis, bool(largest))


@rule("OneHot")
def one_hot(indices: Node, depth: Shape, values: Node, *, axis: int = -1) -> Node:
    (classes,), chosen = depth, to_dtype(indices, INT64)
    chosen = where(chosen < 0, chosen + count(classes, dtype=INT64), chosen)
    return where(gathering.one_hot(chosen, classes, axis), values[1], values[0])


@rule("Trilu")
def triangle(x: Node, k: Node | None = None, *, upper: int = 1) -> Node:
    return gathering.triangle(x, 0 if k is None else reshape(k, ()), bool(upper))
