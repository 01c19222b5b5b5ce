"""More elements, or fewer, at the ends of an axis."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from fwdgraph.errors import DTypeError, GraphError, ShapeError
from fwdgraph.ir.arrays import BOOL, convert
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ir.sizes import FreeSize, Size, as_size, is_nonnegative
from fwdgraph.ops.counts import Numbers, indices_below, number
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import where
from fwdgraph.ops.indexing import take
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to
from fwdgraph.ops.size_checks import provided
from fwdgraph.ops.slices import concatenate, strided_slice, unslice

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
    pad: Sequence[Size],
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
    if isinstance(value, Node):
        raise DTypeError("value must be a number, not a node")
    if value and mode != "constant":
        raise GraphError(f"mode {mode!r} takes no value")
    are_sizes = isinstance(pad, tuple) and all(isinstance(amount, int | str | FreeSize) for amount in pad)
    if not are_sizes or len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ShapeError(f"pad must hold two ints for each of up to {x.ndim} axes, got {pad!r}")
    fill = convert(value, x.dtype, "value", copy=False).reshape(()) if value else None
    amounts = list(map(as_size, pad))
    for axis, before, after in zip(range(-1, -x.ndim - 1, -1), amounts[::2], amounts[1::2]):
        for amount in (before, after):
            if mode == "reflect" and not is_nonnegative(-amount):
                cause = f"axis {axis} has too few elements to reflect {amount}"
                x = provided(x, amount + 1, x.shape[axis], cause)
        if mode in ("reflect", "replicate"):  # in these modes, PyTorch pads before it crops
            x = pad_axis(
                x, axis, before + _cropped(before), after + _cropped(after), None, _TORCH_MODES[mode]
            )
            before, after = -_cropped(before), -_cropped(after)
        x = pad_axis(x, axis, before, after, fill, _TORCH_MODES[mode])
    return x


def _cropped(amount: Size) -> Size:
    return -amount if is_nonnegative(-amount) else 0


def pad_axis(
    x: Node, axis: int, before: Size, after: Size, fill: Any = None, mode: PadMode = "constant"
) -> Node:
    """Pad one axis. An amount that is evidently negative crops. The constant is `fill` or, by default, 0."""
    axis = from_end(axis, x.ndim)
    if before == after == 0:
        return x
    length, first, last = x.shape[axis], _cropped(before), _cropped(after)
    if (first, last) != (0, 0):
        if is_nonnegative(first + last - length - 1):
            raise ShapeError("it crops more than there is")
        cropped = strided_slice(x, axis, first, 1, length - first - last)
        return pad_axis(cropped, axis, before + first, after + last, fill, mode)
    if mode != "constant":
        x = provided(x, 1, length, "an empty axis can only be padded with a constant")
        for amount in (before, after):
            x = provided(x, 0, amount, "a free amount of padding cannot be negative")
        places = indices_below(before) - number(before), indices_below(after) + number(length)
        left, right = (take(x, _sources(each, length, mode), axis) for each in places)
        return concatenate([part for part in (left, x, right) if part is x or part.shape[axis] != 0], axis)
    zeros_around = unslice(x, axis, before, 1, before + length + after)
    if fill is None:
        return zeros_around
    inside = broadcast_to(scalar(True, BOOL), (length, *[1] * (-axis - 1)))
    return where(pad_axis(inside, axis, before, after), zeros_around, fill)


def _sources(at: Numbers, length: Size, mode: PadMode) -> Numbers:
    """The element that each place repeats, in an axis that goes on past both ends."""
    n = number(length)
    if mode == "edge":
        return np.minimum(np.maximum(at, 0), n - 1)
    if mode == "wrap":
        return at % n
    period = 2 * n if mode == "symmetric" else np.maximum(2 * n - 2, 1)
    return np.minimum(at % period, period - int(mode == "symmetric") - at % period)
