"""Resizing. One axis at a time, each new element is an old one, or a weighted sum of a few."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, GraphError, ShapeError
from fwdgraph.ir.arrays import INT64, Array
from fwdgraph.ir.node import Node
from fwdgraph.ops.checks import fixed, ints_per_axis, listed, per_axis
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.indexing import take
from fwdgraph.ops.layers.windows import require_spatial_axes
from fwdgraph.ops.reductions import sum

_NEAREST_OFFSETS = {"nearest": 0, "nearest-exact": 0.5}
_SPATIAL_AXES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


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
    # A scale such as 1.1 can leave a length as it is. PyTorch then resamples the axis in these modes.
    always_resamples = mode in ("bicubic", *_NEAREST_OFFSETS) and not antialias
    lengths = _new_lengths(x, size, scale_factor)
    is_small_image = len(lengths) == 2 and lengths[0][0] + lengths[1][0] <= 128
    for axis, (new, scale) in enumerate(lengths, 2 - x.ndim):
        old = fixed(x.shape[axis])
        if mode == "nearest" and is_small_image and new in (old, 2 * old):
            scale = new / old  # PyTorch has a kernel of its own for those, which does so
        if scale == 1 or (new == old and not always_resamples):
            continue
        indices = np.arange(listed(new))
        if mode in _NEAREST_OFFSETS:  # which element is nearest can hang on rounding, which is PyTorch's here
            at = (indices + _NEAREST_OFFSETS[mode]).astype(np.float32) * np.float32(1 / scale)
            x = resample_nearest(x, axis, np.floor(at))
            continue
        at = corners_aligned(indices, old) if align_corners else centres_aligned(indices, scale)
        cubic = None if mode != "bicubic" else -0.5 if antialias else -0.75
        x = resample(x, axis, at, cubic, min(scale, 1) if antialias else 1, exclude_outside=antialias)
    return x


def _new_lengths(x: Node, size: Any, scale_factor: Any) -> list[tuple[int, float]]:
    """The new length and the scale of each spatial axis."""
    if (size is None) == (scale_factor is None):
        raise GraphError("give either size or scale_factor")
    lengths = [fixed(length) for length in x.shape[2:]]
    if not lengths or 0 in lengths:
        raise ShapeError("x must have shape (batch, channels, ...), with elements along each later axis")
    if size is not None:
        return [(new, new / old) for old, new in zip(lengths, ints_per_axis(size, len(lengths), "size", 1))]
    scales = per_axis(scale_factor, len(lengths), "scale_factor")
    if not all(1 <= old * scale < math.inf for old, scale in zip(lengths, scales)):
        raise ShapeError(f"scale_factor must be finite and leave at least one element, got {scale_factor!r}")
    return [(int(old * scale), scale) for old, scale in zip(lengths, scales)]


def centres_aligned(indices: Array, scale: float) -> Array:
    """Where the new elements lie among the old ones, if each is the centre of a pixel."""
    return (indices + 0.5) / scale - 0.5


def corners_aligned(indices: Array, old_length: int) -> Array:
    """Where the new elements lie among the old ones, if the first and the last stay in place."""
    at: Array = indices * (old_length - 1) / max(len(indices) - 1, 1)
    return at


def resample_nearest(x: Node, axis: int, at: Array) -> Node:
    """`x` at whole coordinates along an axis. Beyond its ends, the element at the end counts."""
    return take(x, at.clip(0, fixed(x.shape[axis]) - 1).astype(INT64), axis)


def resample(
    x: Node, axis: int, at: Array, cubic: float | None, squeeze: float, exclude_outside: bool
) -> Node:
    """`x` at any coordinates along an axis, which counts from the end.

    The filter is linear, or cubic with that coefficient. A `squeeze` below 1 widens it, against aliasing.
    """
    if x.dtype.kind != "f":
        raise DTypeError("only floats can be interpolated")
    radius = math.ceil((1 if cubic is None else 2) / squeeze)
    listed(len(at) * radius)
    taps = np.floor(at).astype(INT64)[:, None] + np.arange(1 - radius, radius + 1)
    distances = np.abs(taps - at[:, None]) * squeeze
    weights = np.maximum(1 - distances, 0) if cubic is None else _cubic_weights(distances, cubic)
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < fixed(x.shape[axis])))
    weights = (weights / weights.sum(1, keepdims=True)).reshape(*taps.shape, *[1] * (-axis - 1))
    return sum(resample_nearest(x, axis, taps) * weights.astype(x.dtype), axis)


def _cubic_weights(d: Array, a: float) -> Array:
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))
