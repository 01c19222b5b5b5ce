"""Ops that combine the elements along some axes."""

import math
from typing import Any

import numpy as np

from fwdgraph.errors import ShapeError
from fwdgraph.ir.arrays import FLOAT32, FLOAT64, INT64, Array, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, RowRole, Zeros
from fwdgraph.ir.requirements import Requirement
from fwdgraph.ir.shapes import Shape, from_end
from fwdgraph.ir.sizes import Size
from fwdgraph.ops.counts import count
from fwdgraph.ops.define import Operand, composite, node_of, primitive
from fwdgraph.ops.elementwise import cast, equal, float_or_double, to_dtype
from fwdgraph.ops.movement import broadcast_to, reshape, to_shape

Axes = tuple[int, ...]

_LONGEST_FLOAT32_SUM = 1024


def _axes(x: Node, axis: Any) -> Axes:
    given = range(x.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    axes = tuple(sorted(from_end(each, x.ndim) for each in given))
    if len(set(axes)) < len(axes):
        raise ShapeError(f"axis {axis} repeats an axis")
    return axes


def reduced_shape(shape: Shape, axes: Axes, keepdims: bool = True) -> Shape:
    sizes = enumerate(shape, -len(shape))
    return tuple(1 if axis in axes else size for axis, size in sizes if keepdims or axis not in axes)


def _reduce(op: str, x: Node, axis: Any, keepdims: bool) -> Node:
    axes = _axes(x, axis)
    return node_of(
        op, [x], reduced_shape(x.shape, axes, keepdims), x.dtype, axis=axes, keepdims=bool(keepdims)
    )


def widened(x: Node) -> Node:
    """`x` in the dtype that NumPy gives to its sums and products."""
    return to_dtype(x, np.zeros(0, x.dtype).sum().dtype)


def is_long_float32_sum(dtype: DType, terms: Size) -> bool:
    """Whether a sum is taken in float64, since the rounding errors of float32 would add up."""
    return dtype == FLOAT32 and not (isinstance(terms, int) and terms <= _LONGEST_FLOAT32_SUM)


def _sum(x: Array, axis: Axes, keepdims: Any) -> Any:
    if x.size > _LONGEST_FLOAT32_SUM and is_long_float32_sum(x.dtype, math.prod(x.shape[at] for at in axis)):
        return np.add.reduce(x, axis, FLOAT64, keepdims=keepdims).astype(FLOAT32)
    return np.add.reduce(x, axis, keepdims=keepdims)


def _reduction_rows(node: Node, position: int, axis: int, rows: Size) -> int | RowRole:
    if axis in node.attrs["axis"]:
        return RowRole.REDUCES
    later = [each for each in node.attrs["axis"] if each > axis]
    return axis if node.attrs["keepdims"] else axis + len(later)


def _is_not_empty(node: Node) -> list[Requirement]:
    cause = "an empty axis has no largest or smallest element"
    return [Requirement(1, node.inputs[0].shape[axis], cause) for axis in node.attrs["axis"]]


def lowest(dtype: DType) -> Any:
    """The value that wins no maximum."""
    return dtype.type(0 if dtype.kind == "b" else -math.inf if dtype.kind == "f" else np.iinfo(dtype).min)


def highest(dtype: DType) -> Any:
    """The value that wins no minimum."""
    return dtype.type(1 if dtype.kind == "b" else math.inf if dtype.kind == "f" else np.iinfo(dtype).max)


_EXTREME: dict[str, Any] = {"rows": _reduction_rows, "requires": _is_not_empty}


def _sum_gradient(g: Node, y: Node, x: Node, axis: Axes, keepdims: bool) -> Node:
    return broadcast_to(to_shape(g, reduced_shape(x.shape, axis)), x.shape)


def _extreme_gradient(g: Node, y: Node, x: Node, axis: Axes, keepdims: bool) -> Node:
    kept = reduced_shape(x.shape, axis)
    winners = cast(equal(x, to_shape(y, kept)), x.dtype)
    return winners * (to_shape(g, kept) / sum(winners, axis, keepdims=True))  # ties share equally


@primitive(Kind.REDUCE, _sum, _sum_gradient, rows=_reduction_rows, adds_terms=True)
def sum(x: Operand, axis: Any = None, keepdims: bool = False, *, name: str | None = None) -> Node:
    """The sum over one axis, a tuple of axes or, by default, all."""
    return _reduce("sum", widened(x), axis, keepdims)


@primitive(
    Kind.REDUCE, np.maximum.reduce, _extreme_gradient, neutral=lowest, zeros=Zeros.AS_IN_OPERAND, **_EXTREME
)
def max(x: Operand, axis: Any = None, keepdims: bool = False, *, name: str | None = None) -> Node:
    """The largest element, or NaN if there is one."""
    return _reduce("max", x, axis, keepdims)


@primitive(Kind.REDUCE, np.minimum.reduce, _extreme_gradient, neutral=highest, **_EXTREME)
def min(x: Operand, axis: Any = None, keepdims: bool = False, *, name: str | None = None) -> Node:
    """The smallest element, or NaN if there is one."""
    return _reduce("min", x, axis, keepdims)


@primitive(Kind.REDUCE, lambda x, axis, keepdims: x.argmax(axis[0], keepdims=keepdims), None, **_EXTREME)
def argmax(x: Operand, axis: int | None = None, keepdims: bool = False, *, name: str | None = None) -> Node:
    """The index of the first NaN, or else of the first largest element."""
    if axis is None:
        return to_shape(argmax(reshape(x, -1), 0), (1,) * x.ndim if keepdims else ())
    largest = _reduce("max", x, from_end(axis, x.ndim), keepdims)
    return node_of("argmax", [x], largest.shape, INT64, **largest.attrs)


@composite()
def mean(x: Operand, axis: Any = None, keepdims: bool = False, *, name: str | None = None) -> Node:
    """The mean over one axis, a tuple of axes or, by default, all."""
    x = to_dtype(x, float_or_double(x.dtype))
    return sum(x, axis, keepdims) / count(*(x.shape[each] for each in _axes(x, axis)), dtype=x.dtype)
