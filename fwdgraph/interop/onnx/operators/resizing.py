"""Resize and Upsample. ONNX has many ways to say where the new elements lie among the old ones."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from fwdgraph.interop.onnx.batch import with_every_row
from fwdgraph.interop.onnx.conflicts import require_equal
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import Ints, Value, require
from fwdgraph.ir.arrays import FLOAT32, FLOAT64, Array, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, from_end
from fwdgraph.ir.sizes import Size, scaled
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.counts import Numbers, indices_below, number
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.ops.layers.resizing import (
    centres_aligned,
    corners_aligned,
    filter_squeeze,
    ratio,
    resample,
    resample_nearest,
)
from fwdgraph.ops.layers.sampling import affine_grid, grid_sample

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

_JUST_OVER_HALF = 0.5 + 1e-6  # as in ONNX Runtime, a tie that float32 narrowly misses is still a tie
_ROUNDING: dict[str, Callable[[Numbers], Numbers]] = {
    "round_prefer_floor": lambda at: np.ceil(at.astype(FLOAT64) - _JUST_OVER_HALF),
    "round_prefer_ceil": lambda at: np.floor(at.astype(FLOAT64) + _JUST_OVER_HALF),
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
    changes = _changes(x, chosen, scales, sizes, keep_aspect_ratio_policy)
    locate = partial(_coordinates, coordinate_transformation_mode)
    if mode == "nearest":
        # Which element is nearest can hang on rounding, so that is done in float32, as other runtimes do it.
        def nearest(scale: float | None, old: Size, new: Size) -> Numbers:
            return _ROUNDING[nearest_mode](locate(FLOAT32, scale, old, new))

        return resample_nearest(x, {axis: (new, partial(nearest, by)) for axis, (new, by) in changes.items()})
    for axis, (new, scale) in changes.items():
        old, cubic = x.shape[axis], cubic_coeff_a if mode == "cubic" else None
        squeeze = filter_squeeze(scale or ratio(old, new)) if antialias else 1
        x = resample(x, axis, locate(FLOAT64, scale, old, new), cubic, squeeze, bool(exclude_outside))
    return x


def _changes(
    x: Node, axes: Ints, scales: Array | None, sizes: Shape | None, policy: str
) -> dict[int, tuple[Size, float | None]]:
    """The new length of each axis that changes, and its scale unless that follows from the lengths."""
    if not sizes:
        pairs = zip(axes, () if scales is None else scales, strict=True)
        return {axis: (_scaled(x.shape[axis], by), float(by)) for axis, by in pairs if by != 1}
    wanted = dict(zip(axes, sizes, strict=True))
    if policy == "stretch":
        return {axis: (new, None) for axis, new in wanted.items() if new != x.shape[axis]}
    ratios = [fixed(new) / fixed(x.shape[axis]) for axis, new in wanted.items()]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return {axis: (int(fixed(x.shape[axis]) * scale + 0.5), scale) for axis in axes}


def _scaled(length: Size, by: float) -> Size:
    require(by > 0, f"a scale must be positive, got {by}")
    return int(np.float32(length) * by) if isinstance(length, int) else scaled(length, by)


def _coordinates(mode: str, dtype: DType, factor: float | None, old: Size, new: Size) -> Numbers:
    """Where each new element lies among the old ones."""
    at, scale = indices_below(new).astype(dtype), factor or ratio(old, new, dtype)
    centred, before, after = centres_aligned(at, scale), number(old, dtype), number(new, dtype)
    formulas: dict[str, Callable[[], Numbers]] = {
        "half_pixel": lambda: centred,
        "half_pixel_symmetric": lambda: centred + before / 2 * (1 - after / (before * scale)),
        "pytorch_half_pixel": lambda: centred * (after > 1),
        "align_corners": lambda: corners_aligned(at, old, new),
        "asymmetric": lambda: at / scale,
        "tf_half_pixel_for_nn": lambda: centred + 0.5,
    }
    return formulas[mode]()


@rule("GridSample")
def sample(
    x: Node,
    grid: Node,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    context: Context,
) -> Node:
    x, grid = with_every_row([x, grid], context.freed)
    require_equal(x.shape[0], grid.shape[0])
    ours = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return to_dtype(grid_sample(x, grid, ours, padding_mode, bool(align_corners)), x.dtype)


@rule("AffineGrid")
def grid_of(theta: Node, size: Shape, *, align_corners: int = 0) -> Node:
    return affine_grid(theta, size[2:], bool(align_corners))
