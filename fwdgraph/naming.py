"""Names for the nodes of a graph: the user's own, or else matmul_1, matmul_2 and so on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fwdgraph.errors import GraphError
from fwdgraph.node import Node


def assign_names(nodes: Sequence[Node]) -> dict[Node, str]:
    """A distinct name for each node, which depends on no unrelated graph that the process has built.

    A node keeps the first automatic name that it gets. Graphs that share a node share their counts too,
    so that their nodes can later meet in one graph without a clash. Where unrelated graphs are joined,
    the second matmul_1 is matmul_1_2 in the joint graph.
    """
    taken: set[str] = set()
    for node in nodes:
        if node.given_name in taken:
            raise GraphError(f"two nodes are named {node.given_name!r}; a name must be unique in its graph")
        if node.given_name:
            taken.add(node.given_name)

    shared = {id(node.naming.counts): node.naming.counts for node in nodes if node.naming.counts is not None}
    counts: Counter[str] = Counter()
    for earlier in shared.values():
        counts |= earlier

    names = {}
    clashes: Counter[str] = Counter()
    for node in nodes:
        if node.naming.name is None:
            node.naming.name = node.given_name or _next_name(node.op, counts, taken)
            node.naming.counts = counts
        name = node.name
        if name in taken and not node.given_name:
            clashes[name] = clashes[name] or 1
            name = _next_name(name, clashes, taken)
        names[node] = name
        taken.add(name)
    for earlier in shared.values():
        earlier |= counts
    return names


def _next_name(stem: str, counts: Counter[str], taken: set[str]) -> str:
    while True:
        counts[stem] += 1
        if (name := f"{stem}_{counts[stem]}") not in taken:
            return name
