"""Rules that replace one primitive by others: cheaper ones, or the fewer ones that kernels know.

A rule returns the replacement, or None to leave the node alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fwdgraph.arrays import BOOL, FLOAT32, FLOAT64, INT64
from fwdgraph.compiler.views import Views
from fwdgraph.node import Kind, Node, Op
from fwdgraph.ops import reductions
from fwdgraph.ops.elementwise import cast, equal, sqrt, to_dtype, where
from fwdgraph.ops.indexing import take
from fwdgraph.ops.leaves import CONSTANT, arange, constant, count
from fwdgraph.ops.movement import broadcast_to, reshape, swap_last_axes, to_shape, transpose
from fwdgraph.shapes import broadcast, product

_COPY = Op("copy", Kind.ELEMENTWISE, lambda x: x)
_REQUIRE = Op("require", Kind.ELEMENTWISE)

_LONGEST_FLOAT32_SUM = 1024


def copy(x: Node) -> Node:
    """`x` in a C-ordered array of its own."""
    return Node(_COPY, (x,), x.shape, x.dtype)


def require(x: Node, condition: Node) -> Node:
    """`x`, but the whole call fails unless `condition`, of the same shape, holds everywhere."""
    return Node(_REQUIRE, (x, condition), x.shape, x.dtype)


def is_known(node: Node) -> bool:
    """Whether the node is a constant, or a weight that stays as it is."""
    return node.kind is Kind.LEAF and "value" in node.attrs


def number_in(node: Node) -> Any:
    """The number that a constant of one element holds, or None. A weight is never taken for a number."""
    return node.attrs["value"].item() if node.operation is CONSTANT and product(node.shape) == 1 else None


def rewritten(node: Node, views: Views) -> Node | None:
    rule = _RULES.get(node.op)
    better = rule(node, views) if rule else None
    if better is None and node.kind is Kind.ELEMENTWISE and node.operation not in (_COPY, _REQUIRE):
        return _before_movement(node)
    return better


def _with_inputs(node: Node, inputs: Sequence[Node]) -> Node:
    return replace(node, inputs=tuple(inputs), shape=broadcast(*(each.shape for each in inputs)))


def _before_movement(node: Node) -> Node | None:
    """Compute first and move afterwards, so that the op reads contiguous memory and can join its producer."""
    if any(each.op == "broadcast_to" for each in node.inputs):
        plain = [each.inputs[0] if each.op == "broadcast_to" else each for each in node.inputs]
        return broadcast_to(_with_inputs(node, plain), node.shape)
    moved = [each for each in node.inputs if each.op in ("reshape", "transpose") and each.shape == node.shape]
    if not moved:
        return None
    first, source = moved[0], moved[0].inputs[0]
    inputs = []
    for each in node.inputs:
        if each in moved and each.attrs == first.attrs and each.inputs[0].shape == source.shape:
            inputs.append(each.inputs[0])
        elif product(each.shape) == 1 and (is_known(each) or not each.shape):
            inputs.append(to_shape(each, ()))
        elif first.op == "transpose" and is_known(each):
            padded = to_shape(each, (1,) * (node.ndim - each.ndim) + each.shape)
            inputs.append(transpose(padded, np.argsort(first.attrs["axes"])))
        elif first.op == "reshape" and each.shape == source.shape[-1:] == node.shape[-1:] and node.ndim > 1:
            inputs.append(each)
        else:
            return None
    return replace(first, inputs=(_with_inputs(node, inputs),), dtype=node.dtype)


def _unless_idle(node: Node, views: Views) -> Node | None:
    x = node.inputs[0]
    return x if (x.shape, x.dtype) == (node.shape, node.dtype) else None


def _reshape(node: Node, views: Views) -> Node | None:
    (x,) = node.inputs
    if x.shape == node.shape:
        return x
    if x.op == "reshape":
        return reshape(x.inputs[0], node.shape)
    return reshape(copy(x), node.shape) if views[x].reshaped(node.shape) is None else None


def _transpose(node: Node, views: Views) -> Node | None:
    (x,), axes = node.inputs, node.attrs["axes"]
    if x.op == "transpose":
        return transpose(x.inputs[0], [x.attrs["axes"][axis] for axis in axes])
    return x if list(axes) == sorted(axes) else None


def _by_one(node: Node, views: Views) -> Node | None:
    a, b = node.inputs
    if number_in(b) == 1 and a.shape == node.shape:
        return a
    return b if node.op == "multiply" and number_in(a) == 1 and b.shape == node.shape else None


_POWERS: dict[float, Callable[[Node], Node]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    0.5: sqrt,
    -0.5: lambda x: 1 / sqrt(where(equal(x, -np.inf), np.inf, x + 0.0)),  # as pow has it at -inf and -0.0
    -1: lambda x: 1 / x,
}


def _power(node: Node, views: Views) -> Node | None:
    base, exponent = node.inputs
    number = number_in(exponent)
    if number in _POWERS and (number > 0 or node.dtype.kind == "f"):
        return to_shape(_POWERS[number](base), node.shape)
    return None


def _matmul(node: Node, views: Views) -> Node | None:
    a, b = node.inputs
    if node.dtype == BOOL:
        return cast(cast(a, INT64) @ cast(b, INT64), BOOL)
    if a.shape[-1] == 1:
        return a * b
    if b.shape[-1] == 1:  # one column would use one lane of each vector
        return to_dtype(reductions.sum(a * swap_last_axes(b), -1, keepdims=True), node.dtype)
    return a @ copy(b) if views[b].strides[-1] != 1 and 0 not in b.shape else None


def _reduction(node: Node, views: Views) -> Node | None:
    (x,) = node.inputs
    length = product(x.shape[axis] for axis in node.attrs["axis"])
    if length == 1:
        return to_shape(x, node.shape)
    is_long = not isinstance(length, int) or length > _LONGEST_FLOAT32_SUM
    if node.op == "sum" and node.dtype == FLOAT32 and is_long:
        return cast(replace(node, dtype=FLOAT64), FLOAT32)
    return None


def _argmax(node: Node, views: Views) -> Node:
    (x,), (axis,) = node.inputs, node.attrs["axis"]
    positions = reshape(arange(x.shape[axis]), (x.shape[axis], *(1,) * (-axis - 1)))
    ties = where(equal(x, reductions.max(x, axis, keepdims=True)), positions, np.iinfo(INT64).max)
    return reductions.min(where(equal(x, x), ties, positions), axis, keepdims=node.attrs["keepdims"])


def _check_indices(node: Node, views: Views) -> Node:
    size = count(*node.attrs["shape"], dtype=INT64)
    indices = to_dtype(node.inputs[0], INT64)
    if node.attrs["wrap"] and node.inputs[0].dtype.kind == "i":
        indices = where(indices < 0, indices + size, indices)
    return require(indices, (indices >= 0) * (indices < size))


def _label(node: Node, views: Views) -> Node:
    characters = np.array(node.attrs["names"])[:, None].view(np.uint32)
    return take(constant(characters), node.inputs[0], axis=0)


_RULES: dict[str, Callable[[Node, Views], Node | None]] = {
    "cast": _unless_idle,
    "broadcast_to": _unless_idle,
    "reshape": _reshape,
    "transpose": _transpose,
    "multiply": _by_one,
    "divide": _by_one,
    "power": _power,
    "matmul": _matmul,
    "sum": _reduction,
    "max": _reduction,
    "min": _reduction,
    "argmax": _argmax,
    "check_indices": _check_indices,
    "label": _label,
}
