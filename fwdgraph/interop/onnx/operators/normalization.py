"""Normalisation. Statistics are computed in the dtype of the input."""

from typing import Literal

from fwdgraph.interop.onnx.conflicts import require_broadcast, require_equal
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.tensors import dtype_of
from fwdgraph.interop.onnx.values import Ints, as_array
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ops.elementwise import sqrt, to_dtype
from fwdgraph.ops.layers.normalization import (
    affine,
    batch_norm,
    divided_by_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    mean_variance_norm,
    moments,
    rms_norm,
    standardized,
)
from fwdgraph.ops.leaves import PARAMETER, constant
from fwdgraph.ops.movement import reshape
from fwdgraph.ops.reduction_formulas import vector_norm

Stash = Literal[1, 11]  # float32 or float64


@rule("BatchNormalization", whole=False)
def batch_normalization(
    x: Node,
    scale: Node,
    bias: Node,
    running_mean: Node,
    running_var: Node,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # only training uses it
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> Node:
    require_equal(x.shape[1], scale.shape[0])
    # An exporter may store a statistic and a weight that are equal as one tensor.
    mean, variance = (
        constant(as_array(each)) if each.is_a(PARAMETER) else each for each in (running_mean, running_var)
    )
    return to_dtype(batch_norm(x, mean, variance, scale, bias, eps=epsilon), x.dtype)


@rule("LayerNormalization")
def layer_normalization(
    x: Node,
    scale: Node,
    bias: Node | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Stash = 1,
    context: Context,
) -> list[Node]:
    axes = range(from_end(axis, x.ndim), 0)
    require_broadcast(x.shape, scale.shape)
    if all(each is None or each.shape == x.shape[axis:] for each in (scale, bias)):
        y = layer_norm(x, x.shape[axis:], scale, bias, epsilon)
    else:
        y = affine(standardized(x, axes, epsilon), scale, bias)
    if context.outputs == 1:
        return [y]
    centre, _, variance = moments(x, axes)
    return [y, *(to_dtype(each, dtype_of(stash_type)) for each in (centre, 1 / sqrt(variance + epsilon)))]


@rule("RMSNormalization")
def rms_normalization(
    x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Stash = 1
) -> Node:
    sizes = x.shape[from_end(axis, x.ndim) :]
    if scale.shape == sizes:
        return rms_norm(x, sizes, scale, epsilon)
    return rms_norm(x, sizes, eps=epsilon) * scale


@rule("InstanceNormalization")
def instance_normalization(x: Node, scale: Node, bias: Node, *, epsilon: float = 1e-5) -> Node:
    require_equal(x.shape[1], scale.shape[0])
    return instance_norm(x, weight=scale, bias=bias, eps=epsilon)


@rule("GroupNormalization")
def normalization_scaled_by_group(
    x: Node, scale: Node, bias: Node, *, num_groups: int, epsilon: float = 1e-5
) -> Node:
    groups = reshape(x, (x.shape[0], num_groups, -1))
    return reshape(instance_normalization(groups, scale, bias, epsilon=epsilon), x.shape)


@rule("GroupNormalization", since=21)
def group_normalization(
    x: Node, scale: Node, bias: Node, *, num_groups: int, epsilon: float = 1e-5, stash_type: Stash = 1
) -> Node:
    return group_norm(x, num_groups, scale, bias, epsilon)


@rule("MeanVarianceNormalization")
def mean_variance_normalization(x: Node, *, axes: Ints | None = None, epsilon: float = 1e-9) -> Node:
    return mean_variance_norm(x, [0, 2, 3] if axes is None else axes or range(x.ndim), epsilon)


@rule("LpNormalization")
def lp_normalization(x: Node, *, axis: int = -1, p: Literal[1, 2] = 2) -> Node:
    return divided_by_norm(x, vector_norm(x, p, axis, keepdims=True))


@rule("LRN")
def local_response_normalization(
    x: Node, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Node:
    return local_response_norm(x, (size - 1) // 2, size // 2, alpha, beta, bias)
