"""The composites that are operators of their own in ONNX, where runtimes have tuned kernels for them."""

from typing import Any

import numpy as np

from fwdgraph.interop.onnx_export.primitives import Converter, operator, reduction
from fwdgraph.interop.onnx_export.writer import OnnxWriter
from fwdgraph.ir.arrays import FLOAT32, INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS
from fwdgraph.ir.shapes import as_shape
from fwdgraph.ir.sizes import resolve
from fwdgraph.ops.activations import log_softmax
from fwdgraph.ops.core import softmax
from fwdgraph.ops.elementwise import clip
from fwdgraph.ops.indexing import take
from fwdgraph.ops.layers import avg_pool2d, conv1d, conv2d, conv3d, gru, lstm, max_pool2d
from fwdgraph.ops.layers.recurrent import RESULTS
from fwdgraph.ops.layers.windows import Sweep, sweeps


def _with_option(kind: str, attribute: str, option: str, convert: type) -> Converter:
    return lambda model, node, x: model.op(kind, x, **{attribute: convert(node.attrs[option])})


def _clip(model: OnnxWriter, node: Node, x: str, low: str, high: str) -> str:
    return model.op("Clip", x, low, high)


def _take(model: OnnxWriter, node: Node, x: str, indices: str) -> str:
    indices = indices if node.inputs[1].dtype == INT64 else model.cast(indices, INT64)
    return model.op("Gather", x, indices, axis=int(node.attrs["axis"]))


def _operands(node: Node, values: tuple[str, ...]) -> dict[str, str]:
    return dict(zip(node.attrs["operands"], values))


def _filled(model: OnnxWriter, node: Node, number: float, shape: Any) -> str:
    return model.op("Expand", node.dtype.type(number), model.sizes(shape))


def _layer_norm(model: OnnxWriter, node: Node, *values: str) -> str:
    given, sizes = _operands(node, values), as_shape(node.attrs["normalized_shape"])
    weight = given.get("weight") or _filled(model, node, 1, sizes)
    options = {"axis": -len(sizes), "epsilon": float(node.attrs["eps"])}
    return model.op("LayerNormalization", given["x"], weight, given.get("bias"), **options)


def _batch_norm(model: OnnxWriter, node: Node, *values: str) -> str:
    given = _operands(node, values)
    weight = given.get("weight") or _filled(model, node, 1, node.shape[1:2])
    bias = given.get("bias") or _filled(model, node, 0, node.shape[1:2])
    statistics = given["running_mean"], given["running_var"]
    return model.op(
        "BatchNormalization", given["x"], weight, bias, *statistics, epsilon=float(node.attrs["eps"])
    )


def _sweeps(node: Node) -> list[Sweep]:
    attrs = node.attrs
    kernel = attrs["kernel_size"] if node.is_a(max_pool2d, avg_pool2d) else node.inputs[1].shape[2:]
    stride = kernel if attrs["stride"] is None else attrs["stride"]
    dilation, ceil_mode = attrs.get("dilation", 1), attrs.get("ceil_mode", False)
    return sweeps(node.inputs[0], kernel, stride, attrs["padding"], dilation, ceil_mode)


def _windowed(kind: str) -> Converter:
    def convert(model: OnnxWriter, node: Node, *values: str) -> str:
        moves = _sweeps(node)
        return model.op(
            kind,
            *values,
            kernel_shape=[sweep.size for sweep in moves],
            strides=[sweep.stride for sweep in moves],
            dilations=[sweep.dilation for sweep in moves],
            pads=[*(sweep.before for sweep in moves), *(sweep.after + sweep.overhang for sweep in moves)],
            group=node.attrs.get("groups"),
            count_include_pad=int(bool(node.attrs["count_include_pad"])) if kind == "AveragePool" else None,
        )

    return convert


