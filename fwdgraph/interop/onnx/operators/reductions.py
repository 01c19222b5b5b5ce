"""Operators that combine elements along axes, and the softmax family."""

from collections.abc import Callable

from fwdgraph.interop.onnx.operators.shaping import flatten
from fwdgraph.interop.onnx.rules import rule
from fwdgraph.interop.onnx.values import Ints, Ratio, Sizes, Value, as_node, as_sizes, sizes_value
from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ir.sizes import product
from fwdgraph.ops import reduction_formulas, reductions
from fwdgraph.ops.activation_formulas import hardmax
from fwdgraph.ops.activations import log_softmax
from fwdgraph.ops.core import softmax
from fwdgraph.ops.counts import count
from fwdgraph.ops.cumulative import cumsum, prefix_sum, prod
from fwdgraph.ops.elementwise import log, to_dtype
from fwdgraph.ops.movement import reshape
from fwdgraph.ops.reduction_formulas import log_sum_exp, max_or_lowest, min_or_highest, vector_norm
from fwdgraph.ops.reductions import Axes, sum
from fwdgraph.ops.subscripts import flipped

Reduction = Callable[[Node, Axes, bool], Node]


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, *how: vector_norm(x, 1, *how),
    "ReduceL2": lambda x, *how: vector_norm(x, 2, *how),
    "ReduceLogSum": lambda x, *how: log(sum(x, *how)),
    "ReduceLogSumExp": log_sum_exp,
    "ReduceMax": max_or_lowest,
    "ReduceMean": reductions.mean,
    "ReduceMin": min_or_highest,
    "ReduceProd": prod,
    "ReduceSum": sum,
    "ReduceSumSquare": lambda x, *how: sum(x * x, *how),
}


def _reduction_rule(reduction: Reduction) -> Callable[..., Value]:
    def convert(
        data: Value, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        rank = len(data.shape)
        chosen = tuple(from_end(axis, rank) for axis in axes or range(0 if noop_with_empty_axes else rank))
        if (
            reduction is prod
            and isinstance(data, Sizes)
            and rank == len(chosen) == 1
            and Ratio not in map(type, data.elements)
        ):
            size = product(as_sizes(data))
            return sizes_value([size] if keepdims else size, data.dtype)
        return to_dtype(reduction(as_node(data), chosen, bool(keepdims)), data.dtype)

    return convert


for _name, _reduction in _REDUCTIONS.items():
    rule(_name)(_reduction_rule(_reduction))


def _index_rule(find: Callable[[Node, int, bool], Node]) -> Callable[..., Node]:
    def convert(x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Node:
        if not select_last_index:
            return find(x, axis, bool(keepdims))
        return count(x.shape[axis], dtype=INT64) - 1 - find(flipped(x, axis), axis, bool(keepdims))

    return convert


rule("ArgMax")(_index_rule(reductions.argmax))
rule("ArgMin")(_index_rule(reduction_formulas.argmin))


@rule("CumSum")
def running_sum(x: Node, axis: Ints, *, exclusive: int = 0, reverse: int = 0) -> Node:
    if exclusive or reverse or x.dtype.kind != "f":  # unlike `cumsum`, ONNX does not widen integers
        return prefix_sum(x, axis[0], bool(exclusive), bool(reverse))
    return cumsum(x, axis[0])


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
_softmax_rules("Hardmax", hardmax)
