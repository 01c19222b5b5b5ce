"""Convolution and pooling, over any number of axes of space."""

from __future__ import annotations

from itertools import chain
from typing import Any, Literal

from fwdgraph.interop.onnx.conflicts import require_equal
from fwdgraph.interop.onnx.operators.indexing import positions
from fwdgraph.interop.onnx.operators.shaping import pad_or_crop
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import Ints, fixed, require
from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import product
from fwdgraph.ops import reductions
from fwdgraph.ops.counts import arange, count
from fwdgraph.ops.elementwise import cast, equal, where
from fwdgraph.ops.formulas import is_nan
from fwdgraph.ops.layers import pooling
from fwdgraph.ops.layers.convolution import conv2d, convolve
from fwdgraph.ops.layers.windows import Sweep, channels_first, require_shape, sweeps, windows
from fwdgraph.ops.movement import reshape, transpose
from fwdgraph.ops.reductions import lowest
from fwdgraph.ops.slices import unslice

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def _padding(x: Node, kernel: Any, strides: Any, dilations: Any, pads: Ints | None, auto_pad: str) -> Any:
    """The amounts before and after each axis of space."""
    rank = x.ndim - 2
    if auto_pad.startswith("SAME"):
        pairs = [(sweep.before, sweep.after) for sweep in sweeps(x, kernel, strides, "same", dilations)]
        return [pair[::-1] for pair in pairs] if auto_pad == "SAME_LOWER" else pairs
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
    return (conv2d if x.ndim == 4 else convolve)(x, weight, bias, strides, padding, dilations, group)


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
    """With a stride of 2, one convolution makes the even places of the result and another the odd ones."""
    _require_kernel(weight, kernel_shape)
    rank, ones = x.ndim - 2, [1] * (x.ndim - 2)
    strides, dilations, pads = strides or ones, dilations or ones, pads or [0] * (2 * rank)
    filters, margins = product([group, weight.shape[1]]), []
    require_shape((filters,), bias=bias)
    for axis in range(-rank, 0):
        length, span = fixed(x.shape[axis]), dilations[axis] * (fixed(weight.shape[axis]) - 1) + 1
        stride, extra = strides[axis], output_padding[axis] if output_padding else 0
        require(min(stride, dilations[axis]) > 0, "strides and dilations must be positive")
        before, after = pads[axis - rank], pads[axis]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis] if output_shape else length * stride
            excess = stride * (length - 1) + span + extra - wanted
            before = max(0, excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2)
            after = excess - before
        weight = unslice(weight, axis, 0, dilations[axis], span + -span % stride)
        margins.append((axis, -before, extra - after - -span % stride))

    # Each axis of the kernel becomes two: its taps, mirrored, and the phase within a stride.
    taps = [fixed(size) // stride for size, stride in zip(weight.shape[2:], strides, strict=True)]
    split = reshape(weight, (group, -1, weight.shape[1], *chain.from_iterable(zip(taps, strides))))
    by_phase = transpose(split, (0, 2, *range(4, split.ndim, 2), 1, *range(3, split.ndim, 2)))
    kernels = reshape(by_phase, (product([filters, *strides]), -1, *taps))
    mirrored = kernels[(..., *[slice(None, None, -1)] * rank)]
    phases = convolve(x, mirrored, None, 1, [count - 1 for count in taps], 1, group)
    places = phases.shape[2:]
    y = reshape(phases, (x.shape[0], filters, *strides, *places))
    y = transpose(y, (0, 1, *chain.from_iterable((2 + rank + at, 2 + at) for at in range(rank))))
    y = reshape(y, (x.shape[0], filters, *map(product, zip(places, strides))))
    for margin in margins:
        y = pad_or_crop(y, *margin)
    return y if bias is None else y + reshape(bias, (filters, *ones))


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
    options = kernel_shape, strides, padding, dilations, bool(ceil_mode)
    moves = sweeps(x, *options)
    largest = pooling.max_pool2d(x, *options) if x.ndim == 4 else pooling.max_pool(x, moves)
    return [largest] if context.outputs == 1 else [largest, _winners(x, moves, bool(storage_order))]


def _winners(x: Node, moves: list[Sweep], column_major: bool) -> Node:
    """Where in the flattened `x` the largest element of each window lies."""
    space = x.shape[2:]
    inside = (
        reshape(arange(product(space)), space[::-1]).T
        if column_major
        else reshape(arange(product(space)), space)
    )
    planes = reshape(arange(product(x.shape[:2])), (*x.shape[:2], *[1] * len(space)))
    places = planes * count(*space, dtype=INT64) + inside
    seen, numbers = windows(x, moves, lowest(x.dtype)), windows(places, moves, -1)
    shape = (*seen.shape[: x.ndim - 1], product(sweep.size for sweep in moves), x.shape[1])
    seen, numbers = reshape(seen, shape), reshape(numbers, shape)
    wins = where(numbers < 0, False, where(is_nan(seen), True, equal(seen, reductions.max(seen, -2, True))))
    first = equal(reductions.argmax(cast(wins, INT64), -2, True), positions(shape, -2))
    return channels_first(reductions.sum(where(first, numbers, 0), -2))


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
        return pooling.avg_pool2d(x, kernel_shape, strides, padding, bool(ceil_mode), bool(count_include_pad))
    moves = sweeps(x, kernel_shape, strides, padding, dilations, bool(ceil_mode))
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
    moves = sweeps(x, kernel_shape, strides, padding, dilations, bool(ceil_mode))
    return pooling.sum_pool(abs(x) ** p, moves) ** (1 / p)


@rule("GlobalAveragePool")
def global_average_pool(x: Node) -> Node:
    return reductions.mean(x, tuple(range(2, x.ndim)), keepdims=True)


@rule("GlobalMaxPool")
def global_max_pool(x: Node) -> Node:
    return reductions.max(x, tuple(range(2, x.ndim)), keepdims=True)


@rule("GlobalLpPool")
def global_lp_pool(x: Node, *, p: int = 2) -> Node:
    return reductions.sum(abs(x) ** p, tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)
