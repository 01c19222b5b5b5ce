"""Per-row Jacobians: one backward pass that carries the gradients of all outputs side by side."""

from __future__ import annotations

from dataclasses import replace

from fwdgraph.autodiff.reverse import backpropagate, require_float
from fwdgraph.errors import GradientError
from fwdgraph.ir.node import Node, as_node_tuple
from fwdgraph.ir.op import Kind, RowRole
from fwdgraph.ir.order import ordered, sources_of
from fwdgraph.ir.shapes import Shape, show
from fwdgraph.ir.sizes import Name, Size, product
from fwdgraph.ops.counts import arange
from fwdgraph.ops.elementwise import cast, equal, gradient
from fwdgraph.ops.leaves import stand_in
from fwdgraph.ops.movement import broadcast_to, reshape, to_shape, transpose
from fwdgraph.ops.slices import concatenate
from fwdgraph.ops.traced import traceable

_BATCH = Name("batch")


@traceable
def jacobian(y: Node, x: Node, *, name: str | None = None) -> Node:
    """The derivative of each element of a row of `y` by each element of the same row of `x`.

    (batch, outputs) by (batch, inputs) gives (batch, outputs, inputs). The rows lie along the size "batch",
    or else along axis 0. An `x` that is a scalar or a vector of fixed size has no rows, and gives the
    shape of `y` followed by that of `x`.
    """
    for node in as_node_tuple([y, x], "the arguments of jacobian"):
        require_float(node)
    has_rows = x.ndim > 1 or (x.ndim == 1 and not isinstance(x.shape[0], int))
    x_axis, y_axis = _row_axes(y, x) if has_rows else (None, None)
    y_row = tuple(size for axis, size in enumerate(y.shape) if axis != y_axis)
    x_row = tuple(size for axis, size in enumerate(x.shape) if axis != x_axis)
    outputs = product(y_row)

    seed = stand_in(y)
    (one_pass,) = backpropagate({y: seed}, [x])
    unit_vectors = cast(equal(reshape(arange(outputs), (outputs, 1)), arange(outputs)), y.dtype)
    for_one_row = (1 if axis == y_axis else size for axis, size in enumerate(y.shape))
    seeds = broadcast_to(reshape(unit_vectors, (outputs, *for_one_row)), (outputs, *y.shape))
    stacked = _for_each_seed(one_pass, seed, seeds)
    if x_axis is None:
        return gradient(to_shape(stacked, (*y_row, *x_row)), y, name=name)
    by_row = transpose(stacked, sorted(range(stacked.ndim), key=lambda axis: axis != 1 + x_axis))
    return gradient(to_shape(by_row, (x.shape[x_axis], *y_row, *x_row)), y, name=name)


def _row_axes(y: Node, x: Node) -> tuple[int, int]:
    """Those of `x` and of `y`. One backward pass serves all rows only if none depends on another."""
    rows = _BATCH if _BATCH in x.shape else x.shape[0]
    if rows not in (y.shape if rows == _BATCH else y.shape[:1]):
        raise GradientError(f"jacobian: y {show(y.shape)} and x {show(x.shape)} must share their batch axis")
    x_axis, y_axis = x.shape.index(rows), y.shape.index(rows)
    nodes = ordered([y], sources_of)
    axis_of: dict[Node, int | RowRole] = {
        node: x_axis - x.ndim for node in nodes if node.identity is x.identity
    }
    for node in nodes:
        found = set()
        for position, axis in enumerate(map(axis_of.get, node.sources)):
            if isinstance(axis, int) and node.body is None:
                found.add(node.operation.rows(node, position, axis, rows))
            elif axis is not None:
                found.add(axis)
        if found:
            axis_of[node] = found.pop() if len(found) == 1 else RowRole.MIXES
    if rows != 1 and axis_of.get(y, y_axis - y.ndim) != y_axis - y.ndim:
        raise GradientError(f"jacobian: a row of {y.name!r} depends on other rows of {x.name!r}; use fg.grad")
    return x_axis, y_axis


def _for_each_seed(result: Node, seed: Node, seeds: Node) -> Node:
    """`result` for many values of `seed` at once, which lie along a new first axis."""
    count = seeds.shape[0]
    stacked = {seed: seeds}
    for node in ordered([result], sources_of):
        if node.body in stacked:
            stacked[node] = stacked[node.body]
        elif node.body is None and any(operand in stacked for operand in node.inputs):
            stacked[node] = _stacked(node, stacked, count)
    return stacked[result] if result in stacked else broadcast_to(result, (count, *result.shape))


def _stacked(node: Node, stacked: dict[Node, Node], count: Size) -> Node:
    def operand_for(operand: Node) -> Node:
        if operand not in stacked:
            return broadcast_to(operand, (count, *operand.shape)) if node.is_a(concatenate) else operand
        broadcasts = node.kind in (Kind.ELEMENTWISE, Kind.MATMUL) or node.is_a(broadcast_to)
        padding: Shape = (1,) * (node.ndim - operand.ndim) if broadcasts else ()
        return to_shape(stacked[operand], (count, *padding, *operand.shape))

    attrs = dict(node.attrs)  # an axis counts from the end, so it needs no change
    if node.is_a(reshape, broadcast_to):
        attrs["shape"] = (count, *attrs["shape"])
    if node.is_a(transpose):
        attrs["axes"] = (0, *(axis + 1 for axis in attrs["axes"]))
    inputs = tuple(map(operand_for, node.inputs))
    return replace(node, inputs=inputs, shape=(count, *node.shape), attrs=attrs, given_name=None)
