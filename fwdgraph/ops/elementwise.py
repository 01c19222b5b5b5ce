"""Ops that work on each element alone, with broadcasting.

A gradient rule gets the upstream gradient `g`, the op's own output `y`, and its inputs. It may return a
broadcast shape: the backward pass sums that down to the input's shape.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError
from fwdgraph.ir.arrays import BOOL, FLOAT32, FLOAT64, Array, DType, as_dtype
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, Zeros
from fwdgraph.ir.shapes import broadcast
from fwdgraph.ops.define import Operand, composite, node_of, primitive
from fwdgraph.ops.leaves import CONSTANT
from fwdgraph.ops.size_checks import matched

_COSTLY = 20  # a series, or a division of integers


def _cast(x: Array, dtype: DType) -> Any:
    if x.dtype.kind == "f" and dtype.kind in "iu":  # NumPy leaves NaN and overflow to the processor
        limits = np.iinfo(dtype)
        low, high = dtype.type(limits.min), dtype.type(limits.max)
        return np.select([x <= float(low), x >= float(high), x == x], [low, high, x.astype(dtype)], 0)
    return x.astype(dtype)


@primitive(Kind.ELEMENTWISE, _cast, lambda g, y, x, dtype: g)
def cast(x: Operand, dtype: Any, *, name: str | None = None) -> Node:
    """`x` in another dtype. A float becomes an integer by truncation, saturating, with NaN as 0."""
    return node_of("cast", [x], x.shape, as_dtype(dtype), dtype=as_dtype(dtype))


def to_dtype(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else cast(x, dtype)


def _unchanged(dtype: DType) -> DType:
    return dtype


def promoted(nodes: Sequence[Node], rule: Callable[[DType], DType] = _unchanged) -> list[Node]:
    """The nodes in their common dtype."""
    dtype = rule(np.result_type(*(node.dtype for node in nodes)))
    return [to_dtype(node, dtype) for node in nodes]


def _floating(dtype: DType) -> DType:
    return np.result_type(dtype, FLOAT32)


def to_float(x: Node) -> Node:
    return to_dtype(x, _floating(x.dtype))


def float_or_double(dtype: DType) -> DType:
    """NumPy's rule for a quotient or a mean."""
    return dtype if dtype.kind == "f" else FLOAT64


def _numeric(dtype: DType) -> DType:
    if dtype == BOOL:
        raise DTypeError("expected numbers, not booleans; use fg.cast")
    return dtype


def _integer(dtype: DType) -> DType:
    if dtype.kind not in "iu":
        raise DTypeError("expected integers; use fg.floor(a / b)")
    return dtype


def _unary(op: str, x: Node, rule: Callable[[DType], DType]) -> Node:
    return node_of(op, promoted([x], rule), x.shape, rule(x.dtype))


def _binary(
    op: str, a: Node, b: Node, rule: Callable[[DType], DType] = _unchanged, result: DType | None = None
) -> Node:
    a, b = matched(promoted([a, b], rule))
    return node_of(op, [a, b], broadcast(a.shape, b.shape), a.dtype if result is None else result)


def _special(name: str) -> Callable[[Array], Any]:
    def compute(x: Array) -> Any:
        import scipy.special  # slow to import, and few graphs need it

        return getattr(scipy.special, name)(x)

    return compute


def _where_gradient(g: Node, y: Node, condition: Node, a: Node, b: Node) -> tuple[None, Node, Node]:
    return None, where(condition, g, 0), where(condition, 0, g)


