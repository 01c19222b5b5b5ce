"""The backward pass of a run: the gradient graph, evaluated on the values that the run has cached."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fwdgraph.autodiff.reverse import backpropagate, gradient_parents, require_float, require_scalar
from fwdgraph.eager.prepared import PreparedPass
from fwdgraph.errors import GradientError
from fwdgraph.graph.drawable import Drawable
from fwdgraph.graph.feeds import fitted
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import Array, convert, read_only
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered
from fwdgraph.ops.leaves import stand_in

if TYPE_CHECKING:
    from fwdgraph.eager.run import Run
    from fwdgraph.inspect.nonfinite import NonFinite


class Gradients(Mapping[Any, Array], Drawable):
    """The gradient at every float node of a run, by name or by node."""

    def __init__(self, run: Run, values: dict[Node, Array]) -> None:
        self._run, self._graph, self._values = run, run.graph.template, values

    @property
    def run(self) -> Run:
        """The forward pass that these gradients come from."""
        return self._run

    def __getitem__(self, key: str | Node) -> Array:
        node = self._graph.names.outside_loops(key, "a backward pass")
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

    def explain(
        self, *, row: int = 0, nodes: str | Node | Iterable[str | Node] | None = None, limit: int | None = 60
    ) -> str:
        """The backward pass worked by hand. The options are those of `Run.explain`."""
        from fwdgraph.inspect.explain import explain

        return explain(self, None, row, nodes, limit)

    def first_nonfinite(self) -> NonFinite | None:
        """The node, or the gradient rule, that made the first gradient that is not finite, or None."""
        from fwdgraph.inspect.nonfinite import first_nonfinite

        return first_nonfinite(self)


def cached_nodes(graph: Graph) -> list[Node]:
    """What a run keeps: the graph's nodes, and those inside its composites that a backward pass reads."""
    return ordered(graph.nodes, gradient_parents)


class _BackwardPass(NamedTuple):
    seeds: list[Node]  # stands for the upstream gradient of each output
    gradients: dict[Node, Node]
    prepared: PreparedPass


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
    return _BackwardPass(seeds, dict(zip(targets, gradients)), PreparedPass(gradients, cached))


def backward(run: Run, upstream: Any) -> Gradients:
    graph = run.graph.template
    given = _upstream_by_output(run, upstream)
    found = graph.derived(_backward_pass, tuple(output for output, _ in given), run._overridden)
    known = dict(run._values)
    for seed, (output, value) in zip(found.seeds, given):
        what = f"the upstream gradient of {graph.name_of(output)!r}"
        array = convert(value, output.dtype, what, copy=True)
        known[seed] = fitted(array, output, dict(run.sizes), what, graph.batch_axes(output))
    values = found.prepared.run(known, run.sizes)
    return Gradients(run, {node: values[each] for node, each in found.gradients.items()})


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
