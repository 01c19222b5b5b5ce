"""`node[...]`, as in NumPy, in terms of slices and `take`."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, ShapeError
from fwdgraph.ir.arrays import BOOL, INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end, replace_axis
from fwdgraph.ir.sizes import FreeSize, Size, is_nonnegative, product, steps_between
from fwdgraph.ops.counts import count
from fwdgraph.ops.define import Indices, Operand, composite
from fwdgraph.ops.indexing import check_indices, take_checked, wrapped
from fwdgraph.ops.movement import reshape, to_shape, transpose
from fwdgraph.ops.size_checks import provided
from fwdgraph.ops.slices import strided_slice
from fwdgraph.ops.traced import traceable

_ARRAY = "indices"  # in a key, the place of the next array


class Key(str):
    """What stands between the brackets, as text for drawings, and as `items`."""

    items: Sequence[Any]


@traceable
def subscript(x: Node, key: Any) -> Node:
    """`x[key]`, with ints, sizes, slices, None, `...`, integer arrays and integer nodes."""
    items = [_plain(item) for item in (key if isinstance(key, tuple) else (key,))]
    arrays = [item for item in items if _is_array(item)]
    text = Key(", ".join(map(_spelled, items)))
    text.items = [_ARRAY if _is_array(item) else item for item in items]
    return index(x, arrays, text)


@composite()
def index(x: Operand, arrays: Sequence[Indices], key: Key) -> Node:
    """`x[key]`, with the arrays of the key as operands."""
    remaining = iter(arrays)
    return _index(x, [next(remaining) if _is_array(item) else item for item in key.items])


def _is_array(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, slice | int | FreeSize))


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
    return "..." if item is ... else str(item) if not _is_array(item) else _ARRAY


def _index(x: Node, items: list[Any]) -> Node:
    picking = [at for at, item in enumerate(items) if isinstance(item, int | FreeSize | Node)]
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
            x = sliced(x, axis, item)
        elif item is not None and any_array:
            arrays[axis + len(items)] = item if isinstance(item, Node) else count(item, dtype=INT64)
        elif item is not None:
            x = _picked(x, axis, item)
    return _gathered(x, arrays, adjacent) if arrays else x


def sliced(x: Node, axis: int, part: slice) -> Node:
    """A view of part of an axis. With free sizes, a call is an error where NumPy would shorten the slice."""
    size, ends = x.shape[axis], (part.start, part.stop)
    if part.start in (None, 0) and part.stop is None and part.step in (None, 1):
        return x
    try:
        if isinstance(size, int) and not any(isinstance(end, FreeSize) for end in ends):
            kept = range(size)[part]
            return strided_slice(x, axis, kept[0] if kept else 0, kept.step if kept[1:] else 1, len(kept))
        step = range(1)[:: part.step].step
        bounds = [end if end is None or isinstance(end, FreeSize) else operator.index(end) for end in ends]
    except (TypeError, ValueError) as error:
        raise ShapeError(str(error)) from None
    start, stop = (0, size) if step > 0 else (size - 1, -1)
    if bounds[0] is not None:
        x, start = _located(x, size, bounds[0])
    if bounds[1] is not None:
        x, stop = _located(x, size, bounds[1])
    length = steps_between(start, stop, step)
    if is_nonnegative(-length):
        start, length = 0, 0
    return strided_slice(x, axis, start, step, length)


def flipped(x: Node, axis: int) -> Node:
    return sliced(x, from_end(axis, x.ndim), slice(None, None, -1))


def _located(x: Node, size: Size, index: Size) -> tuple[Node, Size]:
    """The place that an index means. A free one counts from the same end in every call, which `x` checks."""
    if index != 0 and is_nonnegative(-index):
        return provided(x, index, -1, "an index that counts from the end must be negative"), size + index
    return provided(x, 0, index, "an index that counts from the start cannot be negative"), index


def _picked(x: Node, axis: int, position: Size) -> Node:
    size = x.shape[axis]
    if isinstance(size, int) and isinstance(position, int):
        start: Size = int(wrapped(np.asarray(position), size, wrap=True))
    else:
        x, start = _located(x, size, position)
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
