"""A run is one forward pass, with the value of every node kept."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from fwdgraph.autodiff.reverse import gradient_parents
from fwdgraph.eager.prepared import Schedule, Sizes, Values
from fwdgraph.errors import FwdGraphError, GraphError, ShapeError
from fwdgraph.graph.feeds import by_column_name, fitted
from fwdgraph.graph.graph import Graph, as_mapping
from fwdgraph.graph.rows import along
from fwdgraph.ir.arrays import Array, convert, read_only
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import downstream, ordered, sources_of, with_bodies
from fwdgraph.ir.sizes import free_names, show
from fwdgraph.ops.leaves import INPUT, PARAMETER

if TYPE_CHECKING:
    from fwdgraph.eager.backward import Gradients


def forward(graph: Graph, /, *feeds: Any, **named: Any) -> Run:
    """Run the graph on feeds given by position or by name, and keep every node's value."""
    arrays, sizes, single_row = graph.signature.bind(feeds, named, copy=True)
    known = graph.weights()
    known.update(zip(graph.inputs, arrays))
    schedule = graph.template.derived(_forward_schedule)
    return Run(graph, evaluate(graph, schedule, known, sizes), sizes, single_row)


def cached_nodes(graph: Graph) -> list[Node]:
    """The graph's nodes, and those inside its composites that a backward pass would read."""
    return ordered(graph.nodes, gradient_parents)


def _forward_schedule(graph: Graph) -> Schedule:
    return Schedule(cached_nodes(graph), {*graph.inputs, *graph.weights()})


def evaluate(graph: Graph, schedule: Schedule, known: Values, sizes: dict[str, int]) -> Values:
    """Run a schedule on the nodes of the graph's template. An error names the node."""
    values: Values = {}
    try:
        return schedule.run(known, sizes, values)
    except (ValueError, IndexError) as error:
        failed = schedule.first_missing(values)
        kind = type(error) if isinstance(error, FwdGraphError) else ShapeError
        raise kind(f"{graph.describe(failed)}: {error}") from None


class Run:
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
        """The value of a node, given by its name or itself."""
        node = self._graph.names[key]
        return read_only(self._as_fed(node, self._values[node]))

    def __contains__(self, key: object) -> bool:
        return key in self.graph

    def _as_fed(self, node: Node, value: Array) -> Array:
        return value[along(self._graph.batch_axes(node), 0)] if self._single_row else value

    def _copy_of(self, node: Node) -> Array:
        return np.array(self._as_fed(node, self._values[node]), order="C")

    @property
    def outputs(self) -> tuple[Array, ...]:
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
        given = {graph[key]: value for key, value in as_mapping(changes, "update").items()}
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
                array = convert(by_column_name(given[node], node, what), node.dtype, what, copy=True)
            else:
                array = staying[node]
            known[node] = fitted(array, node, sizes, what, graph.batch_axes(node))
            if node in given and graph.batch_axes(node) and node.operation is INPUT:
                bare_rows.append(array.ndim < node.ndim)
        resized = frozenset(name for name in sizes if sizes[name] != self._sizes[name])
        schedule, stale = graph.derived(_update_schedule, frozenset(given), pinned, resized)
        known = {**{node: value for node, value in self._values.items() if node not in stale}, **known}
        single_row = all(bare_rows) if bare_rows else self._single_row
        return Run(self.graph, evaluate(graph, schedule, known, sizes), sizes, single_row, pinned)

    def __repr__(self) -> str:
        outputs = (f"{self.graph.name_of(node)} {show(self[node].shape)}" for node in self.graph.outputs)
        return f"<Run of {len(self.graph.nodes)} nodes: {', '.join(outputs)}>"

    if TYPE_CHECKING:  # attached in wiring.py, since their modules are built on this one

        def backward(self, upstream: Any = None) -> Gradients: ...
        def to_dot(self, **options: Any) -> Any: ...
        def render(self, path: str | PathLike[str], **options: Any) -> Path: ...
        def explain(self, **options: Any) -> str: ...
        def summary(self, *, limit: int | None = 200) -> str: ...
        def first_nonfinite(self) -> Any: ...


def _update_schedule(
    graph: Graph, changed: frozenset[Node], pinned: frozenset[Node], resized: frozenset[str]
) -> tuple[Schedule, set[Node]]:
    order = with_bodies(graph.nodes)
    primitives = (node for node in order if node.body is None and node not in pinned)
    sized = [node for node in primitives if resized.intersection(free_names(node.attrs.get("shape", ())))]
    stale = downstream(order, [*changed, *sized], lambda node: () if node in pinned else sources_of(node))
    stale -= changed
    cached = cached_nodes(graph)
    return Schedule(cached, set(cached) - stale), stale
