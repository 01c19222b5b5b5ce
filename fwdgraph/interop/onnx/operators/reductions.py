"""Operators that combine elements along axes, and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fwdgraph.interop.onnx.operators.indexing import positions
from fwdgraph.interop.onnx.operators.shaping import flatten, pad_or_crop
from fwdgraph.interop.onnx.rules import rule
from fwdgraph.interop.onnx.values import Ints, Sizes, Value, as_node, fixed, sizes_value
from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import from_end, product
from fwdgraph.ops import formulas, reductions
from fwdgraph.ops.activations import log_softmax
from fwdgraph.ops.core import softmax
from fwdgraph.ops.counts import count
from fwdgraph.ops.elementwise import cast, equal, exp, log, to_dtype, to_float, where
from fwdgraph.ops.indexing import flipped
from fwdgraph.ops.movement import broadcast_to, reshape, to_shape
from fwdgraph.ops.reductions import Axes, highest, lowest, reduced_shape, sum
from fwdgraph.ops.slices import strided_slice

Reduction = Callable[[Node, Axes, bool], Node]


def _extreme(reduction: Reduction, of_nothing: Callable[[Node], Any]) -> Reduction:
    def reduce(x: Node, axes: Axes, keepdims: bool) -> Node:
        if any(x.shape[axis] == 0 for axis in axes):
            return broadcast_to(of_nothing(x), reduced_shape(x.shape, axes, keepdims))
        return reduction(x, axes, keepdims)

    return reduce


_largest = _extreme(reductions.max, lambda x: lowest(x.dtype))


def _log_sum_exp(x: Node, axes: Axes, keepdims: bool) -> Node:
    top = _largest(to_float(x), axes, True)
    shift = where(abs(top) < math.inf, top, 0)
    return to_shape(log(sum(exp(x - shift), axes, True)) + shift, reduced_shape(x.shape, axes, keepdims))


def _product(x: Node, axes: Axes, keepdims: bool) -> Node:
    shape = reduced_shape(x.shape, axes, keepdims)
    for axis in axes:
        while (size := fixed(x.shape[axis])) != 1:
            half = max(1, math.ceil(size / 2))
            x = pad_or_crop(x, axis, 0, 2 * half - size, 1)
            x = strided_slice(x, axis, 0, 1, half) * strided_slice(x, axis, half, 1, half)
    return to_shape(x, shape)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, *how: sum(abs(x), *how),
    "ReduceL2": formulas.length,
    "ReduceLogSum": lambda x, *how: log(sum(x, *how)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _largest,
    "ReduceMean": reductions.mean,
    "ReduceMin": _extreme(reductions.min, lambda x: highest(x.dtype)),
    "ReduceProd": _product,
    "ReduceSum": sum,
    "ReduceSumSquare": lambda x, *how: sum(x * x, *how),
}


def _reduction_rule(reduction: Reduction) -> Callable[..., Value]:
    def convert(
        data: Value, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        rank = len(data.shape)
        chosen = tuple(from_end(axis, rank) for axis in axes or range(0 if noop_with_empty_axes else rank))
        if reduction is _product and isinstance(data, Sizes) and rank == len(chosen) == 1:
            size = product(data.elements)
            return sizes_value([size] if keepdims else size, data.dtype)
        return to_dtype(reduction(as_node(data), chosen, bool(keepdims)), data.dtype)

    return convert


for _name, _reduction in _REDUCTIONS.items():
    rule(_name)(_reduction_rule(_reduction))


@rule("ArgMax")
def argmax(x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Node:
    if not select_last_index:
        return reductions.argmax(x, axis, bool(keepdims))
    return count(x.shape[axis], dtype=INT64) - 1 - reductions.argmax(flipped(x, axis), axis, bool(keepdims))


@rule("ArgMin")
def argmin(x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Node:
    opposite = -x if x.dtype.kind == "f" else -x - 1  # which reverses the order of integers of any type
    return argmax(opposite, axis=axis, keepdims=keepdims, select_last_index=select_last_index)


@rule("CumSum")
def running_sum(x: Node, axis: Ints, *, exclusive: int = 0, reverse: int = 0) -> Node:
    along = from_end(axis[0], x.ndim)
    size = fixed(x.shape[along])

    def shifted(values: Node, distance: int) -> Node:
        before = -distance if reverse else distance
        return pad_or_crop(values, along, before, -before)

    for doubling in range((size - 1).bit_length() if size else 0):
        x = x + shifted(x, 2**doubling)
    return shifted(x, 1) if exclusive and size else x


def _hardmax(x: Node, axis: int) -> Node:
    return cast(equal(reductions.argmax(x, axis, True), positions(x.shape, axis)), x.dtype)


def _softmax_rules(name: str, function: Callable[[Node, int], Node]) -> None:
    @rule(name)
    def over_flattened_axes(x: Node, *, axis: int = 1) -> Node:
        if from_end(axis, x.ndim) == -1:
            return function(x, -1)
        return reshape(function(flatten(x, axis=axis), -1), x.shape)

    @rule(name, since=13)
    def over_one_axis(x: Node, *, axis: int = -1) -> Node:
        return function(x, axis)


_softmax_rules("Softmax", softmax)
_softmax_rules("LogSoftmax", log_softmax)
_softmax_rules("Hardmax", _hardmax)
