"""A run is one forward pass, with the value of every node kept."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from fwdgraph.eager.backward import Gradients, backward, cached_nodes
from fwdgraph.eager.executor import Sizes, Values
from fwdgraph.eager.inside import stacked, steps_of
from fwdgraph.eager.prepared import PreparedPass
from fwdgraph.errors import GraphError
from fwdgraph.graph.drawable import Drawable
from fwdgraph.graph.feeds import Feeds, fitted
from fwdgraph.graph.graph import Graph, as_mapping
from fwdgraph.graph.rows import along
from fwdgraph.ir.arrays import Array, convert, read_only
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import downstream, sources_of, with_bodies
from fwdgraph.ir.shapes import show
from fwdgraph.ops.leaves import CONSTANT, INPUT, PARAMETER

if TYPE_CHECKING:
    from fwdgraph.inspect.nonfinite import NonFinite


def forward(graph: Graph, feeds: Feeds) -> Run:
    known = graph.weights()
    known.update(graph.signature.by_node(feeds.arrays))
    values = graph.template.derived(_forward_pass).run(known, feeds.sizes, named_in=graph)
    return Run(graph, values, feeds.sizes, feeds.single_row)


def _forward_pass(graph: Graph) -> PreparedPass:
    return PreparedPass(cached_nodes(graph), {*graph.inputs, *graph.signature.keys, *graph.weights()})


def outputs_for(graph: Graph, feeds: Feeds) -> tuple[Array, ...]:
    """As a run's outputs, but every other value is freed as soon as it has served."""
    known = graph.weights() | graph.signature.by_node(feeds.arrays)
    values = graph.template.derived(_outputs_pass).run(known, feeds.sizes, named_in=graph)
    return Run(graph, values, feeds.sizes, feeds.single_row).outputs


def _outputs_pass(graph: Graph) -> PreparedPass:
    return PreparedPass(graph.outputs, {*graph.inputs, *graph.signature.keys, *graph.weights()})


