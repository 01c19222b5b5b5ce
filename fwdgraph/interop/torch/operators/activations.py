"""Activations. Where one has a kink, the side that the gradient takes is PyTorch's."""

from __future__ import annotations

from typing import Any

from fwdgraph.interop.torch.table import rule, rules
from fwdgraph.ir.node import Node
from fwdgraph.ops import activation_formulas as formulas
from fwdgraph.ops.activations import elu, gelu, leaky_relu, log_softmax, relu, silu, softplus
from fwdgraph.ops.core import sigmoid, softmax
from fwdgraph.ops.layers.attention import softmax_or_zeros
from fwdgraph.ops.ndarray.ufuncs import UFUNCS


def _softplus(x: Node, beta: float, threshold: float) -> Node:
    if beta == 1 and threshold >= 20 and x.dtype.itemsize == 4:  # from there on it is x to the last digit
        return softplus(x)
    return formulas.linear_softplus(x, beta, threshold)


def _elu(x: Node, alpha: float, scale: float, input_scale: float) -> Any:
    if input_scale != 1:
        return NotImplemented
    return elu(x, alpha) if scale == 1 else formulas.selu(x, alpha, scale)


rules(
    {
        "relu": relu,
        "sigmoid": sigmoid,
        "silu": silu,
        "gelu": gelu,
        "leaky_relu": leaky_relu,
        "elu": _elu,
        "celu": formulas.celu,
        "mish": formulas.mish,
        "softplus": _softplus,
        "log_sigmoid": UFUNCS["log_expit"],
        "log_sigmoid_forward": lambda x: [UFUNCS["log_expit"](x), None],
        "hardtanh": formulas.hard_tanh,
        "relu6": lambda x: formulas.hard_tanh(x, 0, 6),
        "hardsigmoid": lambda x: formulas.hard_tanh(x + 3, 0, 6) / 6,
        "hardswish": lambda x: x * formulas.hard_tanh(x + 3, 0, 6) / 6,
    },
    promotes=True,
)


@rule("softmax.int", "_softmax", promotes=True)
def probabilities(x: Node, axis: int, *_: Any) -> Node:
    if 0 in x.shape:
        return x
    return softmax(x, axis) if x.ndim else softmax(x[None])[0]


@rule("log_softmax.int", "_log_softmax", promotes=True)
def log_probabilities(x: Node, axis: int, *_: Any) -> Node:
    if 0 in x.shape:
        return x
    return log_softmax(x, axis) if x.ndim else log_softmax(x[None])[0]


@rule("_safe_softmax", promotes=True)
def safe_probabilities(x: Node, axis: int, *_: Any) -> Any:
    return softmax_or_zeros(x) if axis in (-1, x.ndim - 1) and x.ndim and 0 not in x.shape else NotImplemented
