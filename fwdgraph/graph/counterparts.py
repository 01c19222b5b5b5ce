"""Weights belong to nodes, so new weights make a counterpart of every node that depends on them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fwdgraph.errors import GraphError
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.identity import Identity
from fwdgraph.ir.node import Node, counterpart
from fwdgraph.ir.order import ordered
from fwdgraph.ops.leaves import PARAMETER


def counterparts(nodes: Iterable[Node], given: Mapping[Identity, Node]) -> dict[Identity, Node]:
    """One version of each of these nodes and of all that they need, built on the `given` versions."""
    found: dict[Identity, Node] = {}
    for node in ordered(nodes, lambda x: () if x.identity in given else (*x.inputs, *x.sources)):
        if node.identity in given:
            found[node.identity] = given[node.identity]
        elif node.identity not in found:
            found[node.identity] = _built_on(node, found)
    return found


def _built_on(node: Node, versions: Mapping[Identity, Node]) -> Node:
    if all(versions[operand.identity] is operand for operand in (*node.inputs, *node.sources)):
        return node
    body = None if node.body is None else versions[node.body.identity]
    return counterpart(node, inputs=tuple(versions[operand.identity] for operand in node.inputs), body=body)


def require_same_weights(nodes: Sequence[Node]) -> None:
    """Several versions of a node can stand in one graph as one, if their weights agree."""
    values: dict[Identity, Array] = {}
    for node in (node for node in nodes if node.operation is PARAMETER):
        value = node.attrs["value"]
        if not np.array_equal(values.setdefault(node.identity, value), value, equal_nan=True):
            raise GraphError(
                f"these nodes hold two different values of parameter {node.name!r}, as from before and after "
                "training; graph.with_outputs(nodes) gives them all the weights of that graph"
            )
