"""Layers that bring values to a standard size, such as a variance of 1, then scale and shift them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, as_shape, may_be_same, show
from fwdgraph.ir.sizes import quotient
from fwdgraph.ops.checks import require_shape
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import equal, sqrt, to_float, where
from fwdgraph.ops.movement import reshape, to_shape
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.reductions import mean, sum
from fwdgraph.ops.size_checks import matched_to
from fwdgraph.ops.slices import patches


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
    x, sizes = _with_last_sizes(x, normalized_shape)
    require_shape(sizes, weight=weight, bias=bias)
    return affine(standardized(x, range(-len(sizes), 0), eps), weight, bias)


@composite()
def rms_norm(
    x: Operand,
    normalized_shape: Any,
    weight: Operand | None = None,
    eps: float | None = None,
    *,
    name: str | None = None,
) -> Node:
    """Divide by the root mean square over the last axes. `eps` is the dtype's epsilon by default."""
    x, sizes = _with_last_sizes(to_float(x), normalized_shape)
    require_shape(sizes, weight=weight)
    mean_square = mean(x * x, tuple(range(-len(sizes), 0)), keepdims=True)
    return affine(
        x * (1 / sqrt(mean_square + float(np.finfo(x.dtype).eps if eps is None else eps))), weight, None
    )


def _with_last_sizes(x: Node, normalized_shape: Any) -> tuple[Node, Shape]:
    if isinstance(normalized_shape, Node) or np.asarray(normalized_shape).dtype.kind == "f":
        raise DTypeError("the second argument is normalized_shape, such as 64, and the weight comes after it")
    sizes = as_shape(normalized_shape)
    if not sizes or not may_be_same(x.shape[-len(sizes) :], sizes):
        raise ShapeError(f"the shape of x must end in normalized_shape, {show(sizes)}")
    return matched_to(x, sizes), sizes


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
    return _affine_by_channel(x - per_channel(running_mean, x), gain, bias)


@composite()
def group_norm(
    x: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    *,
    name: str | None = None,
) -> Node:
    """Normalise each row over each group of its channels (axis 1). `weight` and `bias` are per channel."""
    if x.ndim < 2:
        raise ShapeError("x must have shape (batch, channels, ...)")
    if not isinstance(num_groups, int) or num_groups < 1 or quotient(x.shape[1], num_groups) is None:
        raise ShapeError(
            f"num_groups must be an int that divides the {x.shape[1]} channels, got {num_groups!r}"
        )
    require_shape(x.shape[1:2], weight=weight, bias=bias)
    groups = standardized(reshape(x, (x.shape[0], num_groups, -1)), [-1], eps)
    return _affine_by_channel(reshape(groups, x.shape), weight, bias)


@composite()
def instance_norm(
    x: Operand,
    *,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    name: str | None = None,
) -> Node:
    """Normalise each channel (axis 1) of each row by its own statistics. `batch_norm` takes stored ones."""
    if x.ndim < 3:
        raise ShapeError("x must have shape (batch, channels, ...), with at least one more axis")
    require_shape(x.shape[1:2], weight=weight, bias=bias)
    return _affine_by_channel(standardized(x, range(2, x.ndim), eps), weight, bias)


def _affine_by_channel(x: Node, weight: Node | None, bias: Node | None) -> Node:
    return affine(x, *(None if each is None else per_channel(each, x) for each in (weight, bias)))


def mean_variance_norm(x: Node, axes: Sequence[int], eps: float) -> Node:
    """As `standardized`, but `eps` is added to the standard deviation."""
    _, centred, variance = moments(x, axes)
    return centred / (sqrt(variance) + eps)


def divided_by_norm(x: Node, norm: Node) -> Node:
    """A vector whose norm is 0 stays as it is."""
    return x / where(equal(norm, 0), 1, norm)


def local_response_norm(x: Node, before: int, after: int, alpha: float, beta: float, k: float) -> Node:
    """Damp each channel by the mean square of itself, `before` earlier channels and `after` later ones."""
    size = before + 1 + after
    neighbours = patches(pad_axis(x * x, 1, before, after), 1, size)
    return x / (k + sum(neighbours, 2) * (alpha / size)) ** beta
