"""NumPy's functions that rearrange, join and fill arrays, in terms of ops."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, get_args

import numpy as np

from fwdgraph.errors import DTypeError, ShapeError
from fwdgraph.ir.arrays import as_dtype
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import as_shape, from_end, replace_axis, show
from fwdgraph.ir.sizes import FreeSize, Size, product
from fwdgraph.ops import activations, indexing, movement, slices, subscripts
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.ndarray.ufuncs import Function
from fwdgraph.ops.padding import PadMode, pad_axis
from fwdgraph.ops.size_checks import with_size


def _ravel(a: Any) -> Node:
    return movement.reshape(a, -1)


def _transpose(a: Node, axes: Any = None) -> Node:
    return movement.transpose(a, axes)


def _swapaxes(a: Node, axis1: int, axis2: int) -> Node:
    order = list(range(a.ndim))
    order[from_end(axis1, a.ndim)], order[from_end(axis2, a.ndim)] = axis2, axis1
    return movement.transpose(a, order)


def _moveaxis(a: Node, source: Any, destination: Any) -> Node:
    # Each axis of an empty array is as long as its number, so NumPy's result spells out the order.
    return movement.transpose(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


def expand_dims(a: Node, axis: Any) -> Node:
    sizes = iter(a.shape)
    places = np.expand_dims(np.empty((0,) * a.ndim), axis).shape
    return movement.reshape(a, [1 if is_new else next(sizes) for is_new in places])


def squeeze(a: Node, axis: Any = None) -> Node:
    if axis is None:
        return movement.reshape(a, [size for size in a.shape if size != 1])
    dropped = [from_end(each, a.ndim) for each in np.atleast_1d(axis)]
    if any(a.shape[each] != 1 for each in dropped):
        raise ShapeError(f"cannot squeeze axis {axis} of shape {show(a.shape)}: its size is not 1")
    return movement.reshape(a, [size for each, size in enumerate(a.shape, -a.ndim) if each not in dropped])


def _at_least(rank: int, a: Any) -> Node:
    (node,) = as_nodes([a])
    return movement.to_shape(node, (1,) * (rank - node.ndim) + node.shape)


def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Node:
    parts = list(map(_ravel, arrays) if axis is None else arrays)
    return slices.concatenate(parts, axis or 0)


def _stack(arrays: Sequence[Any], axis: int = 0) -> Node:
    return slices.concatenate([expand_dims(part, axis) for part in as_nodes(list(arrays), False)], axis)


def _hstack(tup: Sequence[Any]) -> Node:
    parts = [_at_least(1, part) for part in tup]
    return slices.concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def _column_stack(tup: Sequence[Any]) -> Node:
    return _hstack(
        [part if part.ndim > 1 else movement.reshape(part, (-1, 1)) for part in as_nodes(list(tup))]
    )


def _array_split(ary: Node, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    cuts = indices_or_sections
    if np.ndim(cuts) == 0:
        size, parts = ary.shape[from_end(axis, ary.ndim)], int(cuts)
        if parts < 1:
            raise ShapeError(f"the number of sections is an int from 1 up, got {cuts!r}")
        cuts = list(accumulate((size + later) // parts for later in range(parts - 1, 0, -1)))
    return [subscripts.index_along(ary, axis, slice(*ends)) for ends in pairwise([0, *cuts, None])]


def _split(ary: Node, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    if np.ndim(indices_or_sections) == 0 and (parts := int(indices_or_sections)) > 0:
        size = ary.shape[from_end(axis, ary.ndim)]
        if isinstance(size, int) and size % parts:
            raise ShapeError("array split does not result in an equal division")
        ary = with_size(ary, axis, size // parts * parts)
    return _array_split(ary, indices_or_sections, axis)


def _diff(a: Node, n: int = 1, axis: int = -1) -> Node:
    if n < 0:
        raise ShapeError(f"the order of np.diff is an int from 0 up, got {n}")
    for _ in range(n):
        later, earlier = (subscripts.index_along(a, axis, part) for part in (slice(1, None), slice(-1)))
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


def _flip(m: Node, axis: Any = None) -> Node:
    for each in range(m.ndim) if axis is None else np.atleast_1d(axis):
        m = subscripts.index_along(m, each, slice(None, None, -1))
    return m


def _repeat(a: Node, repeats: Any, axis: int | None = None) -> Node:
    if axis is None:
        a, axis = _ravel(a), 0
    along = from_end(axis, a.ndim)
    if isinstance(repeats, FreeSize | int | np.integer):
        return movement.repeat(a, replace_axis((1,) * a.ndim, along, *as_shape(repeats)))
    return indexing.take(a, np.arange(fixed(a.shape[along])).repeat(repeats), axis)


def _tile(A: Node, reps: Any) -> Node:
    times: list[Size] = list(reps) if isinstance(reps, tuple | list) else [reps]
    a = _at_least(len(times), A)
    return movement.tile(a, [1] * (a.ndim - len(times)) + times)


def _pad_each_axis(
    array: Node, pad_width: Any, mode: PadMode = "constant", *, constant_values: Any = None
) -> Node:
    if mode not in get_args(PadMode) or np.ndim(constant_values):
        raise DTypeError(f"np.pad is supported with one constant value, and the modes {get_args(PadMode)}")
    widths = np.broadcast_to(np.array(pad_width, object), (array.ndim, 2))
    if not all(isinstance(x, FreeSize) or (isinstance(x, int | np.integer) and x >= 0) for x in widths.flat):
        raise ShapeError(f"the widths of np.pad are ints from 0 up, got {pad_width!r}")
    fill = None if constant_values is None else _full_like(array, constant_values, shape=())
    for axis, (before, after) in enumerate(map(as_shape, widths)):
        array = pad_axis(array, axis, before, after, fill, mode)
    return activations.identity(array)


def _full_like(a: Node, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Node:
    dtype = a.dtype if dtype is None else as_dtype(dtype)
    value = to_dtype(fill_value, dtype) if isinstance(fill_value, Node) else scalar(fill_value, dtype)
    return activations.identity(movement.broadcast_to(value, a.shape if shape is None else shape))


FUNCTIONS: dict[Any, Function] = {
    np.reshape: lambda a, shape: movement.reshape(a, shape),
    np.ravel: _ravel,
    np.transpose: _transpose,
    np.swapaxes: _swapaxes,
    np.matrix_transpose: lambda x: _swapaxes(x, -1, -2),
    np.moveaxis: _moveaxis,
    np.expand_dims: expand_dims,
    np.squeeze: squeeze,
    np.atleast_1d: lambda a: _at_least(1, a),
    np.atleast_2d: lambda a: _at_least(2, a),
    np.broadcast_to: lambda array, shape: movement.broadcast_to(array, shape),
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.hstack: _hstack,
    np.vstack: lambda tup: _concatenate([_at_least(2, part) for part in tup]),
    np.column_stack: _column_stack,
    np.split: _split,
    np.array_split: _array_split,
    np.diff: _diff,
    np.take: lambda a, indices, axis=None: indexing.take(a, indices, axis),
    np.flip: _flip,
    np.repeat: _repeat,
    np.tile: _tile,
    np.pad: _pad_each_axis,
    np.full_like: _full_like,
    np.zeros_like: lambda a, dtype=None, *, shape=None: _full_like(a, 0, dtype, shape=shape),
    np.ones_like: lambda a, dtype=None, *, shape=None: _full_like(a, 1, dtype, shape=shape),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: product(a.shape) if axis is None else a.shape[axis],
}
