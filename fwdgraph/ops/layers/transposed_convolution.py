"""Transposed convolution, as convolutions with one kernel for each phase of the stride."""

import functools
import math
import operator
from itertools import chain
from typing import Any, NamedTuple

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import product, quotient
from fwdgraph.ops.checks import fixed, ints_per_axis, require_shape
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.layers.convolution import convolve
from fwdgraph.ops.layers.normalization import per_channel
from fwdgraph.ops.layers.windows import channels_last, padding_pairs, require_spatial_axes
from fwdgraph.ops.movement import reshape, transpose
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.slices import strided_slice


@composite()
def conv_transpose1d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    *,
    name: str | None = None,
) -> Node:
    """`conv_transpose2d` for x of shape (batch, channels, length)."""
    require_spatial_axes(x, 1)
    return convolve_transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)


@composite()
def conv_transpose2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    *,
    name: str | None = None,
) -> Node:
    """Each pixel adds a kernel to the result. `weight` is (channels, out channels / groups, height, width).

    `padding` crops the result, by an int or a pair for each axis. `output_padding` extends it at the end.
    """
    require_spatial_axes(x, 2)
    return convolve_transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)


@composite()
def conv_transpose3d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    *,
    name: str | None = None,
) -> Node:
    """`conv_transpose2d` for x of shape (batch, channels, depth, height, width)."""
    require_spatial_axes(x, 3)
    return convolve_transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)


def convolve_transposed(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: int,
    dilation: Any,
) -> Node:
    """With a stride of 2, one convolution makes the even places of the result and another the odd ones."""
    if weight.ndim != x.ndim or x.ndim < 3 or weight.shape[0] != x.shape[1]:
        raise ShapeError("weight must have shape (channels, out channels / groups, *kernel size)")
    if not isinstance(groups, int) or groups < 1 or quotient(x.shape[1], groups) is None:
        raise ShapeError(f"groups must be an int that divides the {x.shape[1]} channels, got {groups!r}")
    require_shape((product([groups, weight.shape[1]]),), bias=bias)
    rank = x.ndim - 2
    strides = ints_per_axis(stride, rank, "stride", 1)
    dilations = ints_per_axis(dilation, rank, "dilation", 1)
    extras = ints_per_axis(output_padding, rank, "output_padding", 0)
    axes = [_Axis(fixed(size), *rest) for size, *rest in zip(weight.shape[2:], strides, dilations)]
    y = _interleaved(_all_phases(x, _taps_by_phase(weight, axes), groups, axes, []), strides)
    for at, (before, after) in enumerate(padding_pairs(padding, rank), -rank):
        filler = -axes[at].span % strides[at]  # the phases are equally long, so some end in a zero
        y = pad_axis(y, at, -before, extras[at] - after - filler)
    return y if bias is None else y + per_channel(bias, y)


class _Run(NamedTuple):
    """Neighbouring phases with equally many taps, which one convolution makes."""

    first_tap: int
    phases: int
    taps: int


class _Axis(NamedTuple):
    size: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def period(self) -> int:
        """Taps that are this far apart in the kernel add to the same phase."""
        return min(self.size, self.stride // math.gcd(self.stride, self.dilation))

    @property
    def spacing(self) -> int:
        """How far apart the pixels are that those taps read."""
        return self.dilation // math.gcd(self.stride, self.dilation)

    def runs(self) -> list[_Run]:
        """No phase is filled up with taps of zero, which would make NaN of an infinite pixel."""
        taps, longer = divmod(self.size, self.period)
        if self.dilation > 1:
            return [_Run(first, 1, taps + (first < longer)) for first in range(self.period)]
        return [
            run for run in (_Run(0, longer, taps + 1), _Run(longer, self.period - longer, taps)) if run.phases
        ]


def _taps_by_phase(weight: Node, axes: list[_Axis]) -> Node:
    """The weight with each axis of the kernel as two: a tap of a phase, and the phase."""
    for at, axis in enumerate(axes, -len(axes)):
        weight = pad_axis(weight, at, 0, -axis.size % axis.period)
    pairs = ((size // axis.period, axis.period) for size, axis in zip(weight.shape[2:], axes))
    return reshape(weight, (*weight.shape[:2], *chain.from_iterable(pairs)))


def _all_phases(x: Node, weight: Node, groups: int, axes: list[_Axis], chosen: list[_Run]) -> Node:
    """(batch, *places, out channels, *phases): the `chosen` phases of the first axes, and all of the rest."""
    if len(chosen) == len(axes):
        return _convolved(x, weight, groups, axes, chosen)
    at = len(chosen) - len(axes)
    axis, parts = axes[at], []
    for run in axis.runs():
        phase = run.first_tap * axis.dilation % axis.stride
        part = _all_phases(x, weight, groups, axes, [*chosen, run])
        parts.append(pad_axis(part, at, phase, axis.stride - phase - run.phases))
    return functools.reduce(operator.add, parts)


def _convolved(x: Node, weight: Node, groups: int, axes: list[_Axis], runs: list[_Run]) -> Node:
    padding = []
    for at, (axis, run) in enumerate(zip(axes, runs), -len(axes)):
        weight = strided_slice(weight, 2 * at, run.taps - 1, -1, run.taps)  # mirrored
        weight = strided_slice(weight, 2 * at + 1, run.first_tap, 1, run.phases)
        shift = run.first_tap * axis.dilation // axis.stride
        padding.append(((run.taps - 1) * axis.spacing + shift, (axis.span - 1) // axis.stride - shift))
    depth, filters, phases = weight.shape[0] // groups, groups * weight.shape[1], weight.shape[3::2]
    split = reshape(weight, (groups, depth, *weight.shape[1:]))
    by_phase = transpose(split, (0, *range(4, split.ndim, 2), 2, 1, *range(3, split.ndim, 2)))
    kernels = reshape(by_phase, (product([filters, *phases]), depth, *weight.shape[2::2]))
    y = channels_last(convolve(x, kernels, None, 1, padding, [axis.spacing for axis in axes], groups))
    # Within each group the channels come last, so that the phases interleave as whole pixels.
    places, rank = y.shape[:-1], y.ndim
    by_group = reshape(y, (*places, groups, product(phases), weight.shape[1]))
    return reshape(transpose(by_group, (*range(rank), rank + 1, rank)), (*places, filters, *phases))


def _interleaved(phases: Node, strides: tuple[int, ...]) -> Node:
    """(batch, out channels, *(places * strides)), from (batch, *places, out channels, *phases)."""
    rank = len(strides)
    y = transpose(phases, (0, 1 + rank, *chain.from_iterable((1 + at, 2 + rank + at) for at in range(rank))))
    return reshape(y, (*y.shape[:2], *map(product, zip(phases.shape[1:], strides))))
