"""The layout that the reports share: tables, indices, and lists cut to a readable length."""

from collections.abc import Callable, Iterable, Sequence

from fwdgraph.errors import GraphError
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.node import Node
from fwdgraph.ops.leaves import CONSTANT


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    """Aligned columns: the first `text_columns` to the left, and the figures after them to the right."""
    lines = [header, *rows]
    widths = [max(len(line[at]) for line in lines if at < len(line)) for at in range(len(header))]
    aligns = [str.ljust if at < text_columns else str.rjust for at in range(len(header))]
    return "\n".join(
        "  ".join(align(cell, width) for align, cell, width in zip(aligns, line, widths)).rstrip()
        for line in lines
    )


def abridged[T](
    items: Sequence[T], limit: int | None, write: Callable[[T], list[str]], gap: str = "... {:,} more"
) -> list[list[str]]:
    """What `write` gives for at most `limit` items, from both ends, with a `gap` for the others."""
    if limit is not None and not (isinstance(limit, int) and limit > 0):
        raise GraphError(f"limit is a positive int, or None for no limit; got {limit!r}")
    if limit is None or len(items) <= limit:
        return [write(item) for item in items]
    tail = limit // 3
    first, last = items[: limit - tail], items[len(items) - tail :]
    return [*map(write, first), [gap.format(len(items) - limit)], *map(write, last)]


def subscript(index: Sequence[int]) -> str:
    return f"[{', '.join(map(str, index))}]" if index else ""


def is_literal(node: Node) -> bool:
    """Whether this is a plain number in a formula, such as the 2 of `2 * x`."""
    return node.is_a(CONSTANT) and not node.shape and node.given_name is None


def listed_nodes(graph: Graph) -> list[Node]:
    """The nodes that deserve a line of their own."""
    return [node for node in graph.nodes if not is_literal(node) or node in graph.outputs]
