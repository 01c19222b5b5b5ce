"""Functions that several importers meet, and that are no ops of their own."""

from __future__ import annotations

from typing import Any

from fwdgraph.ir.node import Node
from fwdgraph.ops.elementwise import cos, equal, exp, expm1, floor, sin, sqrt, to_float, where
from fwdgraph.ops.reductions import sum


def logical_not(x: Any) -> Node:
    return equal(x, False)


def is_nan(x: Node) -> Node:
    return logical_not(equal(x, x))


def root(squares: Node) -> Node:
    """The square root of a sum of squares. As in PyTorch's norms and deviations, its gradient at 0 is 0."""
    return where(equal(squares, 0), 0, sqrt(where(equal(squares, 0), 1, squares)))


def length(x: Node, axis: Any, keepdims: bool) -> Node:
    """The Euclidean norm."""
    return root(to_float(sum(x * x, axis, keepdims)))


def ceil(x: Node) -> Node:
    return -floor(-x)


def tan(x: Node) -> Node:
    return sin(x) / cos(x)


def sinh(x: Node) -> Node:
    x = to_float(x)
    return (expm1(x) - expm1(-x)) * 0.5


def cosh(x: Node) -> Node:
    x = to_float(x)
    return (exp(x) + exp(-x)) * 0.5
