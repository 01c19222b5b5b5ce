"""Activations beyond the core's sigmoid and softmax. Each keeps its relative accuracy in the tails."""

import math

from fwdgraph.errors import GraphError
from fwdgraph.ir.node import Node
from fwdgraph.ops.core import sigmoid
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import abs, erfc, exp, expm1, log, log1p, maximum, to_float, where
from fwdgraph.ops.reductions import max, sum

__all__ = ["elu", "gelu", "identity", "leaky_relu", "log_softmax", "relu", "silu", "softplus"]


@composite()
def identity(x: Operand, *, name: str | None = None) -> Node:
    """`x` itself: a way to give a value a name."""
    return x


@composite(lambda g, y, x: where(y <= 0, 0, g))
def relu(x: Operand, *, name: str | None = None) -> Node:
    """`x` where it is positive, else 0."""
    return maximum(x, 0)


@composite()
def leaky_relu(x: Operand, negative_slope: float = 0.01, *, name: str | None = None) -> Node:
    """`x` where it is positive, else `negative_slope * x`."""
    x = to_float(x)
    return where(x > 0, x, x * float(negative_slope))


@composite()
def elu(x: Operand, alpha: float = 1.0, *, name: str | None = None) -> Node:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    x = to_float(x)
    return where(x > 0, x, expm1(where(x > 0, 0, x)) * float(alpha))  # an unused inf would spoil the gradient


@composite()
def gelu(x: Operand, approximate: str = "none", *, name: str | None = None) -> Node:
    """`x` times the normal distribution function of `x`; `approximate="tanh"` is the usual estimate."""
    x = to_float(x)
    if approximate == "tanh":
        return x * sigmoid((x + 0.044715 * x * x * x) * math.sqrt(8 / math.pi))
    if approximate != "none":
        raise GraphError(f"approximate is 'none' or 'tanh', got {approximate!r}")
    return x * (erfc(x * -math.sqrt(0.5)) * 0.5)


@composite()
def silu(x: Operand, *, name: str | None = None) -> Node:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


@composite(lambda g, y, x: g * sigmoid(x))
def softplus(x: Operand, *, name: str | None = None) -> Node:
    """`log(1 + exp(x))`."""
    x = to_float(x)
    return maximum(x, 0) + log1p(exp(-abs(x)))


@composite(lambda g, y, x, axis: g - exp(y) * sum(g, axis, keepdims=True))
def log_softmax(x: Operand, axis: int = -1, *, name: str | None = None) -> Node:
    """`log(softmax(x))`, which stays finite where the probability itself would round to 0."""
    x = to_float(x)
    shifted = x - max(x, axis, keepdims=True)
    return shifted - log(sum(exp(shifted), axis, keepdims=True))
