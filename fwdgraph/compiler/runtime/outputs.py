"""The arrays that a caller gives as `out=`."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from fwdgraph.errors import FeedError
from fwdgraph.graph.feeds import Feeds
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import resolve


def output_shapes(graph: Graph, feeds: Feeds) -> list[tuple[int, ...]]:
    shapes = []
    for node in graph.template.outputs:
        left_out = graph.batch_axes(node) if feeds.single_row else ()
        shapes.append(
            tuple(resolve(size, feeds.sizes) for at, size in enumerate(node.shape) if at not in left_out)
        )
    return shapes


def check_out(places: Sequence[Any], graph: Graph, feeds: Feeds) -> None:
    outputs = graph.template.outputs
    if len(places) != len(outputs):
        raise FeedError(f"out= expects {len(outputs)} arrays, one for each output, got {len(places)}")
    for place, node, shape in zip(places, outputs, output_shapes(graph, feeds)):
        what = f"out= for {graph.name_of(node)!r} expects a writable {node.dtype} array {show(shape)}"
        if not isinstance(place, np.ndarray):
            raise FeedError(f"{what}, got {type(place).__name__}")
        if not place.flags.writeable:
            raise FeedError(f"{what}, got a read-only one")
        if place.shape != shape or place.dtype.newbyteorder("=") != node.dtype:
            raise FeedError(f"{what}, got {place.dtype} {show(place.shape)}")
    if any(np.shares_memory(a, b) for a, b in combinations(places, 2)):
        raise FeedError("the arrays in out= overlap each other")


def can_write_directly(place: Array, inputs: Sequence[Array]) -> bool:
    is_clean = type(place) is np.ndarray and place.flags.carray and place.dtype.isnative
    return is_clean and all(place.size * x.size and not np.may_share_memory(place, x) for x in inputs)
