"""The arithmetic that one node takes."""

from __future__ import annotations

import math

from fwdgraph.eager.prepared import Sizes
from fwdgraph.ir.node import Kind, Node
from fwdgraph.ir.order import ordered
from fwdgraph.ir.sizes import resolve


def flops(node: Node, sizes: Sizes) -> int:
    """Arithmetic operations: two for a multiply-add, one for any other on one element, none for a move."""

    def elements(step: Node) -> int:
        return math.prod(resolve(size, sizes) for size in step.shape)

    def cost(step: Node) -> int:
        if step.kind is Kind.MATMUL:
            return 2 * elements(step) * resolve(step.inputs[0].shape[-1], sizes)
        if step.kind is Kind.REDUCE or step.op == "scatter_add":
            return elements(step.inputs[0])
        return elements(step) if step.kind is Kind.ELEMENTWISE and step.op != "cast" else 0

    return sum(cost(step) for step in _steps_inside(node) if step.body is None)


def _steps_inside(node: Node) -> list[Node]:
    """The nodes that lead from the operands of `node` to it, which is the last."""
    if node.body is None:
        return [node]
    operands = set(node.inputs)
    return ordered([node], lambda step: [source for source in step.sources if source not in operands])
