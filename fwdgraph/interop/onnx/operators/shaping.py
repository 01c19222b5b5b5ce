"""Operators that rearrange a tensor."""

from itertools import accumulate
from typing import Any, Literal

from fwdgraph.errors import ShapeError
from fwdgraph.interop.onnx.batch import as_exported, reshape_rows
from fwdgraph.interop.onnx.conflicts import SizeConflict, require_broadcast, require_equal
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import Ints, require
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, broadcast, completed, from_end, replace_axis, show
from fwdgraph.ir.sizes import free_names, is_nonnegative, may_be_equal, product
from fwdgraph.ops import movement, slices
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.layers.pixel_shuffle import pixel_shuffle, pixel_unshuffle
from fwdgraph.ops.leaves import CONSTANT
from fwdgraph.ops.movement import broadcast_to, reshape
from fwdgraph.ops.ndarray import arranging
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.size_checks import matched, matched_to, with_size
from fwdgraph.ops.slices import strided_slice


@rule("Identity")
def identity(x: Node) -> Node:
    return x


@rule("Reshape")
def reshape_to(x: Node, shape: Shape, *, allowzero: int = 0, context: Context) -> Node:
    target = tuple(x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape))
    batch = context.freed
    if batch and batch.name in free_names(x.shape) and batch.name not in free_names(target):
        return reshape_rows(x, _holding_all(target, as_exported(x.shape, batch)), batch)
    return reshape(x, _holding_all(target, x.shape))


def _holding_all(target: Shape, source: Shape) -> Shape:
    whole = completed(target, source)
    if -1 in whole or not may_be_equal(product(whole), product(source)):
        raise SizeConflict(
            f"its elements must fill the shape {show(target)}", product(source), product(whole)
        )
    return whole


@rule("Flatten")
def flatten(x: Node, *, axis: int = 1) -> Node:
    require(-x.ndim <= axis <= x.ndim, f"there is no axis {axis}")
    return reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@rule("Squeeze")
def squeeze(x: Node, axes: Ints | None = None) -> Node:
    for axis in axes or ():
        require_equal(x.shape[from_end(axis, x.ndim)], 1)
        x = with_size(x, axis, 1)
    return arranging.squeeze(x, axes or None)


@rule("Unsqueeze")
def unsqueeze(x: Node, axes: Ints) -> Node:
    added = {from_end(axis, x.ndim + len(axes)) for axis in axes}
    require(len(added) == len(axes), f"the axes {axes} repeat an axis")
    return arranging.expand_dims(x, axes)


@rule("Transpose")
def transpose(x: Node, *, perm: Ints | None = None) -> Node:
    return movement.transpose(x, perm)


@rule("Expand")
def expand(x: Node, shape: Shape) -> Node:
    require_broadcast(x.shape, shape)
    x = matched_to(x, shape)
    return broadcast_to(x, broadcast(x.shape, shape))


@rule("Tile")
def tile(x: Node, repeats: Shape) -> Node:
    require(len(repeats) == x.ndim, "it needs one count for each axis")
    return movement.tile(x, repeats)


@rule("Concat")
def concatenate(*parts: Node, axis: int, context: Context) -> Node:
    along = from_end(axis, parts[0].ndim)
    if context.freed:  # a part that was stored for one row serves every row
        parts = tuple(matched(parts, except_axes=[along]))
        common = broadcast(*(replace_axis(part.shape, along, 1) for part in parts))
        shapes = [replace_axis(common, along, part.shape[along]) for part in parts]
        parts = tuple(x if x.shape == shape else broadcast_to(x, shape) for x, shape in zip(parts, shapes))
    for part in parts:
        for sizes in zip(replace_axis(parts[0].shape, along), replace_axis(part.shape, along)):
            require_equal(*sizes)
    return slices.concatenate(parts, along)


@rule("Split")
def split(
    x: Node, split: Shape | None = None, *, axis: int = 0, num_outputs: int = 0, context: Context
) -> list[Node]:
    require(num_outputs in (0, context.outputs), "num_outputs is not the number of its outputs")
    along, count = from_end(axis, x.ndim), context.outputs
    size = x.shape[along]
    if not split:  # the last parts may be shorter, which the older opsets do not allow
        share = (size + count - 1) // count if num_outputs or isinstance(size, int) else size // count
        if isinstance(size, int):
            split = tuple(len(range(size)[at * fixed(share) :][: fixed(share)]) for at in range(count))
        else:
            split = (*[share] * (count - 1), size - share * (count - 1) if num_outputs else share)
    if any(is_nonnegative(-1 - each) for each in split):
        raise ShapeError(f"the parts {show(split)} cannot make up an axis of {size}")
    starts = list(accumulate(split, initial=0))
    require_equal(size, starts[-1])
    x = with_size(x, along, starts[-1])
    return [strided_slice(x, along, start, 1, length) for start, length in zip(starts, split)]


@rule("Pad")
def pad(
    x: Node,
    pads: Shape,
    constant_value: Node | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    value: float = 0.0,
) -> Node:
    chosen = range(x.ndim) if axes is None else axes
    require(len(pads) == 2 * len(chosen), "it needs two amounts for each axis")
    fill: Any = (value or None) if constant_value is None else reshape(constant_value, ())
    if constant_value is not None and constant_value.is_a(CONSTANT) and not constant_value.attrs["value"]:
        fill = None
    for axis, before, after in zip(chosen, pads, pads[len(chosen) :]):
        x = pad_axis(x, axis, before, after, fill, mode)
    return x


@rule("DepthToSpace")
def depth_to_space(x: Node, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Node:
    return pixel_shuffle(x, blocksize, blocks_first=mode == "DCR")


@rule("SpaceToDepth")
def space_to_depth(x: Node, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Node:
    return pixel_unshuffle(x, blocksize, blocks_first=mode == "DCR")
