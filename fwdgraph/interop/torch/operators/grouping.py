"""Operators that put elements into bins or segments."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fwdgraph.interop.torch.operators.elementwise import as_value
from fwdgraph.interop.torch.table import rule, rules
from fwdgraph.ir.node import Node
from fwdgraph.ops import reductions
from fwdgraph.ops.counts import arange
from fwdgraph.ops.cumulative import prod
from fwdgraph.ops.elementwise import equal, maximum, stop_gradient, where
from fwdgraph.ops.histograms import even_edges, histogram
from fwdgraph.ops.movement import reshape
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.running import running_sum


def _edges(points: Node, bins: Sequence[int], range: Any = None, **_: Any) -> list[Node]:
    ends = [None if range is None else range[2 * at : 2 * at + 2] for at, _ in enumerate(bins)]
    return [even_edges(points[..., at], count, ends[at]) for at, count in enumerate(bins)]


def _in_edges(points: Node, edges: Sequence[Node], weight: Any = None, density: bool = False) -> Node:
    return stop_gradient(histogram(points, edges, weight, density))


def _in_even_bins(points: Node, bins: Sequence[int], range: Any = None, **options: Any) -> Node:
    return _in_edges(points, _edges(points, bins, range), **options)


rules(
    {
        "_histogramdd_bin_edges": _edges,
        "_histogramdd_from_bin_tensors": _in_edges,
        "_histogramdd_from_bin_cts": _in_even_bins,
        "histc": lambda x, bins, *ends: _in_even_bins(
            x[..., None], [bins], None if ends[0] == ends[1] else ends
        ),
    }
)


@rule("histogram")
def counts_and_edges(x: Node, bins: Any, range: Any = None, **options: Any) -> list[Node]:
    edges = stop_gradient(bins) if isinstance(bins, Node) else even_edges(x, bins, range)
    return [_in_edges(x[..., None], [edges], **options), edges]


@rule("segment_reduce")
def segment_reduce(x: Node, reduce: str, *, axis: int = 0, initial: Any = None, **cuts: Any) -> Node:
    offsets, later = cuts.get("offsets"), x.ndim - 1 - axis % x.ndim
    offsets = pad_axis(running_sum(cuts["lengths"], -1), -1, 1, 0) if offsets is None else offsets
    places, along = arange(x.shape[axis]), (-1 - later,)
    inside = (places >= offsets[..., :-1, None]) * (places < offsets[..., 1:, None])
    inside = reshape(inside, (*inside.shape, *[1] * later))
    spaced = reshape(x, (*x.shape[: -1 - later], 1, *x.shape[-1 - later :]))
    combine, neutral = _SEGMENT_REDUCTIONS[reduce]
    start = neutral if initial is None else initial
    # The initial value is one more element of each segment.
    result = combine(
        pad_axis(where(inside, spaced, neutral), along[0], 1, 0, x.dtype.type(start)), along, False
    )
    if reduce != "mean":
        return result
    sizes = as_value(reductions.sum(inside, along), x.dtype)
    return where(equal(sizes, 0), math.nan if initial is None else initial, result / maximum(sizes, 1))


_SEGMENT_REDUCTIONS: dict[str, tuple[Callable[..., Node], float]] = {
    "sum": (reductions.sum, 0),
    "mean": (reductions.sum, 0),
    "prod": (prod, 1),
    "max": (reductions.max, -math.inf),
    "min": (reductions.min, math.inf),
}
