"""Layers that move, add, drop or repeat elements."""

from fwdgraph.interop.keras.layers.convolution import with_channels_first
from fwdgraph.interop.keras.rules import Masked, Use, rule
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import product
from fwdgraph.ops.checks import ints_per_axis
from fwdgraph.ops.layers import interpolate
from fwdgraph.ops.layers.windows import channels_last, padding_pairs
from fwdgraph.ops.movement import broadcast_to, repeat, reshape, transpose
from fwdgraph.ops.padding import pad_axis


@rule("Flatten", takes_integers=True)
def _flatten(layer: Use, inputs: Node) -> Node:
    x = inputs if layer.channels_are_last or inputs.ndim < 2 else channels_last(inputs)
    return reshape(x, (x.shape[0], product(x.shape[1:])))


@rule("Reshape", takes_integers=True)
def _reshape(layer: Use, inputs: Node) -> Node:
    return reshape(inputs, (inputs.shape[0], *layer["target_shape"]))


@rule("Permute", takes_integers=True)
def _permute(layer: Use, inputs: Node) -> Node:
    return transpose(inputs, (0, *layer["dims"]))


@rule("RepeatVector", takes_integers=True)
def _repeat_vector(layer: Use, inputs: Node) -> Node:
    rows, width = inputs.shape
    return broadcast_to(inputs[:, None], (rows, layer["n"], width))


@rule("ZeroPadding#D Cropping#D", takes_integers=True)
def _pad_or_crop(layer: Use, inputs: Node) -> Node:
    axes = layer.spatial_axes(inputs)
    sign, amounts = (-1, layer["cropping"]) if layer.kind.startswith("Cropping") else (1, layer["padding"])
    for axis, (before, after) in zip(
        axes, padding_pairs([amounts] if len(axes) == 1 else amounts, len(axes))
    ):
        inputs = pad_axis(inputs, axis, sign * before, sign * after)
    return inputs


@rule("UpSampling#D")
def _upsampling(layer: Use, inputs: Node) -> Node:
    axes = layer.spatial_axes(inputs)
    factors = dict(zip(axes, ints_per_axis(layer["size"], len(axes), "size", 1)))
    if {"nearest": True, "bilinear": False}[layer.get("interpolation", "nearest")]:
        return repeat(inputs, [factors.get(axis, 1) for axis in range(inputs.ndim)])
    size = [inputs.shape[axis] * factor for axis, factor in factors.items()]
    return with_channels_first(layer, inputs, lambda x: interpolate(x, size, mode="bilinear"))


@rule("Resizing")
def _resizing(layer: Use, inputs: Node) -> Node:
    layer.ignore("fill_mode fill_value")  # of pad_to_aspect_ratio, which is refused
    mode = {"nearest": "nearest-exact", "bilinear": "bilinear"}[layer["interpolation"]]
    size, antialias = (layer["height"], layer["width"]), bool(layer.get("antialias")) and mode == "bilinear"
    return with_channels_first(layer, inputs, lambda x: interpolate(x, size, mode=mode, antialias=antialias))


@rule("TimeDistributed", takes_integers=True)
def _time_distributed(layer: Use, inputs: Node) -> Masked:
    """The steps become further rows."""
    leading, mask, masks = inputs.shape[:2], layer.mask, layer.context.masks

    def joined(x: Node) -> Node:
        return reshape(x, (product(leading), *x.shape[2:]))

    def parted(x: Node) -> Node:
        return reshape(x, (*leading, *x.shape[1:]))

    rows, inner = joined(inputs), layer.layer.parts["layer"]
    if mask is not None and mask.ndim > 2:
        masks[rows] = joined(mask)
    (y,) = layer.context.apply(inner, inner.name, rows)
    if not layer.is_keras_2:
        return Masked(parted(y), mask if layer.release.sequence_layers_keep_masks else None)
    if y in masks:
        return Masked(parted(y), parted(masks[y]))
    return Masked(parted(y), mask if mask is None else mask.any(tuple(range(2, mask.ndim))))
