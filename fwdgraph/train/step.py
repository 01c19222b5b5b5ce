"""A compiled training step. It reads one copy of the state and writes the other, and only a step that
succeeds swaps them, so nothing can leave the state half changed."""

import math
from collections.abc import Mapping, Sequence
from typing import NoReturn

from fwdgraph.compiler.memory import Layout, aligned_bytes
from fwdgraph.compiler.passes.rewrite import require
from fwdgraph.compiler.pipeline import Stateful
from fwdgraph.compiler.runtime.cpython import Owner
from fwdgraph.compiler.runtime.entry import Slot
from fwdgraph.compiler.runtime.failure import failing_rows
from fwdgraph.compiler.runtime.function import Compiled
from fwdgraph.errors import GraphError, NonFiniteError
from fwdgraph.graph.feeds import Feeds
from fwdgraph.graph.graph import Graph
from fwdgraph.inspect.nonfinite import first_nonfinite
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ops.elementwise import cast
from fwdgraph.ops.leaves import PARAMETER
from fwdgraph.ops.movement import broadcast_to


def _finite(x: Node) -> Node:
    return require(x, abs(x) < math.inf)


def _like(state: Node, after: Node) -> Node:
    """Checked, since native code writes `after` into the room that `state` has."""
    if not state.is_a(PARAMETER):
        raise GraphError(f"an optimiser can update only parameters, not {state!r}")
    return broadcast_to(cast(after, state.dtype), state.shape)


class TrainingStep(Compiled):
    def __init__(self, graph: Graph, updates: Mapping[Node, Node], threads: int | None) -> None:
        updates = {node: _like(node, after) for node, after in updates.items()}
        # A gradient that is not finite spoils its weight, so checking the new weights checks both.
        guarded = {node: _finite(after) if node in graph else after for node, after in updates.items()}
        super().__init__(graph, threads, stateful=Stateful(_finite(graph.template.outputs[0]), guarded))
        weights = graph.weights()
        self._initial = {node: weights.get(node, node.attrs["value"]) for node in updates}
        self._layout = Layout(updates)
        self.copies = [self._layout.filled(self._initial.items()) for _ in range(2)]
        for slot, memory in zip((Slot.STATE, Slot.NEXT_STATE), self.copies):
            self.context[slot] = memory.ctypes.data

    @property
    def state(self) -> Array:
        return self.copies[int(self.context[Slot.STATE]) == self.copies[1].ctypes.data]

    def value_in(self, state: Array | bytes, node: Node) -> Array:
        return self._layout.array(state, node, self._initial[node])

    def trained(self) -> Graph:
        state = self.state.tobytes()  # one copy under the GIL, so all weights are from the same step
        trainable = (node for node in self._initial if node in self.graph)
        return self.graph.with_parameters({node: self.value_in(state, node) for node in trainable})

    def __reduce__(self) -> NoReturn:
        raise GraphError("a step cannot be pickled alone; pickle its trainer")

    def fails(self, arrays: Sequence[Array]) -> bool:
        """The step is tried on a copy of the context, with a next state that is thrown away."""
        trial, spare = Owner(), aligned_bytes(self._layout.size)
        trial.context = self.context.copy()
        trial.context[Slot.NEXT_STATE], trial.context[Slot.SCRATCH] = spare.ctypes.data, 0
        return self.run_exactly(trial, *arrays) is None

    def explain_failure(self, feeds: Feeds) -> NoReturn:
        cause: object = "A sum over the batch, or the update, overflows; try a lower learning rate."
        if found := failing_rows(self.graph, feeds, self.fails):
            first_row, part = found
            run = self.trained().forward(*part.arrays)  # raises if a label was out of range
            run.first_row = None if part.sizes == feeds.sizes else first_row
            report = first_nonfinite(run) or first_nonfinite(run.backward())
            cause = report or "The update overflows; try a lower learning rate."
        raise NonFiniteError(f"the step is not finite, so the weights stay as they were. {cause}")