def _recurrent(kind: str, gate_order: list[int], states: list[str], **attributes: int) -> Converter:
    """`gate_order` lists, in ONNX's order, where each gate lies among PyTorch's."""

    def results(model: OnnxWriter, node: Node, given: dict[str, str]) -> list[str]:
        hidden = resolve(node.shape[-1], {})
        rows = np.arange(len(gate_order) * hidden).reshape(-1, hidden)[gate_order].reshape(1, -1)

        def gates(name: str) -> Any:
            return (
                model.op("Gather", given[name], rows) if name in given else np.zeros(rows.shape, node.dtype)
            )

        x = model.op("Transpose", given["x"], perm=[1, 0, 2]) if node.attrs["batch_first"] else given["x"]
        weights = gates("weight_ih"), gates("weight_hh")
        biases = model.op("Concat", gates("bias_ih"), gates("bias_hh"), axis=1)
        first = [model.op("Unsqueeze", given[x], model.sizes([0])) if x in given else None for x in states]
        inputs = x, *weights, biases, None, *first
        return model.op_with_results(1 + len(states), kind, *inputs, hidden_size=hidden, **attributes)

    def convert(model: OnnxWriter, node: Node, *values: str) -> str:
        call = (kind, values, node.attrs["operands"], node.attrs["batch_first"])
        if call not in model.shared:
            model.shared[call] = results(model, node, _operands(node, values))
        position = RESULTS.index(node.attrs["result"])
        result = model.op("Squeeze", model.shared[call][position], model.sizes([-3]))  # the one direction
        turned = node.attrs["batch_first"] and node.ndim == 3
        return model.op("Transpose", result, perm=[1, 0, 2]) if turned else result

    return convert


_ANY_FLOAT: dict[str, Converter] = {
    "sigmoid": operator("Sigmoid"),
    "relu": operator("Relu"),
    "softmax": _with_option("Softmax", "axis", "axis", int),
    "log_softmax": _with_option("LogSoftmax", "axis", "axis", int),
    "mean": reduction("ReduceMean"),
    "clip": _clip,
    "take": _take,
}

# ONNX Runtime lacks most of these in float64, and their attributes are rounded to float32.
COMPOSITES: dict[str, Converter] = {
    **_ANY_FLOAT,
    "softplus": operator("Softplus"),
    "leaky_relu": _with_option("LeakyRelu", "alpha", "negative_slope", float),
    "elu": _with_option("Elu", "alpha", "alpha", float),
    "gelu": _with_option("Gelu", "approximate", "approximate", str),
    "layer_norm": _layer_norm,
    "batch_norm": _batch_norm,
    **dict.fromkeys(["conv1d", "conv2d", "conv3d"], _windowed("Conv")),
    "max_pool2d": _windowed("MaxPool"),
    "avg_pool2d": _windowed("AveragePool"),
    "gru": _recurrent("GRU", [1, 0, 2], ["h0"], linear_before_reset=1),
    "lstm": _recurrent("LSTM", [0, 3, 1, 2], ["h0", "c0"]),
}


def has_operator(node: Node) -> bool:
    """Whether the operator in COMPOSITES can do what this node does, with its dtypes and options."""
    if node.body is None or node.op not in COMPOSITES or node.operation is not OPS[node.op]:
        return False
    if node.is_a(take):
        return node.attrs["axis"] is not None
    if node.dtype.kind != "f" or (node.dtype != FLOAT32 and node.op not in _ANY_FLOAT):
        return False
    if any(operand.dtype != node.dtype for operand in node.inputs):
        return False
    if node.is_a(softmax, log_softmax):
        return isinstance(node.attrs["axis"], int | np.integer)
    if node.is_a(gru, lstm):
        return not any(x.ndim == 3 for x in node.inputs[1:]) and "lengths" not in node.attrs["operands"]
    if node.is_a(clip):
        return [bound.shape for bound in node.inputs[1:]] == [(), ()]
    if node.is_a(conv1d, conv2d, conv3d, max_pool2d, avg_pool2d):
        return all(_has_attributes(node, sweep) for sweep in _sweeps(node))
    return True


def _has_attributes(node: Node, sweep: Sweep) -> bool:
    """Whether ONNX's attributes can say how this window is padded."""
    if not (isinstance(sweep.before, int) and isinstance(sweep.after, int)):
        return False
    if not node.is_a(max_pool2d, avg_pool2d):
        return True
    counts_overhang = node.attrs.get("count_include_pad", False) and sweep.overhang
    return max(sweep.before, sweep.after + sweep.overhang) < sweep.size and not counts_overhang
