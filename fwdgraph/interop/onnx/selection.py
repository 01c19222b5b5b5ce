"""The part of a model that is imported: what the chosen outputs need, once some inputs are constants."""

import difflib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import onnx

from fwdgraph.errors import DTypeError, ModelError
from fwdgraph.interop.onnx import reading
from fwdgraph.interop.onnx.tensors import NUMERIC_TYPES, array_of, dtype_of
from fwdgraph.interop.onnx.weights import find_weights, marked_kinds
from fwdgraph.ir.arrays import Array, convert


class Selection:
    def __init__(self, model: onnx.ModelProto, outputs: Any, constants: Any) -> None:
        self._model, graph = model, model.graph
        self.outputs = [each.name for each in graph.output] if outputs is None else _chosen(graph, outputs)
        self.constants = _constants(graph, {} if constants is None else constants)
        self.nodes = reading.needed_nodes(graph, self.outputs)
        self.read = {*self.outputs, *(name for node in self.nodes for name in reading.names_read(node))}
        known = {
            *self.constants,
            *(each.name for each in graph.initializer),
        }  # old files list weights as inputs
        self.inputs = [
            each
            for each in graph.input
            if each.name not in known
            and (
                each.name in self.read
                or (outputs is None and each.type.tensor_type.elem_type in NUMERIC_TYPES)
            )
        ]

    def tensors(self, stored: Mapping[str, Array]) -> tuple[list[onnx.NodeProto], dict[str, Array], set[str]]:
        """The nodes that remain, the tensors that are known, and which of those are weights."""
        graph, nodes = self._model.graph, []
        known = {name: array for name, array in stored.items() if name not in self.constants}
        may_be_shared = known.keys() - marked_kinds(graph).keys()
        for node in self.nodes:
            # Older exporters store equal tensors once and copy them with Identity, yet each trains alone.
            if node.op_type == "Identity" and "".join(node.input) in may_be_shared:
                known[node.output[0]] = known[node.input[0]]
                may_be_shared.add(node.output[0])
            else:
                nodes.append(node)
        elsewhere = {name: array_of(tensor) for name, tensor in self._kept_elsewhere(nodes)}
        weights = find_weights(graph, nodes, known | elsewhere)
        known |= {name: array for name, array in elsewhere.items() if name in weights}
        return (
            [node for node in nodes if not weights.intersection(node.output)],
            known | self.constants,
            weights,
        )

    def _kept_elsewhere(self, nodes: list[onnx.NodeProto]) -> Iterator[tuple[str, onnx.TensorProto]]:
        """The float tensors in Constant nodes and in subgraphs, which may be weights."""
        model = self._model
        graphs = list(reading.subgraphs(model.graph))
        found = [(each.name, each) for graph in graphs[1:] for each in graph.initializer]
        floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
        has_weights = any(each.dims and each.data_type in floats for each in model.graph.initializer)
        # PyTorch stores its weights, and writes a Constant for what the module's code spells out.
        if not (marked_kinds(model.graph) or (model.producer_name == "pytorch" and has_weights)):
            for node in (*nodes, *(node for graph in graphs[1:] for node in graph.node)):
                found += [(node.output[0], x.t) for x in node.attribute if node.op_type == "Constant"]
        uses = Counter(name for graph in graphs for name in _names_made(graph))  # two branches may share one
        return ((name, x) for name, x in found if x.dims and x.data_type in floats and uses[name] == 1)


def _names_made(graph: onnx.GraphProto) -> set[str]:
    given = {each.name for each in (*graph.input, *graph.initializer)}
    return given.union(*(node.output for node in graph.node)) - {""}


def _chosen(graph: onnx.GraphProto, outputs: Any) -> list[str]:
    names = [outputs] if isinstance(outputs, str) else outputs
    if not (isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)):
        raise DTypeError(f"outputs= takes a list of one or more tensors' names, got {outputs!r}")
    known = _names_made(graph)
    for name in (name for name in names if name not in known):
        close = difflib.get_close_matches(name, known)
        raise ModelError(
            f"outputs= names {name!r}, but the model has no such tensor; its outputs are "
            f"{[each.name for each in graph.output]}" + (f", and similar names are {close}" if close else "")
        )
    return list(names)


def _constants(graph: onnx.GraphProto, constants: Any) -> dict[str, Array]:
    types = {each.name: each.type.tensor_type for each in graph.input}
    if not isinstance(constants, Mapping):
        raise DTypeError(f"constants= maps names to values; the inputs are {list(types)}")
    arrays = {}
    for name, value in constants.items():
        if name not in types:
            raise ModelError(f"constants= names {name!r}, but the inputs are {list(types)}")
        array = convert(value, dtype_of(types[name].elem_type), f"constant {name!r}", copy=True)
        sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in types[name].shape.dim]
        if not array.ndim and set(sizes) == {1}:  # a plain number will do for a tensor of one element
            array = array.reshape([1] * len(sizes))
        fits = len(sizes) == array.ndim and all(a in (None, b) for a, b in zip(sizes, array.shape))
        if types[name].HasField("shape") and not fits:
            raise ModelError(f"constants= gives {name!r} the shape {array.shape}, but it has {tuple(sizes)}")
        arrays[name] = array
    return arrays
