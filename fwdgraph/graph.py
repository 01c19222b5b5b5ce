"""A graph is some output nodes, all the nodes that they need, and a value for each parameter."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import networkx as nx

from fwdgraph.arrays import Array, convert, read_only
from fwdgraph.errors import DTypeError, GraphError, UnknownNodeError
from fwdgraph.feeds import Signature, fitted
from fwdgraph.naming import assign_names
from fwdgraph.node import Node
from fwdgraph.ops.leaves import INPUT, PARAMETER
from fwdgraph.order import downstream, inside, ordered, with_bodies
from fwdgraph.shapes import free_names, show

if TYPE_CHECKING:
    from fwdgraph.run import Run

T = TypeVar("T")


def as_node_tuple(nodes: Any, what: str) -> tuple[Node, ...]:
    found = tuple(nodes) if isinstance(nodes, Iterable) and not isinstance(nodes, Node | str) else (nodes,)
    for node in found:
        if not isinstance(node, Node):
            raise DTypeError(f"{what} must be nodes, got {type(node).__name__}")
    return found


def as_mapping(values: Any, method: str) -> Mapping[Any, Any]:
    if not isinstance(values, Mapping):
        raise DTypeError(f"{method} takes a dict from names to arrays, got {type(values).__name__}")
    return values


class Graph:
    """A network that can be run, drawn and compiled. It never changes.

    `inputs` sets the order of feeds given by position. By default that is the order of creation.
    """

    outputs: tuple[Node, ...]
    inputs: tuple[Node, ...]
    nodes: tuple[Node, ...]
    signature: Signature
    _names: dict[Node, str]
    _by_name: dict[str, Node]
    _weights: dict[Node, Array]
    _derived: dict[Any, Any]

    def __init__(self, outputs: Node | Iterable[Node], inputs: Node | Iterable[Node] | None = None) -> None:
        results = as_node_tuple(outputs, "the outputs of a graph")
        if not results:
            raise GraphError("a graph needs at least one output")
        listed = () if inputs is None else as_node_tuple(inputs, "the inputs of a graph")
        nodes = tuple(ordered([*results, *listed]))
        names = assign_names(nodes)
        needed = tuple(node for node in nodes if node.operation is INPUT)
        fed = needed if inputs is None else listed
        _check_inputs(fed, needed, nodes)
        self.__dict__.update(
            outputs=results,
            inputs=fed,
            nodes=nodes,
            signature=Signature(fed, [names[node] for node in fed]),
            _names=names,
            _by_name={name: node for node, name in names.items()},
            _weights={node: node.attrs["value"] for node in nodes if node.operation is PARAMETER},
            _derived={},
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a graph never changes; with_parameters and with_outputs make a new one")

    def __getitem__(self, key: str | Node) -> Node:
        """The node with this name."""
        if key in self:
            return key if isinstance(key, Node) else self._by_name[key]
        close = difflib.get_close_matches(key, self._by_name) if isinstance(key, str) else []
        raise UnknownNodeError(f"the graph has no node {key!r}" + (f"; similar: {close}" if close else ""))

    def __contains__(self, key: object) -> bool:
        return key in self._names if isinstance(key, Node) else isinstance(key, str) and key in self._by_name

    def name_of(self, node: Node) -> str:
        """The node's name here: `node.name`, unless two unrelated graphs were joined and names clashed."""
        return self._names[self[node]]

    def describe(self, node: Node) -> str:
        """How an error names a node: "take 'lookup'". A node inside another goes by that one's name."""
        owner = self.derived(_owners).get(node, node)
        return f"{owner.op} {self.name_of(owner)!r}"

    @property
    def parameters(self) -> dict[str, Array]:
        """The value of each parameter by name, read-only."""
        return {self._names[node]: read_only(value) for node, value in self._weights.items()}

    def parameter_node(self, key: str | Node) -> Node:
        node = self[key]
        if node not in self._weights:
            raise UnknownNodeError(f"{node.name!r} is not a parameter; those are {list(self.parameters)}")
        return node

    def parameter_values(self) -> dict[Node, Array]:
        return self._weights.copy()

    def with_parameters(self, values: Mapping[Any, Any]) -> Graph:
        """A graph on the same nodes, with new values for some parameters.

        The values belong to the graph, so build further with `with_outputs`. `Graph(node)` always starts
        from the values that `fg.parameter` was given.
        """
        weights = self.parameter_values()
        for key, value in as_mapping(values, "with_parameters").items():
            node = self.parameter_node(key)
            what = f"parameter {self._names[node]!r}"
            weights[node] = read_only(fitted(convert(value, node.dtype, what, copy=True), node, {}, what))
        return self._holding(weights)

    def _holding(self, weights: dict[Node, Array]) -> Graph:
        graph = object.__new__(Graph)
        graph.__dict__.update(self.__dict__, _weights=weights)
        return graph

    def with_outputs(self, outputs: Node | Iterable[Node], inputs: Iterable[Node] | None = None) -> Graph:
        """As `Graph(outputs, inputs)`, but parameters keep the values, and inputs the order, seen here."""
        results = as_node_tuple(outputs, "the outputs of a graph")
        if inputs is None:
            places = {node: place for place, node in enumerate(self.inputs)}
            needed = (node for node in ordered(results) if node.operation is INPUT)
            inputs = sorted(needed, key=lambda node: places.get(node, len(places)))
        graph = Graph(results, inputs)
        return graph._holding({node: self._weights.get(node, own) for node, own in graph._weights.items()})

    @cached_property
    def batched(self) -> frozenset[Node]:
        """The nodes whose first axis is the batch."""
        batch = self.signature.batch
        fed = downstream(self.nodes, self.inputs) if batch == 1 else self.nodes
        return frozenset(node for node in fed if node.shape[:1] == (batch,))

    def derived(self, make: Callable[..., T], *args: Any) -> T:
        """`make(self, *args)`, kept for all graphs on these nodes. It must not read parameter values."""
        key = (make, *args)
        found: T | None = self._derived.get(key)
        if found is None:
            if len(self._derived) >= 64:
                self._derived.clear()
            found = self._derived[key] = make(self, *args)
        return found

    def to_networkx(self) -> nx.MultiDiGraph[str]:
        """The graph by node name. An edge's key is the position of the operand."""
        result: nx.MultiDiGraph[str] = nx.MultiDiGraph()
        for node, name in self._names.items():
            result.add_node(name, op=node.op, shape=node.shape, dtype=node.dtype)
            for position, operand in enumerate(node.inputs):
                result.add_edge(self._names[operand], name, key=position)
        return result

    def __repr__(self) -> str:
        def listing(nodes: Iterable[Node]) -> str:
            return ", ".join(f"{self._names[node]} {show(node.shape)}" for node in nodes)

        return f"<Graph {listing(self.inputs)} -> {listing(self.outputs)}, {len(self.nodes)} nodes>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickled in order, each node finds its inputs already written, so depth needs no recursion.
        return _unpickle, (with_bodies(self.nodes), self.outputs, self.inputs, self._weights)

    def __deepcopy__(self, memo: Any) -> Graph:
        return self

    if TYPE_CHECKING:  # attached in wiring.py, since their modules are built on this one

        def forward(self, /, *feeds: Any, **named: Any) -> Run: ...
        def compile(self, *, threads: int | None = None, target: str = "host") -> Callable[..., Any]: ...
        def to_dot(self, **options: Any) -> Any: ...
        def render(self, path: str | PathLike[str], **options: Any) -> Path: ...
        def profile(self, /, *feeds: Any, **named: Any) -> Any: ...
        def summary(self, *, limit: int | None = 200) -> str: ...
        def save(self, path: str | PathLike[str]) -> Path: ...
        def export_c(self, path: str | PathLike[str], *, target: str = "host") -> tuple[Path, Path]: ...
        def compile_report(
            self, *, ir: bool = False, assembly: bool = False, target: str = "host"
        ) -> str: ...


def _owners(graph: Graph) -> dict[Node, Node]:
    return {
        inner: node
        for node in graph.nodes
        if node.body is not None
        for inner in inside(node.body, node.inputs)
    }


def _check_inputs(fed: tuple[Node, ...], needed: tuple[Node, ...], nodes: tuple[Node, ...]) -> None:
    listed = Counter(fed)
    for node in fed:
        if node.operation is not INPUT:
            raise GraphError(f"inputs= lists {node.name!r}, which is a {node.op} node and not an input")
        if listed[node] > 1:
            raise GraphError(f"inputs= lists {node.name!r} twice")
    for node in needed:
        if node not in listed:
            raise GraphError(f"the outputs need input {node.name!r}, which inputs= does not list")
    known = set(free_names(size for node in fed for size in node.shape))
    for node in nodes:
        for name in set(free_names(node.attrs.get("shape", ()) if node.op == "size" else node.shape)) - known:
            raise GraphError(f"node {node.name!r} needs the size {name!r}, which no input has; use inputs=")


def _unpickle(nodes: list[Node], outputs: Any, inputs: Any, weights: dict[Node, Array]) -> Graph:
    return Graph(outputs, inputs).with_parameters(weights)
