"""The reductions that importers and NumPy have, and that are no ops of their own."""

import math
from typing import Any

from fwdgraph.ir.node import Node
from fwdgraph.ops.elementwise import equal, exp, log, sqrt, to_float, where
from fwdgraph.ops.formulas import is_nan, logical_not
from fwdgraph.ops.movement import broadcast_to, to_shape
from fwdgraph.ops.reductions import Axes, argmax, highest, lowest, max, min, reduced_shape, sum


def root(squares: Node) -> Node:
    """The square root of a sum of squares. As in PyTorch's norms and deviations, its gradient at 0 is 0."""
    return where(equal(squares, 0), 0, sqrt(where(equal(squares, 0), 1, squares)))


def vector_norm(x: Node, order: float, axis: Any, keepdims: bool) -> Node:
    if order == 2:
        return root(to_float(sum(x * x, axis, keepdims)))
    if order == 1:
        return sum(abs(x), axis, keepdims)
    return max(abs(x), axis, keepdims) if order == math.inf else lp_norm(x, order, axis, keepdims)


def lp_norm(x: Node, order: float, axis: Any, keepdims: bool) -> Node:
    """The general formula, for a finite order."""
    return sum(abs(x) ** order, axis, keepdims) ** (1 / order)


def opposite(x: Node) -> Node:
    """The elements with their order reversed, in any dtype. It is its own inverse."""
    return -x if x.dtype.kind == "f" else logical_not(x) if x.dtype.kind == "b" else -x - 1


def argmin(x: Node, axis: int | None, keepdims: bool) -> Node:
    return argmax(opposite(x), axis, keepdims)


def max_or_lowest(x: Node, axes: Axes, keepdims: bool) -> Node:
    """As `max`, but an empty axis is no error. Axes count from the end, here and below."""
    if any(x.shape[axis] == 0 for axis in axes):
        return broadcast_to(lowest(x.dtype), reduced_shape(x.shape, axes, keepdims))
    return max(x, axes, keepdims)


def min_or_highest(x: Node, axes: Axes, keepdims: bool) -> Node:
    if any(x.shape[axis] == 0 for axis in axes):
        return broadcast_to(highest(x.dtype), reduced_shape(x.shape, axes, keepdims))
    return min(x, axes, keepdims)


def log_sum_exp(x: Node, axes: Axes, keepdims: bool) -> Node:
    top = max_or_lowest(to_float(x), axes, True)
    shift = where(abs(top) < math.inf, top, 0)
    return to_shape(log(sum(exp(x - shift), axes, True)) + shift, reduced_shape(x.shape, axes, keepdims))


def any_norm(x: Node, order: float, axes: Axes, keepdims: bool) -> Node:
    """The norm of any order, even 0 or a negative one. As in PyTorch, no gradient passes at a 0."""
    if order in (1, 2):
        return vector_norm(x, order, axes, keepdims)
    if order == 0:
        return sum(x != 0, axes, keepdims)
    if abs(order) == math.inf:
        extreme = (max_or_lowest if order > 0 else min_or_highest)(
            where(is_nan(x), 0, abs(x)), axes, keepdims
        )
        return where(sum(is_nan(x), axes, keepdims) > 0, math.nan, extreme)
    powers = sum(_power_of_size(abs(x), order), axes, keepdims)
    return _power_of_size(powers, 1 / order)


def _power_of_size(size: Node, exponent: float) -> Node:
    return where(equal(size, 0), 0 if exponent > 0 else math.inf, where(equal(size, 0), 1, size) ** exponent)
