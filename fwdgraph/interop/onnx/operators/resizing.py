"""Resize and Upsample. ONNX has many ways to say where the new elements lie among the old ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import Ints, Value
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, from_end
from fwdgraph.ops.checks import fixed, listed
from fwdgraph.ops.layers.resizing import centres_aligned, corners_aligned, resample, resample_nearest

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
            x = resample_nearest(x, axis, _ROUNDING[nearest_mode](at))
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            x = resample(x, axis, at, cubic, min(scale, 1) if antialias else 1, bool(exclude_outside))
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
    centred = centres_aligned(at, scale)
    found: Array = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (old * scale)),
        "pytorch_half_pixel": centred * (new > 1),
        "align_corners": corners_aligned(at, old),
        "asymmetric": at / scale,
        "tf_half_pixel_for_nn": centred + 0.5,
    }[mode]
    return found
