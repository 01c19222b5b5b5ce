"""Rules that replace one primitive by others: cheaper ones, or the fewer ones that kernels know.

A rule returns the replacement, or None to leave the node alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fwdgraph.compiler.passes.parts import UNSLICES, padded_at_once
from fwdgraph.compiler.passes.views import Views
from fwdgraph.ir.arrays import FLOAT32, FLOAT64, INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, Op, Zeros
from fwdgraph.ir.shapes import broadcast
from fwdgraph.ir.sizes import product
from fwdgraph.ops import reductions
from fwdgraph.ops.counts import arange, count
from fwdgraph.ops.elementwise import cast, divide, equal, multiply, power, sqrt, to_dtype, where
from fwdgraph.ops.indexing import check_indices, scatter_add, take
from fwdgraph.ops.labels import label
from fwdgraph.ops.leaves import CONSTANT, PARAMETER, constant
from fwdgraph.ops.movement import broadcast_to, reshape, to_shape, transpose
from fwdgraph.ops.reductions import is_long_float32_sum
from fwdgraph.ops.size_checks import check_shape, with_shape
from fwdgraph.ops.slices import concatenate, patches, strided_slice, unslice

COPY = Op("copy", Kind.ELEMENTWISE, lambda x: x, zeros=Zeros.AS_IN_OPERAND)
REQUIRE = Op("require", Kind.ELEMENTWISE, can_fail=lambda node: True)
_FOLDED = Op("folded", Kind.LEAF)

Rule = Callable[[Node, Views], Node | None]
_RULES: dict[Op, Rule] = {}


def _rewrites(*ops: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update({getattr(op, "operation", op): rule for op in ops})
        return rule

    return register


def copy(x: Node) -> Node:
    """`x` in a C-ordered array of its own."""
    return Node(COPY, (x,), x.shape, x.dtype)


def require(x: Node, condition: Node) -> Node:
    """`x`, but the whole call fails unless `condition`, of the same shape, holds everywhere."""
    return Node(REQUIRE, (x, condition), x.shape, x.dtype)


def is_known(node: Node) -> bool:
    """Whether the node is a constant, a weight that stays as it is, or computed from those alone."""
    return node.is_a(CONSTANT, PARAMETER, _FOLDED)


def folded(node: Node) -> Node:
    """A leaf for a node whose operands are known. Its value is computed whenever weights are packed."""
    formula = replace(node, inputs=tuple(map(formula_of, node.inputs)))
    return Node(_FOLDED, (), node.shape, node.dtype, {"formula": formula})


def formula_of(known: Node) -> Node:
    formula: Node = known.attrs.get("formula", known)
    return formula


def number_in(node: Node) -> Any:
    """The number that a constant of one element holds, or None. A weight is never taken for a number."""
    return node.attrs["value"].item() if node.is_a(CONSTANT) and node.size == 1 else None


def rewritten(node: Node, views: Views) -> Node | None:
    rule = _RULES.get(node.operation)
    better = rule(node, views) if rule else None
    if better is None and node.kind is Kind.ELEMENTWISE and not node.is_a(COPY, REQUIRE):
        moved = _hoisted_above_views(node, views)
        return _with_transposes_copied(node, views) if moved is None else moved
    return better


def _with_inputs(node: Node, inputs: Sequence[Node]) -> Node:
    return replace(node, inputs=tuple(inputs), shape=broadcast(*(each.shape for each in inputs)))


def _hoisted_above_views(node: Node, views: Views) -> Node | None:
    """Compute first and move afterwards, so that the op reads contiguous memory and can join its producer."""
    if any(each.is_a(broadcast_to) for each in node.inputs):
        plain = [each.inputs[0] if each.is_a(broadcast_to) else each for each in node.inputs]
        return broadcast_to(_with_inputs(node, plain), node.shape)
    moved = [each for each in node.inputs if each.is_a(reshape, transpose) and each.shape == node.shape]
    if not moved or moved[0].inputs[0].is_a(patches):  # windows repeat elements, and have no producer
        return None
    first, source = moved[0], moved[0].inputs[0]
    if first.is_a(reshape) and source.is_a(strided_slice):  # nor has one entry of a sequence
        return None
    if first.is_a(transpose) and views[source].is_transposed and not views[first].is_transposed:
        return None
    inputs = []
    for each in node.inputs:
        if each in moved and each.attrs == first.attrs and each.inputs[0].shape == source.shape:
            inputs.append(each.inputs[0])
        elif product(each.shape) == 1 and (is_known(each) or not each.shape):
            inputs.append(to_shape(each, ()))
        elif first.is_a(transpose) and (is_known(each) or each.shape != node.shape):
            padded = to_shape(each, (1,) * (node.ndim - each.ndim) + each.shape)
            inputs.append(transpose(padded, np.argsort(first.attrs["axes"])))
        elif (
            first.is_a(reshape)
            and source.shape == (1, *each.shape) == (1, *node.shape)
            and not each.is_a(reshape)
        ):
            inputs.append(each)  # beside a vector's product, which is a matrix of one row
        elif (
            first.is_a(reshape)
            and node.ndim > 1
            and (each.size,) == each.shape[-1:] == source.shape[-1:] == node.shape[-1:]
        ):
            inputs.append(to_shape(each, each.shape[-1:]))  # one number for each channel
        elif (
            first.is_a(reshape)
            and source.ndim == 2 < node.ndim
            and each.shape == node.shape
            and views[each].is_whole
            and views[each].base.serial < source.serial
        ):
            inputs.append(reshape(each, source.shape))  # such as a shortcut, beside a convolution's product
        else:
            return None
    return replace(first, inputs=(_with_inputs(node, inputs),), dtype=node.dtype)


def _with_transposes_copied(node: Node, views: Views) -> Node | None:
    """A transposed operand is first turned in registers, which beats gathering its elements one by one."""
    in_order = (views[each].strides[-1:] == (1,) for each in node.inputs)
    if not (any(in_order) and any(views[each].is_transposed for each in node.inputs)):
        return None
    return _with_inputs(node, [copy(each) if views[each].is_transposed else each for each in node.inputs])


@_rewrites(cast, broadcast_to, concatenate)
def _without_effect(node: Node, views: Views) -> Node | None:
    x = node.inputs[0]
    return x if (x.shape, x.dtype) == (node.shape, node.dtype) else None


@_rewrites(reshape)
def _reshape(node: Node, views: Views) -> Node | None:
    (x,) = node.inputs
    if x.shape == node.shape:
        return x
    if x.is_a(reshape):
        return reshape(x.inputs[0], node.shape)
    return reshape(copy(x), node.shape) if views[x].reshaped(node.shape) is None else None


@_rewrites(transpose)
def _transpose(node: Node, views: Views) -> Node | None:
    (x,), axes = node.inputs, node.attrs["axes"]
    if x.is_a(transpose):
        return transpose(x.inputs[0], [x.attrs["axes"][axis] for axis in axes])
    return x if list(axes) == sorted(axes) else None


@_rewrites(check_shape)
def _check_shape(node: Node, views: Views) -> Node | None:
    """The plan has the check already. Moved before a transpose, it lets that meet the next one."""
    (x,) = node.inputs
    if x.is_a(transpose) and x.shape != node.shape:
        axes = x.attrs["axes"]
        return transpose(with_shape(x.inputs[0], tuple(node.shape[at] for at in np.argsort(axes))), axes)
    return x if x.shape == node.shape else None


@_rewrites(unslice, UNSLICES)
def _unslice(node: Node, views: Views) -> Node | None:
    return padded_at_once(node)


@_rewrites(strided_slice)
def _slice(node: Node, views: Views) -> Node | None:
    (x,) = node.inputs
    return x if x.shape == node.shape and (node.attrs["start"], node.attrs["step"]) == (0, 1) else None


@_rewrites(patches)
def _patches(node: Node, views: Views) -> Node | None:
    """Windows read each element several times, so it pays to put the elements in order first."""
    (x,) = node.inputs
    return replace(node, inputs=(copy(x),)) if x.is_a(transpose) and views[x].is_transposed else None


@_rewrites(multiply, divide)
def _by_one(node: Node, views: Views) -> Node | None:
    a, b = node.inputs
    if number_in(b) == 1 and a.shape == node.shape:
        return a
    return b if node.is_a(multiply) and number_in(a) == 1 and b.shape == node.shape else None


_POWERS: dict[float, Callable[[Node], Node]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    0.5: sqrt,
    -0.5: lambda x: 1 / sqrt(where(equal(x, -np.inf), np.inf, x + 0.0)),  # as pow has it at -inf and -0.0
    -1: lambda x: 1 / x,
}


@_rewrites(power)
def _power(node: Node, views: Views) -> Node | None:
    base, exponent = node.inputs
    number = number_in(exponent)
    if number in _POWERS and (number > 0 or node.dtype.kind == "f"):
        return to_shape(_POWERS[number](base), node.shape)
    return None


@_rewrites(reductions.sum, reductions.max, reductions.min)
def _reduction(node: Node, views: Views) -> Node | None:
    (x,) = node.inputs
    length = product(x.shape[axis] for axis in node.attrs["axis"])
    if length == 1:
        return to_shape(x, node.shape)
    return (
        _in_float64(node) if node.is_a(reductions.sum) and is_long_float32_sum(node.dtype, length) else None
    )


def _in_float64(node: Node) -> Node:
    return cast(replace(node, dtype=FLOAT64), FLOAT32)


@_rewrites(scatter_add)
def _scatter_add(node: Node, views: Views) -> Node | None:
    return _in_float64(node) if is_long_float32_sum(node.dtype, product(node.inputs[1].shape)) else None


@_rewrites(reductions.argmax)
def _argmax(node: Node, views: Views) -> Node:
    (x,), (axis,) = node.inputs, node.attrs["axis"]
    positions = reshape(arange(x.shape[axis]), (x.shape[axis], *(1,) * (-axis - 1)))
    ties = where(equal(x, reductions.max(x, axis, keepdims=True)), positions, np.iinfo(INT64).max)
    return reductions.min(where(equal(x, x), ties, positions), axis, keepdims=node.attrs["keepdims"])


@_rewrites(check_indices)
def _check_indices(node: Node, views: Views) -> Node:
    size = count(node.attrs["size"], dtype=INT64)
    indices = to_dtype(node.inputs[0], INT64)
    if node.attrs["wrap"] and node.inputs[0].dtype.kind == "i":
        indices = where(indices < 0, indices + size, indices)
    return require(indices, (indices >= 0) * (indices < size))


@_rewrites(label)
def _label(node: Node, views: Views) -> Node:
    characters = np.array(node.attrs["names"])[:, None].view(np.uint32)
    return take(constant(characters), node.inputs[0], axis=0)
