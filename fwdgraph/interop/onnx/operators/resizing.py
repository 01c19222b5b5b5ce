"""Resize and Upsample. One axis at a time, each new element is a weighted sum of a few old ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from fwdgraph.interop.onnx.limits import listed
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import Ints, Value, fixed, require
from fwdgraph.ir.arrays import INT64, Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Shape, from_end
from fwdgraph.ops.indexing import take
from fwdgraph.ops.reductions import sum

Mode = Literal["nearest", "linear", "cubic"]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]

_ROUNDING: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@rule("Upsample", "Resize")
def resize_by_scales(
    x: Node, scales: Array, *, mode: Literal["nearest", "linear"] = "nearest", context: Context
) -> Node:
    for axis, scale in enumerate(scales):
        x = resize(
            x,
            scales=np.array([scale], np.float32),
            axes=[axis],
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor" if scale >= 1 else "ceil",
            context=context,
        )
    return x


@rule("Resize", since=11)
def resize(
    x: Node,
    roi: Value | None = None,  # this and extrapolation_value serve only tf_crop_and_resize
    scales: Array | None = None,
    sizes: Shape | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    context: Context,
) -> Node:
    require(mode == "nearest" or x.dtype.kind == "f", "only floats can be interpolated")
    chosen = [from_end(axis, x.ndim) for axis in axes or range(x.ndim)]
    if sizes and context.freed:
        name, exported = context.freed
        sizes = tuple(
            name if (x.shape[axis], new) == (name, exported) else new for axis, new in zip(chosen, sizes)
        )
    for axis, (length, scale) in _changes(x, chosen, scales, sizes, keep_aspect_ratio_policy).items():
        old = fixed(x.shape[axis])
        # Which element is nearest can hang on rounding, so that is done in float32, as other runtimes do it.
        new = np.arange(listed(length), dtype=np.float32 if mode == "nearest" else np.float64)
        at = _coordinates(new, old, scale, coordinate_transformation_mode)
        if mode == "nearest":
            x = take(x, _ROUNDING[nearest_mode](at).clip(0, old - 1).astype(INT64), axis)
            continue
        taps, weights = _taps(at, min(scale, 1) if antialias else 1, mode, cubic_coeff_a)
        if exclude_outside:
            weights = weights * ((taps >= 0) & (taps < old))
        weights = (weights / weights.sum(1, keepdims=True)).reshape(*taps.shape, *[1] * (-axis - 1))
        x = sum(take(x, taps.clip(0, old - 1), axis) * weights.astype(x.dtype), axis)
    return x


def _changes(
    x: Node, axes: Ints, scales: Array | None, sizes: Shape | None, policy: str
) -> dict[int, tuple[int, float]]:
    """The new length and the scale of each axis that changes."""
    if not sizes:
        pairs = zip(axes, () if scales is None else scales, strict=True)
        return {
            axis: (int(np.float32(fixed(x.shape[axis])) * by), float(by)) for axis, by in pairs if by != 1
        }
    wanted = dict(zip(axes, sizes, strict=True))
    if policy == "stretch":
        changed = {axis: fixed(new) for axis, new in wanted.items() if new != x.shape[axis]}
        return {axis: (new, new / fixed(x.shape[axis])) for axis, new in changed.items()}
    ratios = [fixed(new) / fixed(x.shape[axis]) for axis, new in wanted.items()]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return {axis: (int(fixed(x.shape[axis]) * scale + 0.5), scale) for axis in axes}


def _coordinates(at: Array, old: int, scale: float, mode: str) -> Array:
    """Where each new element lies among the old ones."""
    new = len(at)
    centred = (at + 0.5) / scale - 0.5
    found: Array = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (old * scale)),
        "pytorch_half_pixel": centred * (new > 1),
        "align_corners": at * (old - 1) / max(new - 1, 1),
        "asymmetric": at / scale,
        "tf_half_pixel_for_nn": centred + 0.5,
    }[mode]
    return found


def _taps(at: Array, squeeze: float, mode: Mode, a: float) -> tuple[Array, Array]:
    """The old positions around each coordinate, and their weights. `squeeze` below 1 widens the filter."""
    radius = math.ceil((1 if mode == "linear" else 2) / squeeze)
    listed(len(at) * radius)
    taps = np.floor(at).astype(INT64)[:, None] + np.arange(1 - radius, radius + 1)
    d = np.abs(taps - at[:, None]) * squeeze
    if mode == "linear":
        return taps, np.maximum(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return taps, np.select([d <= 1, d < 2], [near, far], 0)
