"""The backward pass of a run: the gradient graph, evaluated on the values that the run has cached."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.arrays import Array, convert
from fwdgraph.autodiff import backpropagate, gradient_parents, require_float, require_scalar
from fwdgraph.errors import GradientError
from fwdgraph.executor import Schedule
from fwdgraph.feeds import fitted
from fwdgraph.graph import Graph
from fwdgraph.node import Node
from fwdgraph.ops.leaves import INPUT
from fwdgraph.order import ordered
from fwdgraph.run import Run


class Gradients(Mapping[Any, Array]):
    """The gradient at every float node of a run, by name or by node."""

    def __init__(self, graph: Graph, values: dict[Node, Array]) -> None:
        self._graph, self._values = graph, values

    def __getitem__(self, key: str | Node) -> Array:
        node = self._graph[key]
        require_float(node)
        return self._values[node].view()

    def __contains__(self, key: Any) -> bool:
        return key in self._graph and self._graph[key] in self._values

    def __iter__(self) -> Iterator[str]:
        return map(self._graph.name_of, self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<Gradients at {len(self)} nodes>"


class _BackwardPass(NamedTuple):
    seeds: list[Node]  # stands for the upstream gradient of each output
    gradients: dict[Node, Node]
    schedule: Schedule


def _backward_pass(graph: Graph, seeded: tuple[Node, ...], overridden: frozenset[Node]) -> _BackwardPass:
    seeds = [Node(INPUT, (), output.shape, output.dtype) for output in seeded]
    starts: dict[Node, Node] = {}
    for output, seed in zip(seeded, seeds):
        starts[output] = starts[output] + seed if output in starts else seed
    targets = [node for node in graph.nodes if node.dtype.kind == "f"]
    gradients = backpropagate(starts, targets, stop=overridden)
    cached = {*ordered(graph.nodes, gradient_parents), *seeds}
    return _BackwardPass(seeds, dict(zip(targets, gradients)), Schedule(gradients, cached))


def backward(run: Run, upstream: Any = None) -> Gradients:
    """The gradient of the output at every float node, from the cached values.

    An output that is not a scalar needs `upstream`, an array of its shape. Several outputs need a list
    with an array, or None, for each.
    """
    graph = run.graph
    given = _upstream_by_output(run, upstream)
    plan = graph.derived(_backward_pass, tuple(output for output, _ in given), run._overridden)
    known = dict(run._values)
    for seed, (output, value) in zip(plan.seeds, given):
        require_float(output)
        what = f"the upstream gradient of {graph.name_of(output)!r}"
        array = convert(value, output.dtype, what, copy=True)
        known[seed] = fitted(array, output.shape, run._sizes, what, output in graph.batched)
    values = plan.schedule.run(known, run._sizes)
    return Gradients(graph, {node: run._as_fed(node, values[each]) for node, each in plan.gradients.items()})


def _upstream_by_output(run: Run, upstream: Any) -> list[tuple[Node, Any]]:
    outputs = run.graph.outputs
    if len(outputs) > 1:
        if not isinstance(upstream, list | tuple) or len(upstream) != len(outputs):
            raise GradientError(
                f"the graph has {len(outputs)} outputs; give a list of as many upstream gradients"
            )
        return [(output, value) for output, value in zip(outputs, upstream) if value is not None]
    if upstream is None:
        require_scalar(outputs[0], run.output.shape)
        upstream = np.ones_like(run.output)
    return [(outputs[0], upstream)]
