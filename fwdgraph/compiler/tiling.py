"""Row tiles. Where rows are independent, a few of them go through every layer while they are in cache.

A program alternates between phases. An even phase computes whole arrays. An odd one runs tile by tile,
and may accumulate sums over the rows, which are ready only in the next phase.
"""

from __future__ import annotations

from collections.abc import Sequence

from fwdgraph.compiler.target import CACHE_BYTES
from fwdgraph.compiler.views import VIEW_OPS
from fwdgraph.node import Kind, Node
from fwdgraph.ops.leaves import INPUT
from fwdgraph.rows import Fate, follow_rows
from fwdgraph.shapes import Shape, free_names

_LONG_TILE = 128


def is_tiled(phase: int) -> bool:
    return phase % 2 == 1


class Tiling:
    def __init__(self, nodes: Sequence[Node], batch: str | None) -> None:
        self.batch = batch
        self.phase: dict[Node, int] = {}
        self.accumulated: set[Node] = set()
        self.rows_stay_apart = batch is not None
        for node in nodes:
            self._schedule(node)

    def has_rows(self, shape: Shape) -> bool:
        return self.batch in free_names(shape)

    def row_axis(self, shape: Shape) -> int | Fate:
        axes = [
            axis for axis in range(-len(shape), 0) for name in free_names([shape[axis]]) if name == self.batch
        ]
        return axes[0] if len(axes) == 1 else Fate.MIXED if axes else Fate.COMBINED

    def _schedule(self, node: Node) -> None:
        ready = max((self.phase[each] + (each in self.accumulated) for each in node.inputs), default=0)
        tiled = self._works_on_tiles(node)
        self.phase[node] = ready + (is_tiled(ready) != tiled)
        if tiled and node.op in VIEW_OPS:
            self.phase[node] = ready
        elif tiled and not self.has_rows(node.shape):
            self.accumulated.add(node)
        involved = (node.shape, node.attrs.get("shape", ()), *(each.shape for each in node.inputs))
        whole = not tiled and node.operation is not INPUT and any(map(self.has_rows, involved))
        if whole or node in self.accumulated:
            self.rows_stay_apart = False

    def _works_on_tiles(self, node: Node) -> bool:
        goal = self.row_axis(node.shape)
        if self.batch is None or node.kind is Kind.LEAF or goal is Fate.MIXED:
            return False
        fates = set()
        for position, operand in enumerate(node.inputs):
            axis = self.row_axis(operand.shape)
            if axis is not Fate.COMBINED:
                fates.add(axis if isinstance(axis, Fate) else follow_rows(node, position, axis, self.batch))
        return fates == {goal} or (not fates and node.op == "broadcast_to" and goal is not Fate.COMBINED)


def rows_per_tile(bytes_per_row: int, weight_bytes: int, walked_bytes: int) -> int:
    """Few enough rows for the cache, unless it takes more to repay the weights that each tile walks."""
    bytes_per_row = max(bytes_per_row, 1)
    cached = min(max(24_000 // bytes_per_row, 72), 1536, CACHE_BYTES // bytes_per_row)
    repaying = min(_LONG_TILE if weight_bytes > CACHE_BYTES else 12, 2 * walked_bytes // bytes_per_row)
    # A matmul's blocks are 6 or 8 rows high, but a long tile does better to divide the usual batch sizes.
    rows = max(cached, repaying, 1)
    return rows if rows == _LONG_TILE else next(rows - rows % block for block in (24, 6, 1) if rows >= block)
