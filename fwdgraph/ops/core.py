"""The four ops of a textbook network. In a gradient, `g` is the upstream gradient and `y` the output."""

import numpy as np

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, RowRole
from fwdgraph.ir.shapes import broadcast
from fwdgraph.ir.sizes import Size, may_be_equal, product
from fwdgraph.ops.define import Operand, composite, node_of, primitive
from fwdgraph.ops.elementwise import exp, promoted, to_float
from fwdgraph.ops.movement import reshape, swap_last_axes, to_shape
from fwdgraph.ops.reductions import max, sum
from fwdgraph.ops.size_checks import matched, matched_to, with_shape

__all__ = ["add_bias", "matmul", "sigmoid", "softmax"]


def _matmul_gradient(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    da = g @ swap_last_axes(b)
    if b.ndim == 2:  # one weight matrix serves every row, so all leading axes count as rows
        a, g = (to_shape(x, (product(x.shape[:-1]), x.shape[-1])) for x in (a, g))
    return da, swap_last_axes(a) @ g


def _matmul_rows(node: Node, position: int, axis: int, rows: Size) -> int | RowRole:
    summed_axis = -1 if position == 0 else -2
    return RowRole.REDUCES if axis == summed_axis else axis


@primitive(Kind.MATMUL, np.matmul, _matmul_gradient, rows=_matmul_rows, adds_terms=True)
def matmul(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """The matrix product `a @ b`. As in NumPy, an operand may be a vector or a stack of matrices."""
    if not a.shape or not b.shape:
        raise ShapeError("each operand needs at least one axis")
    if b.ndim == 1:
        column = a @ reshape(b, (*b.shape, 1))
        return reshape(column, column.shape[:-1])
    if a.ndim == 1:
        row = reshape(a, (1, *a.shape)) @ b
        return reshape(row, (*row.shape[:-2], row.shape[-1]))
    if not may_be_equal(a.shape[-1], b.shape[-2]):
        raise ShapeError(f"the inner sizes must be equal, got {a.shape[-1]} and {b.shape[-2]}")
    a, b = matched(promoted([with_shape(a, (*a.shape[:-1], b.shape[-2])), b]), except_axes=(-2, -1))
    return node_of(
        "matmul", [a, b], (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype
    )


@composite()
def add_bias(x: Operand, bias: Operand, *, name: str | None = None) -> Node:
    """`x + bias`, with the same bias added to every row."""
    bias = matched_to(bias, x.shape)
    if broadcast(x.shape, bias.shape) != x.shape:
        raise ShapeError("the bias must broadcast to the shape of the first operand")
    return x + bias


@composite(lambda g, y, x: g * (y * (1 - y)))
def sigmoid(x: Operand, *, name: str | None = None) -> Node:
    """Squash each element to between 0 and 1."""
    return 1 / (1 + exp(-to_float(x)))


@composite(lambda g, y, x, axis: y * (g - sum(g * y, axis, keepdims=True)))
def softmax(x: Operand, axis: int = -1, *, name: str | None = None) -> Node:
    """Turn the scores along `axis` into probabilities that sum to 1."""
    x = to_float(x)
    powers = exp(x - max(x, axis, keepdims=True))  # with the largest score at 0, exp cannot overflow
    return powers / sum(powers, axis, keepdims=True)
