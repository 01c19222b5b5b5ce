"""Convolution, normalisation and resizing."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fwdgraph.interop.torch.table import rule, rules
from fwdgraph.ir.node import Node
from fwdgraph.ops import layers
from fwdgraph.ops.layers.normalization import affine, per_channel, standardized


def with_batch(function: Callable[..., Node], rank: int, x: Node, *options: Any) -> Node:
    """PyTorch's layers also take one image without a batch axis."""
    return function(x, *options) if x.ndim == rank + 2 else function(x[None], *options)[0]


for rank in (1, 2, 3):
    for name in (f"conv{rank}d", f"conv_transpose{rank}d"):
        rule(name)(partial(with_batch, getattr(layers, name), rank))


@rule("convolution", "_convolution")
def convolution(x: Node, weight: Node, bias: Node | None, *options: Any) -> Any:
    stride, padding, dilation, is_transposed, output_padding, groups = options[:6]
    if is_transposed:
        transposed = getattr(layers, f"conv_transpose{x.ndim - 2}d")
        return transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return getattr(layers, f"conv{x.ndim - 2}d")(x, weight, bias, stride, padding, dilation, groups)


@rule("batch_norm")
def batch_norm(x: Node, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Node:
    uses_batch, _, eps = options[:3]
    if not uses_batch:
        return layers.batch_norm(x, mean, variance, weight, bias, eps=eps)
    normalized = standardized(x, (0, *range(2, x.ndim)), eps)
    return affine(normalized, *(None if each is None else per_channel(each, x) for each in (weight, bias)))


@rule("instance_norm")
def instance_norm(x: Node, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Node:
    uses_rows, _, eps = options[:3]
    if uses_rows:
        return layers.instance_norm(x, weight=weight, bias=bias, eps=eps)
    return layers.batch_norm(x, mean, variance, weight, bias, eps=eps)


rules(
    {
        "layer_norm": lambda x, *options: layers.layer_norm(x, *options[:4]),
        "group_norm": lambda x, *options: layers.group_norm(x, *options[:4]),
        "rms_norm": layers.rms_norm,
        "grid_sampler grid_sampler_2d grid_sampler_3d": lambda x, grid, mode, padding, corners: (
            layers.grid_sample(
                x,
                grid,
                ("bilinear", "nearest", "bicubic")[mode],
                ("zeros", "border", "reflection")[padding],
                corners,
            )
        ),
    }
)


def _resized(mode: str, antialias: bool, x: Node, size: Any, *options: Any) -> Node:
    """The options are align_corners, if the mode has it, and the factors: as a list, or one for each axis."""
    corners, *factors = (None, *options) if mode.startswith("nearest") else options
    factors = factors[0] if isinstance(factors[0], list) else factors
    scaling = {"size": size} if None in factors else {"scale_factor": factors}
    return layers.interpolate(x, **scaling, mode=mode, align_corners=corners, antialias=antialias)


for rank in (1, 2, 3):
    rule(f"upsample_nearest{rank}d")(partial(_resized, "nearest", False))
    rule(f"_upsample_nearest_exact{rank}d")(partial(_resized, "nearest-exact", False))
for rank, mode in ((1, "linear"), (2, "bilinear"), (2, "bicubic"), (3, "trilinear")):
    rule(f"upsample_{mode}{rank}d")(partial(_resized, mode, False))
    rule(f"_upsample_{mode}{rank}d_aa")(partial(_resized, mode, True))
