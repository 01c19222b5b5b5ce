"""New values in a part of an array, which is what a write in place becomes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fwdgraph.ir.arrays import BOOL
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ir.sizes import Size
from fwdgraph.ops.control import while_loop
from fwdgraph.ops.counts import arange
from fwdgraph.ops.elementwise import stop_gradient, where
from fwdgraph.ops.gathering import flat_positions, one_hot, scatter_nd
from fwdgraph.ops.indexing import check_indices, scatter_add, take
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, full_like, reshape, to_shape, transpose
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.reductions import sum
from fwdgraph.ops.slices import unslice


def placed(x: Node, part_of: Callable[[Node], Node], values: Node, add: bool = False) -> Node:
    """`x` with `values` in, or added to, the elements that `part_of(x)` would read."""
    numbers = flat_positions(x.shape)
    places = part_of(numbers)
    values = values if values.shape == places.shape else broadcast_to(values, places.shape)
    if not add and (merged := _through_views(x, numbers, places, values)) is not None:
        return merged
    return reshape(scatter_nd(reshape(x, -1), places[..., None], values, add), x.shape)


def _through_views(x: Node, whole: Node, part: Node, values: Node) -> Node | None:
    """If only slices, reshapes and transposes lead from `whole` to `part`, undoing them needs no indices."""
    pair, is_all = [values, broadcast_to(scalar(True, BOOL), part.shape)], True
    while part is not whole:
        if part.body is None and part.op not in ("reshape", "check_shape", "transpose", "slice"):
            return None
        (source,) = part.sources
        if part.body is None and part.op == "slice":
            axis, start, step = (part.attrs[key] for key in ("axis", "start", "step"))
            pair, is_all = [unslice(each, axis, start, step, source.shape[axis]) for each in pair], False
        elif part.body is None and part.op == "transpose":
            pair = [transpose(each, np.argsort(part.attrs["axes"])) for each in pair]
        else:
            pair = [to_shape(each, source.shape) for each in pair]
        part = source
    return pair[0] if is_all else where(pair[1], pair[0], x)


def placed_in_turn(values: Node, targets: Node, length: Size) -> Node:
    """`length` zeros, with the vector `values` at `targets`. Of several for one place, the last stays.

    As in PyTorch, each of them gets the gradient of that place.
    """
    targets, turns = check_indices(targets, length, wrap=False), arange(targets.shape[0])

    def at_own_place(terms: Node) -> Node:
        return take(scatter_add(terms, targets, -1, length), targets)

    def thinned(left: Node) -> Node:
        """Those that come before the mean turn at their place drop out."""
        return where(turns * at_own_place(left) >= at_own_place(turns * left), left, 0)

    left = while_loop(lambda left: sum(at_own_place(left) > 1) > 0, thinned, full_like(targets, 1))
    return scatter_add(with_gradient_of(values, where(left > 0, values, 0)), targets, -1, length)


def with_gradient_of(x: Node, value: Node) -> Node:
    """`value`, whose gradient goes to `x`."""
    if x.dtype.kind != "f":
        return value
    return stop_gradient(value) + where(abs(x) < np.inf, x - stop_gradient(x), 0)


def scatter_candidates(x: Node, axis: int, index: Node, src: Node, neutral: Any) -> Node:
    """For each place of `x`, along a new last axis, the elements of `src` that a scatter sends there.

    The rest is `neutral`. That takes `index.shape[axis]` times the memory of `x`, and serves any reduction.
    """
    along = from_end(axis, x.ndim)
    src = src[tuple(slice(size) for size in index.shape)] if src.shape not in ((), index.shape) else src
    hits = one_hot(check_indices(index, x.shape[along], wrap=False), x.shape[along])
    spread = where(hits, src[..., None], neutral)
    order = list(range(x.ndim + 1))
    order[along - 1], order[-1] = order[-1], order[along - 1]
    spread = transpose(spread, order)
    for at, size in enumerate(x.shape):
        spread = pad_axis(spread, at, 0, size - spread.shape[at], neutral)
    return spread