class Run(Drawable):
    """The values of one forward pass. It never changes: outputs are copies, and `run[name]` is read-only."""

    first_row: int | None = None
    """If the run is of a part of a batch, where that begins. Reports then count rows as the batch does."""

    def __init__(
        self,
        graph: Graph,
        values: Values,
        sizes: dict[str, int],
        single_row: bool,
        overridden: frozenset[Node] = frozenset(),
    ) -> None:
        self._graph, self._values, self._sizes = graph, values, sizes  # values are by the template's nodes
        self._single_row, self._overridden = single_row, overridden

    @property
    def graph(self) -> Graph:
        """The graph that was run."""
        return self._graph

    @property
    def sizes(self) -> Sizes:
        """The value of each free size, such as "batch"."""
        return MappingProxyType(self._sizes)

    @property
    def overridden(self) -> frozenset[Node]:
        """The nodes that `update` gave a value in place of computing one."""
        return frozenset(map(self._graph.__getitem__, self._overridden))

    def __getitem__(self, key: str | Node) -> Array:
        """The value of a node, given by its name or itself. One inside a loop has a first axis of steps."""
        node = self._graph.names[key]
        if path := self._graph.names.holders.get(node):
            if node.is_a(CONSTANT):
                return read_only(node.attrs["value"])
            value = stacked(node, path, self._values, self._sizes)
            axes = tuple(len(steps_of(path)) + axis for axis in self._graph.batch_axes(node))
            return value[along(axes, 0)] if self._single_row else value
        return read_only(self._as_fed(node, self._values[node]))

    def __contains__(self, key: object) -> bool:
        return key in self.graph

    def _as_fed(self, node: Node, value: Array) -> Array:
        return value[along(self._graph.batch_axes(node), 0)] if self._single_row else value

    def _copy_of(self, node: Node) -> Array:
        return np.array(self._as_fed(node, self._values[node]), order="C")

    @property
    def outputs(self) -> tuple[Array, ...]:
        """The value of each output."""
        return tuple(map(self._copy_of, self._graph.template.outputs))

    @property
    def output(self) -> Array:
        """The value of the only output."""
        outputs = self._graph.template.outputs
        if len(outputs) > 1:
            raise GraphError(f"the graph has {len(outputs)} outputs; use run.outputs or run[name]")
        return self._copy_of(outputs[0])

    def update(self, changes: Mapping[Any, Any]) -> Run:
        """A new run in which these nodes have these values. Only what depends on them is computed again.

        A node that is overridden stays so in later updates.
        """
        graph = self.graph.template
        given = {
            graph.names.outside_loops(key, "update"): value
            for key, value in as_mapping(changes, "update").items()
        }
        pinned = self._overridden | {node for node in given if node.operation not in (INPUT, PARAMETER)}
        # Free sizes are read afresh, first from the values that stay, so that a new one must agree.
        staying = {node: self._values[node] for node in (*graph.inputs, *pinned) if node not in given}
        known: Values = {}
        sizes: dict[str, int] = {}
        bare_rows = []
        for node in sorted(
            {*staying, *given}, key=lambda x: (x.operation is not INPUT, x in given, x.serial)
        ):
            what = f"{node.op} {graph.name_of(node)!r}"
            if node in given:
                array = convert(
                    graph.signature.untabled(given[node], node, what), node.dtype, what, copy=True
                )
            else:
                array = staying[node]
            known[node] = fitted(array, node, sizes, what, graph.batch_axes(node))
            if node in given and graph.batch_axes(node) and node.operation is INPUT:
                bare_rows.append(array.ndim < node.ndim)
        resized = frozenset(name for name in sizes if sizes[name] != self._sizes[name])
        prepared, stale = graph.derived(_update_pass, frozenset(given), pinned, resized)
        known = {**{node: value for node, value in self._values.items() if node not in stale}, **known}
        single_row = all(bare_rows) if bare_rows else self._single_row
        return Run(self.graph, prepared.run(known, sizes, graph), sizes, single_row, pinned)

    def __repr__(self) -> str:
        outputs = (f"{self.graph.name_of(node)} {show(self[node].shape)}" for node in self.graph.outputs)
        return f"<Run of {len(self.graph.nodes)} nodes: {', '.join(outputs)}>"

    def backward(self, upstream: Any = None) -> Gradients:
        """The gradient of the output at every float node, from the values of this run.

            run.backward()["W1"]

        An output that is not a scalar needs `upstream`, an array of its shape. Several outputs need a list
        with an array, or None, for each.
        """
        return backward(self, upstream)

    def explain(
        self,
        gradients: Gradients | None = None,
        *,
        row: int = 0,
        nodes: str | Node | Iterable[str | Node] | None = None,
        limit: int | None = 60,
    ) -> str:
        """The pass worked by hand, for one `row` of the batch. With `gradients`, the backward pass too.

        `nodes` chooses what to explain. Each pass shows at most `limit` nodes, from its two ends.
        """
        from fwdgraph.inspect.explain import explain

        return explain(self, gradients, row, nodes, limit)

    def summary(self, *, limit: int | None = 200) -> str:
        """A table of the values at up to `limit` nodes, and then what looks wrong at any node."""
        from fwdgraph.inspect.summary import run_summary

        return run_summary(self, limit)

    def first_nonfinite(self) -> NonFinite | None:
        """The node that made the first NaN or infinity, or None if there is none but those of masks."""
        from fwdgraph.inspect.nonfinite import first_nonfinite

        return first_nonfinite(self)


def _update_pass(
    graph: Graph, changed: frozenset[Node], pinned: frozenset[Node], resized: frozenset[str]
) -> tuple[PreparedPass, set[Node]]:
    order = with_bodies(graph.nodes)
    sized = [node for node in order if node not in pinned and resized.intersection(node.sizes_read)]
    stale = downstream(order, [*changed, *sized], lambda node: () if node in pinned else sources_of(node))
    stale -= changed
    cached = cached_nodes(graph)
    return PreparedPass(cached, set(cached) - stale), stale
