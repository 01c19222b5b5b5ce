"""Giving a free batch axis to a model that was exported for a fixed number of rows."""

from __future__ import annotations

from collections.abc import Iterable

from fwdgraph.errors import ShapeError
from fwdgraph.interop.onnx.inputs import Batch
from fwdgraph.node import Node
from fwdgraph.rows import Fate, follow_rows
from fwdgraph.shapes import Shape, free_names, product, quotient, replace_axis, show, substitute


def _batch_axes(shape: Shape, batch: Batch) -> list[int]:
    return [axis for axis in range(-len(shape), 0) if batch.name in free_names([shape[axis]])]


def as_exported(shape: Shape, batch: Batch) -> Shape:
    return tuple(substitute(size, {batch.name: batch.exported}) for size in shape)


def with_batch(target: Shape, source: Shape, batch: Batch) -> Shape:
    """The `target` of a reshape from `source`, with the batch where it keeps each row together."""
    before = product(source[: _batch_axes(source, batch)[0]])
    for axis, size in enumerate(target):
        if product(target[:axis]) == before and (each := quotient(size, batch.exported)) is not None:
            return replace_axis(target, axis, product([each, batch.name]))
    raise ShapeError(f"the shape {show(target)} has no place for the free size {batch.name}")


def require_separate_rows(nodes: Iterable[Node], batch: Batch) -> None:
    """The file shows what happens to its fixed rows. That holds for more only if no row affects another."""
    for node in nodes:
        fates = [
            follow_rows(node, at, axis, batch.name)
            for at, operand in enumerate(node.inputs if node.body is None else ())
            for axis in _batch_axes(operand.shape, batch)
        ]
        separate = len(_batch_axes(node.shape, batch)) < 2 and not any(
            isinstance(each, Fate) for each in fates
        )
        if not separate:
            raise ShapeError("it mixes the rows of a batch")
