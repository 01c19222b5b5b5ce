"""Giving a free batch axis to a model that was exported for a fixed number of rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from fwdgraph.errors import ShapeError
from fwdgraph.graph.rows import role_of, row_axes
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import RowRole
from fwdgraph.ir.shapes import Shape, replace_axis, show
from fwdgraph.ir.sizes import Name, product, quotient, substitute
from fwdgraph.ops.movement import reshape, transpose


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
    long_axes = [[size for size in shape if size not in (1, batch.name)] for shape in (x.shape, target)]
    if (
        batch.exported == 1
        and long_axes[0] == long_axes[1]
        and 1 in target
        and all(target[axis] != 1 for axis in fitting)
    ):
        # Exporters write a reshape for a transpose that only moves an axis of 1.
        to = target.index(1)
        leading = transpose(x, [at, *(axis for axis in range(-x.ndim, 0) if axis != at)])
        rows = reshape(leading, (batch.name, *replace_axis(target, to)))
        return transpose(rows, [*range(1, to + 1), 0, *range(to + 1, len(target))])
    for axis in fitting:
        if (each := quotient(target[axis], batch.exported)) is not None:
            return reshape(x, replace_axis(target, axis, product([each, batch.name])))
    raise ShapeError(f"the shape {show(target)} has no place for the free size {batch.name}")


def require_separate_rows(nodes: Iterable[Node], batch: Batch) -> None:
    """The file shows what happens to its fixed rows. That holds for more only if no row affects another."""
    for node in (node for node in nodes if node.body is None):
        reads_rows = any(row_axes(operand.shape, batch.name) for operand in node.inputs)
        pairs_rows = len(row_axes(node.shape, batch.name)) > 1
        if pairs_rows or (reads_rows and role_of(node, batch.name) is not RowRole.PER_ROW):
            raise ShapeError("it mixes the rows of a batch")
