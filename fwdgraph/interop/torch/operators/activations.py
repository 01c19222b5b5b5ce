"""Activations. Where one has a kink, the side that the gradient takes is PyTorch's."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fwdgraph.interop.torch.table import rules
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


def _along(function: Callable[[Node, int], Node], x: Node, axis: int, *_: Any) -> Node:
    if 0 in x.shape:
        return x
    return function(x, axis) if x.ndim else function(x[None], 0)[0]


_SOFTMAXES: dict[str, Any] = {
    "softmax.int _softmax": softmax,
    "log_softmax.int _log_softmax": log_softmax,
    "_safe_softmax": softmax_or_zeros,
}
rules({names: partial(_along, function) for names, function in _SOFTMAXES.items()}, promotes=True)
