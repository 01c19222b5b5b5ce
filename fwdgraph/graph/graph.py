"""A graph is some output nodes, and all the nodes that they need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx

from fwdgraph.errors import DTypeError, GraphError
from fwdgraph.graph.application import applied
from fwdgraph.graph.counterparts import counterparts, require_same_weights
from fwdgraph.graph.drawable import Drawable
from fwdgraph.graph.feeds import Signature, fitted
from fwdgraph.graph.naming import Names, Parameters
from fwdgraph.graph.rows import Axes, batch_axes
from fwdgraph.ir.arrays import Array, convert, read_only
from fwdgraph.ir.identity import Identity
from fwdgraph.ir.node import Node, as_node_tuple, counterpart
from fwdgraph.ir.order import downstream, ordered, owners, with_bodies
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import free_names
from fwdgraph.ir.subgraph import ARGUMENTS, control_of, subgraphs_of
from fwdgraph.ops.draw_keys import is_key, is_seed, key_offsets, new_seed
from fwdgraph.ops.leaves import INPUT, PARAMETER
from fwdgraph.ops.traced import Traced

if TYPE_CHECKING:
    from fwdgraph.compiler.runtime.stream import Stream
    from fwdgraph.eager.run import Run
    from fwdgraph.inspect.profile import Profile

Nodes = tuple[Node, ...]


def as_mapping(values: Any, method: str) -> Mapping[Any, Any]:
    if not isinstance(values, Mapping):
        raise DTypeError(f"{method} takes a dict from names to arrays, got {type(values).__name__}")
    return values


class Graph(Drawable):
    """A network that can be run, drawn and compiled. It never changes.

        graph = fg.Graph(fg.sigmoid(x @ W + b))

    It holds `outputs`, one node or several, and all the nodes that they need. `inputs` sets the order of
    feeds given by position. By default that is the order of creation.
    """

    inputs: tuple[Node, ...]
    signature: Signature
    names: Names
    _template: Graph | None
    _weights: dict[Node, Array]  # by the template's nodes
    _cut_off: dict[Node, Array]  # those that `with_outputs` left out, in case it brings them back
    _derived: dict[Any, Any]

    def __init__(self, outputs: Node | Iterable[Node], inputs: Node | Iterable[Node] | None = None) -> None:
        results = as_node_tuple(outputs, "the outputs of a graph")
        if not results:
            raise GraphError("a graph needs at least one output")
        listed = () if inputs is None else as_node_tuple(inputs, "the inputs of a graph")
        nodes = tuple(ordered([*results, *listed]))
        if len({node.identity for node in nodes}) < len(nodes):
            require_same_weights(nodes)
            merged = counterparts(results, {})
            results = tuple(merged[node.identity] for node in results)
            nodes = tuple(ordered([*results, *listed]))
        self._hold(results, nodes, None if inputs is None else listed, Names(nodes, {}))

    def _hold(self, outputs: Nodes, nodes: Nodes, inputs: Nodes | None, names: Names) -> None:
        needed = tuple(node for node in nodes if node.operation is INPUT and not is_key(node))
        fed = needed if inputs is None else tuple(node for node in inputs if not is_key(node))
        _check_inputs(fed, needed, nodes)
        keys = key_offsets(list(filter(is_key, nodes)))
        if keys and not any(map(is_seed, fed)):
            if any(node.given_name == "seed" for node in fed):
                raise GraphError("a graph with random draws takes seed=, so no input can be named 'seed'")
            fed = (*fed, new_seed())
        self.__dict__.update(
            outputs=outputs,
            inputs=tuple(node for node in fed if not is_seed(node)),
            nodes=nodes,
            signature=Signature(fed, [node.given_name or names.of(node) for node in fed], keys),
            names=names,
            _template=None,
            _weights={node: node.attrs["value"] for node in nodes if node.operation is PARAMETER},
            _cut_off={},
            _derived={},
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a graph never changes; with_parameters and with_outputs make a new one")

    def forward(self, /, *feeds: Any, **named: Any) -> Run:
        """Run the graph in NumPy, and keep every node's value.

            run = graph.forward(X)  # or forward(x=X), or forward({"x": X})

        A feed is anything array-like. One row may come without its batch axis. `seed=` fixes random draws.
        """
        import fwdgraph.eager.run  # `from ... import` would add a microsecond to every run

        return fwdgraph.eager.run.forward(self, self.signature.bind(feeds, named, copy=True))

    def __call__(self, /, *feeds: Any, **named: Any) -> Any:
        """The graph as a function, which gives its output or a tuple of them.

        y = graph(x * 2)  # on nodes, it gives nodes that share this graph's weights
        y = graph(X)  # on arrays, it runs in NumPy and keeps no other value
        """
        from fwdgraph.eager.run import outputs_for

        given = self.signature.arrange(feeds, named)
        if any(isinstance(feed, Node | Traced) for feed in given):
            outputs: Sequence[Any] = applied(self, given)
        else:
            outputs = outputs_for(self, self.signature.bind(feeds, named, copy=False))
        return outputs[0] if len(outputs) == 1 else outputs

    def compile(self, *, threads: int | None = None, target: str = "host") -> Callable[..., Any]:
        """Native code for the graph: a function from feeds, as for `forward`, to the outputs.

            predict = graph.compile()
            y = predict(X)  # or predict(X, out=y)

        A large call uses up to `threads` threads; by default, every core that the process may use.
        `target` may name another instruction set that this processor runs, such as "avx2".
        """
        from fwdgraph.compiler.runtime.function import Compiled

        return Compiled(self, threads, target).predict

    def stream(
        self,
        state: Mapping[Any, Any],
        initial: Mapping[Any, Any] | None = None,
        *,
        threads: int | None = None,
        target: str = "host",
    ) -> Stream:
        """A compiled function that carries `state`, a dict from inputs to their values in the next call.

            vad = graph.stream({"state": "stateN"})
            p = vad(input=chunk, sr=16000)  # takes the other inputs, and returns the other outputs

        A state starts as zeros, or as its array in `initial`. The options are as for `compile`.
        """
        from fwdgraph.compiler.runtime.stream import Stream

        return Stream(self, state, initial, target, threads)

    def compile_report(self, *, ir: bool = False, assembly: bool = False, target: str = "host") -> str:
        """The compiler's loops and kernels, with the nodes fused in each and its schedule.

        `ir` adds the LLVM IR, and `assembly` the machine code.
        """
        from fwdgraph.compiler.report import compile_report

        return compile_report(self, ir=ir, assembly=assembly, target=target)

    def export_c(
        self, path: str | PathLike[str], *, target: str = "host", state: Mapping[Any, Any] | None = None
    ) -> tuple[Path, Path]:
        """Write PATH.o, weights included, and PATH.h, and return both. Their name starts each function's.

        `target` is "host", "sse2", "avx2", "avx512" or "aarch64". With `state`, as for `stream`, the header
        has a stream too.
        """
        from fwdgraph.compiler.export_c import export_c

        return export_c(self, path, target, state)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write a .safetensors file, or a .onnx file for other runtimes, and return its path.

        If that fails, a file that was there before stays whole.
        """
        from fwdgraph.interop.files import save

        return save(self, path)

    def summary(self, *, limit: int | None = 200) -> str:
        """A table of at most `limit` nodes, with their shapes, parameters and FLOPs, and totals over all."""
        from fwdgraph.inspect.summary import graph_summary

        return graph_summary(self, limit)

    def profile(self, /, *feeds: Any, **named: Any) -> Profile:
        """Run the graph on these feeds, and measure each node and each compiled kernel."""
        from fwdgraph.inspect.profile import profile

        return profile(self.forward(*feeds, **named))

    @property
    def template(self) -> Graph:
        """The graph that this one is, but for its weights.

        The engines work on the template, with `weights()` beside it. So new weights reuse every plan, and
        the nodes that carry them are made only if someone asks for a node.
        """
        return self if self._template is None else self._template

    def weights(self) -> dict[Node, Array]:
        """This graph's value for each parameter of its template."""
        return self._weights.copy()

    @cached_property
    def _versions(self) -> dict[Identity, Node]:
        changed = {
            node.identity: counterpart(node, attrs={"value": value})
            for node, value in self._weights.items()
            if value is not node.attrs["value"]
        }
        return counterparts(self.template.nodes, changed)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """All nodes, in topological order."""
        return tuple(self._versions[node.identity] for node in self.template.nodes)

    @cached_property
    def outputs(self) -> tuple[Node, ...]:
        """The nodes whose values a run or a compiled function returns."""
        return tuple(self._versions[node.identity] for node in self.template.outputs)

    def __getitem__(self, key: str | Node) -> Node:
        """The node with this name, or this graph's counterpart of a node."""
        node = self.names[key]
        return node if self._template is None else self._versions.get(node.identity, node)

    def __contains__(self, key: object) -> bool:
        return self.names.find(key) is not None

    def name_of(self, node: Node) -> str:
        """The node's name in this graph. An automatic name may be another in another graph."""
        return self.names.of(node)

    def owner_of(self, node: Node) -> Node:
        """The node of this graph that holds this one from within a composite, or else the node itself."""
        return self.template.derived(_owners).get(node.identity, node)

    def describe(self, node: Node) -> str:
        """How an error names a node: "take 'lookup'". A node inside another goes by that one's name."""
        owner = self.owner_of(node)
        return f"{owner.op} {self.name_of(owner)!r}"

    @property
    def parameters(self) -> dict[str, Array]:
        """The value of each parameter by name, read-only."""
        names = self.names.of_parameters
        return Parameters((name, read_only(self._weights[node])) for node, name in names.items())

    def with_parameters(self, values: Mapping[Any, Any]) -> Graph:
        """This graph with new values for some parameters, given by name or by node.

        Its nodes carry the new weights, and so does whatever is built on them. A node of this graph stands
        for its counterpart there.
        """
        weights = self._weights.copy()
        nodes = self.names.parameters_for(as_mapping(values, "with_parameters"))
        for node, value in zip(nodes, values.values()):
            what = f"parameter {self.name_of(node)!r}"
            weights[node] = read_only(fitted(convert(value, node.dtype, what, copy=True), node, {}, what))
        return self._holding(weights, self._cut_off)

    def _holding(self, weights: dict[Node, Array], cut_off: dict[Node, Array]) -> Graph:
        graph = object.__new__(Graph)
        shared = {"inputs": self.inputs, "signature": self.signature, "names": self.names}
        graph.__dict__.update(
            shared, _template=self.template, _weights=weights, _cut_off=cut_off, _derived={}
        )
        return graph

    def showing(self, nodes: Mapping[Identity, Node]) -> Graph:
        """For a drawing: this graph with these counterparts of its nodes, and of those inside its loops."""
        graph = self._holding(self._weights, self._cut_off)
        graph.__dict__.update(_versions=nodes, nodes=tuple(nodes.values()))
        graph.__dict__["inputs"] = tuple(nodes[node.identity] for node in self.inputs)
        return graph

    def with_outputs(self, outputs: Node | Iterable[Node], inputs: Iterable[Node] | None = None) -> Graph:
        """As `Graph(outputs, inputs)`, but with this graph's weights and its order of inputs."""
        results = self.template.adopted(as_node_tuple(outputs, "the outputs of a graph"))
        nodes = ordered(results)
        if inputs is None:
            places = {node: place for place, node in enumerate(self.inputs)}
            needed = (node for node in nodes if node.operation is INPUT)
            inputs = sorted(needed, key=lambda node: places.get(node, len(places)))
        fed = as_node_tuple(inputs, "the inputs of a graph")
        if results and all(node in self for node in nodes if node.is_a(PARAMETER)):
            other = self.template.derived(_part, results, fed)  # kept, so that its compiled plan is too
        else:
            other = Graph(results, fed)
            _refuse_copy(self, other)
        known = self._cut_off | self._weights
        weights = {node: known.pop(node, own) for node, own in other._weights.items()}
        return other._holding(weights, cut_off=known)

    def adopted(self, nodes: Sequence[Node]) -> tuple[Node, ...]:
        """`nodes`, built on this graph's own version of each node that they share with it."""
        versions = counterparts(nodes, self._versions)
        return tuple(versions[node.identity] for node in nodes)

    def batch_axes(self, node: Node) -> Axes:
        """Where the batch lies in the node's shape."""
        if self.signature.batch == 1 and node.identity not in self.template.derived(_fed):
            return ()
        return batch_axes(node.shape, self.signature.batch)

    def derived[T](self, make: Callable[..., T], *args: Any) -> T:
        """`make(self, *args)`, which is kept for the next time."""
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
        for node in self.template.nodes:
            name = self.name_of(node)
            result.add_node(name, op=node.op, shape=node.shape, dtype=node.dtype)
            for position, operand in enumerate(node.inputs):
                result.add_edge(self.name_of(operand), name, key=position)
        return result

    def __repr__(self) -> str:
        def listing(nodes: Iterable[Node]) -> str:
            return ", ".join(f"{self.name_of(node)} {show(node.shape)}" for node in nodes)

        template = self.template
        return f"<Graph {listing(self.inputs)} -> {listing(template.outputs)}, {len(template.nodes)} nodes>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickled in order, each node finds its inputs already written, so depth needs no recursion.
        names = {self[node]: self.name_of(node) for node in self._weights}
        return _unpickle, (with_bodies(self.nodes), self.outputs, self.inputs, names)

    def __deepcopy__(self, memo: Any) -> Graph:
        return self


