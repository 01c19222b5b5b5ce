"""The ufuncs of NumPy and SciPy, in terms of ops."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError
from fwdgraph.ir.arrays import BOOL
from fwdgraph.ir.node import Node
from fwdgraph.ops import activations, core, elementwise, formulas, trigonometry
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.elementwise import equal, log, to_dtype, to_float, where

Function = Callable[..., Any]


def _on_nodes(function: Function) -> Function:
    return lambda *values: function(*as_nodes(values))


def _bitwise(logical: Function) -> Function:
    def function(*masks: Node) -> Any:
        if any(mask.dtype != BOOL for mask in masks):
            raise DTypeError("&, |, ^ and ~ are supported for booleans only")
        return logical(*masks)

    return _on_nodes(function)


def _floor_divide(a: Node, b: Node) -> Node:
    if np.result_type(a.dtype, b.dtype).kind == "f":  # floor(a / b) differs from NumPy's 1 // 0.1
        raise DTypeError("// is supported for integers only; use np.floor(a / b)")
    return elementwise.floor_divide(a, b)


def _rest_of_division(rest_of: Function) -> Function:
    def function(a: Node, b: Node) -> Any:
        rest = rest_of(a, b)
        return rest if rest.dtype.kind == "f" else where(equal(b, 0), 0, rest)

    return _on_nodes(function)


def _logaddexp(a: Node, b: Node) -> Node:
    a, b = to_float(a), to_float(b)
    # Chosen by `where`, which unlike `maximum` has no kink where the two are equal.
    high, low = where(a > b, a, b), where(a > b, b, a)
    both_infinite = equal(a, b) * equal(elementwise.abs(a), math.inf)  # they have no difference
    return high + activations.softplus(where(both_infinite, 0, low - high))


def _keeping_integers(rounding: Function) -> Function:
    return lambda x: rounding(x) if x.dtype.kind == "f" else activations.identity(x)


_SAME_NAME = """add subtract multiply divide power maximum minimum negative exp expm1 log log1p sqrt sin cos
    tanh erf erfc rint equal not_equal less less_equal greater greater_equal"""
_LOGICAL: dict[str, Function] = {
    "and": formulas.logical_and,
    "or": formulas.logical_or,
    "xor": formulas.logical_xor,
}

# By name, so that SciPy's ufuncs are known without importing SciPy.
UFUNCS: dict[str, Function] = {
    **{name: getattr(elementwise, name) for name in _SAME_NAME.split()},
    **{f"logical_{name}": function for name, function in _LOGICAL.items()},
    **{f"bitwise_{name}": _bitwise(function) for name, function in _LOGICAL.items()},
    "logical_not": formulas.logical_not,
    "invert": _bitwise(formulas.logical_not),
    "matmul": core.matmul,
    "absolute": elementwise.abs,
    "fabs": lambda x: elementwise.abs(to_float(x)),
    "positive": activations.identity,
    "square": lambda x: x * x,
    "reciprocal": lambda x: to_dtype(1 / x, x.dtype),
    "sign": formulas.sign,
    "heaviside": _on_nodes(
        lambda x, at_zero: where(equal(x, 0), at_zero, where(formulas.is_nan(x), x, x > 0))
    ),
    "floor": _keeping_integers(elementwise.floor),
    "ceil": _keeping_integers(formulas.ceil),
    "floor_divide": _on_nodes(_floor_divide),
    "remainder": _rest_of_division(formulas.remainder),
    "fmod": _rest_of_division(formulas.fmod),
    "exp2": lambda x: 2 ** to_float(x),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "logaddexp": _on_nodes(_logaddexp),
    "tan": formulas.tan,
    "arcsin": trigonometry.asin,
    "arccos": trigonometry.acos,
    "arctan": trigonometry.atan,
    "arctan2": trigonometry.atan2,
    "sinh": formulas.sinh,
    "cosh": formulas.cosh,
    "arcsinh": formulas.asinh,
    "arccosh": formulas.acosh,
    "arctanh": formulas.atanh,
    "isnan": formulas.is_nan,
    "isinf": lambda x: equal(elementwise.abs(x), math.inf),
    "isfinite": lambda x: elementwise.abs(x) < math.inf,
    "expit": core.sigmoid,
    "log_expit": lambda x: -activations.softplus(-to_float(x)),
    "logit": lambda x: log(x / (1 - x)),
    "ndtr": lambda x: elementwise.erfc(to_float(x) * -math.sqrt(0.5)) * 0.5,
}
