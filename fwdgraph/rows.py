"""Which ops keep the rows of a batch apart. Row tiles and per-row Jacobians both depend on that."""

from __future__ import annotations

import enum

from fwdgraph.node import Kind, Node
from fwdgraph.shapes import Size, product, quotient


class Fate(enum.Enum):
    COMBINED = enum.auto()  # each row makes its own contribution to the result, as in a sum
    MIXED = enum.auto()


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
