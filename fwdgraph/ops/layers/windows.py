"""Sliding windows over (batch, channels, *space), which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Shape, from_end, show
from fwdgraph.ops.elementwise import where
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, transpose
from fwdgraph.ops.slices import patches, unslice


class Sweep(NamedTuple):
    """How a window moves along one axis of `length` elements, with padding before and after them."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def places(self) -> int:
        """The size of the result. With `ceil_mode`, a last window may hang over the end."""
        whole, rest = divmod(self.before + self.length + self.after - self.span, self.stride)
        overhangs = self.ceil_mode and rest and (whole + 1) * self.stride < self.before + self.length
        return whole + 1 + bool(overhangs)

    @property
    def overhang(self) -> int:
        return max(0, (self.places - 1) * self.stride + self.span - self.before - self.length - self.after)

    def same(self) -> Sweep:
        """With the padding that gives one place for each stride. An odd element goes after."""
        needed = max(0, (self.length - 1) // self.stride * self.stride + self.span - self.length)
        return self._replace(before=needed // 2, after=needed - needed // 2)


def sweeps(
    x: Node, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool = False
) -> list[Sweep]:
    """A sweep for each axis of space. An option is an int, or has one entry for each of those axes.

    `padding` may also be "same" or "valid", and its entry for an axis may be a pair: before and after.
    """
    rank = x.ndim - 2
    given = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    columns = [_ints(value, rank, what, 1) for what, value in given.items()]
    found = [Sweep(length, *row) for length, row in zip(_lengths(x), zip(*columns))]
    if padding == "same":
        found = [sweep.same() for sweep in found]
    elif padding != "valid":
        pairs = (_ints(entry, 2, "padding", 0) for entry in _each(padding, rank, "padding"))
        found = [sweep._replace(before=before, after=after) for sweep, (before, after) in zip(found, pairs)]
    found = [sweep._replace(ceil_mode=bool(ceil_mode)) for sweep in found]
    for sweep in found:
        if sweep.places < 1:
            raise ShapeError(
                f"a window of {sweep.span} does not fit an axis of {sweep.length} and its padding"
            )
    return found


def _lengths(x: Node) -> Iterator[int]:
    for size in x.shape[2:]:
        if not isinstance(size, int):
            raise ShapeError(f"a window cannot slide along the free size {size}")
        yield size


def _each(option: Any, count: int, what: str) -> tuple[Any, ...]:
    entries = tuple(option) if isinstance(option, tuple | list) else (option,)
    if len(entries) not in (1, count):
        raise ShapeError(f"{what} must be one int or {count}, got {option!r}")
    return entries * (count // len(entries))


def _ints(option: Any, count: int, what: str, smallest: int) -> tuple[int, ...]:
    entries = _each(option, count, what)
    if not all(isinstance(entry, int) and entry >= smallest for entry in entries):
        raise ShapeError(f"{what} must be made of ints from {smallest} up, got {option!r}")
    return entries


def require_shape(shape: Shape, **nodes: Node | None) -> None:
    for what, node in nodes.items():
        if node is not None and node.shape != shape:
            raise ShapeError(f"{what} must have shape {show(shape)}, got {show(node.shape)}")


def require_images(x: Node) -> None:
    if x.ndim != 4:
        raise ShapeError("x must have shape (batch, channels, height, width)")


def padded(x: Node, axis: int, before: int, after: int, fill: Any = None) -> Node:
    """`x` with `fill`, by default zeros, around it along an axis of fixed size."""
    if not before and not after:
        return x
    axis = from_end(axis, x.ndim)
    length = x.shape[axis]
    if not isinstance(length, int):
        raise ShapeError(f"the free size {length} cannot be padded")
    zeros_around = unslice(x, axis, before, 1, before + length + after)
    if fill is None:
        return zeros_around
    inside = broadcast_to(scalar(True, np.dtype(bool)), (length, *[1] * (-axis - 1)))
    return where(padded(inside, axis, before, after), zeros_around, fill)


def windows(x: Node, moves: list[Sweep], fill: Any = None) -> Node:
    """Every window, as (batch, *places, *kernel, channels). Channels come last, where work is fastest."""
    rank = len(moves)
    x = channels_last(x)
    for axis, sweep in enumerate(moves, 1):
        x = padded(x, axis, sweep.before, sweep.after + sweep.overhang, fill)
    for axis, sweep in enumerate(moves):
        x = patches(x, 1 + 2 * axis, sweep.size, sweep.stride, sweep.dilation)
    return transpose(x, (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), -1))


def kernel_axes(moves: list[Sweep]) -> tuple[int, ...]:
    """Where the kernel's axes lie in the result of `windows`."""
    return tuple(range(1 + len(moves), 1 + 2 * len(moves)))


def channels_last(x: Node) -> Node:
    return transpose(x, (0, *range(2, x.ndim), 1))


def channels_first(x: Node) -> Node:
    return transpose(x, (0, -1, *range(1, x.ndim - 1)))
