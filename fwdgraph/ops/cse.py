"""Common subexpression elimination (CSE): nodes that compute the same thing have the same key."""

from collections.abc import Hashable

from fwdgraph.ir.node import Node
from fwdgraph.ops.leaves import CONSTANT


def expression_key(node: Node) -> Hashable:
    """For a node whose operands have been through CSE already."""
    if not node.inputs and node.operation.compute is None:
        return _leaf_key(node)
    operands = tuple(map(_leaf_key, node.inputs))
    return node.operation, node.dtype, node.shape, operands, tuple(node.attrs.items())


def _leaf_key(node: Node) -> Hashable:
    """Every number that an op is given becomes a constant of its own, so numbers go by their value."""
    is_number = node.is_a(CONSTANT) and node.size == 1
    return (node.dtype, node.shape, node.attrs["value"].tobytes()) if is_number else node
