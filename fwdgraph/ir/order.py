"""Topological order: every node comes after the nodes that it needs."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

import networkx as nx

from fwdgraph.ir.node import Node

Parents = Callable[[Node], Sequence[Node]]

inputs_of: Parents = attrgetter("inputs")
sources_of: Parents = attrgetter("sources")
_serial_of = attrgetter("identity.serial")


def ordered(outputs: Iterable[Node], parents: Parents = inputs_of) -> list[Node]:
    """`outputs` and all that they need. Where the order is free, nodes come as they were created."""
    needs: dict[Node, Sequence[Node]] = {}
    pending = list(outputs)
    while pending:
        if (node := pending.pop()) not in needs:
            needs[node] = parents(node)
            pending += needs[node]
    # A node is made after its operands, unless it is a counterpart that was put on newer ones.
    if all(x.identity.serial < node.identity.serial for node in needs for x in needs[node]):
        return sorted(needs, key=_serial_of)
    dag: nx.DiGraph[Node] = nx.DiGraph()
    dag.add_nodes_from(needs)
    dag.add_edges_from((parent, node) for node in needs for parent in needs[node])
    return list(nx.lexicographical_topological_sort(dag, key=_serial_of))


def with_bodies(outputs: Iterable[Node]) -> list[Node]:
    """As `ordered`, with the nodes inside composites too."""
    return ordered(outputs, lambda node: (*node.inputs, *node.sources))


def owners(nodes: Iterable[Node]) -> dict[Node, Node]:
    """For each node inside one of these composites, at any depth, the first composite that holds it."""
    found: dict[Node, Node] = {}
    for node in nodes:
        operands, pending = set(node.inputs), list(node.sources)
        while pending:
            inner = pending.pop()
            if inner not in operands and inner not in found:
                found[inner] = node
                pending += (*inner.inputs, *inner.sources)
    return found


def downstream(order: Iterable[Node], starts: Iterable[Node], parents: Parents = inputs_of) -> set[Node]:
    """`starts`, and the nodes of `order` that depend on them."""
    reached = set(starts)
    for node in order:
        if not reached.isdisjoint(parents(node)):
            reached.add(node)
    return reached
