"""How many points fall into each bin."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import product
from fwdgraph.ops.elementwise import equal, minimum, stop_gradient, where
from fwdgraph.ops.indexing import scatter_add
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import reshape
from fwdgraph.ops.reductions import max, min, sum


def even_edges(x: Node, bins: int, ends: Sequence[float] | None) -> Node:
    """The edges of bins of one width. By default they span `x`, or a width of 1 around its only value."""
    if ends is None and 0 not in x.shape:
        low, high = min(stop_gradient(x)), max(stop_gradient(x))
    else:
        low, high = (scalar(each, x.dtype) for each in ends or (0, 1))
    margin = where(equal(low, high), x.dtype.type(0.5), 0)
    low, high, steps = low - margin, high + margin, np.arange(bins + 1, dtype=x.dtype)
    return where(steps == bins, high, low + (high - low) / bins * steps)


def histogram(points: Node, edges: Sequence[Node], weights: Node | None, density: bool) -> Node:
    """Coordinates lie along the last axis, with `edges` for each. The last bin includes both its edges."""
    points, shape = reshape(points, (-1, len(edges))), tuple(each.shape[0] - 1 for each in edges)
    terms: Any = scalar(1, points.dtype) if weights is None else reshape(weights, -1)
    places: Any = 0
    volumes: Any = 1
    for axis, (own, bins) in enumerate(zip(edges, shape)):
        x = points[:, axis]
        places = places * bins + minimum(sum(x[:, None] >= own[1:], 1), bins - 1)
        terms = where((x >= own[0]) * (x <= own[-1]), terms, 0)
        volumes = volumes * reshape(own[1:] - own[:-1], (bins, *[1] * (len(shape) - 1 - axis)))
    counts = reshape(scatter_add(terms, places, -1, product(shape)), shape)
    return counts / sum(counts) / volumes if density else counts
