"""More elements, or fewer, at the ends of an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from fwdgraph.errors import GraphError, ShapeError
from fwdgraph.ir.arrays import BOOL, convert
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ops.checks import fixed, listed
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import where
from fwdgraph.ops.indexing import take
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to
from fwdgraph.ops.slices import strided_slice, unslice

PadMode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]  # as NumPy names them

_TORCH_MODES: dict[str, PadMode] = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


@composite()
def pad(
    x: Operand,
    pad: Sequence[int],
    mode: str = "constant",
    value: float | None = None,
    *,
    name: str | None = None,
) -> Node:
    """`x` with more elements around it, or with fewer where an amount is negative.

    `pad` lists the amounts before and after the last axis, then those of the axis before it, and so on.
    `mode` is "constant" (with `value`, by default 0), "reflect", "replicate" or "circular".
    """
    if mode not in _TORCH_MODES:
        raise GraphError(f"mode is one of {list(_TORCH_MODES)}, got {mode!r}")
    if value and mode != "constant":
        raise GraphError(f"mode {mode!r} takes no value")
    are_ints = isinstance(pad, tuple) and all(isinstance(amount, int) for amount in pad)
    if not are_ints or len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ShapeError(f"pad must hold two ints for each of up to {x.ndim} axes, got {pad!r}")
    fill = convert(value, x.dtype, "value", copy=False).reshape(()) if value else None
    for axis, before, after in zip(range(-1, -x.ndim - 1, -1), pad[::2], pad[1::2]):
        longest = max(before, after)
        if mode == "reflect" and longest > 0 and longest >= fixed(x.shape[axis]) + min(before, after, 0):
            raise ShapeError(f"axis {axis} has too few elements to reflect {longest}")
        x = pad_axis(x, axis, before, after, fill, _TORCH_MODES[mode])
    return x


def pad_axis(
    x: Node, axis: int, before: int, after: int, fill: Any = None, mode: PadMode = "constant"
) -> Node:
    """Pad one axis. A negative amount crops, and the constant is `fill` or, by default, 0."""
    axis = from_end(axis, x.ndim)
    if not before and not after:
        return x
    length = fixed(x.shape[axis])
    if min(before, after) < 0:
        kept = length + min(before, 0) + min(after, 0)
        if kept < 0:
            raise ShapeError("it crops more than there is")
        cropped = strided_slice(x, axis, -min(before, 0), 1, kept)
        return pad_axis(cropped, axis, max(before, 0), max(after, 0), fill, mode)
    if mode != "constant":
        if not length:
            raise ShapeError("an empty axis can only be padded with a constant")
        listed(before + length + after)
        return take(x, np.pad(np.arange(length), (before, after), mode), axis)
    zeros_around = unslice(x, axis, before, 1, before + length + after)
    if fill is None:
        return zeros_around
    inside = broadcast_to(scalar(True, BOOL), (length, *[1] * (-axis - 1)))
    return where(pad_axis(inside, axis, before, after), zeros_around, fill)
