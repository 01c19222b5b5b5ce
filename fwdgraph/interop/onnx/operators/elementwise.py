"""Arithmetic, logic and activations."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

from fwdgraph.interop.onnx.batch import with_rows_aligned
from fwdgraph.interop.onnx.conflicts import require_broadcast
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import require
from fwdgraph.ir.arrays import BOOL, Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import broadcast
from fwdgraph.ops import activation_formulas, core, formulas, trigonometry
from fwdgraph.ops import activations as act
from fwdgraph.ops import elementwise as ew
from fwdgraph.ops.elementwise import to_dtype, where
from fwdgraph.ops.layers import conv2d
from fwdgraph.ops.leaves import PARAMETER
from fwdgraph.ops.movement import full_like
from fwdgraph.ops.size_checks import matched_to


def _divide(a: Node, b: Node) -> Node:
    return a / b if a.dtype.kind == "f" else formulas.truncated_divide(a, b)


def _add(a: Node, b: Node) -> Node:
    for x, bias in ((a, b), (b, a)):
        follows_weights = x.is_a(core.matmul, conv2d) and bias.is_a(PARAMETER)
        if follows_weights and broadcast(x.shape, matched_to(bias, x.shape).shape) == x.shape:
            return core.add_bias(x, bias)
    return a + b


def _power(x: Node, exponent: Node) -> Node:
    if x.dtype.kind == "f":
        return x ** to_dtype(exponent, x.dtype)
    return to_dtype(x**exponent, x.dtype)


_UNARY: dict[str, Callable[[Node], Node]] = {
    "Abs": ew.abs,
    "Acos": trigonometry.acos,
    "Acosh": formulas.acosh,
    "Asin": trigonometry.asin,
    "Asinh": formulas.asinh,
    "Atan": trigonometry.atan,
    "Atanh": formulas.atanh,
    "Ceil": formulas.ceil,
    "Cos": ew.cos,
    "Cosh": formulas.cosh,
    "Erf": lambda x: to_dtype(ew.erf(x), x.dtype),
    "Exp": ew.exp,
    "Expm1": ew.expm1,
    "Floor": ew.floor,
    "HardSwish": activation_formulas.hard_swish,
    "IsNaN": formulas.is_nan,
    "Log": ew.log,
    "Log1p": ew.log1p,
    "Mish": activation_formulas.mish,
    "Neg": ew.negative,
    "Not": formulas.logical_not,
    "Reciprocal": lambda x: 1 / x,
    "Relu": act.relu,
    "Round": ew.rint,
    "Sigmoid": core.sigmoid,
    "Sign": formulas.sign,
    "Sin": ew.sin,
    "Sinh": formulas.sinh,
    "Softplus": act.softplus,
    "Softsign": activation_formulas.softsign,
    "Sqrt": ew.sqrt,
    "Tan": formulas.tan,
    "Tanh": ew.tanh,
}

# Max, Min and Sum take any number of operands; the others have two.
_BINARY: dict[str, Callable[[Node, Node], Node]] = {
    "Add": _add,
    "And": formulas.logical_and,
    "Div": _divide,
    "Equal": ew.equal,
    "Greater": ew.greater,
    "GreaterOrEqual": ew.greater_equal,
    "Less": ew.less,
    "LessOrEqual": ew.less_equal,
    "Max": ew.maximum,
    "Min": ew.minimum,
    "Mul": ew.multiply,
    "Or": formulas.logical_or,
    "Pow": _power,
    "PRelu": activation_formulas.prelu,
    "Sub": ew.subtract,
    "Sum": ew.add,
    "Xor": formulas.logical_xor,
}


def _unary_rule(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    def convert(x: Node) -> Node:
        return function(x)

    return convert


def _broadcasting(operands: Sequence[Node], context: Context) -> Sequence[Node]:
    operands = with_rows_aligned(operands, context.freed)
    require_broadcast(*(operand.shape for operand in operands))
    return operands


def _binary_rule(function: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    def convert(*operands: Node, context: Context) -> Node:
        return functools.reduce(function, _broadcasting(operands, context))

    return convert


for _name, _unary in _UNARY.items():
    rule(_name)(_unary_rule(_unary))
for _name, _binary in _BINARY.items():
    rule(_name)(_binary_rule(_binary))


@rule("Mean")
def mean_of(*operands: Node, context: Context) -> Node:
    return _binary_rule(ew.add)(*operands, context=context) / len(operands)


@rule("Where")
def choose(condition: Node, a: Node, b: Node, *, context: Context) -> Node:
    return where(*_broadcasting([condition, a, b], context))


@rule("Mod")
def remainder(a: Node, b: Node, *, fmod: Literal[0, 1] = 0) -> Node:
    return formulas.fmod(a, b) if fmod else formulas.remainder(a, b)


@rule("IsInf")
def is_infinite(x: Node, *, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    wanted = [bound for bound, asked in ((-math.inf, detect_negative), (math.inf, detect_positive)) if asked]
    return functools.reduce(
        formulas.logical_or, (ew.equal(x, bound) for bound in wanted), full_like(ew.cast(x, BOOL), 0)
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
    return activation_formulas.selu(x, alpha, gamma)


@rule("Celu")
def celu(x: Node, *, alpha: float = 1.0) -> Node:
    return activation_formulas.celu(x, alpha)


@rule("Gelu")
def gelu(x: Node, *, approximate: Literal["none", "tanh"] = "none") -> Node:
    return act.gelu(x, approximate)


@rule("Swish")
def swish(x: Node, *, alpha: float = 1.0) -> Node:
    return activation_formulas.swish(x, alpha)


@rule("GeGLU")
def gelu_gate(gate: Node, x: Node, *, approximate: Literal["none", "tanh"] = "none") -> Node:
    return act.gelu(gate, approximate) * x


@rule("SwiGLU")
def swish_gate(gate: Node, x: Node, *, alpha: float = 1.0) -> Node:
    return swish(gate, alpha=alpha) * x


@rule("HardSigmoid")
def hard_sigmoid(x: Node, *, alpha: float = 0.2, beta: float = 0.5) -> Node:
    return activation_formulas.hard_sigmoid(x, alpha, beta)


@rule("ThresholdedRelu")
def thresholded_relu(x: Node, *, alpha: float = 1.0) -> Node:
    return activation_formulas.thresholded_relu(x, alpha)


@rule("Shrink")
def shrink(x: Node, *, bias: float = 0.0, lambd: float = 0.5) -> Node:
    return to_dtype(activation_formulas.shrink(x, lambd, bias), x.dtype)
