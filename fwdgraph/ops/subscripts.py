"""`node[...]`, as in NumPy, in terms of slices and `take`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, ShapeError
from fwdgraph.ir.arrays import BOOL, INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end, replace_axis
from fwdgraph.ir.sizes import product
from fwdgraph.ops.counts import count
from fwdgraph.ops.define import Indices, Operand, composite
from fwdgraph.ops.indexing import check_indices, flipped, take, take_checked, wrapped
from fwdgraph.ops.movement import reshape, to_shape, transpose
from fwdgraph.ops.slices import strided_slice
from fwdgraph.ops.traced import traceable

_ARRAY = "indices"  # in a key, the place of the next array


class Key(str):
    """What stands between the brackets, as text for drawings, and as `items`."""

    items: Sequence[Any]


@traceable
def subscript(x: Node, key: Any) -> Node:
    """`x[key]`, with ints, slices, None, `...`, integer arrays and integer nodes."""
    items = [_plain(item) for item in (key if isinstance(key, tuple) else (key,))]
    arrays = [item for item in items if _is_array(item)]
    text = Key(", ".join(map(_spelled, items)))
    text.items = [_ARRAY if _is_array(item) else item for item in items]
    return index(x, arrays, text)


@composite()
def index(x: Operand, arrays: Sequence[Indices], key: Key) -> Node:
    """`x[key]`, with the arrays of the key as operands."""
    remaining = iter(arrays)
    return _index(x, [next(remaining) if isinstance(item, str) else item for item in key.items])


def _is_array(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, slice | int))


def index_along(x: Node, axis: int, item: Any) -> Node:
    """`x[:, :, item]`, with as many colons as it takes to reach `axis`."""
    return subscript(x, (*[slice(None)] * (from_end(axis, x.ndim) + x.ndim), item))


def _plain(item: Any) -> Any:
    if isinstance(item, bool | np.bool) or (isinstance(item, Node | np.ndarray) and item.dtype == BOOL):
        raise DTypeError("index: a boolean mask gives no fixed shape; use fg.where, or np.flatnonzero(mask)")
    return int(item) if isinstance(item, np.integer) else item


def _spelled(item: Any) -> str:
    if isinstance(item, slice):
        parts = ["" if part is None else str(part) for part in (item.start, item.stop, item.step)]
        return ":".join(parts if parts[2] else parts[:2])
    return "..." if item is ... else str(item) if item is None or isinstance(item, int) else _ARRAY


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
    return strided_slice(x, axis, positions.start if positions else 0, step, len(positions))


def _picked(x: Node, axis: int, position: int) -> Node:
    size = x.shape[axis]
    if not isinstance(size, int):
        return take(x, position, axis)
    start = int(wrapped(np.asarray(position), size, wrap=True))
    return reshape(strided_slice(x, axis, start, 1, 1), replace_axis(x.shape, axis))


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
    return take_checked(to_shape(moved, merged), flat, place - len(merged))
