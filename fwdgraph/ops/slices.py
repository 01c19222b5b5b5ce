"""Parts of an axis: slices, sliding windows, and putting parts side by side. Axes count from the end."""

import functools
import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, ShapeError
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, RowRole
from fwdgraph.ir.requirements import Requirement
from fwdgraph.ir.shapes import from_end, replace_axis
from fwdgraph.ir.sizes import Size, free_names
from fwdgraph.ops.define import Operand, node_of, primitive
from fwdgraph.ops.elementwise import promoted
from fwdgraph.ops.movement import reshape
from fwdgraph.ops.size_checks import matched


def _places(axis: int, start: int, step: int, count: int) -> tuple[Any, ...]:
    stop = start + step * count
    places = slice(start, stop if stop >= 0 else None, step) if count else slice(0)
    return (..., places, *[slice(None)] * (-axis - 1))


def _lies_inside(node: Node, part: Node, whole: Node) -> list[Requirement]:
    axis, start, step = (node.attrs[key] for key in ("axis", "start", "step"))
    first, last = (start, start + step * (part.shape[axis] - 1))[:: 1 if step > 0 else -1]
    cause = "the slice reaches past its axis"
    return [Requirement(0, first, cause), Requirement(last + 1, whole.shape[axis], cause)]


def _slice_rows(node: Node, position: int, axis: int, rows: Size) -> int | RowRole:
    moves_rows = axis == node.attrs["axis"] or rows in free_names([node.attrs["start"]])
    return RowRole.MIXES if moves_rows else axis


def _slice(x: Array, axis: int, start: int, step: int, length: int) -> Any:
    return x[_places(axis, start, step, length)]


def _slice_gradient(g: Node, y: Node, x: Node, axis: int, start: Size, step: int, length: Size) -> Node:
    return unslice(g, axis, start, step, x.shape[axis])


@primitive(
    Kind.MOVEMENT,
    _slice,
    _slice_gradient,
    called="slice",
    sizes=("start", "length"),
    rows=_slice_rows,
    requires=lambda node: _lies_inside(node, node, node.inputs[0]),
    is_view=True,
)
def strided_slice(x: Operand, axis: int, start: Size, step: int, length: Size) -> Node:
    """Every `step`th place from `start`, `length` times. They must lie inside the axis."""
    shape = replace_axis(x.shape, axis, length)
    return node_of("slice", [x], shape, x.dtype, axis=axis, start=start, step=step, length=length)


def _unslice(x: Array, axis: int, start: int, step: int, length: int) -> Array:
    shape: Any = replace_axis(x.shape, axis, length)
    result = np.zeros(shape, x.dtype)
    result[_places(axis, start, step, x.shape[axis])] = x
    return result


def _unslice_gradient(g: Node, y: Node, x: Node, axis: int, start: Size, step: int, length: Size) -> Node:
    return strided_slice(g, axis, start, step, x.shape[axis])


@primitive(
    Kind.MOVEMENT,
    _unslice,
    _unslice_gradient,
    sizes=("start", "length"),
    rows=_slice_rows,
    requires=lambda node: _lies_inside(node, node.inputs[0], node),
    adds_terms=True,
)
def unslice(x: Operand, axis: int, start: Size, step: int, length: Size) -> Node:
    """`length` zeros along `axis`, with `x` at every `step`th place from `start`."""
    shape = replace_axis(x.shape, axis, length)
    return node_of("unslice", [x], shape, x.dtype, axis=axis, start=start, step=step, length=length)


def _window_count(length: Size, size: int, step: int, dilation: int) -> Size:
    return (length - dilation * (size - 1) - 1) // step + 1


def _patches(x: Array, axis: int, size: int, step: int, dilation: int) -> Array:
    shape: Any = replace_axis(x.shape, axis, _window_count(x.shape[axis], size, step, dilation), size)
    strides: Any = replace_axis(x.strides, axis, x.strides[axis] * step, x.strides[axis] * dilation)
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def _patches_gradient(g: Node, y: Node, x: Node, axis: int, size: int, step: int, dilation: int) -> Node:
    def share(offset: int) -> Node:
        part = reshape(strided_slice(g, axis, offset, 1, 1), replace_axis(y.shape, axis))
        return unslice(part, axis, offset * dilation, step, x.shape[axis])

    return functools.reduce(operator.add, map(share, range(size)))


def _patches_rows(node: Node, position: int, axis: int, rows: Size) -> int | RowRole:
    slid = node.attrs["axis"]
    return RowRole.MIXES if axis == slid else axis - 1 if axis < slid else axis


def _window_fits(node: Node) -> list[Requirement]:
    span = node.attrs["dilation"] * (node.attrs["size"] - 1) + 1
    return [Requirement(span, node.inputs[0].shape[node.attrs["axis"]], "the window is longer than its axis")]


@primitive(
    Kind.MOVEMENT, _patches, _patches_gradient, rows=_patches_rows, requires=_window_fits, is_view=True
)
def patches(x: Operand, axis: int, size: int, step: int = 1, dilation: int = 1) -> Node:
    """A window that slides along `axis`, which becomes two axes: the window's place, and the place in it."""
    axis = from_end(axis, x.ndim)
    length, span = x.shape[axis], dilation * (size - 1) + 1
    if min(size, step, dilation) < 1 or (isinstance(length, int) and span > length):
        raise ShapeError(f"a window of {span} with step {step} does not fit an axis of {length}")
    shape = replace_axis(x.shape, axis, _window_count(length, size, step, dilation), size)
    return node_of("patches", [x], shape, x.dtype, axis=axis, size=size, step=step, dilation=dilation)


def starts(parts: Sequence[Node], axis: int) -> list[Size]:
    """Where each part of a concatenation begins, and where the last one ends."""
    return list(accumulate((part.shape[axis] for part in parts), initial=0))


def _concatenate_gradient(g: Node, y: Node, *parts: Node, axis: int) -> list[Node]:
    return [strided_slice(g, axis, at, 1, part.shape[axis]) for part, at in zip(parts, starts(parts, axis))]


@primitive(Kind.MOVEMENT, lambda *parts, axis: np.concatenate(parts, axis), _concatenate_gradient)
def concatenate(nodes: Sequence[Operand], axis: int = 0, *, name: str | None = None) -> Node:
    """The nodes joined along an axis that they all have."""
    if not nodes:
        raise DTypeError("expected a list of one or more nodes")
    along = from_end(axis, min(part.ndim for part in nodes))
    nodes = matched(nodes, except_axes=[along])
    if len({replace_axis(part.shape, along) for part in nodes}) > 1:
        raise ShapeError(f"the shapes must be equal except along axis {axis}")
    shape = replace_axis(nodes[0].shape, along, starts(nodes, along)[-1])
    alike = promoted(nodes)
    return node_of("concatenate", alike, shape, alike[0].dtype, axis=along)


def stack(nodes: Sequence[Node], axis: int = 0) -> Node:
    shape = nodes[0].shape
    return concatenate([reshape(node, (*shape[:axis], 1, *shape[axis:])) for node in nodes], axis)
