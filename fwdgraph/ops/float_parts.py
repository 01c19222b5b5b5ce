"""The fraction and the exponent of a float, and its neighbours, worked out without its bits."""

import math

import numpy as np

from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ops.elementwise import cast, equal, floor, log, maximum, stop_gradient, where
from fwdgraph.ops.indexing import take


def _power_of_two(exponent: Node, like: Node) -> Node:
    """Exactly, from a table that reaches from the smallest subnormal to the largest power."""
    info = np.finfo(like.dtype)
    least = info.minexp - info.nmant
    return take(np.ldexp(like.dtype.type(1), np.arange(least, info.maxexp)), maximum(exponent - least, 0))


def float_parts(x: Node) -> tuple[Node, Node]:
    """As `np.frexp`: a fraction from 0.5 up to 1 in size, and an exponent."""
    is_plain = (abs(x) > 0) * (abs(x) < math.inf)
    size = stop_gradient(where(is_plain, abs(x), 1))
    exponent = cast(floor(log(size) / math.log(2) - 0.5), INT64)  # right, or one too low
    exponent = maximum(exponent, np.finfo(x.dtype).minexp - np.finfo(x.dtype).nmant)
    exponent = exponent + cast(size / _power_of_two(exponent, x) >= 2, INT64)
    return where(is_plain, x / _power_of_two(exponent, x) / 2, x), where(is_plain, exponent + 1, 0)


def next_float(x: Node, towards: Node) -> Node:
    """As `np.nextafter`."""
    info, rises = np.finfo(x.dtype), x < towards
    fraction, exponent = float_parts(x)
    is_finer = equal(fraction, where(rises, -0.5, 0.5))  # below a power of two, floats lie twice as close
    exponent = where(equal(x, 0), info.minexp, exponent - cast(is_finer, INT64))
    gap = _power_of_two(exponent - info.nmant - 1, x)
    moved = where(abs(x) > info.max, where(rises, info.min, info.max), where(rises, x + gap, x - gap))
    return where(rises + (x > towards), moved, where(equal(x, towards), towards, x + towards))
