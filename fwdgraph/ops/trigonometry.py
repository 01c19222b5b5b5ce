"""Inverse trigonometry. Each function is the angle of a point, so `atan2` has the only series."""

import math

from fwdgraph.ir.arrays import FLOAT32
from fwdgraph.ir.node import Node
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import equal, maximum, minimum, promoted, sqrt, to_float, where

__all__ = ["acos", "asin", "atan", "atan2"]


def _atan2_gradient(g: Node, angle: Node, y: Node, x: Node) -> tuple[Node, Node]:
    y, x = promoted([y, x, angle])[:2]
    squared = x * x + y * y
    squared = where(equal(squared, 0), 1, squared)  # the origin gets no slope, as in PyTorch
    return g * (x / squared), -g * (y / squared)


@composite(_atan2_gradient)
def atan2(y: Operand, x: Operand, *, name: str | None = None) -> Node:
    """The angle of the point (x, y), from -pi to pi."""
    y, x = map(to_float, promoted([y, x]))
    low, high = minimum(abs(y), abs(x)), maximum(abs(y), abs(x))
    slope = where(equal(high, 0), 0, where(equal(low, high), 1, low / high))  # not 0 / 0 or inf / inf
    angle = _atan_up_to_one(slope)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = where(_has_minus(x), math.pi - angle, angle)
    return where(_has_minus(y), -angle, angle)


def _has_minus(x: Node) -> Node:
    return x + 1 / x < 0  # -0.0 too


def _atan_up_to_one(x: Node) -> Node:
    """Taylor's series, around 0 or around 1, whichever angle is nearer."""
    turned = x > math.tan(math.pi / 8)
    t = where(turned, (x - 1) / (x + 1), x)
    square, terms = t * t, 9 if x.dtype == FLOAT32 else 20
    tail = square / (2 * terms + 1)
    for n in range(terms - 1, 0, -1):
        tail = square * (1 / (2 * n + 1) - tail)
    angle = t - t * tail
    return where(turned, angle + math.pi / 4, angle)


@composite(lambda g, y, x: g / (1 + x * x))
def atan(x: Operand, *, name: str | None = None) -> Node:
    """The angle whose tangent is `x`, from -pi/2 to pi/2."""
    return atan2(to_float(x), 1)


def _other_side(x: Node) -> Node:
    return sqrt((1 - x) * (1 + x))  # 1 - x * x would cancel near 1


@composite(lambda g, y, x: g / _other_side(x))
def asin(x: Operand, *, name: str | None = None) -> Node:
    """The angle whose sine is `x`, from -pi/2 to pi/2."""
    return atan2(x, _other_side(to_float(x)))


@composite(lambda g, y, x: -g / _other_side(x))
def acos(x: Operand, *, name: str | None = None) -> Node:
    """The angle whose cosine is `x`, from 0 to pi."""
    return atan2(_other_side(to_float(x)), x)
