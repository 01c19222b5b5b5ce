"""Walk the nodes of a model in order, and turn each into nodes of ours or into a known value."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from fwdgraph.eager.folding import folded_value, is_foldable
from fwdgraph.errors import FwdGraphError, ModelError, ShapeError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.onnx import marks, reading
from fwdgraph.interop.onnx.batch import require_separate_rows
from fwdgraph.interop.onnx.conflicts import SizeConflict
from fwdgraph.interop.onnx.inputs import Inputs
from fwdgraph.interop.onnx.limits import Budget
from fwdgraph.interop.onnx.rules import Context, Rule, find_rule
from fwdgraph.interop.onnx.scopes import scope_of
from fwdgraph.interop.onnx.selection import Selection
from fwdgraph.interop.onnx.sizes import MOVERS, Operands, fold_sizes
from fwdgraph.interop.onnx.support import check_support
from fwdgraph.interop.onnx.tensors import array_of
from fwdgraph.interop.onnx.values import Ints, Tensors, Value, as_array, as_ints, as_node, as_sizes, require
from fwdgraph.interop.storage import node_owning
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, Op
from fwdgraph.ir.order import ordered
from fwdgraph.ir.provenance import scope
from fwdgraph.ir.shapes import Shape, show
from fwdgraph.ops.activations import identity
from fwdgraph.ops.elementwise import stop_gradient
from fwdgraph.ops.labels import label
from fwdgraph.ops.leaves import CONSTANT, PARAMETER

_KNOWN_FORMS: dict[Any, Callable[[Value], Any]] = {Ints: as_ints, Shape: as_sizes, Array: as_array}


class _Restart(Exception):
    """The shape of an input was narrowed, so the nodes built so far are out of date."""


class Job(NamedTuple):
    """What the importers of a graph and of its subgraphs share."""

    inputs: Inputs
    opsets: Mapping[str, int]
    budget: Budget
    weights: set[str]
    refusals: Mapping[str, str]  # for the results of unsupported nodes in branches, which may not be taken


def import_model(
    model: onnx.ModelProto, shapes: Mapping[str, Any] | None, outputs: Any, constants: Any
) -> Graph:
    graph, opsets, part = model.graph, reading.opsets(model), Selection(model, outputs, constants)
    refusals = check_support(model, part)
    is_whole = shapes in (None, {}) and outputs is None and not part.constants
    stored = _stored(graph, None if is_whole and marks.has_record(model) else part.read)
    if is_whole and (original := marks.recorded_graph(model, stored)) is not None:
        return original
    inputs = Inputs(part.inputs, shapes)
    nodes, stored, weights = part.tensors(stored)
    while True:  # each restart removes one free size
        fed = inputs.nodes()
        values: dict[str, Value] = {**stored, **{each.name: each for each in fed}}
        importer = GraphImporter(
            Job(inputs, opsets, Budget(), weights, refusals), values, weights, named=True
        )
        with suppress(_Restart):
            importer.add_all(nodes)
            return Graph([importer.node(name) for name in part.outputs], fed)


class GraphImporter:
    """Imports one graph. A subgraph gets an importer of its own, whose nodes have no names."""

    def __init__(self, job: Job, values: Mapping[str, Value], weights: set[str], named: bool) -> None:
        self._job, self._weights, self._named = job, weights, named
        self._values = dict(values)
        self._leaves: dict[str, Node] = {}

    def add_all(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for node in nodes:
            self._add(node)

    def value(self, name: str) -> Value:
        require(name in self._values, f"the model has no tensor {name!r}")
        return self.node(name) if name in self._weights else self._values[name]

    def node(self, name: str) -> Node:
        """The tensor as a node. One that is known becomes a node on first use, and so in that scope."""
        if name not in self._leaves and name in self._weights:
            self._leaves[name] = node_owning(PARAMETER, as_array(self._values[name]), name)
        elif name not in self._leaves:
            self._leaves[name] = as_node(self.value(name), name if self._named else None)
        return self._leaves[name]

    def _add(self, node: onnx.NodeProto) -> None:
        try:
            with ExitStack() as scopes:
                for name in scope_of(node):
                    scopes.enter_context(scope(name))
                results = self._results(node)
                for at, name in enumerate(node.output):
                    require(not name or at < len(results), f"its output number {at + 1} is not supported")
                self._values.update({name: result for name, result in zip(node.output, results) if name})
        except (FwdGraphError, *reading.SIGNS_OF_DAMAGE) as error:
            operands = [self._values.get(name) for name in node.input]
            shapes = " and ".join(show(each.shape) for each in operands if isinstance(each, Node))
            message = f"{reading.describe(node)}{f' of {shapes}' if shapes else ''}: {error}"
            if isinstance(error, SizeConflict) and self._job.inputs.settle(error, message):
                raise _Restart from None
            hint = self._job.inputs.hint() if isinstance(error, ShapeError) else ""
            raise ModelError(message + hint) from error

    def _results(self, node: onnx.NodeProto) -> Sequence[Value]:
        operands = [self.value(name) if name else None for name in node.input]
        names = [name if self._named else None for name in node.output]
        if node.op_type == "Identity" and isinstance(x := operands[0], Node):
            marked = marks.marks_of(node)
            if marks.STOPS_GRADIENT in marked:
                return [stop_gradient(x, name=names[0])]
            if marks.OWN_GRADIENT in marked:
                op = Op(marked[marks.OWN_GRADIENT], Kind.COMPOSITE, None, marks.lost_gradient)
                return [Node(op, (x,), x.shape, x.dtype, {}, x, names[0])]
        nameless = [None] * len(node.output)
        sizes = fold_sizes(node.op_type, operands, lambda arrays: self._apply(node, arrays, nameless))
        if sizes is not None:
            return sizes
        data = operands[0] if operands and node.op_type in MOVERS else None
        if isinstance(data, Node | np.ndarray) and data.dtype.kind == "U":
            # No op computes with text, so the positions in the list of names move instead.
            text = as_node(data)
            moved = self._apply(node, [text.inputs[0], *operands[1:]], nameless)
            return [label(each, text.attrs["names"], name=name) for each, name in zip(moved, names)]
        return self._apply(node, operands, names)

    def _apply(self, node: onnx.NodeProto, operands: Operands, names: Sequence[str | None]) -> list[Any]:
        """The results of the node's rule on these operands."""
        opset = self._job.opsets[reading.domain_of(node)]
        rule = find_rule(node.op_type, opset)
        assert rule is not None
        parameters = _parameters(rule, len(operands))
        arguments = [self._argument(rule, *each) for each in zip(parameters, operands, node.input)]
        options = reading.attributes(node)
        inner = reading.names_read(node)[len(node.input) :]
        captured = {name: self.value(name) for name in inner if name in self._values}
        if "context" in rule.forms:
            run = functools.partial(self._subgraph, captured)
            options["context"] = Context(node.output[0], len(node.output), opset, self._job.inputs.batch, run)
        made = rule.function(*arguments, **options)

        given = [item for each in arguments for item in (each.items if isinstance(each, Tensors) else [each])]
        sources = dict.fromkeys(each for each in (*given, *captured.values()) if isinstance(each, Node))
        op = node.op_type if rule.whole else None
        results = made if isinstance(made, tuple | list) else [made]
        return [
            self._finished(result, sources, op, name) if wanted else None
            for result, wanted, name in zip(results, node.output, names)
        ]

    def _subgraph(
        self, captured: Mapping[str, Value], graph: onnx.GraphProto, fed: Sequence[Value]
    ) -> list[Value]:
        lifted = self._job.weights.intersection(captured)  # the subgraph's own weights come from outside too
        nodes = [
            x for x in reading.needed_nodes(graph) if x.op_type != "Constant" or lifted.isdisjoint(x.output)
        ]
        for name in (name for node in nodes for name in node.output if name in self._job.refusals):
            raise ModelError(self._job.refusals[name])
        values = {
            **captured,
            **_stored(graph, {each.name for each in graph.initializer} - lifted),
            **dict(zip((each.name for each in graph.input), fed, strict=True)),
        }
        self._job.budget.spend_on_subgraph(len(graph.node))
        importer = GraphImporter(self._job, values, weights=set(), named=False)
        importer.add_all(nodes)
        return [importer.value(each.name) for each in graph.output]

    def _argument(self, rule: Rule, parameter: str, value: Value | None, name: str) -> Any:
        form = rule.forms[parameter]
        if value is None:
            require(rule.is_optional(parameter), f"its operand {parameter} is missing")
            return None
        if form is Node:
            return self.node(name) if value is self._values.get(name) else as_node(value)
        try:
            return _KNOWN_FORMS[form](value) if form in _KNOWN_FORMS else value
        except ShapeError as error:
            raise ShapeError(f"its operand {parameter} ({name!r}) {error}") from None

    def _finished(self, result: Any, sources: Collection[Node], op: str | None, name: str | None) -> Any:
        """The result's value if that is known, and otherwise one node with the tensor's name."""
        if isinstance(result, Tensors):
            return Tensors(tuple(self._finished(each, sources, op, None) for each in result.items))
        if not isinstance(result, Node):
            return result
        parts = ordered([result], lambda each: () if each in sources else each.sources)
        made = [each for each in parts if each not in sources]
        known = all(each.is_a(CONSTANT) if each in sources else is_foldable(each) for each in parts)
        if known and self._job.budget.allows_folding(made):
            return folded_value(result)
        if self._job.inputs.batch is not None:
            require_separate_rows(made, self._job.inputs.batch)
        if result in sources:
            return (
                identity(result, name=name) if result.dtype.kind != "U" else replace(result, given_name=name)
            )
        if (
            op is None
            or result.kind is Kind.CONTROL
            or all(each in sources or each.is_a(CONSTANT) for each in result.inputs)
        ):
            return replace(result, given_name=name)
        return Node(Op(op, Kind.COMPOSITE), tuple(sources), result.shape, result.dtype, {}, result, name)


def _stored(graph: onnx.GraphProto, wanted: Collection[str] | None) -> dict[str, Array]:
    return {each.name: array_of(each) for each in graph.initializer if wanted is None or each.name in wanted}


def _parameters(rule: Rule, count: int) -> list[str]:
    """The name of the parameter that takes each of `count` operands."""
    names = []
    for each in rule.signature.parameters.values():
        if each.kind is not each.KEYWORD_ONLY:
            names += [each.name] * (count if each.kind is each.VAR_POSITIONAL else 1)
    require(count <= len(names), f"it has {count} inputs, but takes at most {len(names)}")
    return names[:count]
