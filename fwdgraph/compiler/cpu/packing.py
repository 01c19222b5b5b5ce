"""The block of memory that holds a program's weights. New weights for the same plan only fill a new one."""

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fwdgraph.compiler.kernels import B
from fwdgraph.compiler.memory import Layout, aligned_bytes, bytes_of
from fwdgraph.compiler.passes.rewrite import formula_of
from fwdgraph.compiler.schedules import GemmSchedule, Schedule
from fwdgraph.eager.prepared import PreparedPass
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import resolve

_BYTES_COMPUTED_AT_ONCE = 1 << 22


class Panels(NamedTuple):
    """A matrix's columns, `width` at a time, which a GEMM reads from start to end."""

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
        self._formulas: dict[int, PreparedPass] = {}

    @property
    def size(self) -> int:
        return self._layout.size

    def place(self, node: Node, operand: int, schedule: Schedule | None) -> int:
        """The offset of the node's value, in the form that this operand of a kernel needs."""
        panels = None
        if isinstance(schedule, GemmSchedule) and operand == B:
            panels = Panels(schedule.nr, schedule.lanes) if schedule.packed else None
            if schedule.sparse:
                self._assumed_finite.add(node)
        size = resolve(bytes_of(node), {})
        if panels:
            columns = resolve(node.shape[-1], {})
            size = size // columns * panels.columns_held(columns)
        self._places[node, panels] = self._layout.place((node, panels), size)
        return self._places[node, panels]

    @np.errstate(all="ignore")
    def filled(self, weights: Mapping[Node, Array]) -> Array | None:
        """The block for these weights, or None if one is not finite that must be."""
        memory = aligned_bytes(self.size)
        # A few at a time, since a formula such as a convolution's reordered kernels makes a copy.
        for part, group in groupby(self._places.items(), lambda item: item[1] // _BYTES_COMPUTED_AT_ONCE):
            places = list(group)
            if part not in self._formulas:
                self._formulas[part] = PreparedPass(
                    [formula_of(node) for (node, _), _ in places], weights.keys()
                )
            values = self._formulas[part].run(dict(weights), {})
            for (node, panels), offset in places:
                value = np.asarray(values[formula_of(node)])
                if node in self._assumed_finite and not np.isfinite(value.sum()):
                    return None
                if panels:
                    panels.write(value.reshape(value.shape[-2:]), memory[offset:].view(value.dtype))
                else:
                    np.ndarray(value.shape, node.dtype, memory, offset)[...] = value
        return memory
