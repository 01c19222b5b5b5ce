"""The block of memory that holds a program's weights. New weights for the same plan only fill a new one."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fwdgraph.compiler.memory import Layout, aligned_bytes, bytes_of
from fwdgraph.compiler.passes.rewrite import formula_of
from fwdgraph.eager.prepared import Schedule
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import resolve

_BYTES_COMPUTED_AT_ONCE = 1 << 22


class Panels(NamedTuple):
    """A matrix's columns, `width` at a time, which a matmul reads from start to end."""

    width: int
    lanes: int  # the last panel is padded to whole vectors

    def columns_held(self, columns: int) -> int:
        return columns + -columns % self.lanes

    def write(self, matrix: Array, room: Array) -> None:
        depth, columns = matrix.shape
        whole = columns - columns % self.width
        full, last = np.split(room[: depth * self.columns_held(columns)], [depth * whole])
        full.reshape(-1, depth, self.width)[...] = (
            matrix[:, :whole].reshape(depth, -1, self.width).swapaxes(0, 1)
        )
        last.reshape(depth, -1)[:, : columns - whole] = matrix[:, whole:]


class Packing:
    """Where each constant and weight goes, and in what form."""

    def __init__(self) -> None:
        self._layout = Layout()
        self._places: dict[tuple[Node, Panels | None], int] = {}
        self._assumed_finite: set[Node] = set()
        self._schedules: dict[int, Schedule] = {}

    @property
    def size(self) -> int:
        return self._layout.size

    def place(self, node: Node, panels: Panels | None, *, finite: bool) -> int:
        """The offset of the node's value. With `finite`, the code is only right if all of it is finite."""
        size = resolve(bytes_of(node), {})
        if panels:
            columns = resolve(node.shape[-1], {})
            size = size // columns * panels.columns_held(columns)
        if finite:
            self._assumed_finite.add(node)
        self._places[node, panels] = self._layout.place((node, panels), size)
        return self._places[node, panels]

    @np.errstate(all="ignore")
    def filled(self, weights: Mapping[Node, Array]) -> Array | None:
        """The block for these weights, or None if one is not finite that must be."""
        memory = aligned_bytes(self.size)
        # A few at a time, since a formula such as a convolution's reordered kernels makes a copy.
        for part, group in groupby(self._places.items(), lambda item: item[1] // _BYTES_COMPUTED_AT_ONCE):
            places = list(group)
            if part not in self._schedules:
                self._schedules[part] = Schedule(
                    [formula_of(node) for (node, _), _ in places], weights.keys()
                )
            values = self._schedules[part].run(dict(weights), {})
            for (node, panels), offset in places:
                value = np.asarray(values[formula_of(node)])
                if node in self._assumed_finite and not np.isfinite(value.sum()):
                    return None
                if panels:
                    panels.write(value.reshape(value.shape[-2:]), memory[offset:].view(value.dtype))
                else:
                    np.ndarray(value.shape, node.dtype, memory, offset)[...] = value
        return memory
