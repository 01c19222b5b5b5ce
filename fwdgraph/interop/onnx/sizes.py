"""Operators on tensors that hold free sizes, worked out at import."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fwdgraph.interop.onnx.values import Ratio, Sizes, Tensors, Value, sizes_value
from fwdgraph.ir.arrays import BOOL, Array, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import FreeSize, Size, as_fraction, is_nonnegative, quotient, terms_of

Operands = Sequence[Value | None]

_LONGEST = 1024  # a longer tensor is data, not a shape

# Operators that only move elements, with the operands whose elements they move.
MOVERS = {
    **dict.fromkeys(["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"], slice(0, 1)),
    **dict.fromkeys(["Gather", "ArrayFeatureExtractor", "Slice", "Split", "Expand", "Tile"], slice(0, 1)),
    "Concat": slice(None),
    "Where": slice(1, 3),
}


def _grows(size: Size) -> bool:
    """Whether only its constant term can make it negative, as in length - 3. It is taken not to be."""
    return is_nonnegative(size) or (
        isinstance(size, FreeSize) and is_nonnegative(size - terms_of(size).get((), 0))
    )


def _at_most(a: Size, b: Size) -> bool | None:
    return True if is_nonnegative(b - a) else False if is_nonnegative(a - b - 1) else None


def _equal(a: Size, b: Size) -> bool | None:
    if any(_grows(x) and is_nonnegative(-1 - y) for x, y in ((a, b), (b, a))):  # as exporters look for a -1
        return False
    return True if a == b else False if False in (_at_most(a, b), _at_most(b, a)) else None


def _extreme(sign: int, *sizes: Size) -> Size | None:
    return next((a for a in sizes if all(is_nonnegative(sign * (a - b)) for b in sizes)), None)


def _floored(a: Size, b: Size) -> Size | None:
    is_defined = b != 0 and (isinstance(b, int) or (is_nonnegative(a) and is_nonnegative(b)))
    return a // b if is_defined else quotient(a, b)


def _truncated(a: Size, b: Size) -> Size | None:
    if _grows(a) and is_nonnegative(b):
        return _floored(a, b)
    if is_nonnegative(-a) and is_nonnegative(b):
        return _floored(b - 1 + a, b) if isinstance(b, int) else None
    return quotient(a, b)


def _rest(divide: Callable[[Size, Size], Size | None], a: Size, b: Size) -> Size | None:
    return None if (whole := divide(a, b)) is None else a - whole * b


def _ratio(numerator: Size, denominator: Size) -> Size | Ratio | None:
    if denominator == 0:
        return None
    return Ratio(numerator, denominator) if (whole := quotient(numerator, denominator)) is None else whole


def _ceiling(x: Ratio) -> Size | None:
    return _floored(x.numerator + x.denominator - 1, x.denominator) if is_nonnegative(x.denominator) else None


# Each gives None where the result depends on the values of the free sizes.
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _truncated,
    "Mod": partial(_rest, _floored),
    "fmod": partial(_rest, _truncated),
    "Max": partial(_extreme, 1),
    "Min": partial(_extreme, -1),
    "Abs": lambda a: _extreme(1, a, -a),
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equal": _equal,
    "Less": lambda a, b: _at_most(a + 1, b),
    "LessOrEqual": _at_most,
    "Greater": lambda a, b: _at_most(b + 1, a),
    "GreaterOrEqual": lambda a, b: _at_most(b, a),
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: _ratio(
        a.numerator * b.denominator + b.numerator * a.denominator, a.denominator * b.denominator
    ),
    "Sub": lambda a, b: _ON_FLOATS["Add"](a, Ratio(-b.numerator, b.denominator)),
    "Mul": lambda a, b: _ratio(a.numerator * b.numerator, a.denominator * b.denominator),
    "Div": lambda a, b: _ratio(a.numerator * b.denominator, a.denominator * b.numerator),
    "Floor": lambda x: _floored(x.numerator, x.denominator),
    "Ceil": _ceiling,
}


def fold_sizes(op: str, operands: Operands, run: Callable[[Operands], list[Any]]) -> list[Any] | None:
    """The results of `op`, or None if they are not sizes. `run` applies `op` to plain arrays."""
    kinds = set(map(type, operands))
    if Sizes not in kinds or Node in kinds or Tensors in kinds:
        return None
    if any(math.prod(each.shape) > _LONGEST for each in operands if isinstance(each, Sizes | np.ndarray)):
        return None
    if op in MOVERS:
        return _moved(operands, range(len(operands))[MOVERS[op]], run)
    if op not in {*_ON_SIZES, *_COMPARISONS, *_ON_FLOATS}:
        return None
    if op == "Mod" and run([np.array(-1), np.array(2)])[0] < 0:  # an attribute chooses the sign of the rest
        op = "fmod"
    tables = [_elements(operand) for operand in operands]
    found = {type(each) for table in tables for each in table.flat}
    dtype = next(each.dtype for each in operands if isinstance(each, Sizes))
    if float in found:
        return None
    if op in _ON_FLOATS and dtype.kind == "f":
        result = _mapped(lambda *numbers: _ON_FLOATS[op](*map(_as_ratio, numbers)), tables, dtype)
    elif Ratio in found or op not in {*_ON_SIZES, *_COMPARISONS}:
        return None
    elif op in _COMPARISONS:
        result = _mapped(_COMPARISONS[op], tables, BOOL)
    else:
        result = _mapped(_ON_SIZES[op], tables, dtype)
    return None if result is None else [result]


def converted(sizes: Sizes, dtype: DType) -> Value | None:
    """The sizes in another dtype, or None if they would not stay sizes."""
    if dtype.itemsize < 4:
        return None
    if dtype.kind == "f":
        return Sizes(sizes.elements, dtype)
    return _mapped(
        lambda x: _truncated(x.numerator, x.denominator) if isinstance(x, Ratio) else x,
        [sizes.elements],
        dtype,
    )


def _as_ratio(number: Size | Ratio) -> Ratio:
    return number if isinstance(number, Ratio) else Ratio(number, 1)


def _mapped(function: Callable[..., Any], tables: Sequence[Array], dtype: DType) -> Value | None:
    spread = np.broadcast_arrays(*tables)
    results = [function(*each) for each in zip(*(table.flat for table in spread))]
    if any(each is None for each in results):
        return None
    return sizes_value(np.array(results, object).reshape(spread[0].shape), dtype)


def _elements(operand: Any) -> Array:
    if isinstance(operand, Sizes):
        return operand.elements
    return np.array(list(map(_element, operand.flat)), object).reshape(operand.shape)


def _element(number: Any) -> Any:
    """An int, a ratio or, if it is no fraction that a size is scaled by, a float."""
    if float(number).is_integer():
        return int(number)
    return Ratio(*as_fraction(number).as_integer_ratio()) if 2**-16 < abs(number) < 2**16 else float(number)


def _moved(operands: Operands, moved: range, run: Callable[[Operands], list[Any]]) -> list[Any] | None:
    """Number the elements, let the operator move the numbers, and look them up again."""
    if any(isinstance(operand, Sizes) for at, operand in enumerate(operands) if at not in moved):
        return None
    pool: list[Any] = []
    numbered = list(operands)
    for at in moved:
        table = _elements(operands[at])
        numbered[at] = np.arange(len(pool), len(pool) + table.size).reshape(table.shape)
        pool.extend(table.flat)
    if any(isinstance(each, float) for each in pool):
        return None
    dtype = next(each.dtype for each in operands if isinstance(each, Sizes))
    results = run(numbered)
    if any(isinstance(each, Node) or each.size > _LONGEST for each in results):
        return None
    return [sizes_value(np.array(pool, object)[numbers], dtype) for numbers in results]
