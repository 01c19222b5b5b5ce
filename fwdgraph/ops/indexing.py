"""Picking elements by index: `take` and `node[...]`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, OutOfRangeError, ShapeError
from fwdgraph.ir.arrays import BOOL, FLOAT64, INT64, Array
from fwdgraph.ir.node import OPS, Kind, Node, Op
from fwdgraph.ir.sizes import Shape, Size, from_end, product, replace_axis
from fwdgraph.ops.define import apply, node_of, primitive
from fwdgraph.ops.leaves import CONSTANT, arange, count
from fwdgraph.ops.movement import reshape, to_shape, transpose, window
from fwdgraph.ops.reductions import is_long_float32_sum


def _check_indices(indices: Array, shape: tuple[int], wrap: bool) -> Array:
    (size,) = shape
    lowest = -size if wrap else 0
    if (outside := (indices < lowest) | (indices >= size)).any():
        raise OutOfRangeError(f"expected {lowest} <= index < {size}, got {np.asarray(indices)[outside][0]}")
    return np.where(indices < 0, indices.astype(INT64) + size, indices.astype(INT64))


OPS["check_indices"] = Op("check_indices", Kind.INDEXING, _check_indices)


def check_indices(indices: Node, size: Size, wrap: bool) -> Node:
    """`indices` as int64 in [0, size), or an error. With `wrap`, negative ones count from the end."""
    if indices.dtype.kind not in "iu":
        raise DTypeError(f"indices and class labels must be integers, got {indices.dtype}")
    if indices.operation is CONSTANT and isinstance(size, int):
        _check_indices(indices.attrs["value"], (size,), wrap)
    return node_of("check_indices", [indices], indices.shape, INT64, shape=(size,), wrap=wrap)


def _scatter_add(updates: Array, indices: Array, axis: int, shape: tuple[int, ...]) -> Array:
    result = np.zeros(shape, FLOAT64 if is_long_float32_sum(updates.dtype, indices.size) else updates.dtype)
    where: Any = (..., indices, *[slice(None)] * (-axis - 1))
    np.add.at(result, where, updates.astype(result.dtype, copy=False))  # a cast within add.at is very slow
    return result.astype(updates.dtype, copy=False)


def scatter_add(updates: Node, indices: Node, axis: int, shape: Shape) -> Node:
    """Zeros of `shape`, with `updates` added at `indices`, which must be known to lie inside `axis`."""
    return node_of("scatter_add", [updates, indices], shape, updates.dtype, axis=axis, shape=shape)


def _take_gradient(g: Node, y: Node, x: Node, indices: Node, axis: int) -> tuple[Node, None]:
    return scatter_add(g, indices, axis, x.shape), None


def _scatter_gradient(g: Node, y: Node, updates: Node, indices: Node, axis: int, shape: Shape) -> Any:
    return _take_checked(g, indices, axis), None


OPS["scatter_add"] = Op("scatter_add", Kind.INDEXING, _scatter_add, _scatter_gradient)


def _take_checked(x: Node, indices: Node, axis: int) -> Node:
    return node_of("take", [x, indices], replace_axis(x.shape, axis, *indices.shape), x.dtype, axis=axis)


@primitive(Kind.INDEXING, np.take, _take_gradient, operands=2, weak=False)
def take(x: Node, indices: Node, axis: int | None = None) -> Node:
    """The entries at `indices` along `axis`; by default, of the flattened `x`."""
    if axis is None:
        x, axis = to_shape(x, (product(x.shape),)), 0
    along = from_end(axis, x.ndim)
    return _take_checked(x, check_indices(indices, x.shape[along], wrap=True), along)


def flipped(x: Node, axis: int) -> Node:
    """`x` in reverse order along an axis, which may be free."""
    return take(x, -1 - arange(x.shape[axis]), axis)


OPS["index"] = Op("index", Kind.COMPOSITE)


def index(x: Node, key: Any) -> Node:
    """`x[key]` as in NumPy, with ints, slices, None, `...`, integer arrays and integer nodes."""
    items = [_plain(item) for item in (key if isinstance(key, tuple) else (key,))]
    is_array = [not (item is None or item is ... or isinstance(item, slice | int)) for item in items]

    def build(x: Node, *arrays: Node) -> Node:
        remaining = iter(arrays)
        return _index(x, [next(remaining) if array else item for item, array in zip(items, is_array)])

    node = apply(OPS["index"], build, [x, *(item for item, array in zip(items, is_array) if array)], None)
    return replace(node, attrs={"key": ", ".join(map(_spelled, items))})


def index_along(x: Node, axis: int, item: Any) -> Node:
    """`x[:, :, item]`, with as many colons as it takes to reach `axis`."""
    return index(x, (*[slice(None)] * (from_end(axis, x.ndim) + x.ndim), item))


def _plain(item: Any) -> Any:
    if isinstance(item, bool | np.bool) or (isinstance(item, Node | np.ndarray) and item.dtype == BOOL):
        raise DTypeError("index: a boolean mask gives no fixed shape; use fg.where, or np.flatnonzero(mask)")
    return int(item) if isinstance(item, np.integer) else item


def _spelled(item: Any) -> str:
    if isinstance(item, slice):
        parts = ["" if part is None else str(part) for part in (item.start, item.stop, item.step)]
        return ":".join(parts if parts[2] else parts[:2])
    return "..." if item is ... else str(item) if item is None or isinstance(item, int) else "indices"


def _index(x: Node, items: list[Any]) -> Node:
    picking = [at for at, item in enumerate(items) if isinstance(item, int | Node)]
    adjacent = not picking or picking[-1] - picking[0] == len(picking) - 1
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0 or items.count(...) > 1:
        raise ShapeError(f"too many indices for {x.ndim} axes")
    at = items.index(...) if ... in items else len(items)
    items = [*items[:at], *[slice(None)] * spare, *items[at + 1 :]]

    sizes = iter(x.shape)
    x = to_shape(x, tuple(1 if item is None else next(sizes) for item in items))
    arrays: dict[int, Node] = {}
    any_array = any(isinstance(item, Node) for item in items)
    for axis, item in enumerate(items, -len(items)):
        if isinstance(item, slice):
            x = _sliced(x, axis, item)
        elif item is not None and any_array:
            arrays[axis + len(items)] = item if isinstance(item, Node) else count(item, dtype=INT64)
        elif item is not None:
            x = _picked(x, axis, item)
    return _gathered(x, arrays, adjacent) if arrays else x


def _sliced(x: Node, axis: int, part: slice) -> Node:
    size = x.shape[axis]
    if part.start in (None, 0) and part.stop is None and part.step in (None, 1):
        return x
    if not isinstance(size, int):
        if part == slice(None, None, -1):
            return flipped(x, axis)
        raise ShapeError(f"a slice of the free size {size} has no known length; use fg.take")
    try:
        positions = range(size)[part]
    except (TypeError, ValueError) as error:
        raise ShapeError(str(error)) from None
    step = positions.step if len(positions) > 1 else 1
    return window("slice", x, axis, positions.start if positions else 0, step, len(positions))


def _picked(x: Node, axis: int, position: int) -> Node:
    size = x.shape[axis]
    if not isinstance(size, int):
        return take(x, position, axis)
    start = int(_check_indices(np.asarray(position), (size,), wrap=True))
    return reshape(window("slice", x, axis, start, 1, 1), replace_axis(x.shape, axis))


def _gathered(x: Node, arrays: dict[int, Node], adjacent: bool) -> Node:
    """Index several axes at once, as one `take` from those axes flattened."""
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    place = min(arrays) if adjacent else 0  # NumPy's rule for where the picked axes go
    flat: Node | None = None
    for axis, indices in arrays.items():
        checked = check_indices(indices, x.shape[axis], wrap=True)
        flat = checked if flat is None else flat * count(x.shape[axis], dtype=INT64) + checked
    assert flat is not None
    rest = [x.shape[axis] for axis in others]
    merged = (*rest[:place], product(x.shape[axis] for axis in arrays), *rest[place:])
    moved = x if adjacent else transpose(x, [*arrays, *others])
    return _take_checked(to_shape(moved, merged), flat, place - len(merged))
