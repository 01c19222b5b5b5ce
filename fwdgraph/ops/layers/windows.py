"""Sliding windows over (batch, channels, *space), which convolution and pooling share."""

from typing import Any, NamedTuple

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Size, is_nonnegative
from fwdgraph.ops.checks import fixed, ints_per_axis, per_axis, sizes_per_axis
from fwdgraph.ops.movement import transpose
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.slices import patches


class Sweep(NamedTuple):
    """How a window moves along one axis of `length` elements, with padding before and after them."""

    length: Size
    size: int
    stride: int
    dilation: int
    before: Size = 0
    after: Size = 0
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def slack(self) -> int:
        """How far a last window may hang over the end, which `ceil_mode` allows if it starts inside."""
        return max(0, min(self.stride, self.span - fixed(self.after)) - 1) if self.ceil_mode else 0

    @property
    def places(self) -> Size:
        """The size of the result."""
        return (self.before + self.length + self.after + self.slack - self.span) // self.stride + 1

    @property
    def overhang(self) -> int:
        """How far the last window hangs over the end or, if that depends on a free size, how far it may."""
        exact = (self.places - 1) * self.stride + self.span - self.before - self.length - self.after
        return max(0, exact) if isinstance(exact, int) else self.slack

    def same(self, odd_one_first: bool = False) -> Sweep:
        """With the padding that gives one place for each stride. By default, an odd element goes after."""
        most = self.span - 1
        needed = most - (self.length - 1) % self.stride if most else 0
        if most < self.stride:  # max(needed, 0), in the arithmetic that free sizes have
            needed *= 1 + needed // self.stride
        before = (needed + odd_one_first) // 2
        # No window reaches what is padded beyond the need, and it keeps a free length simple.
        return self._replace(before=before, after=(needed if isinstance(needed, int) else most) - before)


def sweeps(
    x: Node, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool = False
) -> list[Sweep]:
    """A sweep for each spatial axis. An option is an int, or has one entry for each of those axes.

    `padding` may also be "same" or "valid", and its entry for an axis may be a pair: before and after.
    """
    rank = x.ndim - 2
    given = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    columns = [ints_per_axis(value, rank, what, 1) for what, value in given.items()]
    found = [Sweep(length, *row) for length, row in zip(x.shape[2:], zip(*columns))]
    if padding == "same":
        found = [sweep.same() for sweep in found]
    else:
        pairs = padding_pairs(0 if padding == "valid" else padding, rank)
        found = [
            sweep._replace(before=before, after=after, ceil_mode=bool(ceil_mode))
            for sweep, (before, after) in zip(found, pairs)
        ]
    for sweep in found:
        if is_nonnegative(-sweep.places):
            raise ShapeError(
                f"a window of {sweep.span} does not fit an axis of {sweep.length} and its padding"
            )
    return found


def padding_pairs(padding: Any, rank: int) -> list[Shape]:
    """The amounts before and after each spatial axis."""
    if type(padding) is str:
        raise ShapeError(f"padding must be made of ints from 0 up, got {padding!r}")
    return [sizes_per_axis(entry, 2, "padding", 0) for entry in per_axis(padding, rank, "padding")]


def require_spatial_axes(x: Node, count: int) -> None:
    if x.ndim != 2 + count:
        names = {1: "length", 2: "height, width", 3: "depth, height, width"}[count]
        raise ShapeError(f"x must have shape (batch, channels, {names})")


def windows(x: Node, moves: list[Sweep], fill: Any = None) -> Node:
    """Every window, as (batch, *places, *kernel, channels). Channels come last, where work is fastest."""
    rank = len(moves)
    x = channels_last(x)
    for axis, sweep in enumerate(moves, 1):
        x = pad_axis(x, axis, sweep.before, sweep.after + sweep.overhang, fill)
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