@primitive(Kind.ELEMENTWISE, np.where, _where_gradient, zeros=Zeros.COMMON)
def where(condition: Operand, a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a` where the boolean `condition` holds, and `b` elsewhere."""
    if condition.dtype != BOOL:
        raise DTypeError("the condition must be boolean, such as x > 0")
    condition, a, b = matched([condition, *promoted([a, b])])
    return node_of("where", [condition, a, b], broadcast(condition.shape, a.shape, b.shape), a.dtype)


def _share(g: Node, wins: Node, ties: Node) -> Node:
    return where(wins, g, where(ties, g * 0.5, 0))


def _maximum_gradient(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    return _share(g, a > b, equal(a, b)), _share(g, b > a, equal(a, b))


def _power_gradient(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    # x ** 0 and 0 ** y are flat, where the general formulas give 0 * inf.
    if b.is_a(CONSTANT):
        lowered: Any = np.where(b.attrs["value"] == 0, 0, b.attrs["value"] - 1)
    else:
        lowered = where(equal(a, 0) * equal(b, 0), 0, b - 1)
    return g * b * a**lowered, g * y * log(where(equal(a, 0), 1, a))


def _fmod_gradient(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    return g, -g * rint((a - y) / b)


def _bell(x: Node) -> Node:
    return exp(-(x * x)) * (2 / math.sqrt(math.pi))


@primitive(Kind.ELEMENTWISE, np.add, lambda g, y, a, b: (g, g))
def add(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a + b`."""
    return _binary("add", a, b)


@primitive(Kind.ELEMENTWISE, np.subtract, lambda g, y, a, b: (g, -g))
def subtract(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a - b`."""
    return _binary("subtract", a, b, _numeric)


@primitive(Kind.ELEMENTWISE, np.multiply, lambda g, y, a, b: (g * b, g * a))
def multiply(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a * b`."""
    return _binary("multiply", a, b)


@primitive(Kind.ELEMENTWISE, np.divide, lambda g, y, a, b: (g / b, -g * y / b), cost=8)
def divide(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a / b`, which is a float even for integers."""
    return _binary("divide", a, b, float_or_double)


@primitive(Kind.ELEMENTWISE, np.floor_divide, None, cost=_COSTLY)
def floor_divide(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a // b` of integers. A divisor of 0 gives 0."""
    return _binary("floor_divide", a, b, _integer)


@primitive(Kind.ELEMENTWISE, np.fmod, _fmod_gradient, cost=_COSTLY)
def fmod(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """What is left of a division of floats, with the sign of `a`. It is exact, as no formula could be."""
    return _binary("fmod", a, b, _floating)


@primitive(
    Kind.ELEMENTWISE, np.power, _power_gradient, cost=_COSTLY, can_fail=lambda node: node.dtype.kind == "i"
)
def power(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a ** b`. A negative power of an integer is an error."""
    return _binary("power", a, b, _numeric)


@primitive(Kind.ELEMENTWISE, np.maximum, _maximum_gradient, zeros=Zeros.COMMON)
def maximum(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """The larger of each pair, or NaN if either is."""
    return _binary("maximum", a, b)


@primitive(
    Kind.ELEMENTWISE, np.minimum, lambda g, y, a, b: _maximum_gradient(g, y, b, a), zeros=Zeros.AS_IN_OPERAND
)
def minimum(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """The smaller of each pair, or NaN if either is."""
    return _binary("minimum", a, b)


@primitive(Kind.ELEMENTWISE, np.less, None)
def less(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a < b`."""
    return _binary("less", a, b, result=BOOL)


@primitive(Kind.ELEMENTWISE, np.less_equal, None)
def less_equal(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a <= b`."""
    return _binary("less_equal", a, b, result=BOOL)


@primitive(Kind.ELEMENTWISE, np.equal, None)
def equal(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a == b`."""
    return _binary("equal", a, b, result=BOOL)


@primitive(Kind.ELEMENTWISE, np.negative, lambda g, y, x: -g)
def negative(x: Operand, *, name: str | None = None) -> Node:
    """`-x`."""
    return _unary("negative", x, _numeric)


@primitive(Kind.ELEMENTWISE, np.abs, lambda g, y, x: where(x > 0, g, where(x < 0, -g, 0)))
def abs(x: Operand, *, name: str | None = None) -> Node:
    """`x` without its sign."""
    return _unary("abs", x, _unchanged)


@primitive(Kind.ELEMENTWISE, np.floor, lambda g, y, x: None)
def floor(x: Operand, *, name: str | None = None) -> Node:
    """The largest whole number that is not above `x`, as a float."""
    return _unary("floor", x, _floating)


@primitive(Kind.ELEMENTWISE, np.rint, lambda g, y, x: None)
def rint(x: Operand, *, name: str | None = None) -> Node:
    """The nearest whole number, as a float. A tie goes to the even one."""
    return _unary("rint", x, _floating)


@primitive(Kind.ELEMENTWISE, np.exp, lambda g, y, x: g * y, cost=_COSTLY)
def exp(x: Operand, *, name: str | None = None) -> Node:
    """`e ** x`."""
    return _unary("exp", x, _floating)


@primitive(Kind.ELEMENTWISE, np.expm1, lambda g, y, x: g * exp(x), cost=_COSTLY)
def expm1(x: Operand, *, name: str | None = None) -> Node:
    """`exp(x) - 1`, which keeps its accuracy near 0."""
    return _unary("expm1", x, _floating)


@primitive(Kind.ELEMENTWISE, np.log, lambda g, y, x: g / x, cost=_COSTLY)
def log(x: Operand, *, name: str | None = None) -> Node:
    """The natural logarithm."""
    return _unary("log", x, _floating)


@primitive(Kind.ELEMENTWISE, np.log1p, lambda g, y, x: g / (1 + x), cost=_COSTLY)
def log1p(x: Operand, *, name: str | None = None) -> Node:
    """`log(1 + x)`, which keeps its accuracy near 0."""
    return _unary("log1p", x, _floating)


@primitive(Kind.ELEMENTWISE, np.sqrt, lambda g, y, x: g / (2 * y), cost=8)
def sqrt(x: Operand, *, name: str | None = None) -> Node:
    """The square root."""
    return _unary("sqrt", x, _floating)


def _sin_gradient(g: Node, y: Node, x: Node) -> Node:
    return g * cos(x)


@primitive(Kind.ELEMENTWISE, np.sin, _sin_gradient, cost=_COSTLY)
def sin(x: Operand, *, name: str | None = None) -> Node:
    """The sine of an angle in radians."""
    return _unary("sin", x, _floating)


@primitive(Kind.ELEMENTWISE, np.cos, lambda g, y, x: -g * sin(x), cost=_COSTLY)
def cos(x: Operand, *, name: str | None = None) -> Node:
    """The cosine of an angle in radians."""
    return _unary("cos", x, _floating)


@primitive(Kind.ELEMENTWISE, np.tanh, lambda g, y, x: g * (1 - y * y), cost=_COSTLY)
def tanh(x: Operand, *, name: str | None = None) -> Node:
    """The hyperbolic tangent, which squashes each element to between -1 and 1."""
    return _unary("tanh", x, _floating)


@primitive(Kind.ELEMENTWISE, _special("erf"), lambda g, y, x: g * _bell(x), cost=_COSTLY)
def erf(x: Operand, *, name: str | None = None) -> Node:
    """The error function."""
    return _unary("erf", x, _floating)


@primitive(Kind.ELEMENTWISE, _special("erfc"), lambda g, y, x: -g * _bell(x), cost=_COSTLY)
def erfc(x: Operand, *, name: str | None = None) -> Node:
    """`1 - erf(x)`, which keeps its accuracy in the tail."""
    return _unary("erfc", x, _floating)


@composite()
def greater(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a > b` for each element."""
    return less(b, a)


@composite()
def greater_equal(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a >= b` for each element."""
    return less_equal(b, a)


@composite()
def not_equal(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a != b` for each element."""
    return equal(equal(a, b), False)


@composite(lambda g, y, x: None)
def stop_gradient(x: Operand, *, name: str | None = None) -> Node:
    """`x` itself, which no gradient passes through."""
    return x


@composite()
def gradient(value: Operand, of: Operand, *, name: str | None = None) -> Node:
    """`value`, as a gradient of `of`. Its graph then takes the inputs that `of` does, used or not."""
    return value


def _clip_gradient(g: Node, y: Node, x: Node, *bounds: Node, operands: Any) -> list[Node]:
    # The gradient goes to the first operand that the result came from, so at a bound it goes to x.
    shares = []
    for operand in (x, *bounds):
        chosen = equal(y, operand)
        shares.append(where(chosen, g, 0))
        g = where(chosen, 0, g)
    return shares


@composite(_clip_gradient)
def clip(
    x: Operand, min: Operand | None = None, max: Operand | None = None, *, name: str | None = None
) -> Node:
    """`x` held between two bounds, either of which may be None."""
    raised = x if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)
