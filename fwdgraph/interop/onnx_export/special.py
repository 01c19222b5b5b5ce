"""Functions that ONNX has no operator for, or that ONNX Runtime lacks in float64."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import erfcx

from fwdgraph.interop.onnx_export.writer import OnnxWriter
from fwdgraph.ir.arrays import FLOAT32
from fwdgraph.ir.node import Node


def expm1(model: OnnxWriter, node: Node, x: str) -> str:
    half = model.op("Tanh", model.op("Mul", x, node.dtype.type(0.5)))  # exp(x) - 1 would cancel near 0
    return model.op("Mul", half, model.op("Add", model.op("Exp", x), node.dtype.type(1)))


def log1p(model: OnnxWriter, node: Node, x: str) -> str:
    # Near 0, the rounding of 1 + x drops digits of x. They are added back, times the slope of log.
    one = node.dtype.type(1)
    rounded = model.op("Add", x, one)
    dropped = model.op("Div", model.op("Sub", x, model.op("Sub", rounded, one)), rounded)
    near_zero = model.op("Less", model.op("Abs", x), one)
    return model.op("Add", model.op("Log", rounded), model.op("Where", near_zero, dropped, 0 * one))


def erf(model: OnnxWriter, node: Node, x: str) -> str:
    if node.dtype == FLOAT32:
        return model.op("Erf", x)
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(9)]
    near_zero = model.op("Mul", x, _polynomial(model, series, model.op("Mul", x, x)))
    elsewhere = model.op("Sub", 1.0, erfc(model, node, x))
    return model.op("Where", model.op("Less", model.op("Abs", x), 0.25), near_zero, elsewhere)


def erfc(model: OnnxWriter, node: Node, x: str) -> str:
    # 1 - Erf would lose the tail.
    # For x >= 0, erfc(x) = exp(-x * x) * p(t) / (x + 4), and p is smooth in t = 1 - 8 / (x + 4).
    def p(t: Any) -> Any:
        return erfcx(8 / (1 - t) - 4) * 8 / (1 - t)

    fitted = np.polynomial.Chebyshev.interpolate(p, 21).convert(kind=np.polynomial.Polynomial)
    one = node.dtype.type(1)
    negative = model.op("Less", x, 0 * one)
    magnitude = model.op("Where", negative, model.op("Neg", x), x)  # Abs would have no slope at 0
    shifted = model.op("Add", magnitude, 4 * one)
    t = model.op("Sub", one, model.op("Div", 8 * one, shifted))
    bell = model.op("Exp", model.op("Neg", model.op("Mul", x, x)))
    tail = model.op(
        "Div", model.op("Mul", bell, _polynomial(model, list(fitted.coef.astype(node.dtype)), t)), shifted
    )
    return model.op("Where", negative, model.op("Sub", 2 * one, tail), tail)


def _polynomial(model: OnnxWriter, coefficients: Sequence[Any], x: str) -> str:
    result = model.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = model.op("Add", model.op("Mul", result, x), coefficient)
    return result
