"""Sizes that look different and yet must be equal, such as 2*(height//2) and height. A call checks them."""

from collections.abc import Container, Sequence

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, RowRole
from fwdgraph.ir.requirements import Requirement
from fwdgraph.ir.shapes import Shape, replace_axis, show
from fwdgraph.ir.sizes import Polynomial, Size, is_nonnegative, may_be_equal
from fwdgraph.ops.define import Operand, node_of, primitive


def _requirements(node: Node) -> list[Requirement]:
    pairs = [*zip(node.inputs[0].shape, node.shape), node.attrs["equal"]]
    low, high = node.attrs["ordered"]
    equalities = [Requirement(a, b, "two sizes differ", exact=True) for a, b in pairs if a != b]
    return [*equalities, Requirement(low, high, node.attrs["cause"])]


def _rows(node: Node, position: int, axis: int, rows: Size) -> int | RowRole:
    return axis if node.shape[axis] == node.inputs[0].shape[axis] else RowRole.MIXES


@primitive(
    Kind.MOVEMENT,
    lambda x, **checks: x,
    lambda g, y, x, **checks: with_shape(g, x.shape),
    sizes=("shape", "equal", "ordered"),
    rows=_rows,
    requires=_requirements,
    is_view=True,
)
def check_shape(
    x: Operand, shape: Shape, equal: Shape = (0, 0), ordered: Shape = (0, 0), cause: str = ""
) -> Node:
    """`x`, in a call where it has this shape, two further sizes are `equal`, and two are `ordered`.

    Any other call is an error. `cause` says what is wrong if the first of `ordered` exceeds the second.
    """
    if len(shape) != x.ndim:
        raise ShapeError(f"it does not have the shape {show(shape)}")
    return node_of("check_shape", [x], shape, x.dtype, shape=shape, equal=equal, ordered=ordered, cause=cause)


def provided(x: Node, low: Size, high: Size, cause: str) -> Node:
    """`x`, provided that `low <= high`."""
    if isinstance(margin := high - low, int) and margin < 0:
        raise ShapeError(cause)
    return x if is_nonnegative(margin) else check_shape(x, x.shape, ordered=(low, high), cause=cause)


def with_size(x: Node, axis: int, size: Size) -> Node:
    return with_shape(x, replace_axis(x.shape, axis, size))


def with_shape(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else check_shape(x, shape)


def matched_to(x: Node, shape: Shape) -> Node:
    """`x` with the size that `shape` has, on each axis from the end where the two may be equal."""
    wanted = dict(enumerate(shape, -len(shape)))
    pairs = [(size, wanted.get(axis, 1)) for axis, size in enumerate(x.shape, -x.ndim)]
    return with_shape(
        x, tuple(b if a != b and 1 not in (a, b) and may_be_equal(a, b) else a for a, b in pairs)
    )


def matched(nodes: Sequence[Node], except_axes: Container[int] = ()) -> Sequence[Node]:
    """The nodes with one size, the simplest, on each axis from the end where theirs may be equal."""
    if not any(isinstance(size, Polynomial) for node in nodes for size in node.shape):
        return nodes

    def simplest(axis: int) -> Size:
        sizes = (x.shape[axis] for x in nodes if x.ndim >= -axis and x.shape[axis] != 1)
        return min(sizes, key=lambda size: (isinstance(size, Polynomial), len(str(size))), default=1)

    axes = range(-max(node.ndim for node in nodes), 0)
    common = tuple(1 if axis in except_axes else simplest(axis) for axis in axes)
    return [matched_to(node, common) for node in nodes]
