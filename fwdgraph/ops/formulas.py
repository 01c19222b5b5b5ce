"""The elementwise functions that importers and NumPy have, and that are no ops of their own."""

import math
from typing import Any

from fwdgraph.ir.arrays import BOOL
from fwdgraph.ir.node import Node
from fwdgraph.ops import elementwise
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.elementwise import (
    cast,
    cos,
    equal,
    erfc,
    exp,
    expm1,
    floor,
    floor_divide,
    log,
    log1p,
    maximum,
    minimum,
    not_equal,
    promoted,
    sin,
    sqrt,
    to_dtype,
    to_float,
    where,
)
from fwdgraph.ops.movement import full_like

_HUGE = 2.0**60  # from here on, 1 is lost beside a number, and yet its square does not overflow


def truth(x: Any) -> Node:
    (node,) = as_nodes([x])
    return to_dtype(node, BOOL)


def logical_and(a: Any, b: Any) -> Node:
    return truth(a) * truth(b)


def logical_or(a: Any, b: Any) -> Node:
    return truth(a) + truth(b)


def logical_xor(a: Any, b: Any) -> Node:
    return not_equal(truth(a), truth(b))


def logical_not(x: Any) -> Node:
    return equal(x, False)


def is_nan(x: Node) -> Node:
    return logical_not(equal(x, x))


def sign(x: Node) -> Node:
    return where(is_nan(x), x, cast(x > 0, x.dtype) - cast(x < 0, x.dtype))


def ceil(x: Node) -> Node:
    return -floor(-x)


def tan(x: Node) -> Node:
    return sin(x) / cos(x)


def _lowered(x: Node) -> tuple[Node, Node]:
    """What to take off an exponent, and the factor that makes up for it: exp overflows before cosh does."""
    is_large = abs(x) > 64
    return cast(is_large, x.dtype), where(is_large, x.dtype.type(math.e / 2), 0.5)


def sinh(x: Node) -> Node:
    less, factor = _lowered(x := to_float(x))
    return (expm1(x - less) - expm1(-x - less)) * factor


def cosh(x: Node) -> Node:
    less, factor = _lowered(x := to_float(x))
    return (exp(x - less) + exp(-x - less)) * factor


def asinh(x: Node) -> Node:
    x = to_float(x)
    side = where(x < 0, full_like(x, -1), 1)  # the formula is accurate for x >= 0, and the function is odd
    held, excess = minimum(side * x, _HUGE), maximum(side * x, _HUGE) / _HUGE
    return side * (log1p(held + held * (held / (1 + sqrt(1 + held * held)))) + log(excess))


def acosh(x: Node) -> Node:
    held = minimum(x := to_float(x), _HUGE)
    return log(x) + log1p(sqrt((held - 1) / held * ((held + 1) / held)))


def atanh(x: Node) -> Node:
    x = to_float(x)
    return (log1p(x) - log1p(-x)) * 0.5


def normal_quantile(p: Node) -> Node:
    """The value below which a standard normal variable has the probability `p`, for 0 < p < 1."""
    tail = where(p < 0.5, p, 1 - p)
    t = sqrt(-2 * log(tail))
    z = (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t)) - t  # Hastings's estimate, good to 3e-3
    for _ in range(2):  # each of Halley's steps triples the digits
        step = (0.5 * erfc(z * -math.sqrt(0.5)) - tail) * math.sqrt(2 * math.pi) * exp(0.5 * z * z)
        z = z - step / (1 + 0.5 * z * step)
    return where(p < 0.5, z, -z)


def truncated_divide(a: Node, b: Node) -> Node:
    """The quotient of integers, rounded towards 0."""
    floored = floor_divide(a, b)
    return where(where(equal(floored * b, a), False, floored < 0), floored + 1, floored)


def fmod(a: Node, b: Node) -> Node:
    """What is left of a division, with the sign of `a`."""
    a, b = promoted([a, b])
    return elementwise.fmod(a, b) if a.dtype.kind == "f" else a - b * truncated_divide(a, b)


def remainder(a: Node, b: Node) -> Node:
    """What is left of a division, with the sign of `b`."""
    a, b = promoted([a, b])
    if a.dtype.kind != "f":
        return a - b * floor_divide(a, b)
    rest = elementwise.fmod(a, b)
    signs_differ = where(abs(rest) > 0, equal(a < 0, b > 0), False)
    return where(signs_differ, rest + b, rest)
