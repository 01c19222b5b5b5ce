"""Arithmetic, comparisons and logic."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from fwdgraph.interop.torch.table import Call, dtype_of, rule, rules
from fwdgraph.ir.node import Node
from fwdgraph.ops import elementwise, formulas
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.elementwise import clip, equal, floor, log, rint, sqrt, stop_gradient, to_dtype, where
from fwdgraph.ops.float_parts import float_parts, next_float
from fwdgraph.ops.formulas import ceil, is_nan, logical_not, truth
from fwdgraph.ops.ndarray.ufuncs import UFUNCS

_SAME_NAME = (
    "exp expm1 log log1p log2 log10 exp2 sqrt sin cos tan sinh cosh tanh erf erfc sign maximum minimum"
)
_INVERSES = "sin cos tan tan2 sinh cosh tanh"


def _scaled(x: Any, alpha: Any) -> Any:
    return x if not isinstance(alpha, Node) and alpha == 1 else x * alpha


def _on_nodes(function: Callable[..., Node]) -> Callable[..., Node]:
    return lambda *operands: function(*as_nodes(operands))


def _rounding(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    return lambda x: function(x) if x.dtype.kind == "f" else x


def _truncated(x: Node) -> Node:
    return where(x < 0, ceil(x), floor(x))


def _floor_divided(a: Node, b: Node) -> Node:
    if a.dtype.kind != "f":
        return elementwise.floor_divide(a, b)
    # 1 // 0.1 is 9, though 1 / 0.1 rounds to 10.
    exact = rint((a - formulas.remainder(a, b)) / b)
    return where(
        equal(b, 0), floor(a / b), where(equal(abs(b), math.inf), where(a * b < 0, -1, 0 * a), exact)
    )


rules({name: UFUNCS[name] for name in _SAME_NAME.split()}, promotes=True)
rules({f"a{name}": UFUNCS[f"arc{name}"] for name in _INVERSES.split()}, promotes=True)
rules(
    {
        "add": lambda a, b, alpha=1: elementwise.add(a, _scaled(b, alpha)),
        "sub": lambda a, b, alpha=1: elementwise.subtract(a, _scaled(b, alpha)),
        "rsub": lambda a, b, alpha=1: elementwise.subtract(b, _scaled(a, alpha)),
        "mul": elementwise.multiply,
        "neg": elementwise.negative,
        "abs": elementwise.abs,
        "reciprocal": lambda x: 1 / x,
        "rsqrt": lambda x: 1 / sqrt(x),
        "angle": lambda x: where(is_nan(x), stop_gradient(x), to_dtype(x < 0, x.dtype) * math.pi),
        "frexp": float_parts,
        "nextafter": next_float,
        "sgn": formulas.sign,
        "floor": _rounding(floor),
        "ceil": _rounding(ceil),
        "trunc": _rounding(_truncated),
        "round.default": _rounding(rint),
        "round.decimals": lambda x, decimals: rint(x * 10.0**decimals) / 10.0**decimals,
        "floor_divide": _on_nodes(_floor_divided),
        "remainder": _on_nodes(formulas.remainder),
        "fmod": _on_nodes(formulas.fmod),
        "logaddexp": UFUNCS["logaddexp"],
        "logaddexp2": lambda a, b: UFUNCS["logaddexp"](a * math.log(2), b * math.log(2)) / math.log(2),
        "clamp": clip,
        "clamp_min": lambda x, low: clip(x, low, None),
        "clamp_max": lambda x, high: clip(x, None, high),
        "fmax": lambda a, b: where((a >= b) + is_nan(b), a, b),
        "fmin": lambda a, b: where((a <= b) + is_nan(b), a, b),
    },
    promotes=True,
)
rules(
    {
        name: UFUNCS[name]
        for name in ["isnan", "isinf", "isfinite", "logical_and", "logical_or", "logical_xor"]
    }
)
rules({"logical_not": logical_not})


@rule("div", promotes=True)
def divide(a: Any, b: Any, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return elementwise.divide(a, b)
    a, b = as_nodes([a, b])
    if rounding_mode == "floor":
        return _floor_divided(a, b)
    return _truncated(a / b) if a.dtype.kind == "f" else formulas.truncated_divide(a, b)


@rule("pow", promotes=True)
def power(a: Any, b: Any) -> Node:
    if type(b) in (int, float) and b in (2, 3):  # as in a variance or a GELU, where the general power is slow
        return a * a if b == 2 else a * a * a  # type: ignore[no-any-return]
    return elementwise.power(a, b)


@rule("xlogy", promotes=True)
def xlogy(a: Any, b: Any) -> Any:
    a, b = as_nodes([a, b])
    return a * log(where(equal(a, 0) * ((b <= 0) + equal(b, math.inf)), 1, b))


@rule("signbit")
def signbit(x: Node) -> Node:
    return (x < 0) + (equal(x, 0) * (1 / x < 0))


@rule("copysign", promotes=True)
def copysign(a: Any, b: Any) -> Node:
    a, b = as_nodes([a, b])
    return where(signbit(b), -abs(a), abs(a))


@rule("hypot", promotes=True)
def hypot(a: Node, b: Node) -> Node:
    largest = stop_gradient(elementwise.maximum(abs(a), abs(b)))
    scale = where((largest > 0) * (largest < math.inf), largest, 1)  # so that no square overflows
    return scale * sqrt((a / scale) * (a / scale) + (b / scale) * (b / scale))


@rule("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def choose(condition: Node, a: Any, b: Any, *, call: Call) -> Node:
    return where(truth(condition), as_value(a, call.dtype), as_value(b, call.dtype))


@rule("masked_fill")
def masked_fill(x: Node, mask: Node, value: Any) -> Node:
    return where(truth(mask), as_value(value, x.dtype), x)


def as_value(value: Any, dtype: Any) -> Node:
    """A tensor, a size or a number as a node of this dtype."""
    if isinstance(value, int | float):
        with np.errstate(over="ignore"):
            value = np.asarray(value).astype(dtype)
    return to_dtype(as_nodes([value])[0], dtype)


def _compare(function: Callable[..., Node], a: Any, b: Any, *, call: Call) -> Node:
    numbers: list[Any] = [
        x if torch.is_tensor(x) else 0.0 if isinstance(x, float | torch.SymFloat) else 0 for x in call.args
    ]
    dtype = dtype_of(torch.result_type(*numbers))
    return function(*(to_dtype(x, dtype) if isinstance(x, Node) else x for x in (a, b)))


_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_COMPARISONS |= {"gt": "greater", "ge": "greater_equal"}
rules({name: partial(_compare, UFUNCS[ours]) for name, ours in _COMPARISONS.items()})


def _bitwise(logical: Callable[..., Node], *operands: Any, call: Call) -> Node:
    nodes = [as_value(each, call.dtype) for each in operands]
    if call.dtype.kind == "b":
        return logical(*nodes)
    # No op works on bits, so each is taken out along a new axis. The highest counts as negative.
    weights = (1 << np.arange(8 * call.dtype.itemsize)).astype(np.int64)
    bits = [to_dtype(x, weights.dtype)[..., None] for x in nodes]
    bits = [where(weights < 0, x < 0, equal(x // weights % 2, 1)) for x in bits]
    return where(logical(*bits), weights, 0).sum(-1)


rules({f"bitwise_{x}": partial(_bitwise, UFUNCS[f"logical_{x}"]) for x in ("and", "or", "xor", "not")})
