"""Ops that work on each element alone, with broadcasting.

A gradient rule gets the upstream gradient `g`, the op's own output `y`, and its inputs. It may return a
broadcast shape: the backward pass sums that down to the input's shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError
from fwdgraph.ir.arrays import BOOL, FLOAT32, FLOAT64, Array, DType, as_dtype
from fwdgraph.ir.node import OPS, Kind, Node, Op
from fwdgraph.ir.sizes import broadcast
from fwdgraph.ops.define import (
    Gradient,
    OpFunction,
    apply,
    composite,
    node_of,
    primitive,
    register,
    traceable,
)
from fwdgraph.ops.leaves import CONSTANT


def _cast(x: Array, dtype: DType) -> Any:
    if x.dtype.kind == "f" and dtype.kind in "iu":  # NumPy leaves NaN and overflow to the processor
        limits = np.iinfo(dtype)
        low, high = dtype.type(limits.min), dtype.type(limits.max)
        return np.select([x <= float(low), x >= float(high), x == x], [low, high, x.astype(dtype)], 0)
    return x.astype(dtype)


@primitive(Kind.ELEMENTWISE, _cast, lambda g, y, x, dtype: g)
def cast(x: Node, dtype: Any) -> Node:
    """`x` in another dtype. A float becomes an integer by truncation, saturating, with NaN as 0."""
    return node_of("cast", [x], x.shape, as_dtype(dtype), dtype=as_dtype(dtype))


def to_dtype(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else cast(x, dtype)


def promoted(nodes: Sequence[Node], rule: Callable[[DType], DType] = lambda dtype: dtype) -> list[Node]:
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


def _unary(name: str, compute: Any, gradient: Gradient, rule: Callable[[DType], DType]) -> OpFunction:
    def build(x: Node) -> Node:
        return node_of(name, promoted([x], rule), x.shape, rule(x.dtype))

    return _elementwise(name, build, compute, gradient, 1)


def _binary(
    name: str,
    compute: Any,
    gradient: Gradient | None,
    rule: Callable[[DType], DType] = lambda dtype: dtype,
    result: DType | None = None,
) -> OpFunction:
    def build(a: Node, b: Node) -> Node:
        a, b = promoted([a, b], rule)
        return node_of(name, [a, b], broadcast(a.shape, b.shape), a.dtype if result is None else result)

    return _elementwise(name, build, compute, gradient, 2)


def _elementwise(name: str, build: Any, compute: Any, gradient: Gradient | None, operands: int) -> OpFunction:
    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"`{name}` of each element, as in NumPy and SciPy."
    return register(Op(name, Kind.ELEMENTWISE, compute, gradient), build, operands)


def _special(name: str) -> Callable[[Array], Any]:
    def compute(x: Array) -> Any:
        import scipy.special  # slow to import, and few graphs need it

        return getattr(scipy.special, name)(x)

    return compute


def _where_gradient(g: Node, y: Node, condition: Node, a: Node, b: Node) -> tuple[None, Node, Node]:
    return None, where(condition, g, 0), where(condition, 0, g)


@primitive(Kind.ELEMENTWISE, np.where, _where_gradient, operands=3)
def where(condition: Node, a: Node, b: Node) -> Node:
    """`a` where the boolean `condition` holds, and `b` elsewhere."""
    if condition.dtype != BOOL:
        raise DTypeError("the condition must be boolean, such as x > 0")
    a, b = promoted([a, b])
    return node_of("where", [condition, a, b], broadcast(condition.shape, a.shape, b.shape), a.dtype)


def _share(g: Node, wins: Node, ties: Node) -> Node:
    return where(wins, g, where(ties, g * 0.5, 0))


def _maximum_gradient(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    return _share(g, a > b, equal(a, b)), _share(g, b > a, equal(a, b))


def _power_gradient(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    # x ** 0 and 0 ** y are flat, where the general formulas give 0 * inf.
    if b.operation is CONSTANT:
        lowered: Any = np.where(b.attrs["value"] == 0, 0, b.attrs["value"] - 1)
    else:
        lowered = where(equal(a, 0) * equal(b, 0), 0, b - 1)
    return g * b * a**lowered, g * y * log(where(equal(a, 0), 1, a))


def _bell(x: Node) -> Node:
    return exp(-(x * x)) * (2 / math.sqrt(math.pi))


add = _binary("add", np.add, lambda g, y, a, b: (g, g))
subtract = _binary("subtract", np.subtract, lambda g, y, a, b: (g, -g), _numeric)
multiply = _binary("multiply", np.multiply, lambda g, y, a, b: (g * b, g * a))
divide = _binary("divide", np.divide, lambda g, y, a, b: (g / b, -g * y / b), float_or_double)
power = _binary("power", np.power, _power_gradient, _numeric)
maximum = _binary("maximum", np.maximum, _maximum_gradient)
minimum = _binary("minimum", np.minimum, lambda g, y, a, b: _maximum_gradient(g, y, b, a))
floor_divide = _binary("floor_divide", np.floor_divide, None, _integer)
less = _binary("less", np.less, None, result=BOOL)
less_equal = _binary("less_equal", np.less_equal, None, result=BOOL)
equal = _binary("equal", np.equal, None, result=BOOL)

negative = _unary("negative", np.negative, lambda g, y, x: -g, _numeric)
abs = _unary("abs", np.abs, lambda g, y, x: where(x > 0, g, where(x < 0, -g, 0)), lambda dtype: dtype)
floor = _unary("floor", np.floor, lambda g, y, x: None, _floating)
rint = _unary("rint", np.rint, lambda g, y, x: None, _floating)
exp = _unary("exp", np.exp, lambda g, y, x: g * y, _floating)
expm1 = _unary("expm1", np.expm1, lambda g, y, x: g * exp(x), _floating)
log = _unary("log", np.log, lambda g, y, x: g / x, _floating)
log1p = _unary("log1p", np.log1p, lambda g, y, x: g / (1 + x), _floating)
sqrt = _unary("sqrt", np.sqrt, lambda g, y, x: g / (2 * y), _floating)
sin = _unary("sin", np.sin, lambda g, y, x: g * cos(x), _floating)
cos: OpFunction = _unary("cos", np.cos, lambda g, y, x: -g * sin(x), _floating)
tanh = _unary("tanh", np.tanh, lambda g, y, x: g * (1 - y * y), _floating)
erf = _unary("erf", _special("erf"), lambda g, y, x: g * _bell(x), _floating)
erfc = _unary("erfc", _special("erfc"), lambda g, y, x: -g * _bell(x), _floating)


@composite(operands=2)
def greater(a: Node, b: Node) -> Node:
    """`a > b` for each element."""
    return less(b, a)


@composite(operands=2)
def greater_equal(a: Node, b: Node) -> Node:
    """`a >= b` for each element."""
    return less_equal(b, a)


@composite(operands=2)
def not_equal(a: Node, b: Node) -> Node:
    """`a != b` for each element."""
    return equal(equal(a, b), False)


@composite(lambda g, y, x: None)
def stop_gradient(x: Node) -> Node:
    """`x` itself, which no gradient passes through."""
    return x


@composite(operands=2)
def gradient(value: Node, of: Node) -> Node:
    """`value`, as a gradient of `of`. Its graph then takes the inputs that `of` does, used or not."""
    return value


def _clip_gradient(g: Node, y: Node, x: Node, *bounds: Node) -> list[Node]:
    # The gradient goes to the first operand that the result came from, so at a bound it goes to x.
    shares = []
    for operand in (x, *bounds):
        chosen = equal(y, operand)
        shares.append(where(chosen, g, 0))
        g = where(chosen, 0, g)
    return shares


OPS["clip"] = Op("clip", Kind.COMPOSITE, None, _clip_gradient)


@traceable
def clip(x: Any, min: Any = None, max: Any = None, *, name: str | None = None) -> Node:
    """`x` held between two bounds, either of which may be None."""
    limits = [(limit, bound) for limit, bound in ((maximum, min), (minimum, max)) if bound is not None]

    def build(value: Node, *bounds: Node) -> Node:
        for (limit, _), bound in zip(limits, bounds):
            value = limit(value, bound)
        return value

    return apply(OPS["clip"], build, [x, *(bound for _, bound in limits)], name)
