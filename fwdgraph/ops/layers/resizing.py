"""Resizing. One axis at a time, each new element is an old one, or a weighted sum of a few."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, GraphError, ShapeError
from fwdgraph.ir.arrays import FLOAT32, FLOAT64, INT64, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Size, common_factor, is_nonnegative, quotient, scaled, total
from fwdgraph.ops.checks import listed, per_axis, sizes_per_axis
from fwdgraph.ops.counts import Numbers, indices_below, number
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.indexing import take
from fwdgraph.ops.layers.windows import channels_first, channels_last, require_spatial_axes
from fwdgraph.ops.movement import repeat
from fwdgraph.ops.reductions import sum
from fwdgraph.ops.size_checks import provided

_NEAREST_OFFSETS = {"nearest": 0, "nearest-exact": 0.5}
_PROBED_LENGTH = 64
_MANY_CHANNELS = 8
_NEEDS_ELEMENTS = "x must have shape (batch, channels, ...), with elements along each later axis"
_SPATIAL_AXES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}

type Locator = Callable[[Size, Size], Numbers]
"""Where each new element lies among the old ones, given the old length and the new."""


@composite()
def interpolate(
    x: Operand,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    *,
    antialias: bool = False,
    name: str | None = None,
) -> Node:
    """Resize the axes after (batch, channels), to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "bicubic" or "trilinear".
    """
    if mode in _SPATIAL_AXES:
        require_spatial_axes(x, _SPATIAL_AXES[mode])
    elif mode not in _NEAREST_OFFSETS:
        raise GraphError(f"mode is one of {[*_NEAREST_OFFSETS, *_SPATIAL_AXES]}, got {mode!r}")
    elif align_corners or antialias:
        raise GraphError(f"mode {mode!r} takes neither align_corners nor antialias")
    if align_corners and antialias:
        raise GraphError("align_corners and antialias cannot be combined")
    changes = _changes(x, size, scale_factor)
    for axis, (new, _) in changes.items():
        x = provided(x, 1, x.shape[axis], _NEEDS_ELEMENTS)
        x = provided(x, 1, new, "the result must have at least one element along each axis")
    if mode in _NEAREST_OFFSETS:
        sides = [new for new, _ in changes.values()]
        is_small_image = mode == "nearest" and len(sides) == 2 and number(total(sides)) <= 128
        locate = partial(_nearest, _NEAREST_OFFSETS[mode], is_small_image)
        return resample_nearest(x, {axis: (new, partial(locate, by)) for axis, (new, by) in changes.items()})
    for axis, (new, factor) in changes.items():
        old = x.shape[axis]
        scale = ratio(old, new) if factor is None else factor
        # A scale such as 1.1 can leave a length as it is. PyTorch then resamples only in plain bicubic mode.
        always_resamples = mode == "bicubic" and not antialias
        if new == old and (scale == 1 or not always_resamples):
            continue
        squeeze = filter_squeeze(scale) if antialias else 1
        if not always_resamples:
            scale = np.where(number(new) == number(old), 1, scale)
        indices = indices_below(new).astype(FLOAT64)
        at = corners_aligned(indices, old, new) if align_corners else centres_aligned(indices, scale)
        cubic = None if mode != "bicubic" else -0.5 if antialias else -0.75
        x = resample(x, axis, at, cubic, squeeze, exclude_outside=antialias)
    return x


def _changes(x: Node, size: Any, scale_factor: Any) -> dict[int, tuple[Size, float | None]]:
    """The new length of each spatial axis, and its scale factor if one is given."""
    if (size is None) == (scale_factor is None):
        raise GraphError("give either size or scale_factor")
    axes = range(2 - x.ndim, 0)
    if not axes or 0 in x.shape[2:]:
        raise ShapeError(_NEEDS_ELEMENTS)
    if size is not None:
        return {axis: (new, None) for axis, new in zip(axes, sizes_per_axis(size, len(axes), "size", 1))}
    changes: dict[int, tuple[Size, float | None]] = {}
    for axis, by in zip(axes, per_axis(scale_factor, len(axes), "scale_factor")):
        old = x.shape[axis]
        if not 0 < by < math.inf or (isinstance(old, int) and not 1 <= old * by < math.inf):
            raise ShapeError(
                f"scale_factor must be finite and leave at least one element, got {scale_factor!r}"
            )
        changes[axis] = int(old * by) if isinstance(old, int) else scaled(old, by), by
    return changes


def _nearest(offset: float, is_small_image: Numbers, factor: float | None, old: Size, new: Size) -> Numbers:
    """Which element is nearest can hang on rounding, which is PyTorch's here."""
    scale = ratio(old, new)
    if factor is not None and (isinstance(scale, Node) or scale != factor):
        # PyTorch has a kernel of its own for these, which overlooks the factor.
        scale = np.where(is_small_image & ((scale == 1) | (scale == 2)), scale, np.float64(factor))
    step = 1 / scale
    step = step.astype(FLOAT32) if isinstance(step, Node) else np.float32(step)
    return np.floor((indices_below(new) + offset).astype(FLOAT32) * step)


