"""Giving a free batch axis to a model that was exported for a fixed number of rows."""

from collections.abc import Sequence
from typing import NamedTuple

from fwdgraph.errors import ShapeError
from fwdgraph.graph.rows import role_of, row_axes
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import RowRole
from fwdgraph.ir.order import owners
from fwdgraph.ir.shapes import Shape, from_end, replace_axis, show
from fwdgraph.ir.sizes import Name, product, quotient, substitute
from fwdgraph.ops.gathering import gather, scatter
from fwdgraph.ops.layers import grid_sample
from fwdgraph.ops.movement import broadcast_to, repeat, reshape, transpose


class Batch(NamedTuple):
    """A batch axis that the user freed, and the size that the file was written for."""

    name: Name
    exported: int


def as_exported(shape: Shape, batch: Batch) -> Shape:
    return tuple(substitute(size, {batch.name: batch.exported}) for size in shape)


def reshape_rows(x: Node, target: Shape, batch: Batch) -> Node:
    """`x` in a shape that was written for the exported batch, with the elements of each row kept together."""
    at = row_axes(x.shape, batch.name)[0]
    fitting = [axis for axis in range(len(target)) if product(target[:axis]) == product(x.shape[:at])]
    if batch.exported == 1 and all(target[axis] != 1 for axis in fitting):
        # A batch of 1 leaves no trace in the order of elements, so it may have been meant for any axis.
        own = as_exported(x.shape, batch)
        ones = [axis for axis, size in enumerate(target) if size == 1]
        long_axes = [[size for size in shape if size != 1] for shape in (x.shape, target)]
        if ones and [size for size in long_axes[0] if size != batch.name] == long_axes[1]:
            return _with_rows_on(x, target, ones[0], batch)  # a transpose, written as a reshape
        for axis in ones:
            if product(target[:axis]) == product(own[:at]) * own[at]:
                return _with_rows_on(x, target, axis, batch)  # as from (length * batch, width)
        if len(target) > 1 and fitting in ([], [len(target) - 1]):
            return _with_rows_on(x, target, 0, batch)  # the last axis holds features
    for axis in fitting:
        if (each := quotient(target[axis], batch.exported)) is not None:
            return reshape(x, replace_axis(target, axis, product([each, batch.name])))
    raise ShapeError(f"the shape {show(target)} has no place for the free size {batch.name}")


def _with_rows_on(x: Node, target: Shape, axis: int, batch: Batch) -> Node:
    """Each row of `x` in the shape `target`, one after the other along `axis`. Stored rows are alike."""
    if found := row_axes(x.shape, batch.name):
        at = found[0] + x.ndim
        x = reshape(x, (*x.shape[:at], batch.name, *as_exported(x.shape[at:], batch)))
        x = reshape(transpose(x, [at, *range(at), *range(at + 1, x.ndim)]), (batch.name, *target))
    rows = broadcast_to(x, (batch.name, *target))
    rows = transpose(rows, [*range(1, axis + 1), 0, *range(axis + 1, rows.ndim)])
    return reshape(rows, replace_axis(target, axis, target[axis] * batch.name))


def with_rows_aligned(operands: Sequence[Node], batch: Batch | None, own_axes: int = 0) -> Sequence[Node]:
    """The operands with a freed batch of 1 on one axis, so that all but their last `own_axes` broadcast."""
    if batch is None or batch.exported != 1:
        return operands
    placed = [(x, at) for x in operands for at in row_axes(x.shape, batch.name)[:1] if at < -own_axes]
    if not placed:
        return operands
    leader, axis = max(placed, key=lambda pair: pair[0].ndim - as_exported(pair[0].shape, batch).count(1))
    size = as_exported(leader.shape, batch)[axis]

    def aligned(x: Node) -> Node:
        own = (1,) * (-axis - x.ndim) + as_exported(x.shape, batch)
        found = row_axes(x.shape, batch.name)
        is_in_place = x.shape[axis] == leader.shape[axis] if found == [axis] else not found and own[axis] == 1
        if is_in_place or own[axis] not in (1, size) or x.ndim < own_axes:
            return x
        if found and own[axis] != size:
            x = _with_rows_on(x, own, axis + len(own), batch)
            return repeat(x, [size if at == axis else 1 for at in range(-x.ndim, 0)])
        return _with_rows_on(x, own, axis + len(own), batch)

    return list(map(aligned, operands))


def with_every_row(operands: Sequence[Node], batch: Batch | None) -> Sequence[Node]:
    """For an op that does not broadcast: an operand that was stored for one row serves every row."""
    if batch is None or all(x.shape[:1] != (batch.name,) for x in operands):
        return operands
    return [
        broadcast_to(x, (batch.name, *x.shape[1:])) if x.shape[:1] == (batch.exported,) == (1,) else x
        for x in operands
    ]


def rows_to_index(x: Node, indices: Node, batch: Batch | None) -> Node | None:
    """`x` with a new axis for the rows, if indices into it were stored for one row, as in mask[0, keys]."""
    if batch is None or batch.exported != 1 or indices.ndim < 2 or indices.shape[0] != 1:
        return None
    if row_axes(x.shape, batch.name) != [-x.ndim] or row_axes(indices.shape, batch.name):
        return None
    return reshape(x, (batch.name, *as_exported(x.shape, batch)))


def require_separate_rows(nodes: Sequence[Node], batch: Batch) -> None:
    """The file shows what happens to its fixed rows. That holds for more only if no row affects another."""
    harmless = owners(node for node in nodes if _indexes_within_rows(node, batch))
    for node in (node for node in nodes if node.body is None and node not in harmless):
        reads_rows = any(row_axes(operand.shape, batch.name) for operand in node.inputs)
        pairs_rows = len(row_axes(node.shape, batch.name)) > 1
        if pairs_rows or (reads_rows and role_of(node, batch.name) is not RowRole.PER_ROW):
            raise ShapeError("it mixes the rows of a batch")


def _indexes_within_rows(node: Node, batch: Batch) -> bool:
    """These ops index the whole batch as one array, which hides that each row keeps to its own part."""
    if not node.is_a(gather, scatter, grid_sample):
        return False
    rows = row_axes(node.shape, batch.name)
    alike = all(row_axes(x.shape, batch.name) == rows for x in node.inputs)
    return alike and len(rows) == 1 and from_end(node.attrs.get("axis", 1), node.ndim) not in rows
