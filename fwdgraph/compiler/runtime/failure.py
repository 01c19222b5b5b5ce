"""Native code only says that it failed. The executor fails too, and names the node and the cause."""

from collections.abc import Callable, Mapping
from typing import NoReturn

from fwdgraph.eager.prepared import PreparedPass
from fwdgraph.errors import CompileError, ShapeError
from fwdgraph.graph.feeds import Feeds
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.rows import bytes_per_row
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered, sources_of
from fwdgraph.ir.requirements import Requirement, requirements_of
from fwdgraph.ops.indexing import check_indices

_MOST_BYTES_EXECUTED = 1 << 24


def check_sizes(graph: Graph, sizes: Mapping[str, int]) -> None:
    for requirement, node in graph.template.derived(_requirements).items():
        try:
            requirement.check(sizes)
        except ShapeError as error:
            raise type(error)(f"{graph.describe(node)}: {error}") from None


def _requirements(graph: Graph) -> dict[Requirement, Node]:
    return requirements_of(_primitives(graph))


def failing_rows(
    graph: Graph, feeds: Feeds, fails: Callable[[list[Array]], bool]
) -> tuple[int, Feeds] | None:
    """A part of the batch that fails and is small enough for the executor, and the number of its first row.

    It is found by halving, in native code. None means that the batch fails only as a whole.
    """
    signature, batch = graph.signature, graph.signature.batch
    nodes = _primitives(graph)
    # An index into the batch would mean another row in a part of it.
    indexes_rows = any(batch in node.sizes_read for node in nodes if node.is_a(check_indices))
    if not isinstance(batch, str) or indexes_rows:
        return 0, feeds._replace(arrays=signature.cleaned(feeds.arrays))

    row_bytes = bytes_per_row(nodes, batch, feeds.sizes)
    start, stop = 0, feeds.sizes[batch]
    while stop - start > max(1, _MOST_BYTES_EXECUTED // max(1, row_bytes)):
        middle = (start + stop) // 2
        if fails(signature.rows(feeds.arrays, slice(start, middle))):
            stop = middle
        elif fails(signature.rows(feeds.arrays, slice(middle, stop))):
            start = middle
        else:
            return None
    return start, Feeds(
        signature.rows(feeds.arrays, slice(start, stop)), feeds.sizes | {batch: stop - start}, False
    )


def explain(graph: Graph, feeds: Feeds | None) -> NoReturn:
    """Raise the error for a call that failed. `feeds` fail too, and are small enough for the executor."""
    if feeds is not None:
        # Only the nodes that can refuse their operands run, and what those need.
        known = graph.weights() | graph.signature.by_node(feeds.arrays)
        checks = [node for node in _primitives(graph) if node.operation.can_fail(node)]
        PreparedPass(checks, known).run(known, feeds.sizes, named_in=graph)
    raise CompileError(
        "an index was out of range in compiled code, though not in the executor, which rounds differently"
    )


def _primitives(graph: Graph) -> list[Node]:
    return [node for node in ordered(graph.template.outputs, sources_of) if node.body is None]
