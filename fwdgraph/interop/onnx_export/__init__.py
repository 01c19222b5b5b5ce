"""A graph as an ONNX model. A composite that ONNX has no operator for is written out through its body."""

from __future__ import annotations

from fwdgraph.errors import ModelError

try:
    import onnx
except ImportError as error:
    raise ModelError("writing ONNX needs the onnx package: pip install 'fwdgraph[onnx]'") from error

from fwdgraph.graph import Graph
from fwdgraph.interop.onnx_export.builder import Builder, tensor_type
from fwdgraph.interop.onnx_export.composites import COMPOSITES, has_operator
from fwdgraph.interop.onnx_export.primitives import write_primitive
from fwdgraph.node import Node
from fwdgraph.ops.leaves import CONSTANT, INPUT, PARAMETER
from fwdgraph.order import ordered

OPSET, IR_VERSION = 20, 9


def to_onnx(graph: Graph) -> onnx.ModelProto:
    order = ordered(graph.outputs, lambda node: node.inputs if has_operator(node) else node.sources)
    names = {node: graph.name_of(node) for node in graph.nodes}
    model = Builder(graph)
    for node in reversed(order):  # the last node of a body carries the name of its composite
        if node not in names:
            names[node] = model.unused_name(node.op)
        if node.body is not None and not has_operator(node):
            names.setdefault(node.body, names[node])

    for node in order:
        if node.operation in (PARAMETER, CONSTANT):
            model.constant(node.attrs["value"], names[node])
        elif node.operation is not INPUT:
            model.begin(names[node])
            model.finish(_write(model, node, names))

    outputs: dict[str, Node] = {}
    for node in graph.outputs:  # ONNX lists no value twice
        outputs[model.op("Identity", names[node]) if names[node] in outputs else names[node]] = node
    content = onnx.helper.make_graph(
        model.nodes,
        "fwdgraph",
        [_declared(names[node], node) for node in graph.inputs],
        [_declared(name, node) for name, node in outputs.items()],
        model.initializers,
    )
    return onnx.helper.make_model(
        content,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="fwdgraph",
    )


def _write(model: Builder, node: Node, names: dict[Node, str]) -> str:
    if node.body is None:
        return write_primitive(model, node, [names[operand] for operand in node.inputs])
    if has_operator(node):
        return COMPOSITES[node.op](model, node, *(names[operand] for operand in node.inputs))
    return names[node.body]


def _declared(name: str, node: Node) -> onnx.ValueInfoProto:
    shape = [size if isinstance(size, int) else str(size) for size in node.shape]
    return onnx.helper.make_tensor_value_info(name, tensor_type(node.dtype), shape)
