"""Reshaping, transposing, slicing and broadcasting move no data: they change the strides of a view."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS, Kind, Op
from fwdgraph.ir.shapes import Shape, replace_axis
from fwdgraph.ir.sizes import Size, product, quotient

IM2COL = replace(OPS["reshape"], name="im2col", compute=None, gradient=None)
"""A reshape to a matrix that strides cannot express. Its view keeps the old axes, for a GEMM to walk."""
PANELS = Op("panels", Kind.MOVEMENT, rows=lambda node, position, axis, rows: axis + (axis < -3), is_view=True)
"""An array of (panels, depth, width) as one matrix. Its view has the strides within a panel."""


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
    offset: Size = 0

    @staticmethod
    def of_whole(node: Node) -> View:
        return View(node, node.shape, compact_strides(node.shape))

    @property
    def is_whole(self) -> bool:
        everything = product(self.shape) == product(self.base.shape)
        return everything and self.offset == 0 and merged_axes(self.shape, [self.strides])[1][0] in ([], [1])

    @property
    def is_transposed(self) -> bool:
        """Whether neighbours lie along another axis than the last."""
        return 1 in self.strides[:-1] and self.strides[-1] not in (0, 1) and self.shape[-1] != 1

    def broadcast(self, shape: Shape) -> View:
        assert len(self.shape) <= len(shape) and all(
            a in (1, b) for a, b in zip(self.shape[::-1], shape[::-1])
        )
        strides = tuple(0 if size == 1 else stride for size, stride in zip(self.shape, self.strides))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(strides)) + strides)

    def with_new_axis(self, axis: int) -> View:
        """With an axis of 1 that is `axis` of the result, counted from the end."""
        at = len(self.shape) + axis + 1
        shape, strides = self.shape, self.strides
        return self._replace(shape=(*shape[:at], 1, *shape[at:]), strides=(*strides[:at], 0, *strides[at:]))

    def with_last_axes_swapped(self) -> View:
        rank = len(self.shape)
        return self.transposed((*range(rank - 2), rank - 1, rank - 2))

    def transposed(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(sizes[axis] for axis in axes) for sizes in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def sliced(self, axis: int, start: Size, step: int, length: Size) -> View:
        stride = self.strides[axis]
        return View(
            self.base,
            replace_axis(self.shape, axis, length),
            replace_axis(self.strides, axis, stride * step),
            self.offset + stride * start,
        )

    def split(self, shape: Shape) -> View:
        """In another shape, which `refines` its own unless the view is whole."""
        view = self if shape == self.shape else self.reshaped(shape)
        assert view is not None
        return view

    def reshaped(self, shape: Shape) -> View | None:
        """None if the elements are not evenly spaced along each new axis."""
        if 0 in shape or 0 in self.shape:
            return View(self.base, shape, compact_strides(shape))
        extents, (steps,) = merged_axes(self.shape, [self.strides])
        strides: list[Size] = []
        left: Size | None = 1
        stride: Size = 0
        for size in reversed(shape):
            if left == 1 and size != 1 and extents:
                left, stride = extents.pop(), steps.pop()
            if left is None or (left := quotient(left, size)) is None:
                return None
            strides.append(stride if size != 1 else 0)
            stride = product([stride, size])
        return self._replace(shape=shape, strides=tuple(reversed(strides)))


def refines(shape: Shape, coarse: Shape) -> bool:
    """Whether `shape` comes from splitting axes of the other, which holds as many elements."""
    ends = {product(shape[:count]) for count in range(len(shape) + 1)}
    return all(product(coarse[:count]) in ends for count in range(len(coarse) + 1))


class Views(dict[Node, View]):
    """The view of each node, worked out when first asked for."""

    def __missing__(self, node: Node) -> View:
        if node.operation.is_view:
            self[node] = _VIEWS[node.operation](self[node.inputs[0]], node)
        else:
            self[node] = View.of_whole(node)
        return self[node]


def _reshaped(source: View, node: Node) -> View:
    view = source.reshaped(node.shape)
    assert view is not None, "a rewrite copies what cannot be reshaped in place"
    return view


def _patches(source: View, node: Node) -> View:
    axis = node.attrs["axis"]
    steps = (product([source.strides[axis], node.attrs[each]]) for each in ("step", "dilation"))
    return source._replace(shape=node.shape, strides=replace_axis(source.strides, axis, *steps))


_VIEWS: dict[Op, Callable[[View, Node], View]] = {
    IM2COL: lambda source, node: source,
    PANELS: lambda source, node: View(
        source.base, node.shape, replace_axis(source.strides, -3), source.offset
    ),
    OPS["reshape"]: _reshaped,
    OPS["transpose"]: lambda source, node: source.transposed(node.attrs["axes"]),
    OPS["broadcast_to"]: lambda source, node: source.broadcast(node.shape),
    OPS["check_shape"]: lambda source, node: source._replace(shape=node.shape),
    OPS["slice"]: lambda source, node: source.sliced(**node.attrs),
    OPS["patches"]: _patches,
}
