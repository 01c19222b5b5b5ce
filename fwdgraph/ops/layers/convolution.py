"""Convolution, as one matrix product of the windows and the kernels."""

from typing import Any

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import product, quotient
from fwdgraph.ops.checks import require_shape
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.layers.windows import (
    channels_first,
    channels_last,
    kernel_axes,
    require_spatial_axes,
    sweeps,
    windows,
)
from fwdgraph.ops.movement import reshape, swap_last_axes, transpose
from fwdgraph.ops.reductions import sum


@composite()
def conv1d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    name: str | None = None,
) -> Node:
    """`conv2d` for x of shape (batch, channels, length)."""
    require_spatial_axes(x, 1)
    return convolve(x, weight, bias, stride, padding, dilation, groups)


@composite()
def conv2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    name: str | None = None,
) -> Node:
    """Slide kernels of shape (out channels, channels / groups, height, width) over a batch of images.

    `padding` is an int, one entry for each axis (an int, or a pair: before and after), "same" or "valid".
    """
    require_spatial_axes(x, 2)
    return convolve(x, weight, bias, stride, padding, dilation, groups)


@composite()
def conv3d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    name: str | None = None,
) -> Node:
    """`conv2d` for x of shape (batch, channels, depth, height, width)."""
    require_spatial_axes(x, 3)
    return convolve(x, weight, bias, stride, padding, dilation, groups)


def convolve(
    x: Node, weight: Node, bias: Node | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Node:
    """`conv2d` for any number of spatial axes."""
    if weight.ndim != x.ndim or x.ndim < 3:
        raise ShapeError("weight must have shape (out channels, channels / groups, *kernel size)")
    filters, depth, *kernel = weight.shape
    if not isinstance(groups, int) or groups < 1 or quotient(filters, groups) is None:
        raise ShapeError(f"groups must be an int that divides the {filters} out channels, got {groups!r}")
    if product([depth, groups]) != x.shape[1]:
        raise ShapeError(f"the weight is for {product([depth, groups])} channels, but x has {x.shape[1]}")
    require_shape((filters,), bias=bias)
    moves = sweeps(x, kernel, stride, padding, dilation)
    seen = windows(x, moves)
    places = seen.shape[: x.ndim - 1]
    rows, area = product(places), product(kernel)

    if groups == 1:
        kernels = reshape(channels_last(weight), (filters, product([area, depth])))
        result = reshape(seen, (rows, kernels.shape[1])) @ kernels.T
    elif depth == 1 and filters == groups:  # one kernel for each channel leaves no matrix to multiply by
        kernels = reshape(reshape(weight, (filters, area)).T, (*kernel, filters))
        result = sum(seen * kernels, kernel_axes(moves))
    else:
        kernels = reshape(channels_last(weight), (groups, -1, product([area, depth])))
        split = reshape(seen, (*seen.shape[:-1], groups, depth))
        by_group = transpose(split, (split.ndim - 2, *range(split.ndim - 2), split.ndim - 1))
        products = reshape(by_group, (groups, rows, kernels.shape[2])) @ swap_last_axes(kernels)
        result = reshape(transpose(products, (1, 0, 2)), (rows, filters))
    return channels_first(reshape(result if bias is None else result + bias, (*places, filters)))
