"""The backward pass of a run: the gradient graph, evaluated on the values that the run has cached."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fwdgraph.autodiff.reverse import backpropagate, require_float, require_scalar
from fwdgraph.eager.prepared import Schedule
from fwdgraph.eager.run import Run, cached_nodes
from fwdgraph.errors import GradientError
from fwdgraph.graph.feeds import fitted
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import Array, convert, read_only
from fwdgraph.ir.node import Node
from fwdgraph.ops.leaves import stand_in


class Gradients(Mapping[Any, Array]):
    """The gradient at every float node of a run, by name or by node."""

    def __init__(self, run: Run, values: dict[Node, Array]) -> None:
        self._run, self._graph, self._values = run, run.graph.template, values

    @property
    def run(self) -> Run:
        """The forward pass that these gradients come from."""
        return self._run

    def __getitem__(self, key: str | Node) -> Array:
        node = self._graph[key]
        require_float(node)
        return read_only(self._run._as_fed(node, self._values[node]))

    def __contains__(self, key: Any) -> bool:
        return key in self._graph and self._graph[key] in self._values

    def __iter__(self) -> Iterator[str]:
        names = self._graph.names
        return (names.of_parameters.get(node) or names.of(node) for node in self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<Gradients at {len(self)} nodes>"

    if TYPE_CHECKING:  # attached in wiring.py, since their modules are built on this one

        def to_dot(self, **options: Any) -> Any: ...
        def render(self, path: str | PathLike[str], **options: Any) -> Path: ...
        def explain(self, **options: Any) -> str: ...
        def first_nonfinite(self) -> Any: ...


class _BackwardPass(NamedTuple):
    seeds: list[Node]  # stands for the upstream gradient of each output
    gradients: dict[Node, Node]
    schedule: Schedule


def _backward_pass(graph: Graph, seeded: tuple[Node, ...], overridden: frozenset[Node]) -> _BackwardPass:
    seeds = [stand_in(output) for output in seeded]
    starts: dict[Node, Node] = {}
    for output, seed in zip(seeded, seeds):
        starts[output] = starts[output] + seed if output in starts else seed
    targets = [node for node in graph.nodes if node.dtype.kind == "f"]
    gradients = graph.adopted(
        backpropagate(starts, targets, stop=overridden)
    )  # a user's rule may read a weight
    cached = {*cached_nodes(graph), *seeds}
    return _BackwardPass(seeds, dict(zip(targets, gradients)), Schedule(gradients, cached))


def backward(run: Run, upstream: Any = None) -> Gradients:
    """The gradient of the output at every float node, from the cached values.

    An output that is not a scalar needs `upstream`, an array of its shape. Several outputs need a list
    with an array, or None, for each.
    """
    graph = run.graph.template
    given = _upstream_by_output(run, upstream)
    plan = graph.derived(_backward_pass, tuple(output for output, _ in given), run._overridden)
    known = dict(run._values)
    for seed, (output, value) in zip(plan.seeds, given):
        what = f"the upstream gradient of {graph.name_of(output)!r}"
        array = convert(value, output.dtype, what, copy=True)
        known[seed] = fitted(array, output, dict(run.sizes), what, graph.batch_axes(output))
    values = plan.schedule.run(known, run.sizes)
    return Gradients(run, {node: values[each] for node, each in plan.gradients.items()})


def _upstream_by_output(run: Run, upstream: Any) -> list[tuple[Node, Any]]:
    outputs = run.graph.template.outputs
    if len(outputs) > 1:
        if not isinstance(upstream, list | tuple) or len(upstream) != len(outputs):
            raise GradientError(
                f"the graph has {len(outputs)} outputs; give a list of as many upstream gradients"
            )
        return [(require_float(node), value) for node, value in zip(outputs, upstream) if value is not None]
    require_float(outputs[0])
    if upstream is None:
        require_scalar(outputs[0], run.output.shape)
        upstream = np.ones_like(run.output)
    return [(outputs[0], upstream)]
