"""Ops that rearrange elements without changing them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, ShapeError
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import OPS, Kind, Node, Op
from fwdgraph.ir.sizes import (
    Shape,
    Size,
    as_shape,
    broadcast,
    completed,
    from_end,
    product,
    replace_axis,
    resolve,
    show,
    total,
)
from fwdgraph.ops.define import apply, node_of, primitive, traceable
from fwdgraph.ops.elementwise import promoted
from fwdgraph.ops.leaves import scalar


def _reshape_gradient(g: Node, y: Node, x: Node, shape: Shape) -> Node:
    return reshape(g, x.shape)


@primitive(Kind.MOVEMENT, lambda x, shape: x.reshape(shape), _reshape_gradient)
def reshape(x: Node, shape: Any) -> Node:
    """The same elements in another shape, in which one size may be -1 for "the rest"."""
    asked = as_shape(shape, smallest=-1)
    sizes = completed(asked, x.shape)
    if -1 in sizes or product(sizes) != product(x.shape):
        raise ShapeError(f"its elements do not fill the shape {show(asked)}")
    return node_of("reshape", [x], sizes, x.dtype, shape=sizes)


def to_shape(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else reshape(x, shape)


def _transpose_gradient(g: Node, y: Node, x: Node, axes: tuple[int, ...]) -> Node:
    return transpose(g, np.argsort(axes))


@primitive(Kind.MOVEMENT, np.transpose, _transpose_gradient)
def transpose(x: Node, axes: Sequence[int] | None = None) -> Node:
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


@primitive(Kind.MOVEMENT, np.broadcast_to, lambda g, y, x, shape: g)
def broadcast_to(x: Node, shape: Any) -> Node:
    """`x` repeated to fill `shape`."""
    sizes = as_shape(shape)
    if broadcast(x.shape, sizes) != sizes:
        raise ShapeError(f"it does not broadcast to {show(sizes)}")
    return node_of("broadcast_to", [x], sizes, x.dtype, shape=sizes)


def tile(x: Node, repeats: Sequence[Size]) -> Node:
    """`x` laid end to end, as often along each axis as `repeats` says."""
    pairs = list(zip(repeats, x.shape))
    spaced = reshape(x, [each for size in x.shape for each in (1, size)])
    return reshape(broadcast_to(spaced, [each for pair in pairs for each in pair]), list(map(product, pairs)))


def full_like(x: Node, value: float) -> Node:
    number = scalar(value, x.dtype)
    return broadcast_to(number, x.shape) if x.shape else number


def _window(axis: int, start: int, step: int, length: int) -> tuple[Any, ...]:
    stop = start + step * length
    return (..., slice(start, stop if stop >= 0 else None, step), *[slice(None)] * (-axis - 1))


def _slice(x: Array, axis: int, start: int, step: int, shape: tuple[int, ...]) -> Any:
    return x[_window(axis, start, step, shape[axis])]


def _unslice(x: Array, axis: int, start: int, step: int, shape: tuple[int, ...]) -> Array:
    result = np.zeros(shape, x.dtype)
    result[_window(axis, start, step, x.shape[axis])] = x
    return result


def window(op: str, x: Node, axis: int, start: Size, step: int, length: Size) -> Node:
    """A "slice" takes every `step`th position from `start`. An "unslice" puts them there, among zeros."""
    shape = replace_axis(x.shape, axis, length)
    return node_of(op, [x], shape, x.dtype, axis=axis, start=start, step=step, shape=shape)


def _window_op(name: str, compute: Any, inverse: str) -> None:
    def gradient(g: Node, y: Node, x: Node, axis: int, start: Size, step: int, shape: Shape) -> Node:
        return window(inverse, g, axis, start, step, x.shape[axis])

    OPS[name] = Op(name, Kind.MOVEMENT, compute, gradient)


_window_op("slice", _slice, inverse="unslice")
_window_op("unslice", _unslice, inverse="slice")


def _patches(x: Array, axis: int, step: int, dilation: int, shape: tuple[int, ...]) -> Array:
    stride = x.strides[axis]
    strides: Any = replace_axis(x.strides, axis, stride * step, stride * dilation)
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def _patches_gradient(g: Node, y: Node, x: Node, axis: int, step: int, dilation: int, shape: Shape) -> Node:
    def share(offset: int) -> Node:
        part = reshape(window("slice", g, axis, offset, 1, 1), replace_axis(shape, axis))
        return window("unslice", part, axis, offset * dilation, step, x.shape[axis])

    return functools.reduce(operator.add, map(share, range(resolve(shape[axis], {}))))


OPS["patches"] = Op("patches", Kind.MOVEMENT, _patches, _patches_gradient)


def patches(x: Node, axis: int, size: int, step: int = 1, dilation: int = 1) -> Node:
    """A window that slides along `axis`, which becomes two axes: the window's place, and the place in it."""
    axis = from_end(axis, x.ndim)
    length, span = x.shape[axis], dilation * (size - 1) + 1
    if not isinstance(length, int):
        raise ShapeError(f"a window cannot slide along the free size {length}")
    if min(size, step, dilation) < 1 or span > length:
        raise ShapeError(f"a window of {span} with step {step} does not fit an axis of {length}")
    shape = replace_axis(x.shape, axis, (length - span) // step + 1, size)
    return node_of("patches", [x], shape, x.dtype, axis=axis, step=step, dilation=dilation, shape=shape)


def starts(parts: Sequence[Node], axis: int) -> list[Size]:
    """Where each part of a concatenation begins, and where the last one ends."""
    positions: list[Size] = [0]
    for part in parts:
        end = total([positions[-1], part.shape[axis]])
        if end is None:
            raise ShapeError(f"the free size {positions[-1]} + {part.shape[axis]} cannot be expressed")
        positions.append(end)
    return positions


def _concatenate_gradient(g: Node, y: Node, *parts: Node, axis: int) -> list[Node]:
    return [window("slice", g, axis, at, 1, part.shape[axis]) for part, at in zip(parts, starts(parts, axis))]


OPS["concatenate"] = Op(
    "concatenate", Kind.MOVEMENT, lambda *parts, axis: np.concatenate(parts, axis), _concatenate_gradient
)


@traceable
def concatenate(nodes: Sequence[Any], axis: int = 0, *, name: str | None = None) -> Node:
    """The nodes joined along an axis that they all have."""
    if not isinstance(nodes, list | tuple) or not nodes:
        raise DTypeError("concatenate: expected a list of one or more nodes")

    def build(*parts: Node) -> Node:
        along = from_end(axis, min(part.ndim for part in parts))
        if len({replace_axis(part.shape, along) for part in parts}) > 1:
            raise ShapeError(f"the shapes must be equal except along axis {axis}")
        shape = replace_axis(parts[0].shape, along, starts(parts, along)[-1])
        alike = promoted(parts)
        return node_of("concatenate", alike, shape, alike[0].dtype, axis=along)

    return apply(OPS["concatenate"], build, nodes, name)


def stack(nodes: Sequence[Node], axis: int = 0) -> Node:
    shape = nodes[0].shape
    return concatenate([reshape(node, (*shape[:axis], 1, *shape[axis:])) for node in nodes], axis)
