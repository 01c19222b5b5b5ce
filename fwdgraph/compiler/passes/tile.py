"""Row tiles. Where rows are independent, a few of them go through every layer while they are in cache.

A program is a series of stages. One that is tiled may accumulate sums over the rows. Those are ready only
in the stage after it, which works on whole arrays.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fwdgraph.graph.rows import role_of
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, RowRole
from fwdgraph.ir.sizes import Name
from fwdgraph.ir.subgraph import subgraphs_of
from fwdgraph.ops.control_primitives import RESULT


class Stage(NamedTuple):
    """Stages sort in the order in which they run. Each round has a whole one and then a tiled one."""

    round: int = 0
    tiled: bool = False

    @property
    def following(self) -> Stage:
        return Stage(self.round + 1, tiled=False) if self.tiled else Stage(self.round, tiled=True)


class Tiling:
    """The earliest stage in which each node can run."""

    def __init__(self, nodes: Sequence[Node], batch: Name | None) -> None:
        self.batch = batch
        self.stage: dict[Node, Stage] = {}
        self.accumulated: set[Node] = set()
        self.rows_stay_apart = batch is not None
        roles = {node: RowRole.NONE if batch is None else role_of(node, batch) for node in nodes}
        for node in nodes:
            if node.operation is RESULT and roles[node] is RowRole.MIXES:  # such as a count of the steps
                roles[node.inputs[0]] = RowRole.MIXES
        for node in nodes:
            self._place(node, roles[node.inputs[0] if node.operation is RESULT else node])
            self._place_inside(node)

    def _place_inside(self, control: Node) -> None:
        """A loop or a branch is tiled as a whole, or not at all."""
        for node in (node for subgraph in subgraphs_of(control) for node in subgraph.computed):
            self.stage[node] = self.stage[control]
            self._place_inside(node)

    def _place(self, node: Node, role: RowRole) -> None:
        earliest = max(map(self._ready_in, node.inputs), default=Stage())
        tiled = role in (RowRole.PER_ROW, RowRole.REDUCES) and node.kind is not Kind.LEAF
        fits = earliest.tiled == tiled or (tiled and node.operation.is_view)  # a view runs no code
        self.stage[node] = earliest if fits else earliest.following
        if role is RowRole.REDUCES:
            self.accumulated.add(node)
        if role in (RowRole.REDUCES, RowRole.MIXES):
            self.rows_stay_apart = False

    def _ready_in(self, node: Node) -> Stage:
        return self.stage[node].following if node in self.accumulated else self.stage[node]
