"""From a file to a model, and from the parts of a model to plain Python values."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import external_data_helper, helper, numpy_helper

from fwdgraph.arrays import Array, DType
from fwdgraph.errors import DTypeError, ModelError

_DTYPES = ("FLOAT", "DOUBLE", "BOOL", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)))
STOPS_GRADIENT = "fwdgraph.stops_gradient"  # in the metadata of an Identity
NUMERIC_TYPES = frozenset(onnx.TensorProto.DataType.Value(name) for name in _DTYPES)


# What a field of the wrong type, or an operand of the wrong sort, raises in code that expects a valid model.
SIGNS_OF_DAMAGE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def read(source: Any) -> onnx.ModelProto:
    """The model with all its data, and with calls of its own functions replaced by their bodies."""
    what = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the model"
    try:
        model = _parsed(source)
    except DecodeError:
        raise ModelError(f"{what} is damaged, or is not ONNX") from None
    if not model.graph.output or not model.opset_import:
        raise ModelError(f"{what} is not a whole ONNX model: it has no outputs or no opset")
    if isinstance(source, str | os.PathLike):
        try:
            onnx.load_external_data_for_model(model, os.path.dirname(os.path.abspath(source)))
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise ModelError(f"cannot read the external data of {what}: {error}") from None
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (onnx.checker.ValidationError, RuntimeError) as error:
        raise ModelError(f"cannot expand the functions of {what}: {error}") from None


def _parsed(source: Any) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    if isinstance(source, bytes):
        return onnx.load_model_from_string(source)
    if isinstance(source, str | os.PathLike):
        return onnx.load(source, format="protobuf", load_external_data=False)
    raise DTypeError(f"expected a path, bytes or an onnx.ModelProto, got {type(source).__name__}")


def opsets(model: onnx.ModelProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in model.opset_import}


def domain_of(part: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if part.domain == "ai.onnx" else part.domain


def type_name(code: int) -> str:
    known = code in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def dtype_of(code: int) -> DType:
    if code not in NUMERIC_TYPES:
        raise ModelError(f"the type {type_name(code)} is not supported")
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def array_of(tensor: onnx.TensorProto) -> Array:
    if external_data_helper.uses_external_data(tensor):
        raise ModelError(f"tensor {tensor.name!r} is in an external file; load the model by its path")
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"the data of tensor {tensor.name!r} is short or damaged: {error}") from None
    return array.astype(str) if tensor.data_type == onnx.TensorProto.STRING else array


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: _plain(helper.get_attribute_value(each)) for each in node.attribute}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return array_of(value) if isinstance(value, onnx.TensorProto) else value


def describe(node: onnx.NodeProto) -> str:
    """A node as errors name it. Its first output's name is the one that the imported node would have."""
    names = list(dict.fromkeys(filter(None, [node.name, *node.output[:1]])))
    return f"{node.op_type} {' -> '.join(map(repr, names))}"


def subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """`graph`, and the graphs in its nodes' attributes at any depth."""
    pending = [graph]
    while pending:
        yield (current := pending.pop())
        pending += [each.g for node in current.node for each in node.attribute if each.HasField("g")]


def names_read(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and the tensors that its subgraphs use."""
    names = list(node.input)
    for inner in (graph for each in node.attribute if each.HasField("g") for graph in subgraphs(each.g)):
        names += [name for each in inner.node for name in each.input] + [each.name for each in inner.output]
    return names


def needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, in the file's order as far as that is topological."""
    makers = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    end = len(graph.node)
    reads = [*map(names_read, graph.node), [each.name for each in graph.output]]
    dag: nx.DiGraph[int] = nx.DiGraph()
    dag.add_node(end)
    dag.add_edges_from(
        (makers[name], at) for at, names in enumerate(reads) for name in names if name in makers
    )
    needed = nx.ancestors(dag, end)
    try:
        return [graph.node[at] for at in nx.lexicographical_topological_sort(dag) if at in needed]
    except nx.NetworkXUnfeasible:
        raise ModelError("the nodes of the model form a cycle") from None
