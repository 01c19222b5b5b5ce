"""Which stored tensors are weights, which become parameters. ONNX does not say, so their use decides."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx

from fwdgraph.interop.onnx.marks import KIND
from fwdgraph.interop.onnx.sizes import MOVERS
from fwdgraph.ir.arrays import Array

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


def marked_kinds(graph: onnx.GraphProto) -> dict[str, str]:
    """Our own files, and those of PyTorch's newer exporter, do say which tensors are parameters."""
    return {
        each.name: entry.value
        for each in (*graph.value_info, *graph.initializer)
        for entry in each.metadata_props
        if entry.key in (KIND, _TORCH_KIND)
    }


def find_weights(
    graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], stored: Mapping[str, Array]
) -> set[str]:
    """The names in `stored` of the tensors that training should change."""
    floats = {name for name, array in stored.items() if array.dtype.kind == "f"}
    kinds = marked_kinds(graph)
    candidates = {name for name in floats - kinds.keys() if stored[name].ndim and not _silences(stored[name])}
    weights = {name for name in floats if kinds.get(name) == "PARAMETER"}
    weights |= {name for name in stored if kinds.get(name) == "parameter"}
    weights |= {name for name in candidates if _WEIGHT_NAME.search(name) and not _is_flags(stored[name])}

    made_of = {name: {name} & candidates for name in stored}  # stored tensors, and what rearranges only them
    products: set[str] = set()  # the results of multiplying by weights
    in_network: set[str] = set()  # tensors that come after a first layer of weights
    for node in _with_bodies(nodes):
        op = node.op_type
        moved = node.input[MOVERS.get(op, slice(1 if op == "Cast" else 0))]
        lookup = op == "Gather" and node.input[-1] not in made_of
        if op == "Constant":
            made_of.setdefault(node.output[0], set())
            continue
        if moved and not lookup and all(name in made_of for name in moved):
            made_of.update(dict.fromkeys(node.output, set().union(*(made_of[name] for name in moved))))
            continue
        inside = not in_network.isdisjoint(node.input)
        adds_bias = op == "Add" and not products.isdisjoint(node.input)
        found = {
            name
            for at, operand in enumerate(node.input)
            for name in made_of.get(operand, ())
            if at in _WEIGHT_OPERANDS.get(op, ())
            or adds_bias
            or (inside and _is_learnt(op, name, stored[name]))
        }
        weights |= found
        if found and op in ("MatMul", "Conv", "Gemm") and len(node.input) == 2:
            products.update(node.output)
        if (inside or found or not weights.isdisjoint(node.input)) and op != "Shape":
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


def _is_learnt(op: str, name: str, array: Array) -> bool:
    """Whether a tensor in the midst of a network is a shift, a gain or a learnt token."""
    fixed = array.size == 1 or _is_flags(array) or _STATISTIC_NAME.search(name)
    return op in ("Add", "Mul", "Concat") and not fixed


def _is_flags(array: Array) -> bool:
    """A mask of zeros and ones."""
    return _all_zero_or(lambda x: x == 1, array) and 0 < int(np.count_nonzero(array)) < array.size


def _silences(array: Array) -> bool:
    """A mask of zeros and of numbers so low that softmax gives them nothing."""
    return _all_zero_or(lambda x: x <= -1e4, array) and bool(array.any())


def _all_zero_or(test: Callable[[Array], Array], array: Array) -> bool:
    pieces = np.array_split(
        array.reshape(-1), 1 + array.size // 2**16
    )  # so that the test takes little memory
    return all(np.all((piece == 0) | test(piece)) for piece in pieces)