def _owners(graph: Graph) -> dict[Identity, Node]:
    found = owners([*graph.nodes, *graph.names.holders])
    pending = [(node, owner) for node, owner in found.items() if control_of(owner) is None]
    for control, owner in pending:  # the steps of a layer such as gru go by the layer's name
        pending += [(node, owner) for subgraph in subgraphs_of(control) for node in subgraph.nodes]
    return {inner.identity: owner for inner, owner in (*found.items(), *pending)}


def _fed(graph: Graph) -> set[Identity]:
    return {node.identity for node in downstream(graph.nodes, graph.inputs)}


def _part(graph: Graph, outputs: Nodes, inputs: Nodes) -> Graph:
    """It keeps the names that the weights have in the whole graph."""
    return _with_names(outputs, inputs, {node: graph.name_of(node) for node in graph.weights()})


def _with_names(outputs: Nodes, inputs: Nodes, kept: Mapping[Node, str]) -> Graph:
    graph, nodes = object.__new__(Graph), tuple(ordered([*outputs, *inputs]))
    graph._hold(outputs, nodes, inputs, Names(nodes, kept))
    return graph


def _refuse_copy(graph: Graph, other: Graph) -> None:
    """The nodes of a graph that was loaded or built again only look like those of the first."""
    alike = [name for name in other.names.of_parameters.values() if str(name) in graph]
    if alike and not any(node in graph for node in other.nodes):
        raise GraphError(
            f"these nodes are not from this graph, and have their own weights {alike}. After loading or "
            "unpickling, take nodes by name with graph[name], or move the weights with with_parameters"
        )


def _check_inputs(fed: tuple[Node, ...], needed: tuple[Node, ...], nodes: Nodes) -> None:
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
        if node.operation in ARGUMENTS:
            raise GraphError(
                "the outputs use a value from inside a loop or a branch; return it from there, "
                "or read it from a run with run[name]"
            )
        control = control_of(node)
        for name in {*free_names(node.shape), *(node if control is None else control).sizes_read} - known:
            raise GraphError(f"node {node.name!r} needs the size {name!r}, which no input has; use inputs=")


def _unpickle(nodes: list[Node], outputs: Nodes, inputs: Nodes, names: Mapping[Node, str]) -> Graph:
    return _with_names(outputs, inputs, names)
