"""Building a graph from its records. Nothing in them is trusted: each node goes through its op's checks."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from fwdgraph.errors import FwdGraphError, ModelError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.saved.control import read_control, read_pick
from fwdgraph.interop.saved.options import MAX_ELEMENTS, decode
from fwdgraph.interop.saved.vocabulary import BUILDERS
from fwdgraph.interop.storage import node_owning
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, Op
from fwdgraph.ir.provenance import current_scope
from fwdgraph.ir.sizes import free_names, magnitude, terms_of
from fwdgraph.ir.subgraph import subgraphs_of
from fwdgraph.ops import sorting
from fwdgraph.ops.layers.recurrent import RESULTS
from fwdgraph.ops.leaves import CONSTANT, INPUT, PARAMETER, stand_in
from fwdgraph.ops.slices import patches

MAX_NODES = 1_000_000  # those inside composites included
MAX_RANK = MAX_DEPTH = 32

Record = Mapping[str, Any]
Tensors = Mapping[str, Array]


def read_graph(description: Record, tensors: Tensors) -> Graph:
    reader = _Reader(tensors)
    with _reading("the graph"):
        nodes = reader.read(description["nodes"])
        inputs, outputs = ([_at(nodes, each) for each in description[key]] for key in ("inputs", "outputs"))
        graph = Graph(outputs, inputs)
        if any(node.is_a(INPUT, PARAMETER) and node not in graph for node in nodes):
            raise ModelError("an input or a parameter is not part of it")
        if unknown := reader.sizes.difference(*(node.shape for node in inputs)):
            raise ModelError(f"no input has the size {min(unknown)!r}")
    return graph


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except FwdGraphError as error:
        raise ModelError(f"{what}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ModelError(f"{what} is malformed: {type(error).__name__}: {error}") from error


def _at(nodes: Sequence[Node], number: Any, is_control: bool = False) -> Node:
    if type(number) is not int or not 0 <= number < len(nodes):
        raise ModelError(f"there is no node {number!r} before it")
    if bool(subgraphs_of(nodes[number])) != is_control:
        raise ModelError(f"node {number} is {'not ' * is_control}a loop or a branch")
    return nodes[number]


def _text(value: Any) -> str:
    if not (isinstance(value, str) and value):
        raise ModelError(f"expected a name, got {value!r}")
    return value


class _Reader:
    def __init__(self, tensors: Tensors) -> None:
        self.sizes: set[str] = set()
        self._tensors, self._depth = tensors, 0
        self._taken: dict[str, Array] = {}
        self._checked: set[Node] = set()
        self._results: dict[Any, list[Node]] = {}

    def read(self, records: Sequence[Record], arguments: Sequence[Node] | None = None) -> list[Node]:
        """The arguments, then a node for each record."""
        if len(records) > MAX_NODES:
            raise ModelError(f"it has more than {MAX_NODES:,} nodes")
        nodes = list(arguments or ())
        self._checked.update(nodes)
        for record in records:
            with _reading(f"node {len(nodes)}"):
                token = current_scope.set(tuple(map(_text, record.get("scope", ()))))
                try:
                    node = self._node(record, nodes)
                finally:
                    current_scope.reset(token)
                if arguments is not None and node.is_a(INPUT, PARAMETER):
                    raise ModelError(f"a gradient rule or a subgraph has no {node.op} of its own")
                self._check_limits(node)
                nodes.append(node)
        return nodes

    def _node(self, record: Record, earlier: Sequence[Node]) -> Node:
        op = _text(record["op"])
        is_pick = op in ("result", "every") and "body" not in record
        inputs = tuple(_at(earlier, number, is_pick) for number in record.get("inputs", ()))
        options = {key: decode(value) for key, value in record.get("options", {}).items()}
        if "cause" in record:
            options["cause"] = decode(record["cause"])
        if any(node.dtype.kind == "U" for node in inputs):
            raise ModelError("text can only be an output of a graph")
        if "body" in record:
            body = _at(earlier, record["body"])
            rule = self._rule(record["gradient"], body, inputs) if "gradient" in record else None
            node = Node(Op(op, Kind.COMPOSITE, None, rule), inputs, body.shape, body.dtype, options, body)
        elif "subgraphs" in record:
            reads = [functools.partial(self._subgraph, each) for each in record["subgraphs"]]
            node = read_control(op, inputs, options, reads)
        elif is_pick:
            node = read_pick(op, *inputs, **options)
        elif op in ("parameter", "constant"):
            node = node_owning(PARAMETER if op == "parameter" else CONSTANT, self._tensor(record["tensor"]))
        else:
            node = self._named(op, inputs, options)
        node = replace(node, given_name=record.get("name"))
        if "auto_name" in record:
            node.identity.saved_name = _text(record["auto_name"])
        return node

    def _subgraph(self, record: Record, arguments: Sequence[Node]) -> list[Node]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ModelError(f"loops and branches lie at most {MAX_DEPTH} deep")
        nodes = self.read(record["nodes"], arguments)
        self._depth -= 1
        results = [_at(nodes, number) for number in record["results"]]
        if any(node.dtype.kind == "U" for node in results):
            raise ModelError("text can only be an output of a graph")
        return results

    def _tensor(self, key: str) -> Array:
        if key in self._taken or key not in self._tensors:  # many copies of one tensor could fill memory
            raise ModelError(f"the tensor {key!r} is missing, or used twice")
        return self._taken.setdefault(key, self._tensors[key])

    def _named(self, op: str, inputs: tuple[Node, ...], options: dict[str, Any]) -> Node:
        if op not in BUILDERS:
            raise ModelError(f"this release has no op {op!r}; upgrade fwdgraph")
        if "operands" in options:
            options.update(zip(options.pop("operands"), inputs, strict=True))
            inputs = ()
        if op not in ("rnn", "gru", "lstm", "topk"):
            return BUILDERS[op](*inputs, **options)
        result = (sorting.RESULTS if op == "topk" else RESULTS).index(options.pop("result"))
        call = (op, inputs, current_scope.get(), *options.items())
        if call not in self._results:  # the results of one layer share its steps
            returned: Any = BUILDERS[op](*inputs, **options)
            self._results[call] = [returned[0], *returned[1]] if op == "lstm" else list(returned)
        return self._results[call][result]

    def _rule(self, gradient: Record, output: Node, inputs: Sequence[Node]) -> Any:
        """A gradient rule that builds its saved nodes again. They are tried once here, to check them."""
        before = len(self._taken)
        _shares(self, gradient, [stand_in(x) for x in (output, output, *inputs)])
        own = itertools.islice(reversed(self._taken.items()), len(self._taken) - before)
        return functools.partial(_saved_rule, gradient, dict(own))

    def _check_limits(self, node: Node) -> None:
        """Check a node and those inside it, so that no count or offset can overflow."""
        pending = [node]
        while pending:
            node = pending.pop()
            if node in self._checked:
                continue
            self._checked.add(node)
            pending += (*node.inputs, *node.sources)
            if node.ndim > MAX_RANK or len(self._checked) > MAX_NODES:
                raise ModelError(f"a file holds at most {MAX_NODES:,} nodes of at most {MAX_RANK} axes")
            attrs = node.attrs if node.body is None else {}
            self.sizes.update(free_names(node.shape), node.sizes_read)
            sizes = [
                *node.shape,
                *(each for key in node.operation.sizes for each in _flat(attrs.get(key, ()))),
            ]
            elements = math.prod(max(map(abs, terms_of(size).values()), default=1) for size in node.shape)
            steps = (attrs.get(key, 1) for key in ("step", "dilation", *["size"] * node.is_a(patches)))
            for number in (elements, *map(magnitude, sizes), *steps):
                if not isinstance(number, int) or abs(number) > MAX_ELEMENTS:
                    raise ModelError(f"a size or a step is an int of at most 2**40, got {number!r}")


def _flat(option: Any) -> tuple[Any, ...]:
    return option if isinstance(option, tuple) else (option,)


def _shares(reader: _Reader, gradient: Record, arguments: Sequence[Node]) -> list[Node | None]:
    nodes = reader.read(gradient["nodes"], arguments)
    return [None if number is None else _at(nodes, number) for number in gradient["shares"]]


def _saved_rule(gradient: Record, tensors: Tensors, /, *arguments: Node, **options: Any) -> list[Node | None]:
    return _shares(_Reader(tensors), gradient, arguments)
