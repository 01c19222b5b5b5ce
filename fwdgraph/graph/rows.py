"""The rows of a batch: where they lie in an array, and which ops keep them apart."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Kind, Node
from fwdgraph.ir.sizes import Shape, Size, free_names, product, quotient, resolve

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


class Fate(enum.Enum):
    COMBINED = enum.auto()  # each row makes its own contribution to the result, as in a sum
    MIXED = enum.auto()


class Role(enum.Enum):
    """What a primitive does with the rows of a batch."""

    NONE = enum.auto()  # it has nothing to do with them
    PER_ROW = enum.auto()  # each row of its result comes from the same row of its operands
    COMBINES = enum.auto()  # each row makes its own contribution to a result that has no rows
    MIXES = enum.auto()  # it needs all rows at once, or their number


def row_axis(shape: Shape, batch: str) -> int | Fate:
    """The axis, from the end, whose size has the batch as a factor."""
    axes = [axis for axis in range(-len(shape), 0) for name in free_names([shape[axis]]) if name == batch]
    return axes[0] if len(axes) == 1 else Fate.MIXED if axes else Fate.COMBINED


def role_of(node: Node, batch: str) -> Role:
    goal, fates = row_axis(node.shape, batch), set()
    for position, operand in enumerate(node.inputs):
        axis = row_axis(operand.shape, batch)
        if axis is not Fate.COMBINED:
            fates.add(axis if isinstance(axis, Fate) else follow_rows(node, position, axis, batch))
    counts_rows = batch in free_names(node.attrs.get("shape", ()))
    if goal is Fate.COMBINED:
        return Role.COMBINES if fates == {goal} else Role.MIXES if fates or counts_rows else Role.NONE
    makes_rows = not fates and node.op in ("input", "broadcast_to")
    return Role.PER_ROW if goal is not Fate.MIXED and (fates == {goal} or makes_rows) else Role.MIXES


def follow_rows(node: Node, position: int, axis: int, rows: Size) -> int | Fate:
    """Where a primitive puts the `rows` rows that lie along `axis` of its operand at `position`.

    Axes count from the end, as they do in the attrs of nodes.
    """
    operand = node.inputs[position]
    if node.kind is Kind.REDUCE:
        if axis in node.attrs["axis"]:
            return Fate.COMBINED
        return axis if node.attrs["keepdims"] else axis + sum(each > axis for each in node.attrs["axis"])
    if node.kind is Kind.MATMUL:
        return Fate.COMBINED if axis == -1 - position else axis
    if node.op == "transpose":
        return int(node.attrs["axes"].index(axis + node.ndim)) - node.ndim
    if node.op == "reshape":
        before = product(operand.shape[:axis])
        for each in range(-node.ndim, 0):
            if product(node.shape[:each]) == before and quotient(node.shape[each], rows) is not None:
                return each
        return Fate.MIXED
    if node.op == "patches" and axis < node.attrs["axis"]:
        return axis - 1
    if node.op in ("take", "scatter_add"):
        return _follow_indexed(node, position, axis)
    return Fate.MIXED if node.attrs.get("axis") == axis else axis


def _follow_indexed(node: Node, position: int, axis: int) -> int | Fate:
    indexed: int = node.attrs["axis"]
    extra_axes = node.inputs[1].ndim - 1
    if node.op == "take":
        if position == 1:
            return axis + indexed + 1
        return Fate.MIXED if axis == indexed else axis if axis > indexed else axis - extra_axes
    if position == 1 or indexed - extra_axes <= axis <= indexed:
        return Fate.COMBINED
    return axis if axis > indexed else axis + extra_axes
