"""Bounds on the work of an import. A few bytes of a file can ask for a tensor or a loop of any size."""

from collections.abc import Iterable

from fwdgraph.errors import ModelError
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import product, resolve

FOLDED_ELEMENTS = 2**25
INNER_NODES = 200_000
MAX_STEPS = 4096  # of a loop that must be unrolled, and the tensors in a sequence
_SHAPE_SIZED = 64


class Budget:
    def __init__(self) -> None:
        self._elements, self._nodes = FOLDED_ELEMENTS, INNER_NODES

    def allows_folding(self, nodes: Iterable[Node]) -> bool:
        """Whether to work these out now. If not, they stay in the graph and a run computes them."""
        sizes = (resolve(product(node.shape), {}) for node in nodes)
        needed = sum(size for size in sizes if size > _SHAPE_SIZED)
        if needed > self._elements:
            return False
        self._elements -= needed
        return True

    def spend_on_subgraph(self, nodes: int) -> None:
        self._nodes -= nodes + 1
        if self._nodes < 0:
            raise ModelError(f"loops may unroll to at most {INNER_NODES:,} nodes")
