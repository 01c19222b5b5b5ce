"""Everything in a model that cannot be imported, found before any work and reported in one error."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping

import onnx

from fwdgraph.errors import ModelError
from fwdgraph.interop.onnx import operators, reading
from fwdgraph.interop.onnx.rules import find_rule
from fwdgraph.interop.onnx.selection import Selection
from fwdgraph.interop.onnx.tensors import NUMERIC_TYPES, type_name

_VALUE_TYPES = NUMERIC_TYPES | {onnx.TensorProto.STRING}


def check_support(model: onnx.ModelProto, part: Selection) -> dict[str, str]:
    """A fault in a branch counts only if that is imported. So this gives the error for each such result."""
    opsets = reading.opsets(model)
    places: dict[str, list[str]] = {}
    for complaint, place in _graph_faults(model.graph, part):
        places.setdefault(complaint, []).append(repr(place))
    is_certain, in_branches = bool(places), list[str]()
    for node, is_in_branch in _with_inner_nodes(part.nodes, False):
        for complaint in _node_faults(node, opsets):
            places.setdefault(complaint, []).append(repr(node.name or "".join(node.output[:1])))
            is_certain |= not is_in_branch
            in_branches += filter(None, node.output)
    listed = (
        f"{complaint} (at {found[0]}{f' and {len(found) - 1} more' if found[1:] else ''})"
        for complaint, found in places.items()
    )
    message = f"the model uses what is not supported: {'; '.join(listed)}"
    if is_certain:
        raise ModelError(f"{message}. With outputs=, only the nodes that those tensors need are imported")
    return dict.fromkeys(in_branches, message)


def _with_inner_nodes(
    nodes: Iterable[onnx.NodeProto], is_in_branch: bool
) -> Iterator[tuple[onnx.NodeProto, bool]]:
    for node in nodes:
        yield node, is_in_branch
        for body in (each.g for each in node.attribute if each.HasField("g")):
            yield from _with_inner_nodes(reading.needed_nodes(body), is_in_branch or node.op_type == "If")


def _graph_faults(graph: onnx.GraphProto, part: Selection) -> Iterator[tuple[str, str]]:
    for each in part.inputs:
        if not each.type.HasField("tensor_type"):
            yield "an input that is not a tensor", each.name
        elif each.type.tensor_type.elem_type not in NUMERIC_TYPES:
            yield f"an input of type {type_name(each.type.tensor_type.elem_type)}", each.name
    for tensor in graph.initializer:
        if tensor.data_type not in _VALUE_TYPES and tensor.name in part.read:
            yield f"a tensor of type {type_name(tensor.data_type)}", tensor.name
    for sparse in graph.sparse_initializer:
        if sparse.values.name in part.read:
            yield "a sparse tensor", sparse.values.name


def _node_faults(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Iterator[str]:
    domain, op = reading.domain_of(node), node.op_type
    opset, known = opsets.get(domain, 0), operators.OPSETS.get(domain, range(0))
    found = find_rule(op, opset)
    if found is None or not known or not onnx.defs.has(op, domain):
        yield f"the operator {domain}{'.' if domain else ''}{op}"
        return
    if not onnx.defs.has(op, opset, domain):
        yield f"{op} of opset {opset}"
        return
    schema = onnx.defs.get_schema(op, opset, domain)
    # An operator that has not changed since is the same in an opset outside the known ones.
    unchanged = onnx.defs.get_schema(op, known.start, domain).since_version if opset < known.start else None
    too_new = schema.since_version >= known.stop or opset > max(known[-1], onnx.defs.onnx_opset_version())
    if too_new or unchanged not in (None, schema.since_version):
        yield f"opset {opset}, outside {known.start} to {known[-1]}"
    for name, value in reading.attributes(node).items():
        if name not in schema.attributes or not found.accepts(name, value):
            yield f"{op} with {name}={reprlib.repr(value)}"
    if op == "Cast" and (code := reading.attributes(node).get("to", 0)) not in _VALUE_TYPES:
        yield f"Cast to {type_name(code)}"
    if op == "BatchNormalization" and any(node.output[1:]):
        yield "BatchNormalization in training mode"
