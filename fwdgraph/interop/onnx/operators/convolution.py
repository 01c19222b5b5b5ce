"""Convolution and pooling, over any number of spatial axes."""

from typing import Any, Literal

from fwdgraph.interop.onnx.conflicts import require_equal
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import Ints, require
from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import product
from fwdgraph.ops import layers, reductions
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.counts import count
from fwdgraph.ops.gathering import flat_positions
from fwdgraph.ops.layers import pooling
from fwdgraph.ops.layers.convolution import convolve
from fwdgraph.ops.layers.transposed_convolution import convolve_transposed
from fwdgraph.ops.layers.windows import sweeps
from fwdgraph.ops.reduction_formulas import lp_norm

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]

# By the number of spatial axes.
_CONV = {1: layers.conv1d, 2: layers.conv2d, 3: layers.conv3d}
_CONV_TRANSPOSE = {1: layers.conv_transpose1d, 2: layers.conv_transpose2d, 3: layers.conv_transpose3d}


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    return bool(ceil_mode) and not auto_pad.startswith("SAME")  # which leaves nothing to round


def _padding(x: Node, kernel: Any, strides: Any, dilations: Any, pads: Ints | None, auto_pad: str) -> Any:
    """The amounts before and after each spatial axis."""
    rank = x.ndim - 2
    if auto_pad.startswith("SAME"):
        moves = [
            sweep.same(auto_pad == "SAME_LOWER") for sweep in sweeps(x, kernel, strides, "same", dilations)
        ]
        return [(sweep.before, sweep.after) for sweep in moves]
    if not pads or auto_pad == "VALID":
        return 0
    return list(zip(pads[:rank], pads[rank:], strict=True))


@rule("Conv")
def conv(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Any = 1,
) -> Node:
    _require_kernel(weight, kernel_shape)
    require_equal(x.shape[1], product([weight.shape[1], group]))
    padding = _padding(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    return _CONV.get(x.ndim - 2, convolve)(x, weight, bias, strides, padding, dilations, group)


def _require_kernel(weight: Node, kernel_shape: Ints | None) -> None:
    require(
        kernel_shape in (None, list(weight.shape[2:])), f"kernel_shape {kernel_shape} is not the weight's"
    )


@rule("ConvTranspose")
def conv_transpose(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Node:
    _require_kernel(weight, kernel_shape)
    rank = x.ndim - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * (2 * rank)
    extras, padding = list(output_padding or [0] * rank), []
    for axis in range(-rank, 0):
        before, after = pads[axis - rank], pads[axis]
        if output_shape or auto_pad.startswith("SAME"):
            length, span = x.shape[axis], dilations[axis] * (fixed(weight.shape[axis]) - 1) + 1
            wanted = output_shape[axis] if output_shape else length * strides[axis]
            excess = fixed(strides[axis] * (length - 1) + span + extras[axis] - wanted)
            before = max(0, excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2)
            after = excess - before
        extras[axis] += max(-after, 0)  # a result that falls short is extended at the end
        padding.append((before, max(after, 0)))
    layer = _CONV_TRANSPOSE.get(rank, convolve_transposed)
    return layer(x, weight, bias, strides, padding, extras, group, dilations)


@rule("MaxPool")
def max_pool(
    x: Node,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = 1,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Any = 1,
    context: Context,
) -> list[Node]:
    padding = _padding(x, kernel_shape, strides, dilations, pads, auto_pad)
    options = kernel_shape, strides, padding, dilations, _rounds_up(ceil_mode, auto_pad)
    moves = sweeps(x, *options)
    largest = pooling.max_pool2d(x, *options) if x.ndim == 4 else pooling.max_pool(x, moves)
    if context.outputs == 1:
        return [largest]
    return [largest, pooling.max_pool_indices(x, moves, _element_numbers(x, bool(storage_order)))]


def _element_numbers(x: Node, column_major: bool) -> Node:
    """Where each element lies in the flattened `x`. Only the spatial axes can be in column-major order."""
    space = x.shape[2:]
    inside = flat_positions(space[::-1]).T if column_major else flat_positions(space)
    planes = flat_positions((*x.shape[:2], *[1] * len(space)))
    return planes * count(*space, dtype=INT64) + inside


@rule("AveragePool")
def average_pool(
    x: Node,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = 1,
    pads: Ints | None = None,
    strides: Any = 1,
) -> Node:
    padding = _padding(x, kernel_shape, strides, dilations, pads, auto_pad)
    if x.ndim == 4 and dilations in (1, [1, 1]):
        return pooling.avg_pool2d(
            x, kernel_shape, strides, padding, _rounds_up(ceil_mode, auto_pad), bool(count_include_pad)
        )
    moves = sweeps(x, kernel_shape, strides, padding, dilations, _rounds_up(ceil_mode, auto_pad))
    disputed = count_include_pad and any(sweep.overhang and sweep.dilation > 1 for sweep in moves)
    require(not disputed, "ONNX and ONNX Runtime disagree on dilations with ceil_mode and count_include_pad")
    return pooling.average_pool(x, moves, bool(count_include_pad))


@rule("LpPool")
def lp_pool(
    x: Node,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = 1,
    p: int = 2,
    pads: Ints | None = None,
    strides: Any = 1,
) -> Node:
    padding = _padding(x, kernel_shape, strides, dilations, pads, auto_pad)
    moves = sweeps(x, kernel_shape, strides, padding, dilations, _rounds_up(ceil_mode, auto_pad))
    return pooling.lp_pool(x, moves, p)


@rule("GlobalAveragePool")
def global_average_pool(x: Node) -> Node:
    return reductions.mean(x, tuple(range(2, x.ndim)), keepdims=True)


@rule("GlobalMaxPool")
def global_max_pool(x: Node) -> Node:
    return reductions.max(x, tuple(range(2, x.ndim)), keepdims=True)


@rule("GlobalLpPool")
def global_lp_pool(x: Node, *, p: int = 2) -> Node:
    return lp_norm(x, p, tuple(range(2, x.ndim)), keepdims=True)
