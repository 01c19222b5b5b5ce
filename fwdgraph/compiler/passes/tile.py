"""Row tiles. Where rows are independent, a few of them go through every layer while they are in cache.

A program alternates between phases. An even phase computes whole arrays. An odd one runs tile by tile,
and may accumulate sums over the rows, which are ready only in the next phase.
"""

from __future__ import annotations

from collections.abc import Sequence

from fwdgraph.compiler.passes.views import VIEW_OPS
from fwdgraph.compiler.target import CACHE_BYTES
from fwdgraph.graph.rows import Role, role_of
from fwdgraph.ir.node import Kind, Node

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

    def _schedule(self, node: Node) -> None:
        ready = max((self.phase[each] + (each in self.accumulated) for each in node.inputs), default=0)
        role = Role.NONE if self.batch is None else role_of(node, self.batch)
        tiled = role in (Role.PER_ROW, Role.COMBINES) and node.kind is not Kind.LEAF
        self.phase[node] = ready if tiled and node.op in VIEW_OPS else ready + (is_tiled(ready) != tiled)
        if role is Role.COMBINES:
            self.accumulated.add(node)
        if role in (Role.COMBINES, Role.MIXES):
            self.rows_stay_apart = False


def rows_per_tile(bytes_per_row: int, weight_bytes: int, walked_bytes: int) -> int:
    """Few enough rows for the cache, unless it takes more to repay the weights that each tile walks."""
    bytes_per_row = max(bytes_per_row, 1)
    cached = min(max(24_000 // bytes_per_row, 72), 1536, CACHE_BYTES // bytes_per_row)
    repaying = min(_LONG_TILE if weight_bytes > CACHE_BYTES else 12, 2 * walked_bytes // bytes_per_row)
    # A matmul's blocks are 6 or 8 rows high, but a long tile does better to divide the usual batch sizes.
    rows = max(cached, repaying, 1)
    return rows if rows == _LONG_TILE else next(rows - rows % block for block in (24, 6, 1) if rows >= block)
