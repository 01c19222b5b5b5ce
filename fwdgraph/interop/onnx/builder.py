"""Walk the nodes of a model in order, and turn each into nodes of ours or into a known value."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from fwdgraph.arrays import Array
from fwdgraph.errors import FwdGraphError, ModelError, ShapeError
from fwdgraph.executor import Schedule
from fwdgraph.graph import Graph
from fwdgraph.interop.onnx import reading
from fwdgraph.interop.onnx.batch import require_separate_rows
from fwdgraph.interop.onnx.inputs import Inputs, SizeConflict
from fwdgraph.interop.onnx.rules import Context, Rule, find_rule
from fwdgraph.interop.onnx.scopes import scope_of
from fwdgraph.interop.onnx.sizes import MOVERS, Operands, fold_sizes
from fwdgraph.interop.onnx.support import check_support
from fwdgraph.interop.onnx.values import Ints, Tensors, Value, as_array, as_ints, as_node, as_sizes, require
from fwdgraph.interop.onnx.weights import find_weights
from fwdgraph.node import Kind, Node, Op
from fwdgraph.ops.activations import identity
from fwdgraph.ops.labels import label
from fwdgraph.ops.leaves import CONSTANT, parameter
from fwdgraph.order import ordered
from fwdgraph.provenance import scope
from fwdgraph.shapes import Shape, free_names, show

_KNOWN_FORMS: dict[Any, Callable[[Value], Any]] = {Ints: as_ints, Shape: as_sizes, Array: as_array}


class _Restart(Exception):
    """The shape of an input was narrowed, so the nodes built so far are out of date."""


def build(model: onnx.ModelProto, shapes: Mapping[str, Any] | None) -> Graph:
    check_support(model)
    graph, opsets = model.graph, reading.opsets(model)
    inputs = Inputs(graph, shapes)
    stored = {tensor.name: reading.array_of(tensor) for tensor in graph.initializer}
    nodes = []
    for node in reading.needed_nodes(graph):
        # Exporters store equal tensors once and copy them with Identity, yet each must train on its own.
        if node.op_type == "Identity" and "".join(node.input) in stored:
            stored[node.output[0]] = stored[node.input[0]]
        else:
            nodes.append(node)
    weights = find_weights(graph, nodes, stored)
    while True:  # each restart removes one free size
        try:
            return Builder(inputs, stored, weights, opsets).graph(nodes, [each.name for each in graph.output])
        except _Restart:
            continue


class Builder:
    def __init__(
        self, inputs: Inputs, stored: Mapping[str, Array], weights: set[str], opsets: Mapping[str, int]
    ) -> None:
        self._inputs, self._weights, self._opsets = inputs, weights, opsets
        self._fed = inputs.nodes()
        self._values: dict[str, Value] = {**stored, **{node.name: node for node in self._fed}}
        self._leaves: dict[str, Node] = {}

    def graph(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> Graph:
        for node in nodes:
            self._add(node)
        return Graph([self._node(name) for name in outputs], self._fed)

    def _value(self, name: str) -> Value:
        require(name in self._values, f"the model has no tensor {name!r}")
        return self._node(name) if name in self._weights else self._values[name]

    def _node(self, name: str) -> Node:
        """The tensor as a node. One that is known becomes a node on first use, and so in that scope."""
        if name not in self._leaves:
            weight = name in self._weights
            self._leaves[name] = (
                parameter(self._values[name], name) if weight else as_node(self._value(name), name)
            )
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
        except (FwdGraphError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            operands = [self._values.get(name) for name in node.input]
            shapes = " and ".join(show(each.shape) for each in operands if isinstance(each, Node))
            message = f"{reading.describe(node)}{f' of {shapes}' if shapes else ''}: {error}"
            if isinstance(error, SizeConflict) and self._inputs.settle(error, message):
                raise _Restart from None
            hint = self._inputs.hint() if isinstance(error, ShapeError) else ""
            raise ModelError(message + hint) from error

    def _results(self, node: onnx.NodeProto) -> Sequence[Value]:
        rule = find_rule(node.op_type, self._opsets[reading.domain_of(node)])
        assert rule is not None
        operands = [self._value(name) if name else None for name in node.input]
        unnamed = [""] * len(operands)
        sizes = fold_sizes(node.op_type, operands, lambda arrays: self._apply(rule, node, arrays, unnamed))
        if sizes is not None:
            return sizes
        if (
            node.op_type in MOVERS
            and operands
            and (data := operands[0]) is not None
            and data.dtype.kind == "U"
        ):
            # No op computes with text, so the positions in the list of names move instead.
            text = as_node(data)
            moved = self._apply(
                rule, node, [text.inputs[0], *operands[1:]], ["", *node.input[1:]], named=False
            )
            return [label(each, text.attrs["names"], name=name) for each, name in zip(moved, node.output)]
        results = self._apply(rule, node, operands, node.input)
        return self._inlined(results[0], node.output) if node.op_type == "If" else results

    def _apply(
        self, rule: Rule, node: onnx.NodeProto, operands: Operands, names: Sequence[str], named: bool = True
    ) -> list[Any]:
        arguments = [
            self._argument(rule, *each) for each in zip(_parameters(rule, len(operands)), operands, names)
        ]
        options = reading.attributes(node)
        if "context" in rule.forms:
            options["context"] = Context(node.output[0], len(node.output), self._inputs.batch)
        made = rule.function(*arguments, **options)
        given = [item for each in arguments for item in (each.items if isinstance(each, Tensors) else [each])]
        sources = list(dict.fromkeys(each for each in given if isinstance(each, Node)))
        op = node.op_type if rule.whole else None
        return [
            self._finished(result, sources, op, name if named else None) if name else None
            for name, result in zip(node.output, made if isinstance(made, tuple | list) else [made])
        ]

    def _argument(self, rule: Rule, parameter: str, value: Value | None, name: str) -> Any:
        form = rule.forms[parameter]
        if value is None:
            return None
        if form is Node:
            return self._node(name) if name else as_node(value)
        try:
            return _KNOWN_FORMS[form](value) if form in _KNOWN_FORMS else value
        except ShapeError as error:
            raise ShapeError(f"its operand {parameter} ({name!r}) {error}") from None

    def _finished(self, result: Any, sources: list[Node], op: str | None, name: str | None) -> Any:
        """The result's value if that is known, and otherwise one node with the tensor's name."""
        if isinstance(result, Tensors):
            return Tensors(tuple(self._finished(each, sources, op, None) for each in result.items))
        if not isinstance(result, Node):
            return result
        parts = ordered([result], lambda each: () if each in sources else each.sources)
        made = [each for each in parts if each not in sources]
        if all(each.operation is CONSTANT if each in sources else _is_fixed(each) for each in parts):
            return np.asarray(Schedule([result], ()).run({}, {})[result])
        if self._inputs.batch is not None:
            require_separate_rows(made, self._inputs.batch)
        if result in sources:
            return (
                identity(result, name=name) if result.dtype.kind != "U" else replace(result, given_name=name)
            )
        if op is None or all(each in sources or each.operation is CONSTANT for each in result.inputs):
            return replace(result, given_name=name)
        return Node(Op(op, Kind.COMPOSITE), tuple(sources), result.shape, result.dtype, {}, result, name)

    def _inlined(self, branch: onnx.GraphProto, names: Sequence[str]) -> list[Value]:
        self._values.update({tensor.name: reading.array_of(tensor) for tensor in branch.initializer})
        for node in reading.needed_nodes(branch):
            self._add(node)
        values = [self._value(each.name) for each in branch.output]
        return [
            identity(each, name=name) if isinstance(each, Node) else each for each, name in zip(values, names)
        ]


def _is_fixed(node: Node) -> bool:
    """Whether the node is the same in every run, provided that its sources are."""
    return node.op != "parameter" and not free_names([*node.shape, *node.attrs.get("shape", ())])


def _parameters(rule: Rule, count: int) -> list[str]:
    """The name of the parameter that takes each of `count` operands."""
    names = []
    for each in rule.signature.parameters.values():
        if each.kind is not each.KEYWORD_ONLY:
            names += [each.name] * (count if each.kind is each.VAR_POSITIONAL else 1)
    require(count <= len(names), f"it has {count} inputs, but takes at most {len(names)}")
    return names[:count]
