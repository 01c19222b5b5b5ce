"""The activations that importers meet, and that are no ops of their own."""

from fwdgraph.ir.node import Node
from fwdgraph.ops.activations import elu, silu, softplus
from fwdgraph.ops.core import sigmoid
from fwdgraph.ops.elementwise import cast, clip, equal, expm1, tanh, where
from fwdgraph.ops.gathering import positions
from fwdgraph.ops.reductions import argmax


def celu(x: Node, alpha: float) -> Node:
    return where(x > 0, x, expm1(where(x > 0, 0, x) / alpha) * alpha)


def selu(x: Node, alpha: float, scale: float) -> Node:
    return elu(x, alpha) * scale


def prelu(x: Node, slope: Node) -> Node:
    return where(x > 0, x, x * slope)


def thresholded_relu(x: Node, threshold: float) -> Node:
    return where(x > threshold, x, 0)


def shrink(x: Node, threshold: float, amount: float) -> Node:
    """0 within `threshold` of 0. Any other element moves towards 0 by `amount`."""
    return where(x < -threshold, x + amount, where(x > threshold, x - amount, 0))


def hard_sigmoid(x: Node, slope: float, offset: float) -> Node:
    return clip(x * slope + offset, 0, 1)


def hard_swish(x: Node) -> Node:
    return x * clip(x / 6 + 0.5, 0, 1)


def swish(x: Node, beta: float) -> Node:
    return silu(x) if beta == 1 else x * sigmoid(x * beta)


def mish(x: Node) -> Node:
    return x * tanh(softplus(x))


def softsign(x: Node) -> Node:
    return x / (1 + abs(x))


def soft_cap(x: Node, cap: float) -> Node:
    """About `x` near 0, and never beyond `cap`."""
    return tanh(x / cap) * cap


def hardmax(x: Node, axis: int) -> Node:
    """1 at the first largest element along `axis`, and 0 elsewhere."""
    return cast(equal(argmax(x, axis, True), positions(x.shape, axis)), x.dtype)


def hard_tanh(x: Node, low: float, high: float) -> Node:
    """As `clip`, but no gradient passes at a bound."""
    return where(x <= low, low, where(x >= high, high, x))


def linear_softplus(x: Node, beta: float, threshold: float) -> Node:
    """`softplus(beta * x) / beta`, which is `x` itself where `beta * x` exceeds `threshold`."""
    return where(x * beta > threshold, x, softplus(x * beta) / beta)
