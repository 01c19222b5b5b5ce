"""The arithmetic that one node takes."""

import math
from collections.abc import Sequence

from fwdgraph.eager.executor import Sizes
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.order import ordered
from fwdgraph.ir.sizes import resolve
from fwdgraph.ir.subgraph import subgraphs_of
from fwdgraph.ops.elementwise import cast
from fwdgraph.ops.indexing import scatter_add


def flops(nodes: Sequence[Node], sizes: Sizes) -> dict[Node, int]:
    """Arithmetic operations: two for a multiply-add, one for any other on one element, none for a move.

    A loop counts for its first result: all steps of a scan, one of a while_loop, and the costlier branch.
    """
    counted: set[Node] = set()

    def elements(step: Node) -> int:
        return math.prod(max(resolve(size, sizes), 0) for size in step.shape)

    def cost(step: Node) -> int:
        if subgraphs_of(step) and step not in counted:
            counted.add(step)
            each = max(
                sum(cost(x) for x in inside.computed if x.body is None) for inside in subgraphs_of(step)
            )
            return each * max(resolve(step.attrs.get("length", 1), sizes), 0)
        if step.kind is Kind.MATMUL:
            return 2 * elements(step) * max(resolve(step.inputs[0].shape[-1], sizes), 0)
        if step.kind is Kind.REDUCE or step.is_a(scatter_add):
            return elements(step.inputs[0])
        return elements(step) if step.kind is Kind.ELEMENTWISE and not step.is_a(cast) else 0

    return {node: sum(cost(step) for step in _steps_inside(node) if step.body is None) for node in nodes}


def _steps_inside(node: Node) -> list[Node]:
    """The nodes that lead from the operands of `node` to it, which is the last."""
    if node.body is None:
        return [node]
    operands = set(node.inputs)
    return ordered([node], lambda step: [source for source in step.sources if source not in operands])
