"""Which stored tensors are weights, which become parameters. ONNX does not say, so their use decides."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx

from fwdgraph.arrays import Array
from fwdgraph.interop.onnx.sizes import MOVERS

# The operands in which an operator takes weights.
_WEIGHT_OPERANDS = {
    **dict.fromkeys(["Gemm", "MatMul", "Einsum"], range(3)),
    **dict.fromkeys(["Conv", "ConvTranspose", "PRelu"], (1, 2)),
    **dict.fromkeys(
        [f"{kind}Normalization" for kind in ("Batch", "Group", "Instance", "Layer", "RMS")], (1, 2)
    ),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], (1, 2, 3, 7)),
    "Gather": (0,),
}
_WEIGHT_NAME = re.compile(r"(^|[._/])(weight|bias|kernel|gamma|beta)$")
_STATISTIC_NAME = re.compile(r"(^|[._/])(mean|mu|std|sigma|var|variance)($|[._/:])")
_TORCH_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"


def find_weights(
    graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], stored: Mapping[str, Array]
) -> set[str]:
    """The names in `stored` of the tensors that training should change."""
    floats = {name for name, array in stored.items() if array.dtype.kind == "f"}
    kinds = {
        each.name: entry.value
        for each in (*graph.value_info, *graph.initializer)
        for entry in each.metadata_props
        if entry.key == _TORCH_KIND
    }
    certain = {name for name in floats if kinds.get(name) == "PARAMETER"}
    candidates = {
        name for name in floats if name not in kinds and stored[name].ndim and not _is_mask(stored[name])
    }
    weights = certain | {name for name in candidates if _WEIGHT_NAME.search(name)}

    made_of = {name: {name} & candidates for name in stored}  # stored tensors, and what rearranges only them
    in_network: set[str] = set()  # tensors that come after a first layer of weights
    for node in _with_bodies(nodes):
        moved = node.input[MOVERS.get(node.op_type, slice(0, 1) if node.op_type == "Cast" else slice(0))]
        lookup = node.op_type == "Gather" and node.input[-1] not in made_of
        if node.op_type == "Constant" or (moved and not lookup and all(name in made_of for name in moved)):
            made_of.update(dict.fromkeys(node.output, set().union(*(made_of[name] for name in moved))))
            continue
        inside = not in_network.isdisjoint(node.input)
        found = {
            name
            for at, operand in enumerate(node.input)
            for name in made_of.get(operand, ())
            if at in _WEIGHT_OPERANDS.get(node.op_type, ())
            or (inside and _shifts_or_scales(node, name, stored))
        }
        weights |= found
        if (inside or found or not weights.isdisjoint(node.input)) and node.op_type != "Shape":
            in_network.update(node.output)
    return weights


def _with_bodies(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, with those of subgraphs in place. A tensor that a loop hands on unchanged is linked in."""
    for node in nodes:
        for body in (each.g for each in node.attribute if each.HasField("g")):
            copies = {each.output[0]: each.input[0] for each in body.node if each.op_type == "Identity"}
            for outer, given, returned in zip(node.input[2:], body.input[2:], body.output[1:]):
                if given.name == copies.get(returned.name, returned.name):
                    yield onnx.helper.make_node("Identity", [outer], [given.name])
            yield from _with_bodies(body.node)
            yield onnx.helper.make_node(node.op_type, [each.name for each in body.output], node.output)
        yield node


def _shifts_or_scales(node: onnx.NodeProto, name: str, stored: Mapping[str, Array]) -> bool:
    """Whether the tensor is a bias, a gain or a learnt token. A lone factor is taken for a constant."""
    if _STATISTIC_NAME.search(name):
        return False
    return node.op_type in ("Add", "Concat") or (node.op_type == "Mul" and stored[name].size > 1)


def _is_mask(array: Array) -> bool:
    """Zeros beside ones, or beside a number low enough to silence a softmax."""
    kept = array[array != 0]
    return bool(kept.size and (np.all(kept <= -1e4) or (kept.size < array.size and np.all(kept == 1))))
