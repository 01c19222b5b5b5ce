"""Running a batch of any size in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fwdgraph.arrays import Array
from fwdgraph.cli.spool import spooled
from fwdgraph.graph import Graph
from fwdgraph.node import Node
from fwdgraph.ops.leaves import CONSTANT, PARAMETER
from fwdgraph.order import with_bodies
from fwdgraph.shapes import product, resolve

PIECE_BYTES = 16 * 2**20


def batch_axis(graph: Graph, node: Node) -> int | None:
    batch = graph.signature.batch
    return node.shape.index(batch) if isinstance(batch, str) and batch in node.shape else None


def outputs_for(graph: Graph, feeds: Sequence[Array]) -> Sequence[Array]:
    """From the executor where that needs little memory, since it starts at once, and else compiled."""
    if _bytes(with_bodies(graph.outputs), _sizes(graph, feeds)) <= PIECE_BYTES:
        return graph.forward(*feeds).outputs
    predict = graph.compile()

    def compute(piece: Sequence[Array]) -> Sequence[Array]:
        return predict(*piece) if len(graph.outputs) > 1 else [predict(*piece)]

    pieces = list(split(graph, feeds, [*graph.inputs, *graph.outputs])) if keeps_rows_apart(predict) else []
    if len(pieces) < 2:
        return compute(feeds)
    axes: list[Any] = [batch_axis(graph, node) for node in graph.outputs]
    joined = spooled([np.moveaxis(y, axis, 0) for y, axis in zip(compute(piece), axes)] for piece in pieces)
    return [np.moveaxis(y, 0, axis) for y, axis in zip(joined, axes)]


def keeps_rows_apart(predict: Callable[..., Any]) -> bool:
    """Whether the compiled graph gives the same for a batch in pieces as for the whole."""
    return bool(predict.__self__.plan.divisible)  # type: ignore[attr-defined]


def split(graph: Graph, feeds: Sequence[Array], held: Iterable[Node]) -> Iterator[Sequence[Array]]:
    """The feeds in pieces of so few rows that the values of the nodes in `held` take little memory."""
    batch, sizes = graph.signature.batch, _sizes(graph, feeds)
    shapes = [tuple(resolve(size, sizes) for size in node.shape) for node in graph.inputs]
    if not isinstance(batch, str) or not sizes[batch] or shapes != [feed.shape for feed in feeds]:
        yield feeds  # a single row, or feeds whose error should name their true shape
        return
    nodes = list(held)
    per_row = _bytes(nodes, {**sizes, batch: 1}) - _bytes(nodes, {**sizes, batch: 0})
    step = max(PIECE_BYTES // max(per_row, 1), 1)
    for start in range(0, sizes[batch], step):
        rows = slice(start, start + step)
        yield [
            feed[tuple(rows if size == batch else slice(None) for size in node.shape)]
            for node, feed in zip(graph.inputs, feeds)
        ]


def _sizes(graph: Graph, feeds: Sequence[Array]) -> dict[str, int]:
    sizes = dict.fromkeys(graph.signature.sizes, 1)
    for node, feed in zip(graph.inputs, feeds):
        pairs = zip(reversed(node.shape), reversed(feed.shape))
        sizes.update({size: length for size, length in pairs if isinstance(size, str)})
    return sizes


def _bytes(nodes: Iterable[Node], sizes: dict[str, int]) -> int:
    computed = (node for node in nodes if node.operation not in (PARAMETER, CONSTANT))
    return sum(node.dtype.itemsize * resolve(product(node.shape), sizes) for node in computed)
