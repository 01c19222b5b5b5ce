"""Sorting, as loops of elementwise ops. Equal elements keep their order, and NaN counts as the largest.

Only the indices are worked out in a loop. The values are gathered with them, which gives their gradient.
"""

from typing import Any

import numpy as np

from fwdgraph.errors import ShapeError
from fwdgraph.ir.arrays import BOOL, INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ir.sizes import Size, as_size
from fwdgraph.ops import reductions
from fwdgraph.ops.control import scan, while_loop
from fwdgraph.ops.counts import arange, count
from fwdgraph.ops.define import Operand, composite, define_op, no_gradient
from fwdgraph.ops.elementwise import cast, equal, where
from fwdgraph.ops.formulas import is_nan
from fwdgraph.ops.gathering import gather
from fwdgraph.ops.indexing import take
from fwdgraph.ops.movement import broadcast_to, full_like, transpose
from fwdgraph.ops.reductions import highest, lowest
from fwdgraph.ops.size_checks import provided
from fwdgraph.ops.slices import strided_slice

__all__ = ["argsort", "sort", "topk"]

RESULTS = ("values", "indices")
_MOST_SELECTED = 64  # up to here, a pass over the axis for each element beats sorting all of it

Ranked = tuple[Node, Node]  # a key, and a tag that breaks ties


@composite(no_gradient)
def argsort(x: Operand, axis: int = -1, descending: bool = False, *, name: str | None = None) -> Node:
    """The indices that sort an axis. Equal elements keep their order, and NaN counts as the largest."""
    along = from_end(axis, x.ndim)
    return _first_indices(x, x.shape[along], along, descending)


@composite()
def sort(x: Operand, axis: int = -1, descending: bool = False, *, name: str | None = None) -> Node:
    """The elements in order along an axis, with NaN as the largest."""
    return gather(x, axis, argsort(x, axis, descending))


@composite(results=RESULTS)
def topk(
    x: Operand, k: Size, axis: int = -1, largest: bool = True, *, name: str | None = None
) -> tuple[Node, Node]:
    """The `k` largest or smallest elements along an axis, and their indices, in the order of `argsort`."""
    along, k = from_end(axis, x.ndim), as_size(k)
    if isinstance(k, int) and k < 0:
        raise ShapeError(f"k cannot be negative, got {k}")
    x = provided(x, k, x.shape[along], f"k = {k} is more than the length of the axis")
    indices = _TOP_INDICES(x, k=k, axis=along, descending=largest)
    return gather(x, axis, indices), indices


def _first_indices(x: Node, k: Size, axis: int, descending: bool) -> Node:
    order = [*np.delete(range(x.ndim), axis), x.ndim + axis]
    x = transpose(x, order)
    ranked, length = _ranked(x, descending), count(x.shape[-1], dtype=INT64)
    if isinstance(k, int) and 0 < k <= _MOST_SELECTED:
        tags = _selected(ranked, k)
    else:
        tags = strided_slice(_bitonic_sort(ranked), -1, 0, 1, k)
    indices = where(tags < 0, tags + length, where(tags < length, tags, tags - length))
    return transpose(indices, np.argsort(order))


_TOP_INDICES = define_op("top_indices", _first_indices, no_gradient)


def _ranked(x: Node, descending: bool) -> Ranked:
    """Pairs that rise in the wanted order. A tag is the index, but for NaN, which it puts beyond infinity."""
    x = cast(x, np.uint8) if x.dtype == BOOL else x
    tags = broadcast_to(arange(x.shape[-1]), x.shape)
    if x.dtype.kind != "f":
        return (lowest(x.dtype) + highest(x.dtype) - x if descending else x), tags
    keys, shift = where(is_nan(x), np.inf, x), where(is_nan(x), count(x.shape[-1], dtype=INT64), 0)
    return (-keys, tags - shift) if descending else (keys, tags + shift)


def _precedes(a: Ranked, b: Ranked) -> Node:
    return where(equal(a[0], b[0]), a[1] < b[1], a[0] < b[0])


def _selected(ranked: Ranked, k: int) -> Node:
    """The tags of the `k` least pairs. Each step finds the least of those after the last one."""
    keys, tags = ranked

    def least(values: Node, among: Node) -> Node:
        return reductions.min(where(among, values, highest(values.dtype)), -1, keepdims=True)

    def step(last: Ranked, _: None) -> tuple[Ranked, Node]:
        left = _precedes(last, ranked)
        key = least(keys, left)
        tag = least(tags, left * equal(keys, key))
        return (key, tag), tag[..., 0]

    start = tuple(broadcast_to(lowest(each.dtype), (*keys.shape[:-1], 1)) for each in ranked)
    _, found = scan(step, start, length=k)
    return transpose(found, (*range(1, found.ndim), 0))


def _bitonic_sort(ranked: Ranked) -> Node:
    """The tags in order, by Batcher's network: about log2(n)**2 / 2 steps that each order pairs of places.

    To merge two sorted halves of a `run`, a step pairs each place with its mirror image. Further steps pair
    the halves of ever smaller blocks. Places past the end would hold the largest keys, so they never swap.
    """
    length = count(ranked[0].shape[-1], dtype=INT64)
    places = arange(ranked[0].shape[-1])

    def step(state: Any) -> Any:
        own, run, block = state
        offsets, half = places % block, block // 2
        across = where(offsets < half, half, -half)
        partners = places + where(equal(block, run), block - 1 - 2 * offsets, across)
        partners = where(partners < length, partners, places)
        other = take(own[0], partners, -1), take(own[1], partners, -1)
        swaps = equal(_precedes(other, own), places < partners)
        ordered = where(swaps, other[0], own[0]), where(swaps, other[1], own[1])
        return ordered, where(half > 1, run, 2 * run), where(half > 1, half, 2 * run)

    two = full_like(length, 2)
    (_, tags), _, _ = while_loop(lambda state: state[1] < 2 * length, step, (ranked, two, two))
    return tags  # type: ignore[no-any-return]
