"""A model's own functions. Each call is replaced by the function's body."""

import copy
from collections.abc import Iterator, Mapping

import onnx

from fwdgraph.interop.onnx.limits import INNER_NODES
from fwdgraph.interop.onnx.values import require

_MOST_DEPTH = 100


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of the model that calls no function."""
    inliner, model = _Inliner(model), copy.deepcopy(model)
    inliner.expand(model.graph, 0)
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in inliner.opsets.items())
    return model


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


class _Inliner:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.opsets = {each.domain: each.version for each in model.opset_import}
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._calls = self._added = 0

    def expand(self, graph: onnx.GraphProto, depth: int) -> None:
        nodes = [each for node in graph.node for each in self._expanded(copy.deepcopy(node), depth)]
        del graph.node[:]
        graph.node.extend(nodes)

    def _expanded(self, node: onnx.NodeProto, depth: int) -> Iterator[onnx.NodeProto]:
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if function is None:
            for body in _bodies(node):
                self.expand(body, depth + 1)
            yield node
            return
        self._calls += 1
        self._added += len(function.node) + 1
        require(
            depth < _MOST_DEPTH and self._added < INNER_NODES,
            f"the function {function.name!r} calls itself, or expands to more than {INNER_NODES:,} nodes",
        )
        names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, node.input))
        names |= {inner: outer for inner, outer in zip(function.output, node.output) if outer}
        attributes = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        suffix = f"__{self._calls}"
        for inner in map(copy.deepcopy, function.node):
            self._bind(inner, function, _Names(names, suffix), attributes)
            yield from self._expanded(inner, depth + 1)

    def _bind(
        self,
        node: onnx.NodeProto,
        function: onnx.FunctionProto,
        names: _Names,
        attributes: Mapping[str, onnx.AttributeProto],
    ) -> None:
        """Give a node of the function's body the tensors and the attributes of one call."""
        self._require_same_operator(node, function)
        node.name = node.name and node.name + names.suffix
        node.input[:], node.output[:] = ([names[x] for x in each] for each in (node.input, node.output))
        for body in _bodies(node):
            for tensor in (*body.input, *body.output, *body.initializer):
                tensor.name = names[tensor.name]
            for inner in body.node:
                self._bind(inner, function, names, attributes)
        for each in [each for each in node.attribute if each.ref_attr_name]:
            if each.ref_attr_name in attributes:
                name = each.name
                each.CopyFrom(attributes[each.ref_attr_name])
                each.name = name
            else:
                node.attribute.remove(each)

    def _require_same_operator(self, node: onnx.NodeProto, function: onnx.FunctionProto) -> None:
        """A function may name another opset than the model, provided that its operators are the same."""
        for own in (each.version for each in function.opset_import if each.domain == node.domain):
            versions = {
                onnx.defs.get_schema(node.op_type, opset, node.domain).since_version
                for opset in (own, self.opsets.setdefault(node.domain, own))
                if onnx.defs.has(node.op_type, opset, node.domain)
            }
            require(
                len(versions) < 2,
                f"the function {function.name!r} uses {node.op_type} of opset {own}, unlike the model",
            )


class _Names(dict[str, str]):
    """What a call's tensors are called outside. Those of its own get a suffix."""

    def __init__(self, known: Mapping[str, str], suffix: str) -> None:
        super().__init__(known)
        self.suffix = suffix

    def __missing__(self, name: str) -> str:
        return name + self.suffix
