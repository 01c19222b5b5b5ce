"""Operators that make tensors from attributes and shapes, or change their type."""

import math
from typing import Any

import numpy as np
import onnx

from fwdgraph.errors import ShapeError
from fwdgraph.interop.onnx.rules import rule
from fwdgraph.interop.onnx.sizes import converted
from fwdgraph.interop.onnx.tensors import dtype_of
from fwdgraph.interop.onnx.values import Sizes, Value, as_array, as_node, as_sizes, require, sizes_value
from fwdgraph.ir.arrays import FLOAT32, INT64, Array, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import product
from fwdgraph.ops import ranges
from fwdgraph.ops.counts import arange
from fwdgraph.ops.elementwise import cast, equal, to_dtype
from fwdgraph.ops.movement import broadcast_to


@rule("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Array:
    given: list[tuple[Any, Any]] = [(value, None), (value_float, FLOAT32), (value_floats, FLOAT32)]
    given += [(value_int, INT64), (value_ints, INT64), (value_string, str), (value_strings, str)]
    arrays = [np.asarray(data, dtype) for data, dtype in given if data is not None]
    require(len(arrays) == 1, "it must have exactly one value")
    return arrays[0]


@rule("ConstantOfShape")
def constant_of_shape(shape: Shape, *, value: Array | None = None) -> Node:
    return broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@rule("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return sizes_value(x.shape[start:end], INT64)


@rule("Size")
def size_of(x: Value) -> Value:
    return sizes_value(product(x.shape), INT64)


@rule("Range")
def numbers(start: Value, limit: Value, delta: Array, *, stash_type: int = 1) -> Value:
    if not isinstance(start, Sizes) and not isinstance(limit, Sizes):
        first, step = as_array(start).item(), delta.item()
        length = max(0, math.ceil((as_array(limit).item() - first) / step))
        return cast(first + arange(length) * step, delta.dtype)
    (begin,), (end,) = as_sizes(start), as_sizes(limit)
    if delta % 1 or any(isinstance(each, np.ndarray) and each % 1 for each in (start, limit)):
        raise ShapeError(f"a range from {begin} to {end} must be made of whole numbers")
    return to_dtype(ranges.arange(begin, end, int(delta.item())), delta.dtype)


@rule("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Node:
    rows, columns = x.shape
    return cast(
        equal(arange(rows)[:, None] + k, arange(columns)), x.dtype if dtype is None else dtype_of(dtype)
    )


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused.
@rule("Cast")
def cast_to(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    if to == onnx.TensorProto.STRING:
        require(x.dtype.kind == "U", "numbers cannot become text")
        return x
    return _converted(x, dtype_of(to))


@rule("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(x, like.dtype)


def _converted(x: Value, dtype: DType) -> Value:
    if isinstance(x, Sizes) and (sizes := converted(x, dtype)) is not None:
        return sizes
    return to_dtype(as_node(x), dtype)
