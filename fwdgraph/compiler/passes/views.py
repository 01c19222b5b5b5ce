"""Reshaping, transposing, slicing and broadcasting move no data: they change the strides of a view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fwdgraph.compiler.plan import Sum, added
from fwdgraph.ir.node import Kind, Node, Op
from fwdgraph.ir.sizes import Shape, Size, product, quotient, replace_axis

VIEW_OPS = frozenset(["reshape", "transpose", "slice", "broadcast_to", "patches"])

AS_MATRIX = Op("reshape", Kind.MOVEMENT)
"""A reshape that strides cannot express. Its view keeps the old axes, and only a matmul may read it."""


def compact_strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) if size != 1 else 0 for axis, size in enumerate(shape))


def merged_axes(extents: Shape, strides: Sequence[Shape]) -> tuple[list[Size], list[list[Size]]]:
    """The same walk over several operands, in as few axes as possible."""
    merged: list[Size] = []
    walks: list[list[Size]] = [[] for _ in strides]
    for axis, extent in enumerate(extents):
        if extent == 1:
            continue
        if merged and all(walk[-1] == product([each[axis], extent]) for walk, each in zip(walks, strides)):
            extent = product([merged.pop(), extent])
            walks = [walk[:-1] for walk in walks]
        merged.append(extent)
        walks = [[*walk, each[axis]] for walk, each in zip(walks, strides)]
    return merged, walks


class View(NamedTuple):
    """Elements of the C-ordered array that holds the node `base`."""

    base: Node
    shape: Shape
    strides: Shape
    offset: Sum = ()

    @staticmethod
    def of_whole(node: Node) -> View:
        return View(node, node.shape, compact_strides(node.shape))

    @property
    def is_whole(self) -> bool:
        everything = product(self.shape) == product(self.base.shape)
        return everything and merged_axes(self.shape, [self.strides])[1][0] in ([], [1])

    @property
    def is_transposed(self) -> bool:
        """Whether neighbours lie along another axis than the last."""
        return 1 in self.strides[:-1] and self.strides[-1] not in (0, 1) and self.shape[-1] != 1

    def broadcast(self, shape: Shape) -> View:
        strides = tuple(0 if size == 1 else stride for size, stride in zip(self.shape, self.strides))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(strides)) + strides)

    def window(self, axis: int, start: Size, step: int, length: Size) -> View:
        stride = self.strides[axis]
        return View(
            self.base,
            replace_axis(self.shape, axis, length),
            replace_axis(self.strides, axis, product([stride, step])),
            added([*self.offset, product([stride, start])]),
        )

    def reshaped(self, shape: Shape) -> View | None:
        """None if the elements are not evenly spaced along each new axis."""
        if 0 in shape:
            return View(self.base, shape, compact_strides(shape))
        extents, (steps,) = merged_axes(self.shape, [self.strides])
        strides: list[Size] = []
        left: Size | None = 1
        stride: Size = 0
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = extents.pop(), steps.pop()
            if left is None or (left := quotient(left, size)) is None:
                return None
            strides.append(stride if size != 1 else 0)
            stride = product([stride, size])
        return self._replace(shape=shape, strides=tuple(reversed(strides)))


class Views(dict[Node, View]):
    """The view of each node, worked out when first asked for."""

    def __missing__(self, node: Node) -> View:
        self[node] = self._moved(node, self[node.inputs[0]]) if node.op in VIEW_OPS else View.of_whole(node)
        return self[node]

    @staticmethod
    def _moved(node: Node, source: View) -> View:
        attrs = node.attrs
        if node.operation is AS_MATRIX:
            return source
        if node.op == "broadcast_to":
            return source.broadcast(node.shape)
        if node.op == "slice":
            return source.window(attrs["axis"], attrs["start"], attrs["step"], node.shape[attrs["axis"]])
        if node.op == "transpose":
            strides = tuple(source.strides[axis] for axis in attrs["axes"])
        elif node.op == "patches":
            steps = (product([source.strides[attrs["axis"]], attrs[each]]) for each in ("step", "dilation"))
            strides = replace_axis(source.strides, attrs["axis"], *steps)
        else:
            reshaped = source.reshaped(node.shape)
            assert reshaped is not None, "a rewrite copies what cannot be reshaped in place"
            return reshaped
        return source._replace(shape=node.shape, strides=strides)
