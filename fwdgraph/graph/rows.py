"""The rows of a batch: where they lie in an array, and which ops keep them apart."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, RowRole
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Name, Size, free_names, product, resolve, substitute
from fwdgraph.ir.subgraph import ARGUMENTS, subgraphs_of
from fwdgraph.ops.leaves import INPUT
from fwdgraph.ops.movement import broadcast_to

Axes = tuple[int, ...]


@functools.lru_cache(maxsize=1024)
def batch_axes(shape: Shape, batch: Size | None) -> Axes:
    """A free batch may stand on any axes. A fixed one, of 1, can only be told on the first."""
    sizes = shape if isinstance(batch, str) else shape[:1]
    return tuple(axis for axis, size in enumerate(sizes) if size == batch)


def along(axes: Axes, item: Any) -> tuple[Any, ...]:
    """An index with `item` on each of these axes: a slice for some rows, 0 for one, None to add the axes."""
    if axes == (0,):
        return item, ...
    return *(item if axis in axes else slice(None) for axis in range(max(axes, default=-1) + 1)), ...


def bytes_per_row(nodes: Iterable[Node], batch: str, sizes: Mapping[str, int]) -> int:
    """What each row of the batch adds to the values of these nodes."""
    of_one_row = {**sizes, batch: 1}
    with_rows = (node for node in nodes if batch in free_names(node.shape))
    return sum(node.dtype.itemsize * resolve(product(node.shape), of_one_row) for node in with_rows)


def with_batch(array: Array, node: Node, axes: Axes) -> Array:
    """`array`, with the batch axes that a row fed alone leaves out."""
    return array[along(axes, None)] if axes and array.ndim == node.ndim - len(axes) else array


def row_axes(shape: Shape, batch: str) -> list[int]:
    """The axes, from the end, whose size depends on the batch: twice, unless it is so much for each row."""
    axes = [axis for axis in range(-len(shape), 0) if batch in free_names([shape[axis]])]
    return axes + [axis for axis in axes if shape[axis] != substitute(shape[axis], {batch: 1}) * Name(batch)]


def role_of(node: Node, batch: Name) -> RowRole:
    """What a primitive does with the rows of a free batch."""
    if node.kind is Kind.CONTROL:
        return _role_of_control(node, batch)
    own_axes = row_axes(node.shape, batch)
    destinations = set()
    for position, operand in enumerate(node.inputs):
        match row_axes(operand.shape, batch):
            case [axis]:
                destinations.add(node.operation.rows(node, position, axis, batch))
            case [_, _, *_]:
                return RowRole.MIXES
    if not own_axes:
        if destinations == {RowRole.REDUCES}:
            return RowRole.REDUCES
        return RowRole.MIXES if destinations or batch in node.sizes_read else RowRole.NONE
    makes_rows = not destinations and node.is_a(INPUT, *ARGUMENTS, broadcast_to)
    is_per_row = len(own_axes) == 1 and (makes_rows or destinations == set(own_axes))
    return RowRole.PER_ROW if is_per_row else RowRole.MIXES


def _role_of_control(node: Node, batch: Name) -> RowRole:
    """A loop or a branch keeps rows apart if all of its nodes do, and so do its results that have rows."""
    if not subgraphs_of(node):
        role = _role_of_control(node.inputs[0], batch)
        return RowRole.MIXES if role is RowRole.PER_ROW and not row_axes(node.shape, batch) else role
    inside = (x for subgraph in subgraphs_of(node) for x in subgraph.computed if x.body is None)
    roles = {role_of(x, batch) for x in inside} - {RowRole.NONE}
    rows = [len(row_axes(x.shape, batch)) for subgraph in subgraphs_of(node) for x in subgraph.arguments]
    if (
        roles - {RowRole.PER_ROW}
        or max(rows, default=0) > 1
        or batch in free_names([node.attrs.get("length", 0)])
    ):
        return RowRole.MIXES
    return RowRole.PER_ROW if roles or any(rows) else RowRole.NONE
