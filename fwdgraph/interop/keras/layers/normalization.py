"""Normalisation and rescaling. Keras names the axes, where the ops have them in fixed places."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fwdgraph.interop.keras.rules import Masked, Use, rule
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, from_end
from fwdgraph.ops.elementwise import maximum, sqrt
from fwdgraph.ops.layers import batch_norm, group_norm, layer_norm, rms_norm
from fwdgraph.ops.layers.normalization import moments
from fwdgraph.ops.leaves import constant
from fwdgraph.ops.movement import to_shape, transpose
from fwdgraph.ops.reductions import sum


def _axes(layer: Use, x: Node) -> list[int]:
    axis = layer["axis"]
    listed = [] if axis is None else axis if isinstance(axis, list) else [axis]
    return sorted(from_end(each, x.ndim) + x.ndim for each in listed)


def _moved(x: Node, axes: list[int], start: int) -> tuple[Node, Shape, Callable[[Node], Node]]:
    """`x` with these axes from `start` on, their sizes, and a function that moves them back."""
    order = [axis for axis in range(x.ndim) if axis not in axes]
    order[start:start] = axes
    sizes = tuple(x.shape[axis] for axis in axes)
    if order == sorted(order):
        return x, sizes, lambda y: y
    return transpose(x, order), sizes, lambda y: transpose(y, np.argsort(order))


@rule(
    "BatchNormalization",
    "gamma?scale beta?center moving_mean moving_variance "
    "moving_stddev?renorm renorm_mean?renorm renorm_stddev?renorm",
    keeps_mask=True,
)
def _batch_normalization(layer: Use, inputs: Node) -> Node:
    layer.ignore("momentum synchronized renorm_clipping renorm_momentum")
    x, sizes, back = _moved(inputs, _axes(layer, inputs), 1)
    weights = [
        layer.optional_weight(name, sizes) for name in ("moving_mean", "moving_variance", "gamma", "beta")
    ]
    return back(batch_norm(x, *weights, eps=layer["epsilon"]))


@rule("GroupNormalization", "gamma?scale beta?center", keeps_mask=True)
def _group_normalization(layer: Use, inputs: Node) -> Node:
    if layer.is_keras_2 and layer.mask is not None:
        raise ValueError("masks in the GroupNormalization of Keras 2 are not supported")
    x, sizes, back = _moved(inputs, _axes(layer, inputs), 1)
    groups: Any = sizes[0] if layer["groups"] == -1 else layer["groups"]
    gamma, beta = (layer.optional_weight(name, sizes) for name in ("gamma", "beta"))
    return back(group_norm(x, groups, gamma, beta, layer["epsilon"]))


@rule(
    "LayerNormalization",
    "gamma?scale&!rms_scaling gamma?rms_scaling beta?center&!rms_scaling",
    keeps_mask=True,
)
def _layer_normalization(layer: Use, inputs: Node) -> Node:
    x, sizes, back = _moved(inputs, _axes(layer, inputs), inputs.ndim)
    gamma, beta = (layer.optional_weight(name, sizes) for name in ("gamma", "beta"))
    if layer.get("rms_scaling"):  # despite its name, it divides by the deviation
        variance = moments(x, range(-len(sizes), 0))[2]
        return back(x / sqrt(variance + float(layer["epsilon"])) * gamma)
    return back(layer_norm(x, sizes, gamma, beta, layer["epsilon"]))


@rule("RMSNormalization", "scale")
def _rms_normalization(layer: Use, inputs: Node) -> Node:
    x, sizes, back = _moved(inputs, _axes(layer, inputs), inputs.ndim)
    return back(rms_norm(x, sizes, layer.weight("scale", sizes), layer["epsilon"]))


def unit_length(x: Node, axes: Any, smallest: float) -> Node:
    return x / sqrt(maximum(sum(x * x, axes, True), smallest**2))


@rule("UnitNormalization", keeps_mask=True)
def _unit_normalization(layer: Use, inputs: Node) -> Node:
    return unit_length(inputs, tuple(_axes(layer, inputs)), 1e-6 if layer.is_keras_2 else 1e-12)


@rule("Normalization", "mean?!mean variance?!mean count?!mean")
def _normalization(layer: Use, inputs: Node) -> Masked:
    axes = _axes(layer, inputs)
    sizes: Any = tuple(inputs.shape[axis] for axis in axes)
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(inputs.shape))

    def statistic(name: str) -> Node:
        if layer.get(name) is None:
            return to_shape(layer.weight(name, sizes), shape)
        given = constant(np.asarray(layer[name], layer.dtype))
        return given if given.size == 1 else to_shape(given, shape)

    mean, deviation = statistic("mean"), maximum(sqrt(statistic("variance")), 1e-7)
    return _with_mask(
        layer, mean + inputs * deviation if layer.get("invert") else (inputs - mean) / deviation
    )


@rule("Rescaling")
def _rescaling(layer: Use, inputs: Node) -> Masked:
    scale, offset = (np.asarray(layer[name], layer.dtype) for name in ("scale", "offset"))
    return _with_mask(layer, inputs * scale + offset)


def _with_mask(layer: Use, x: Node) -> Masked:
    return Masked(x, None if layer.is_keras_2 else layer.mask)
