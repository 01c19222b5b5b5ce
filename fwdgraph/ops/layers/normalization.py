"""Layers that bring values to a mean of 0 and a variance of 1, then scale and shift them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import as_shape, show
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import sqrt
from fwdgraph.ops.layers.windows import require_shape
from fwdgraph.ops.movement import to_shape
from fwdgraph.ops.reductions import mean


def moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node, Node]:
    """The mean over `axes`, `x` less that mean, and the variance."""
    centre = mean(x, tuple(axes), keepdims=True)
    centred = x - centre
    return centre, centred, mean(centred * centred, tuple(axes), keepdims=True)


def standardized(x: Node, axes: Sequence[int], eps: float) -> Node:
    _, centred, variance = moments(x, axes)
    return centred * (1 / sqrt(variance + float(eps)))


def affine(x: Node, weight: Node | None, bias: Node | None) -> Node:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


def per_channel(vector: Node, x: Node) -> Node:
    """`vector`, shaped to broadcast along axis 1 of `x`."""
    return to_shape(vector, (*vector.shape, *[1] * (x.ndim - 1 - vector.ndim)))


@composite()
def layer_norm(
    x: Operand,
    normalized_shape: Any,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    *,
    name: str | None = None,
) -> Node:
    """Normalise over the last axes, whose sizes are `normalized_shape`."""
    if isinstance(normalized_shape, Node) or np.asarray(normalized_shape).dtype.kind == "f":
        raise DTypeError("the second argument is normalized_shape, as in layer_norm(x, 64, weight, bias)")
    sizes = as_shape(normalized_shape)
    if not sizes or x.shape[-len(sizes) :] != sizes:
        raise ShapeError(f"the shape of x must end in normalized_shape, {show(sizes)}")
    require_shape(sizes, weight=weight, bias=bias)
    return affine(standardized(x, range(-len(sizes), 0), eps), weight, bias)


@composite()
def batch_norm(
    x: Operand,
    running_mean: Operand,
    running_var: Operand,
    weight: Operand | None = None,
    bias: Operand | None = None,
    *,
    eps: float = 1e-5,
    name: str | None = None,
) -> Node:
    """Normalise each channel (axis 1) by its given statistics, as PyTorch does in evaluation mode."""
    if x.ndim < 2:
        raise ShapeError("x must have shape (batch, channels, ...)")
    require_shape(x.shape[1:2], running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    gain = (1 if weight is None else weight) / sqrt(running_var + float(eps))
    shift = None if bias is None else per_channel(bias, x)
    return affine(x - per_channel(running_mean, x), per_channel(gain, x), shift)
