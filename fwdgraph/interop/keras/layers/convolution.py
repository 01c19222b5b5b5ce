"""Convolution and pooling. Keras has the channels last in its kernels, and by default in its images."""

from collections.abc import Callable
from typing import Any

from fwdgraph.interop.keras.layers.activations import activation
from fwdgraph.interop.keras.rules import Use, rule
from fwdgraph.ir.node import Node
from fwdgraph.ops import layers
from fwdgraph.ops.checks import ints_per_axis
from fwdgraph.ops.elementwise import cast, where
from fwdgraph.ops.layers.pooling import average_pool, max_pool
from fwdgraph.ops.layers.windows import channels_first, channels_last, sweeps
from fwdgraph.ops.movement import reshape, transpose
from fwdgraph.ops.reductions import max, mean, sum

_CONVOLUTIONS = {1: layers.conv1d, 2: layers.conv2d, 3: layers.conv3d}
_TRANSPOSED = {1: layers.conv_transpose1d, 2: layers.conv_transpose2d, 3: layers.conv_transpose3d}


def with_channels_first(layer: Use, x: Node, function: Callable[[Node], Node]) -> Node:
    is_turned = layer.spatial_axes(x)[0] == 1
    return channels_last(function(channels_first(x))) if is_turned else function(x)


def _per_axis(layer: Use, option: str, x: Node) -> tuple[int, ...]:
    return ints_per_axis(layer.get(option, 1), x.ndim - 2, option, 1)


def _kernel(layer: Use, name: str, x: Node, *channels: Any) -> Node:
    return layer.weight(name, (*_per_axis(layer, "kernel_size", x), *channels))


def _turned(kernel: Node) -> Node:
    return transpose(kernel, (-1, -2, *range(kernel.ndim - 2)))


def _spans(layer: Use, x: Node) -> list[int]:
    pairs = zip(_per_axis(layer, "kernel_size", x), _per_axis(layer, "dilation_rate", x))
    return [(size - 1) * dilation + 1 for size, dilation in pairs]


def _convolved(layer: Use, x: Node, kernel: Node, bias: Node | None, groups: Any) -> Node:
    choices = {"valid": "valid", "same": "same", "causal": [(span - 1, 0) for span in _spans(layer, x)]}
    strides, dilations = _per_axis(layer, "strides", x), _per_axis(layer, "dilation_rate", x)
    return _CONVOLUTIONS[x.ndim - 2](
        x, _turned(kernel), bias, strides, choices[layer["padding"]], dilations, groups
    )


@rule("Conv#D", "kernel bias?use_bias")
def _convolution(layer: Use, inputs: Node) -> Node:
    def convolve(x: Node) -> Node:
        groups = layer.get("groups", 1)
        kernel = _kernel(layer, "kernel", x, x.shape[1] // groups, layer["filters"])
        return _convolved(layer, x, kernel, layer.optional_weight("bias"), groups)

    return activation(layer)(with_channels_first(layer, inputs, convolve))


def _depthwise(layer: Use, x: Node, name: str, bias: Node | None) -> Node:
    layer.ignore("groups")
    kernel = _kernel(layer, name, x, x.shape[1], layer["depth_multiplier"])
    return _convolved(layer, x, reshape(kernel, (*kernel.shape[:-2], 1, -1)), bias, x.shape[1])


@rule("DepthwiseConv1D DepthwiseConv2D", "kernel bias?use_bias")
def _depthwise_convolution(layer: Use, inputs: Node) -> Node:
    bias = layer.optional_weight("bias")
    return activation(layer)(
        with_channels_first(layer, inputs, lambda x: _depthwise(layer, x, "kernel", bias))
    )


@rule("SeparableConv1D SeparableConv2D", "depthwise_kernel pointwise_kernel bias?use_bias")
def _separable_convolution(layer: Use, inputs: Node) -> Node:
    def convolve(x: Node) -> Node:
        x = _depthwise(layer, x, "depthwise_kernel", None)
        kernel = layer.weight("pointwise_kernel", (*[1] * (x.ndim - 2), x.shape[1], layer["filters"]))
        return _CONVOLUTIONS[x.ndim - 2](x, _turned(kernel), layer.optional_weight("bias"))

    return activation(layer)(with_channels_first(layer, inputs, convolve))


@rule("Conv#DTranspose", "kernel bias?use_bias")
def _transposed_convolution(layer: Use, inputs: Node) -> Node:
    def convolve(x: Node) -> Node:
        rank, strides, given = x.ndim - 2, _per_axis(layer, "strides", x), layer.get("output_padding")
        extras = [None] * rank if given is None else ints_per_axis(given, rank, "output_padding", 0)
        is_same = {"same": True, "valid": False}[layer["padding"]]
        crops = [_crops(is_same, *each) for each in zip(_spans(layer, x), strides, extras)]
        kernel = _turned(_kernel(layer, "kernel", x, layer["filters"], x.shape[1]))
        padding = [(before, after if after > 0 else 0) for before, after in crops]
        added = [-after if after < 0 else 0 for _, after in crops]
        bias, dilations = layer.optional_weight("bias"), _per_axis(layer, "dilation_rate", x)
        return _TRANSPOSED[rank](x, kernel, bias, strides, padding, added, layer.get("groups", 1), dilations)

    return activation(layer)(with_channels_first(layer, inputs, convolve))


def _crops(is_same: bool, span: int, stride: int, extra: int | None) -> tuple[int, int]:
    """What is cut from each end of the full result. A negative amount extends it."""
    if not is_same:
        return 0, min(span - stride, 0) if extra is None else -extra
    total = span - stride if extra is None else span // 2 * 2 - extra
    before = total // 2 if total > 0 else 0
    return before, total - before


@rule("MaxPooling#D AveragePooling#D")
def _pooling(layer: Use, inputs: Node) -> Node:
    def pool(x: Node) -> Node:
        padding = {"valid": "valid", "same": "same"}[layer["padding"]]
        moves = sweeps(x, layer["pool_size"], layer["strides"] or layer["pool_size"], padding, 1)
        return max_pool(x, moves) if layer.kind.startswith("Max") else average_pool(x, moves, False)

    return with_channels_first(layer, inputs, pool)


@rule("GlobalMaxPooling#D GlobalAveragePooling#D")
def _global_pooling(layer: Use, inputs: Node) -> Node:
    axes, keepdims = tuple(layer.spatial_axes(inputs)), bool(layer.get("keepdims"))
    if layer.kind == "GlobalAveragePooling1D" and layer.mask is not None:
        mask = layer.mask[:, :, None] if layer.channels_are_last else layer.mask[:, None]
        return sum(where(mask, inputs, 0), axes, keepdims) / sum(cast(mask, inputs.dtype), axes, keepdims)
    return (max if "Max" in layer.kind else mean)(inputs, axes, keepdims)
