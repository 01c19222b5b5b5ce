"""What a stream carries from call to call, and the graph of one step. Python's streams and C's share it."""

from collections.abc import Mapping
from typing import Any

from fwdgraph.compiler.passes.grow import growing_axis, with_buffers
from fwdgraph.compiler.pipeline import Program, make_program
from fwdgraph.compiler.target import Target
from fwdgraph.errors import DTypeError, GraphError, ShapeError
from fwdgraph.graph.feeds import Signature
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.rows import Axes, batch_axes
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import Name, Size
from fwdgraph.ops.leaves import INPUT


def states_of(graph: Graph, state: Any) -> States:
    """`state` is the user's dict. Graphs that differ only in their weights share the result."""
    if not isinstance(state, Mapping) or not all(
        isinstance(x, str | Node) for x in (*state, *state.values())
    ):
        raise DTypeError(
            f"a stream takes a dict from inputs to their next values, as in {{'h': 'h_next'}}; got {state!r}"
        )
    if not state:
        raise GraphError("a stream needs at least one state; without any, use graph.compile()")
    template = graph.template
    return template.derived(States, *((template[key], template[value]) for key, value in state.items()))


class States:
    """The graph `step` takes the feeds and then the arrays that are carried, and gives the results likewise.

    Those arrays are one for each state, and then one for each size in `capacities`: see passes/grow.py.
    """

    def __init__(self, graph: Graph, *pairs: tuple[Node, Node]) -> None:
        self.following = dict(pairs)
        if len(self.following) < len(pairs):
            raise GraphError("an input is given twice as a state")
        self.next_sizes: dict[Name, Size] = {}
        for state, following in pairs:
            self._check(graph, state, following)
        self.changing = [name for name, size in self.next_sizes.items() if size != name]
        self.by_name = {graph.name_of(state): state for state in self.following}

        fed = [node for node in graph.signature.inputs if node not in self.following]
        self.signature = Signature(fed, [node.given_name or graph.name_of(node) for node in fed])
        self.returned = _others(graph.outputs, set(self.following.values()))
        self.returned_axes = [self._batch_axes(graph, node) for node in self.returned]

        self.growing = {state: axis for state, x in pairs if (axis := growing_axis(state, x)) is not None}
        lengths = (Name(state.shape[axis]) for state, axis in self.growing.items())
        self.capacities = {length: _capacity_name(length, graph) for length in lengths}
        self.in_place = (*(x in self.growing for x in self.following), *[False] * len(self.capacities))
        if self.growing:
            self.step = with_buffers(fed, self.returned, self.following, self.growing, self.capacities)
        else:
            self.step = graph.with_outputs(
                [*self.returned, *self.following.values()], [*fed, *self.following]
            )

    def _check(self, graph: Graph, state: Node, following: Node) -> None:
        name, next_name = graph.name_of(state), graph.name_of(following)
        if not state.is_a(INPUT):
            raise GraphError(
                f"{name!r} is not an input, so it cannot be a state; the inputs are "
                f"{list(graph.signature.names)}, and the dict goes from an input to its next value"
            )
        problem = f"{next_name!r} cannot be the next value of state {name!r}"
        if following.dtype != state.dtype:
            raise DTypeError(f"{problem}: it is {following.dtype}, not {state.dtype}")
        misfit = f"{problem}: its shape {show(following.shape)} does not fit {show(state.shape)}"
        if following.ndim != state.ndim:
            raise ShapeError(misfit)
        for size, found in zip(state.shape, following.shape):
            expected = self.next_sizes.setdefault(size, found) if isinstance(size, Name) else size
            if expected != found:
                elsewhere = f", since {size} becomes {expected} elsewhere" if isinstance(size, Name) else ""
                raise ShapeError(misfit + elsewhere)

    def _batch_axes(self, graph: Graph, node: Node) -> Axes:
        """Only the feeds say which size is the batch. The whole graph may take a state's length for it."""
        batch = self.signature.batch
        return graph.batch_axes(node) if batch == graph.signature.batch else batch_axes(node.shape, batch)

    def program(self, graph: Graph, target: Target) -> Program:
        """The step, with the weights of `graph`. A state keeps its batch axes beside a single row."""
        weights = graph.weights().items()
        changed = {x: value for x, value in weights if value is not x.attrs["value"] and x in self.step}
        plan, packed = make_program(self.step.with_parameters(changed), target)
        whole: list[Axes] = [()] * len(self.in_place)
        inputs, outputs = (
            tuple(port._replace(batch_axes=each) for port, each in zip(ports, [*axes, *whole]))
            for ports, axes in ((plan.inputs, self.signature.batch_axes), (plan.outputs, self.returned_axes))
        )
        return Program(plan._replace(inputs=inputs, outputs=outputs), packed)


def _others(outputs: tuple[Node, ...], carried: set[Node]) -> list[Node]:
    """The outputs without one mention of each next state. So one that is listed twice is returned too."""
    others = []
    for node in reversed(outputs):
        if node in carried:
            carried.remove(node)
        else:
            others.append(node)
    return others[::-1]


def _capacity_name(length: Name, graph: Graph) -> Name:
    name = f"{length} capacity"
    while name in graph.signature.sizes:
        name = f"{name}'"
    return Name(name)
