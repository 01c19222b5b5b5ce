"""Activations, by name and as layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fwdgraph.errors import ModelError
from fwdgraph.interop.keras.description import Layer
from fwdgraph.interop.keras.rules import Use, rule
from fwdgraph.ir.node import Node
from fwdgraph.ops import activation_formulas as formulas
from fwdgraph.ops.activations import elu, gelu, leaky_relu, log_softmax, relu, silu, softplus
from fwdgraph.ops.core import sigmoid, softmax
from fwdgraph.ops.elementwise import clip, exp, tanh, where
from fwdgraph.ops.reduction_formulas import log_sum_exp

_HIDDEN = -1e9  # Keras's score for what is masked


def _capped_relu(x: Node, cap: float) -> Node:
    return where(x >= cap, cap, relu(x))


ACTIVATIONS: dict[str, Callable[..., Node]] = {
    "linear": lambda x: x,
    "relu": relu,
    "relu6": partial(_capped_relu, cap=6),
    "leaky_relu": partial(leaky_relu, negative_slope=0.2),
    "elu": elu,
    "celu": partial(formulas.celu, alpha=1.0),
    "selu": partial(formulas.selu, alpha=1.6732632423543772, scale=1.0507009873554805),
    "gelu": gelu,
    "silu": silu,
    "swish": silu,
    "mish": formulas.mish,
    "sigmoid": sigmoid,
    "log_sigmoid": lambda x: -softplus(-x),
    "tanh": tanh,
    "hard_sigmoid": partial(formulas.hard_sigmoid, slope=1 / 6, offset=0.5),
    "hard_silu": formulas.hard_swish,
    "hard_swish": formulas.hard_swish,
    "hard_tanh": lambda x: clip(x, -1, 1),
    "softplus": softplus,
    "softsign": formulas.softsign,
    "exponential": exp,
    "softmax": softmax,
    "log_softmax": log_softmax,
}


def activation(layer: Use, option: str = "activation") -> Callable[[Node], Node]:
    name = layer[option] or "linear"
    if isinstance(name, dict) and name.get("module") in ("keras.activations", "keras.ops"):
        if (name["module"], name["config"]) == ("keras.ops", "gelu"):
            return partial(gelu, approximate="tanh")
        name = name["config"]
    if isinstance(name, dict) and name["class_name"] in ("ReLU", "LeakyReLU", "ELU", "Softmax"):
        inner = Layer(name["class_name"], option, name["config"], layer.release)
        return lambda x: layer.context.apply(inner, option, x)[0]
    if name == "hard_sigmoid" and layer.is_keras_2:
        return partial(formulas.hard_sigmoid, slope=0.2, offset=0.5)
    if not isinstance(name, str) or name not in ACTIVATIONS:
        if isinstance(name, dict):
            name = name["config"] if isinstance(name["config"], str) else name["class_name"]
        raise ModelError(f"the {option} {name!r} is custom, or else is not one of {[*ACTIVATIONS]}")
    return ACTIVATIONS[name]


@rule("Activation", keeps_mask=True)
def _activation(layer: Use, inputs: Node) -> Node:
    return activation(layer)(inputs)


@rule("ReLU", keeps_mask=True)
def _relu(layer: Use, inputs: Node) -> Node:
    cap, slope, threshold = layer["max_value"], layer.get("negative_slope", 0), layer.get("threshold", 0)
    y = formulas.thresholded_relu(inputs, float(threshold)) if threshold else inputs
    y = relu(y) if cap is None else _capped_relu(y, float(cap))
    return y - relu(float(threshold) - inputs) * float(slope) if slope else y


@rule("LeakyReLU", keeps_mask=True)
def _leaky_relu(layer: Use, inputs: Node) -> Node:
    return leaky_relu(inputs, layer["alpha" if layer.is_keras_2 else "negative_slope"])


@rule("ELU", keeps_mask=True)
def _elu(layer: Use, inputs: Node) -> Node:
    return elu(inputs, layer["alpha"])


@rule("ThresholdedReLU", keeps_mask=True)
def _thresholded_relu(layer: Use, inputs: Node) -> Node:
    return formulas.thresholded_relu(inputs, float(layer["theta"]))


@rule("PReLU", "alpha", keeps_mask=True)
def _prelu(layer: Use, inputs: Node) -> Node:
    shared = layer["shared_axes"] or ()
    shape = tuple(1 if axis in shared else size for axis, size in enumerate(inputs.shape[1:], 1))
    return formulas.prelu(inputs, layer.weight("alpha", shape))


@rule("Softmax", keeps_mask=True)
def _softmax(layer: Use, inputs: Node) -> Node:
    layer.ignore("robust_masking")
    return masked_softmax(
        layer, inputs, layer.mask, layer["axis"], zeroes=layer.release.softmax_zeroes_masked
    )


def masked_softmax(layer: Use, scores: Node, mask: Node | None, axis: Any = -1, *, zeroes: bool) -> Node:
    """A row that is masked throughout has equal shares, unless Keras then `zeroes` what is masked."""
    if mask is not None:
        scores = where(mask, scores, scores + _HIDDEN if layer.release.softmax_adds_mask else _HIDDEN)
    axes = tuple(each % scores.ndim - scores.ndim for each in (axis if isinstance(axis, list) else [axis]))
    shares = softmax(scores, *axes) if len(axes) == 1 else exp(scores - log_sum_exp(scores, axes, True))
    return where(mask, shares, 0) if zeroes and mask is not None else shares
