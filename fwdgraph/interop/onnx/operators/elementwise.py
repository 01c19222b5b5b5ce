"""Arithmetic, logic and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Literal

from fwdgraph.interop.onnx.conflicts import require_broadcast
from fwdgraph.interop.onnx.rules import rule
from fwdgraph.interop.onnx.values import require
from fwdgraph.ir.arrays import BOOL, FLOAT64, Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import broadcast
from fwdgraph.ops import activations as act
from fwdgraph.ops import core
from fwdgraph.ops import elementwise as ew
from fwdgraph.ops.elementwise import to_dtype, where
from fwdgraph.ops.formulas import ceil, cosh, is_nan, logical_not, sinh, tan
from fwdgraph.ops.leaves import PARAMETER
from fwdgraph.ops.movement import full_like


def _odd(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """An odd function, from a formula that is accurate for x >= 0."""

    def extended(x: Node) -> Node:
        sign = where(x < 0, full_like(x, -1), 1)
        return sign * function(sign * x)

    return extended


def _truncated_quotient(a: Node, b: Node) -> Node:
    if a.dtype.kind == "f":
        return a / b
    floored = ew.floor_divide(a, b)
    return where(where(ew.equal(floored * b, a), False, floored < 0), floored + 1, floored)


def _add(a: Node, b: Node) -> Node:
    for x, bias in ((a, b), (b, a)):
        follows_weights = x.op in ("matmul", "conv2d") and bias.operation is PARAMETER
        if follows_weights and broadcast(x.shape, bias.shape) == x.shape:
            return core.add_bias(x, bias)
    return a + b


def _power(x: Node, exponent: Node) -> Node:
    if x.dtype.kind == "f":
        return x ** to_dtype(exponent, x.dtype)
    return to_dtype(x**exponent, x.dtype)


_UNARY: dict[str, Callable[[Node], Node]] = {
    "Abs": ew.abs,
    "Acosh": lambda x: ew.log(x) + ew.log1p(ew.sqrt((x - 1) / x * ((x + 1) / x))),
    "Asinh": _odd(lambda x: ew.log1p(x + x * _asinh_ratio(x))),
    "Atanh": lambda x: (ew.log1p(x) - ew.log1p(-x)) * 0.5,
    "Ceil": ceil,
    "Cos": ew.cos,
    "Cosh": cosh,
    "Erf": lambda x: to_dtype(ew.erf(x), x.dtype),
    "Exp": ew.exp,
    "Expm1": ew.expm1,
    "Floor": ew.floor,
    "HardSwish": lambda x: x * ew.clip(x / 6 + 0.5, 0, 1),
    "IsNaN": is_nan,
    "Log": ew.log,
    "Log1p": ew.log1p,
    "Mish": lambda x: x * ew.tanh(act.softplus(x)),
    "Neg": ew.negative,
    "Not": logical_not,
    "Reciprocal": lambda x: 1 / x,
    "Relu": act.relu,
    "Round": ew.rint,
    "Sigmoid": core.sigmoid,
    "Sign": lambda x: where(is_nan(x), x, ew.cast(x > 0, x.dtype) - ew.cast(x < 0, x.dtype)),
    "Sin": ew.sin,
    "Sinh": sinh,
    "Softplus": act.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqrt": ew.sqrt,
    "Tan": tan,
    "Tanh": ew.tanh,
}

# Max, Min and Sum take any number of operands; the others have two.
_BINARY: dict[str, Callable[[Node, Node], Node]] = {
    "Add": _add,
    "And": lambda a, b: where(a, b, False),
    "Div": _truncated_quotient,
    "Equal": ew.equal,
    "Greater": ew.greater,
    "GreaterOrEqual": ew.greater_equal,
    "Less": ew.less,
    "LessOrEqual": ew.less_equal,
    "Max": ew.maximum,
    "Min": ew.minimum,
    "Mul": ew.multiply,
    "Or": lambda a, b: where(a, True, b),
    "Pow": _power,
    "PRelu": lambda x, slope: where(x > 0, x, x * slope),
    "Sub": ew.subtract,
    "Sum": ew.add,
    "Xor": lambda a, b: logical_not(ew.equal(a, b)),
}


def _asinh_ratio(x: Node) -> Node:
    """x / (1 + sqrt(1 + x * x)), which is 1 to the last digit long before the square overflows."""
    held = ew.minimum(x, 1e18)
    return held / (1 + ew.sqrt(1 + held * held))


def _unary_rule(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    def convert(x: Node) -> Node:
        return function(x)

    return convert


def _binary_rule(function: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    def convert(*operands: Node) -> Node:
        require_broadcast(*(operand.shape for operand in operands))
        return functools.reduce(function, operands)

    return convert


for _name, _unary in _UNARY.items():
    rule(_name)(_unary_rule(_unary))
for _name, _binary in _BINARY.items():
    rule(_name)(_binary_rule(_binary))


@rule("Mean")
def mean_of(*operands: Node) -> Node:
    return _binary_rule(ew.add)(*operands) / len(operands)


@rule("Where")
def choose(condition: Node, a: Node, b: Node) -> Node:
    require_broadcast(condition.shape, a.shape, b.shape)
    return where(condition, a, b)


@rule("Mod")
def remainder(a: Node, b: Node, *, fmod: Literal[0, 1] = 0) -> Node:
    if a.dtype.kind != "f":
        return a - b * (_truncated_quotient(a, b) if fmod else ew.floor_divide(a, b))
    x, y = to_dtype(a, FLOAT64), to_dtype(b, FLOAT64)  # the product below needs the extra digits
    size = where(abs(x) < abs(y), abs(x), abs(x) - ew.floor(abs(x / y)) * abs(y))
    size = where(size < 0, size + abs(y), size)  # the quotient was rounded up to a whole number
    rest = where(x < 0, -size, size)
    if not fmod:
        rest = where(where(size > 0, ew.equal(x < 0, y > 0), False), rest + y, rest)
    return to_dtype(rest, a.dtype)


@rule("IsInf")
def is_infinite(x: Node, *, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    wanted = [bound for bound, asked in ((-math.inf, detect_negative), (math.inf, detect_positive)) if asked]
    return functools.reduce(
        _BINARY["Or"], (ew.equal(x, bound) for bound in wanted), full_like(ew.cast(x, BOOL), 0)
    )


@rule("Clip")
def clip_by_attributes(
    x: Node, *, min: float = -3.4028234663852886e38, max: float = 3.4028234663852886e38
) -> Node:
    return ew.clip(x, min, max)


@rule("Clip", since=11)
def clip(x: Node, min: Node | None = None, max: Node | None = None) -> Node:
    return ew.clip(x, min, max)


@rule("Dropout")
def dropout(
    x: Node, ratio: Node | None = None, training_mode: Array | None = None, *, seed: int = 0
) -> tuple[Node, Node]:
    require(training_mode is None or not training_mode, "training mode is not supported")
    return x, full_like(ew.cast(x, BOOL), True)


@rule("LeakyRelu")
def leaky_relu(x: Node, *, alpha: float = 0.01) -> Node:
    return act.leaky_relu(x, alpha)


@rule("Elu")
def elu(x: Node, *, alpha: float = 1.0) -> Node:
    return act.elu(x, alpha)


@rule("Selu")
def selu(x: Node, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Node:
    return act.elu(x, alpha) * gamma


@rule("Celu")
def celu(x: Node, *, alpha: float = 1.0) -> Node:
    return where(x > 0, x, ew.expm1(where(x > 0, 0, x) / alpha) * alpha)


@rule("Gelu")
def gelu(x: Node, *, approximate: Literal["none", "tanh"] = "none") -> Node:
    return act.gelu(x, approximate)


@rule("Swish")
def swish(x: Node, *, alpha: float = 1.0) -> Node:
    return act.silu(x) if alpha == 1 else x * core.sigmoid(x * alpha)


@rule("GeGLU")
def gelu_gate(gate: Node, x: Node, *, approximate: Literal["none", "tanh"] = "none") -> Node:
    return act.gelu(gate, approximate) * x


@rule("SwiGLU")
def swish_gate(gate: Node, x: Node, *, alpha: float = 1.0) -> Node:
    return swish(gate, alpha=alpha) * x


@rule("HardSigmoid")
def hard_sigmoid(x: Node, *, alpha: float = 0.2, beta: float = 0.5) -> Node:
    return ew.clip(x * alpha + beta, 0, 1)


@rule("ThresholdedRelu")
def thresholded_relu(x: Node, *, alpha: float = 1.0) -> Node:
    return where(x > alpha, x, 0)


@rule("Shrink")
def shrink(x: Node, *, bias: float = 0.0, lambd: float = 0.5) -> Node:
    return to_dtype(where(x < -lambd, x + bias, where(x > lambd, x - bias, 0)), x.dtype)
