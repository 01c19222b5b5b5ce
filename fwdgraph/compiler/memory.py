"""Blocks of aligned memory that hold several arrays."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from fwdgraph.compiler.plan import ALIGNMENT
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Size, product, resolve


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
