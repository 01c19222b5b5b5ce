"""Sorting, and the elements of a given rank."""

from functools import partial
from typing import Any

from fwdgraph.interop.torch.operators.indexing import with_an_axis
from fwdgraph.interop.torch.table import Call, rule, rules
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ops.elementwise import equal, maximum, stop_gradient, where
from fwdgraph.ops.formulas import is_nan
from fwdgraph.ops.gathering import gather, positions
from fwdgraph.ops.movement import reshape, to_shape
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.reductions import argmax, lowest, max, sum
from fwdgraph.ops.running import running
from fwdgraph.ops.sorting import argsort, topk
from fwdgraph.ops.subscripts import sliced


def _at(x: Node, axis: int, indices: Node, call: Call) -> list[Node]:
    return [to_shape(each, call.shape) for each in (gather(x, axis, indices), indices)]


@rule("sort.default", "sort.stable")
def sort(x: Node, dim: int = -1, descending: bool = False, *, call: Call, stable: Any = None) -> list[Node]:
    x = with_an_axis(x)
    return _at(x, dim, argsort(x, dim, descending), call)


@rule("topk")
def largest(x: Node, k: Any, axis: int, is_largest: bool, _: bool, *, call: Call) -> list[Node]:
    return [to_shape(each, call.shape) for each in topk(with_an_axis(x), k, axis, is_largest)]


@rule("kthvalue")
def kth_smallest(x: Node, k: Any, axis: int, _: bool, *, call: Call) -> list[Node]:
    x = with_an_axis(x)
    return _at(x, axis, sliced(argsort(x, axis), from_end(axis, x.ndim), slice(k - 1, k)), call)


def _median(skips_nan: bool, x: Node, axis: int, *_: bool, call: Call) -> list[Node]:
    """The lower of two in the middle. NaN sorts last, so the first one follows all the numbers."""
    x = with_an_axis(x)
    numbers = sum(equal(x, x), axis, keepdims=True)
    rank = maximum(numbers - 1, 0) // 2
    rank = rank if skips_nan else where(numbers < x.shape[axis], numbers, rank)
    return _at(x, axis, gather(argsort(x, axis), axis, rank), call)


def _median_of_all(skips_nan: bool, x: Node, *, call: Call) -> Node:
    """Equal elements share the gradient, as they do in `max`."""
    x = reshape(x, -1)
    middle = stop_gradient(_median(skips_nan, x, 0, call=call)[0])
    return max(where(equal(x, middle) + is_nan(x) * is_nan(middle), x, lowest(x.dtype)))


@rule("mode")
def most_frequent(x: Node, axis: int, _: bool, *, call: Call) -> list[Node]:
    """The smallest of the most frequent values, at its last index."""
    x = with_an_axis(x)
    along, order = from_end(axis, x.ndim), argsort(x, axis)
    ranked = gather(x, axis, order)
    so_far = positions(x.shape, along) - running(maximum, _run_starts(ranked, along), along, 0)
    return _at(x, axis, gather(order, axis, argmax(so_far, along, keepdims=True)), call)


def _run_starts(ranked: Node, axis: int) -> Node:
    before = pad_axis(sliced(ranked, axis, slice(-1)), axis, 1, 0)
    return where(equal(ranked, before), 0, positions(ranked.shape, axis))


for name, skips_nan in (("median", False), ("nanmedian", True)):
    rules({f"{name}.dim": partial(_median, skips_nan), f"{name}.default": partial(_median_of_all, skips_nan)})
