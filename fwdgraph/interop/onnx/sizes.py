"""Operators on tensors that hold free sizes, worked out at import."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fwdgraph.interop.onnx.values import Sizes, Tensors, Value, sizes_value
from fwdgraph.ir.arrays import BOOL, Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Size, is_nonnegative, product, quotient, total

Operands = Sequence[Value | None]

_LONGEST = 1024  # a longer tensor is data, not a shape

# Operators that only move elements, with the operands whose elements they move.
MOVERS = {
    **dict.fromkeys(["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"], slice(0, 1)),
    **dict.fromkeys(["Gather", "ArrayFeatureExtractor", "Slice", "Split", "Expand", "Tile"], slice(0, 1)),
    "Concat": slice(None),
    "Where": slice(1, 3),
}


def _equal(a: Size, b: Size) -> bool | None:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return True if a == b else False if is_nonnegative(a - b - 1) or is_nonnegative(b - a - 1) else None


def _unchanged(size: Size, *others: Size) -> Size | None:
    return size if is_nonnegative(size) and set(others) <= {size} else None


# Each gives None where the result depends on the values of the free sizes.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: total([a, b]),
    "Sub": lambda a, b: total([a, product([-1, b])]),
    "Mul": lambda a, b: product([a, b]),
    "Div": quotient,
    "Mod": lambda a, b: None if quotient(a, b) is None else 0,
    "Equal": _equal,
    **dict.fromkeys(["Max", "Min", "Abs", "Floor", "Ceil"], _unchanged),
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
    tables = [_elements(operand) for operand in operands]
    if op not in _ARITHMETIC or any(isinstance(each, float) for table in tables for each in table.flat):
        return None
    result = np.array(np.frompyfunc(_ARITHMETIC[op], len(tables), 1)(*tables), object)
    dtype = BOOL if op == "Equal" else next(each.dtype for each in operands if isinstance(each, Sizes))
    return None if None in list(result.flat) else [sizes_value(result, dtype)]


def _elements(operand: Any) -> Array:
    if isinstance(operand, Sizes):
        return operand.elements
    whole = [int(each) if float(each).is_integer() else float(each) for each in operand.flat]
    return np.array(whole, object).reshape(operand.shape)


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