def ratio(old: Size, new: Size, dtype: DType = FLOAT64) -> Numbers:
    """`new / old`, which is a plain number if it is the same for every free size."""
    first, second = common_factor(old), common_factor(new)
    return second / first if old * second == new * first else number(new, dtype) / number(old, dtype)


def filter_squeeze(scale: Numbers) -> float:
    if isinstance(scale, Node):
        raise ShapeError("antialias needs a fixed scale, which a size does not give on a free axis")
    return float(min(scale, 1))


def centres_aligned(indices: Numbers, scale: Numbers) -> Numbers:
    """Where the new elements lie among the old ones, if each is the centre of a pixel."""
    return (indices + 0.5) / scale - 0.5


def corners_aligned(indices: Numbers, old: Size, new: Size) -> Numbers:
    """Where the new elements lie among the old ones, if the first and the last stay in place."""
    gaps = np.maximum(number(new - 1), 1).astype(indices.dtype)
    return indices * number(old - 1, indices.dtype) / gaps


def resample_nearest(x: Node, changes: Mapping[int, tuple[Size, Locator]]) -> Node:
    """`x` with a new length for some axes, whose elements lie at whole coordinates."""
    repeats = [1] * x.ndim
    for axis, (new, locate) in changes.items():
        if times := _repeats(x.shape[axis], new, locate):
            repeats[axis] = times  # a broadcast is much faster than reading each element by its index
        else:
            x = _at(x, axis, locate(x.shape[axis], new))
    if max(repeats, default=1) == 1:
        return x
    if x.ndim < 3 or not is_nonnegative(x.shape[1] - _MANY_CHANNELS):
        return repeat(x, repeats)
    # As in a convolution, so that whole pixels are copied and the transposes between layers cancel.
    return channels_first(repeat(channels_last(x), [repeats[0], *repeats[2:], repeats[1]]))


def _repeats(old: Size, new: Size, locate: Locator) -> int:
    """How often each element is repeated, or 0 if that is not all. A free length is tried as an int."""
    times = quotient(new, old)
    if not isinstance(times, int) or times < 1:
        return 0
    length = old if isinstance(old, int) else _PROBED_LENGTH
    at = locate(length, times * length)
    if isinstance(at, Node):
        return 0
    return times if np.array_equal(at.clip(0, length - 1), np.arange(times * length) // times) else 0


def _at(x: Node, axis: int, at: Numbers) -> Node:
    """`x` at whole coordinates along an axis. Beyond its ends, the element at the end counts."""
    return take(x, np.minimum(np.maximum(at.astype(INT64), 0), number(x.shape[axis] - 1)), axis)


def resample(
    x: Node, axis: int, at: Numbers, cubic: float | None, squeeze: float, exclude_outside: bool
) -> Node:
    """`x` at any coordinates along an axis, which counts from the end.

    The filter is linear, or cubic with that coefficient. A `squeeze` below 1 widens it, against aliasing.
    """
    if x.dtype.kind != "f":
        raise DTypeError("only floats can be interpolated")
    radius = math.ceil((1 if cubic is None else 2) / squeeze)
    listed(common_factor(at.shape[0]) * radius)
    taps = np.floor(at).astype(INT64)[:, None] + np.arange(1 - radius, radius + 1)
    distances = np.abs(taps - at[:, None]) * squeeze
    weights = np.maximum(1 - distances, 0) if cubic is None else _cubic_weights(distances, cubic)
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < number(x.shape[axis])))
    weights = (weights / weights.sum(1, keepdims=True)).reshape(*taps.shape, *[1] * (-axis - 1))
    return sum(_at(x, axis, taps) * weights.astype(x.dtype), axis)


def _cubic_weights(d: Numbers, a: float) -> Numbers:
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))
