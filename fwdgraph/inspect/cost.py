"""The arithmetic that one node takes."""

from __future__ import annotations

import math

from fwdgraph.eager.executor import Sizes
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.order import ordered
from fwdgraph.ir.sizes import resolve
from fwdgraph.ops.elementwise import cast
from fwdgraph.ops.indexing import scatter_add


def flops(node: Node, sizes: Sizes) -> int:
    """Arithmetic operations: two for a multiply-add, one for any other on one element, none for a move."""

    def elements(step: Node) -> int:
        return math.prod(resolve(size, sizes) for size in step.shape)

    def cost(step: Node) -> int:
        if step.kind is Kind.MATMUL:
            return 2 * elements(step) * resolve(step.inputs[0].shape[-1], sizes)
        if step.kind is Kind.REDUCE or step.is_a(scatter_add):
            return elements(step.inputs[0])
        return elements(step) if step.kind is Kind.ELEMENTWISE and not step.is_a(cast) else 0

    return sum(cost(step) for step in _steps_inside(node) if step.body is None)


def _steps_inside(node: Node) -> list[Node]:
    """The nodes that lead from the operands of `node` to it, which is the last."""
    if node.body is None:
        return [node]
    operands = set(node.inputs)
    return ordered([node], lambda step: [source for source in step.sources if source not in operands])
