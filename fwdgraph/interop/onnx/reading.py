"""From a file to a model, and from the parts of a model to plain Python values."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import networkx as nx
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import helper

from fwdgraph.errors import DTypeError, ModelError
from fwdgraph.interop.onnx.functions import inlined
from fwdgraph.interop.onnx.tensors import Source, array_of, current_source
from fwdgraph.interop.onnx.wire import without_weights

# What a field of the wrong type, or an operand of the wrong sort, raises in code that expects a valid model.
SIGNS_OF_DAMAGE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_GROWTH_IN_PARSING = 32  # a byte can become an int64, in a list that doubles as it grows


@contextmanager
def opened(source: Any) -> Iterator[onnx.ModelProto]:
    """The model, with calls of its own functions replaced by their bodies. Its tensors can be read inside."""
    if not isinstance(source, str | os.PathLike | bytes | onnx.ModelProto):
        raise DTypeError(f"expected a path, bytes or an onnx.ModelProto, got {type(source).__name__}")
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    content = source if isinstance(source, bytes) else b""
    what = "the model" if path is None else repr(path)
    with io.BytesIO(content) if path is None else open(path, "rb") as file:
        token = current_source.set(Source(file, path))
        try:
            yield _expanded(source if isinstance(source, onnx.ModelProto) else _parsed(file, what), what)
        finally:
            current_source.reset(token)


def _parsed(file: BinaryIO, what: str) -> onnx.ModelProto:
    end = file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        content = without_weights(file, end)
        # Out of memory, older protobufs crash or report damage. This raises MemoryError before they can.
        bytes(_GROWTH_IN_PARSING * len(content))
        return onnx.load_model_from_string(content)
    except DecodeError, ValueError, RecursionError:
        raise ModelError(f"{what} is damaged, or is not ONNX") from None


def _expanded(model: onnx.ModelProto, what: str) -> onnx.ModelProto:
    if not model.graph.output or not model.opset_import:
        raise ModelError(f"{what} is not a whole ONNX model: it has no outputs or no opset")
    try:
        return inlined(model) if model.functions else model
    except ModelError as error:
        raise ModelError(f"cannot expand the functions of {what}: {error}") from None


def opsets(model: onnx.ModelProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in model.opset_import}


def domain_of(part: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if part.domain == "ai.onnx" else part.domain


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


def needed_nodes(graph: onnx.GraphProto, outputs: Sequence[str] = ()) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, in the file's order as far as that is topological."""
    makers = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    end = len(graph.node)
    reads = [*map(names_read, graph.node), outputs or [each.name for each in graph.output]]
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
