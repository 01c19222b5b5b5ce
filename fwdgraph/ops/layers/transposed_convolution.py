"""Transposed convolution, as a convolution with one kernel for each phase of the stride."""

from __future__ import annotations

from itertools import chain
from typing import Any

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import product, quotient
from fwdgraph.ops.checks import fixed, ints_per_axis, require_shape
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.layers.convolution import convolve
from fwdgraph.ops.layers.normalization import per_channel
from fwdgraph.ops.layers.windows import padding_pairs, require_spatial_axes
from fwdgraph.ops.movement import reshape, transpose
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.slices import unslice


@composite()
def conv_transpose1d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    *,
    name: str | None = None,
) -> Node:
    """`conv_transpose2d` for x of shape (batch, channels, length)."""
    require_spatial_axes(x, 1)
    return convolve_transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)


@composite()
def conv_transpose2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    *,
    name: str | None = None,
) -> Node:
    """Each pixel adds a kernel to the result. `weight` is (channels, out channels / groups, height, width).

    `padding` crops the result, by an int or a pair for each axis. `output_padding` extends it at the end.
    """
    require_spatial_axes(x, 2)
    return convolve_transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)


@composite()
def conv_transpose3d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    *,
    name: str | None = None,
) -> Node:
    """`conv_transpose2d` for x of shape (batch, channels, depth, height, width)."""
    require_spatial_axes(x, 3)
    return convolve_transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)


def convolve_transposed(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: int,
    dilation: Any,
) -> Node:
    """With a stride of 2, one convolution makes the even places of the result and another the odd ones."""
    if weight.ndim != x.ndim or x.ndim < 3 or weight.shape[0] != x.shape[1]:
        raise ShapeError("weight must have shape (channels, out channels / groups, *kernel size)")
    if not isinstance(groups, int) or groups < 1 or quotient(x.shape[1], groups) is None:
        raise ShapeError(f"groups must be an int that divides the {x.shape[1]} channels, got {groups!r}")
    require_shape((product([groups, weight.shape[1]]),), bias=bias)
    rank = x.ndim - 2
    strides = ints_per_axis(stride, rank, "stride", 1)
    dilations = ints_per_axis(dilation, rank, "dilation", 1)
    extras = ints_per_axis(output_padding, rank, "output_padding", 0)
    margins = []
    for axis, (before, after) in enumerate(padding_pairs(padding, rank), -rank):
        span = dilations[axis] * (fixed(weight.shape[axis]) - 1) + 1
        filler = -span % strides[axis]  # zeros, so that each phase has as many taps
        weight = unslice(weight, axis, 0, dilations[axis], span + filler)
        margins.append((axis, -before, extras[axis] - after - filler))
    kernels = _kernels_by_phase(weight, strides, groups)
    full_padding = [fixed(taps) - 1 for taps in kernels.shape[2:]]
    y = _interleaved(convolve(x, kernels, None, 1, full_padding, 1, groups), strides)
    for margin in margins:
        y = pad_axis(y, *margin)
    return y if bias is None else y + per_channel(bias, y)


def _kernels_by_phase(weight: Node, strides: tuple[int, ...], groups: int) -> Node:
    """Mirrored kernels of shape (out channels * phases, channels / groups, *taps)."""
    taps = [fixed(size) // stride for size, stride in zip(weight.shape[2:], strides)]
    split = reshape(weight, (groups, -1, weight.shape[1], *chain.from_iterable(zip(taps, strides))))
    by_phase = transpose(split, (0, 2, *range(4, split.ndim, 2), 1, *range(3, split.ndim, 2)))
    kernels = reshape(by_phase, (product([groups, weight.shape[1], *strides]), -1, *taps))
    return kernels[(..., *[slice(None, None, -1)] * len(taps))]


def _interleaved(phases: Node, strides: tuple[int, ...]) -> Node:
    """(batch, out channels, *(places * strides)), from (batch, out channels * phases, *places)."""
    rows, channels, *places = phases.shape
    rank, filters = len(strides), quotient(channels, product(strides))
    y = reshape(phases, (rows, filters, *strides, *places))
    y = transpose(y, (0, 1, *chain.from_iterable((2 + rank + at, 2 + at) for at in range(rank))))
    return reshape(y, (rows, filters, *map(product, zip(places, strides))))
