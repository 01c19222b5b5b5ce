"""Per-row Jacobians: one backward pass that carries the gradients of all outputs side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fwdgraph.autodiff.reverse import backpropagate, require_float
from fwdgraph.errors import GradientError
from fwdgraph.ir.node import Node, as_node_tuple
from fwdgraph.ir.op import Kind, RowRole
from fwdgraph.ir.order import downstream, ordered, sources_of, with_bodies
from fwdgraph.ir.shapes import Shape, show
from fwdgraph.ir.sizes import Name, Size, product
from fwdgraph.ir.subgraph import copies, needs_of, subgraphs_of
from fwdgraph.ops.control import scan
from fwdgraph.ops.control_primitives import COND, EVERY, RESULT
from fwdgraph.ops.counts import arange
from fwdgraph.ops.elementwise import cast, equal, gradient
from fwdgraph.ops.leaves import stand_in
from fwdgraph.ops.movement import broadcast_to, reshape, to_shape, transpose
from fwdgraph.ops.size_checks import check_shape
from fwdgraph.ops.slices import concatenate
from fwdgraph.ops.traced import traceable

_BATCH = Name("batch")

Place = int | RowRole  # the axis, from the end, along which a node has the rows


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
    axis_of = _followed(nodes, {node: x_axis - x.ndim for node in nodes if node.identity is x.identity}, rows)
    if rows != 1 and axis_of.get(y, y_axis - y.ndim) != y_axis - y.ndim:
        raise GradientError(f"jacobian: a row of {y.name!r} depends on other rows of {x.name!r}; use fg.grad")
    return x_axis, y_axis


def _followed(nodes: Sequence[Node], given: Mapping[Node, Place], rows: Size) -> dict[Node, Place]:
    """Where the rows lie in each of these nodes that depends on a given one, or that they are mixed."""
    places = dict(given)
    for node in nodes:
        if subgraphs_of(node):
            places |= _followed_inside(node, places, rows)
            continue
        if node.is_a(RESULT, EVERY):
            inside = subgraphs_of(node.inputs[0])
            picked = (
                [node.attrs["of"]] if node.is_a(EVERY) else [x.results[node.attrs["index"]] for x in inside]
            )
            if (
                node.is_a(RESULT) and node.inputs[0].operation is not COND
            ):  # after no steps, it is the first carry
                picked.append(inside[0].arguments[node.attrs["index"]])
            found = {places[each] for each in picked if each in places}
        else:
            found = {
                node.operation.rows(node, at, place, rows)
                if isinstance(place, int) and node.body is None
                else place
                for at, place in enumerate(map(places.get, node.sources))
                if place is not None
            }
        if found:
            places[node] = found.pop() if len(found) == 1 else RowRole.MIXES
    return places


def _followed_inside(control: Node, outside: Mapping[Node, Place], rows: Size) -> dict[Node, Place]:
    found: dict[Node, Place] = {}
    for subgraph in subgraphs_of(control):
        pairs = zip(reversed(subgraph.arguments), reversed(control.inputs))
        given = {x: outside[operand] for x, operand in pairs if operand in outside}
        given |= {x: RowRole.MIXES for x in given if given[x] == -x.ndim - 1}  # the steps are the rows
        while True:
            places = _followed(subgraph.computed, given, rows)
            carried = zip(subgraph.arguments[: control.attrs.get("carries", 0)], subgraph.results)
            handed = {x: places[after] for x, after in carried if after in places}
            merged = given | {x: at if given.get(x, at) == at else RowRole.MIXES for x, at in handed.items()}
            if merged == given:
                break
            given = merged
        found |= places
    return found


def _for_each_seed(result: Node, seed: Node, seeds: Node) -> Node:
    """`result` for many values of `seed` at once, which lie along a new first axis."""
    count = seeds.shape[0]
    stacked = {seed: seeds}
    order = with_bodies([result])
    varying = downstream(order, [seed], needs_of)
    if any(map(subgraphs_of, varying)):  # loops and branches take the seeds one after another
        given = {node: node for node in order if node not in varying}
        one_by_one: Node = scan(
            lambda _, each: (None, copies([result], given | {seed: each})[result]), None, seeds
        )[1]
        return one_by_one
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
    if node.is_a(reshape, broadcast_to, check_shape):
        attrs["shape"] = (count, *attrs["shape"])
    if node.is_a(transpose):
        attrs["axes"] = (0, *(axis + 1 for axis in attrs["axes"]))
    inputs = tuple(map(operand_for, node.inputs))
    return replace(node, inputs=inputs, shape=(count, *node.shape), attrs=attrs, given_name=None)
