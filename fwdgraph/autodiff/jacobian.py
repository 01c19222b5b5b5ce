"""Per-row Jacobians: one backward pass that carries the gradients of all outputs side by side."""

from __future__ import annotations

from dataclasses import replace

from fwdgraph.autodiff.reverse import backpropagate, require_float
from fwdgraph.errors import GradientError
from fwdgraph.ir.node import Node, as_node_tuple
from fwdgraph.ir.op import Kind, RowRole
from fwdgraph.ir.order import ordered, sources_of
from fwdgraph.ir.sizes import Shape, Size, product, show
from fwdgraph.ops.counts import arange
from fwdgraph.ops.elementwise import cast, equal, gradient
from fwdgraph.ops.leaves import stand_in
from fwdgraph.ops.movement import broadcast_to, reshape, to_shape, transpose
from fwdgraph.ops.slices import concatenate
from fwdgraph.ops.traced import traceable


@traceable
def jacobian(y: Node, x: Node, *, name: str | None = None) -> Node:
    """The derivative of each element of a row of `y` by each element of the same row of `x`.

    (batch, outputs) by (batch, inputs) gives (batch, outputs, inputs). An `x` that is a scalar or a
    vector of fixed size has no batch, and gives the shape of `y` followed by that of `x`.
    """
    for node in as_node_tuple([y, x], "the arguments of jacobian"):
        require_float(node)
    has_batch = x.ndim > 1 or (x.ndim == 1 and not isinstance(x.shape[0], int))
    batch = x.shape[:1] if has_batch else ()
    if has_batch:
        _require_separate_rows(y, x)
    row_shape = y.shape[len(batch) :]
    outputs = product(row_shape)

    seed = stand_in(y)
    (one_pass,) = backpropagate({y: seed}, [x])
    unit_vectors = cast(equal(reshape(arange(outputs), (outputs, 1)), arange(outputs)), y.dtype)
    seeds = broadcast_to(
        reshape(unit_vectors, (outputs, *(1,) * len(batch), *row_shape)), (outputs, *y.shape)
    )
    stacked = _for_each_seed(one_pass, seed, seeds)
    if has_batch:
        stacked = transpose(stacked, (1, 0, *range(2, stacked.ndim)))
    return gradient(to_shape(stacked, (*y.shape, *x.shape[len(batch) :])), y, name=name)


def _require_separate_rows(y: Node, x: Node) -> None:
    """One backward pass serves all rows only if no row of `y` depends on another row of `x`."""
    rows = x.shape[0]
    if y.shape[:1] != (rows,):
        raise GradientError(f"jacobian: y {show(y.shape)} and x {show(x.shape)} must share their batch axis")
    nodes = ordered([y], sources_of)
    axis_of: dict[Node, int | RowRole] = {node: -x.ndim for node in nodes if node.identity is x.identity}
    for node in nodes:
        found = {
            axis
            if isinstance(axis, RowRole) or node.body is not None
            else node.operation.rows(node, position, axis, rows)
            for position, axis in enumerate(map(axis_of.get, node.sources))
            if axis is not None
        }
        if found:
            axis_of[node] = found.pop() if len(found) == 1 else RowRole.MIXES
    if rows != 1 and axis_of.get(y, -y.ndim) != -y.ndim:
        raise GradientError(f"jacobian: a row of {y.name!r} depends on other rows of {x.name!r}; use fg.grad")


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
