"""Where each value lives: among the weights, in a caller's array, or in a block of scratch that is reused."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fwdgraph.compiler.plan import ALIGNMENT
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Size, factors, product, resolve


def aligned_bytes(size: int) -> Array:
    spare = np.zeros(size + ALIGNMENT, np.uint8)
    return spare[-spare.ctypes.data % ALIGNMENT :][:size]


def bytes_of(node: Node) -> Size:
    return product([node.dtype.itemsize, *node.shape])


class Layout:
    """Arrays one after another in one block of memory, each on a cache line of its own."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.offsets: dict[Hashable, int] = {}
        self.size = 0
        for node in nodes:
            self.place(node, resolve(bytes_of(node), {}))

    def place(self, key: Hashable, size: int) -> int:
        if key not in self.offsets:
            self.offsets[key] = self.size
            self.size += size + -size % ALIGNMENT
        return self.offsets[key]

    def array(self, memory: Any, key: Hashable, like: Array) -> Array:
        return np.ndarray(like.shape, like.dtype, memory, self.offsets[key])

    def filled(self, arrays: Iterable[tuple[Hashable, Array]]) -> Array:
        memory = aligned_bytes(self.size)
        for key, value in arrays:
            self.array(memory, key, value)[...] = value
        return memory


def share_blocks(
    sizes: Mapping[Node, Size], moments: Sequence[Iterable[Node]]
) -> tuple[dict[Node, int], list[Size]]:
    """A block for each node, from its first moment to its last, and the size of each block."""
    last_moment = {node: moment for moment, nodes in enumerate(moments) for node in nodes}
    block_of: dict[Node, int] = {}
    blocks: list[Size] = []
    free: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for moment, used in enumerate(moments):
        nodes = [node for node in dict.fromkeys(used) if node in sizes]
        for node in (node for node in nodes if node not in block_of):
            size = factors(sizes[node])
            spare = free[size.names]
            if not spare:
                spare.append(len(blocks))
                blocks.append(sizes[node])
            block = min(spare[:-9:-1], key=lambda each: _misfit(factors(blocks[each]).factor, size.factor))
            spare.remove(block)
            blocks[block] = product([max(size.factor, factors(blocks[block]).factor), *size.names])
            block_of[node] = block
        for node in nodes:
            if last_moment[node] == moment:
                free[factors(sizes[node]).names].append(block_of[node])
    return block_of, blocks


def _misfit(room: int, size: int) -> float:
    return abs(math.log((room + 1) / (size + 1)))
