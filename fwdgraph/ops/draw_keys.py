"""What tells one random draw from another: its key, a hidden input that the graph works out from the seed.

Being an input, a key is never folded, and no two are merged.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fwdgraph.ir.node import Node, counterpart
from fwdgraph.ir.order import downstream, ordered
from fwdgraph.ir.subgraph import CARRY, copies, needs_of
from fwdgraph.ops.leaves import INPUT, scalar

UINT64 = np.dtype("uint64")
GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, whose small multiples lie far apart
_MIXER = 0xC8E4FD154CE32F6D  # odd, with irregular digits


def new_key() -> Node:
    return Node(INPUT, (), (), UINT64, {"random": "key"})


def new_seed() -> Node:
    return Node(INPUT, (), (), UINT64, {"random": "seed"}, given_name="seed")


def is_key(node: Node) -> bool:
    return node.operation is INPUT and node.attrs.get("random") == "key"


def is_seed(node: Node) -> bool:
    return node.operation is INPUT and node.attrs.get("random") == "seed"


def key_offsets(keys: Sequence[Node]) -> dict[Node, Any]:
    """What each key of a graph adds to the seed, by its order of creation."""
    return {key: np.uint64(number * GOLDEN % 2**64) for number, key in enumerate(keys, 1)}


def hashed(counter: Node) -> Node:
    """Bits that look random, by Widynski's "Squares", which needs only sums, products and rotations."""
    x = y = counter * _MIXER
    z = y + _MIXER
    for term in (y, z, y, z):
        squared = x * x + term
        x = squared // 2**32 + squared * 2**32
    return squared + (x * x + y) // 2**32


class StepCounter:
    """Makes the draws in a loop's step fresh each time. It must be made before the step is built."""

    def __init__(self) -> None:
        self.carry = Node(CARRY, (), (), UINT64)

    def added(
        self, first: list[Node], carries: list[Node], results: list[Node]
    ) -> tuple[list[Node], list[Node], list[Node]]:
        """The loop with this counter as its last carry, or as it was if the step draws nothing."""
        nodes = ordered(results, lambda node: needs_of(node) if node.serial > self.carry.serial else ())
        keys = [node for node in nodes if is_key(node) and node.serial > self.carry.serial]
        if not keys:
            return first, carries, results
        drawn = downstream(nodes, keys, needs_of)
        given = {node: node for node in nodes if node not in drawn}
        made = copies(results, given | {key: hashed(key) + self.carry for key in keys}, counterpart)
        results = [made[node] for node in results]
        results.insert(len(carries), self.carry + 1)
        return [*first, scalar(0, UINT64)], [*carries, self.carry], results
