"""Running a batch of any size in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fwdgraph.cli.spool import spooled
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.rows import bytes_per_row
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import with_bodies
from fwdgraph.ir.sizes import product, resolve
from fwdgraph.ops.leaves import CONSTANT, PARAMETER

PIECE_BYTES = 16 * 2**20


def batch_axis(graph: Graph, node: Node) -> int | None:
    batch = graph.signature.batch
    return node.shape.index(batch) if isinstance(batch, str) and batch in node.shape else None


def outputs_for(graph: Graph, feeds: Sequence[Array]) -> Sequence[Array]:
    """From the executor where that needs little memory, since it starts at once, and else compiled."""
    sizes = graph.signature.bind(feeds, {}, copy=False, lazily=True).sizes
    computed = (node for node in with_bodies(graph.outputs) if node.operation not in (PARAMETER, CONSTANT))
    if sum(node.dtype.itemsize * resolve(product(node.shape), sizes) for node in computed) <= PIECE_BYTES:
        return graph.forward(*feeds).outputs
    predict = graph.compile()

    def compute(piece: Sequence[Array]) -> Sequence[Array]:
        return predict(*piece) if len(graph.outputs) > 1 else [predict(*piece)]

    if not (keeps_rows_apart(predict) and sizes[str(graph.signature.batch)] > 1):
        return compute(feeds)
    pieces = split(graph, feeds, [*graph.inputs, *graph.outputs])
    axes: list[Any] = [batch_axis(graph, node) for node in graph.outputs]
    joined = spooled([np.moveaxis(y, axis, 0) for y, axis in zip(compute(piece), axes)] for piece in pieces)
    return [np.moveaxis(y, 0, axis) for y, axis in zip(joined, axes)]


def keeps_rows_apart(predict: Callable[..., Any]) -> bool:
    """Whether the compiled graph gives the same for a batch in pieces as for the whole."""
    return bool(predict.__self__.plan.divisible)  # type: ignore[attr-defined]


def split(graph: Graph, feeds: Sequence[Array], held: Iterable[Node]) -> Iterator[Sequence[Array]]:
    """The feeds in pieces of so few rows that the values of the nodes in `held` take little memory."""
    signature, batch = graph.signature, graph.signature.batch
    arrays, sizes, _ = signature.bind(feeds, {}, copy=False, lazily=True)
    if not isinstance(batch, str) or sizes[batch] < 2:
        yield feeds
        return
    step = max(PIECE_BYTES // max(bytes_per_row(held, batch, sizes), 1), 1)
    for start in range(0, sizes[batch], step):
        yield signature.rows(arrays, slice(start, start + step))
