"""A graph as an ONNX model. A composite that ONNX has no operator for is written out through its body."""

import json
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from fwdgraph.errors import ModelError

try:
    import onnx
except ModuleNotFoundError as error:
    raise ModelError("writing ONNX needs the onnx package: pip install 'fwdgraph[onnx]'") from error

from fwdgraph.files import Parts
from fwdgraph.graph.graph import Graph
from fwdgraph.interop import saved
from fwdgraph.interop.onnx import marks, wire
from fwdgraph.interop.onnx_export.composites import COMPOSITES, has_operator
from fwdgraph.interop.onnx_export.control import write_control
from fwdgraph.interop.onnx_export.primitives import write_primitive
from fwdgraph.interop.onnx_export.writer import OnnxWriter, tensor_type
from fwdgraph.interop.storage import bytes_of
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS
from fwdgraph.ir.order import ordered
from fwdgraph.ops.control_primitives import EVERY, RESULT
from fwdgraph.ops.draw_keys import UINT64
from fwdgraph.ops.leaves import CONSTANT, INPUT, PARAMETER

OPSET, IR_VERSION = 20, 9


def to_onnx(graph: Graph) -> Parts:
    """The content of the file."""
    names = {node: graph.name_of(node) for node in graph.nodes}
    model = OnnxWriter(graph)
    for key in graph.signature.keys:
        model.begin(names[key])
        model.finish(_fresh_key(model))
    _write_all(model, graph.outputs, (), names)

    outputs: dict[str, Node] = {}
    for node in graph.outputs:  # ONNX lists no value twice
        outputs[model.op("Identity", names[node]) if names[node] in outputs else names[node]] = node
    content = onnx.helper.make_graph(
        model.nodes,
        "fwdgraph",
        [_declared(names[node], node) for node in graph.inputs],
        [_declared(name, node) for name, node in outputs.items()],
    )
    proto = onnx.helper.make_model(
        content,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="fwdgraph",
    )
    if record := _record(graph, model):
        marks.add_record(proto, record, model.stored)
    return _serialised(
        proto, model.stored, {names[node] for node in graph.nodes if node.operation is PARAMETER}
    )


def _fresh_key(model: OnnxWriter) -> str:
    """ONNX has no seed for a run, so the runtime draws the key of each of our draws."""
    key = model.op("RandomUniform", shape=[1], high=2.0**62, dtype=onnx.TensorProto.DOUBLE)
    return model.cast(model.reshape(key, ()), UINT64)


def _write_all(
    model: OnnxWriter, wanted: Sequence[Node], given: Container[Node], names: dict[Node, str]
) -> None:
    """Add what `wanted` needs besides the `given` nodes. Each node's value gets its entry in `names`."""

    def write_inside(results: Sequence[Node], arguments: Mapping[Node, str]) -> list[str]:
        inner = dict(arguments)
        _write_all(model, results, arguments, inner)
        return [inner[node] for node in results]

    order = ordered(wanted, lambda node: node.inputs if has_operator(node) else node.sources)
    picks: dict[Node, list[Node]] = defaultdict(list)
    for node in reversed(order):  # the last node of a body carries the name of its composite
        if node not in names:
            names[node] = model.unused_name(node.op)
        if node.body is not None and not has_operator(node) and not _gradient_mark(node):
            names.setdefault(node.body, names[node])
        if node.is_a(RESULT, EVERY):
            picks[node.inputs[0]].append(node)
    picked: dict[Node, str] = {}
    for node in order:
        if node.operation in (PARAMETER, CONSTANT):
            model.constant(node.attrs["value"], names[node])
        elif node.operation is not INPUT and node not in given:
            model.begin(names[node])
            if node in picks:
                operands = [names[operand] for operand in node.inputs]
                picked.update(
                    zip(picks[node], write_control(model, node, operands, picks[node], write_inside))
                )
            else:
                model.finish(picked.get(node) or _write(model, node, names))


def _write(model: OnnxWriter, node: Node, names: dict[Node, str]) -> str:
    if node.body is None:
        return write_primitive(model, node, [names[operand] for operand in node.inputs])
    if has_operator(node):
        return COMPOSITES[node.op](model, node, *(names[operand] for operand in node.inputs))
    if mark := _gradient_mark(node):
        result = model.op("Identity", names[node.body])
        marks.mark(model.nodes[-1], mark, node.op)
        return result
    return names[node.body]


def _gradient_mark(node: Node) -> str | None:
    """The mark for a node whose gradient is not that of its body."""
    if node.operation is OPS["stop_gradient"]:
        return marks.STOPS_GRADIENT
    own_rule = node.operation.gradient is not None and node.operation is not OPS.get(node.op)
    return marks.OWN_GRADIENT if own_rule and node.dtype.kind == "f" else None


def _declared(name: str, node: Node) -> onnx.ValueInfoProto:
    shape = [size if isinstance(size, int) else str(size) for size in node.shape]
    declared = onnx.helper.make_tensor_value_info(name, tensor_type(node.dtype), shape)
    if node.operation is INPUT and node.attrs:
        marks.mark(declared, marks.INPUT_OPTIONS, json.dumps(dict(node.attrs)))
    return declared


def _record(graph: Graph, model: OnnxWriter) -> dict[str, Any] | None:
    """The graph as a .safetensors file describes it, with the model's tensors in place of its own."""
    try:
        description, tensors = saved.described(graph)
    except ModelError:
        return None  # other runtimes do not need it, and the marks keep us from a wrong gradient
    stored = {id(array): name for name, array in model.stored.items()}
    names = {key: stored.get(id(array)) or model.constant(array) for key, array in tensors.items()}
    return {**description, "tensors": names}


def _serialised(proto: onnx.ModelProto, stored: dict[str, Array], parameters: Container[str]) -> Parts:
    content = [proto.graph.SerializeToString(), *_initializers(stored, parameters)]
    proto.ClearField("graph")
    return [proto.SerializeToString(), *wire.field(proto.GRAPH_FIELD_NUMBER, content)]


def _initializers(stored: dict[str, Array], parameters: Container[str]) -> Iterator[bytes | memoryview]:
    for name, array in stored.items():
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=tensor_type(array.dtype))
        marks.mark(tensor, marks.KIND, "parameter" if name in parameters else "constant")
        data: Parts = []
        if array.dtype.kind == "U":
            tensor.string_data.extend(text.encode() for text in array.flat)
        else:
            data = wire.field(tensor.RAW_DATA_FIELD_NUMBER, [bytes_of(array)])
        yield from wire.field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString(), *data])
