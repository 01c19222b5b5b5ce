"""Operators that rearrange, cut and join tensors."""

from itertools import accumulate
from typing import Any

import numpy as np
from torch.fx.experimental.symbolic_shapes import optimization_hint

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.table import Call, rule, rules
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ir.sizes import Size, is_nonnegative
from fwdgraph.ops import padding
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.gathering import positions, triangle
from fwdgraph.ops.indexing import check_indices, take
from fwdgraph.ops.movement import broadcast_to, reshape, tile, to_shape, transpose
from fwdgraph.ops.ndarray.arranging import FUNCTIONS
from fwdgraph.ops.placing import placed
from fwdgraph.ops.size_checks import provided
from fwdgraph.ops.slices import concatenate, patches, strided_slice
from fwdgraph.ops.subscripts import index_along


@rule(
    "view.default", "view_as", "reshape", "reshape_as", "_unsafe_view", "_reshape_alias", "flatten", "ravel"
)
@rule("unflatten", "squeeze.default", "unsqueeze", "prims.split_dim", "prims.collapse_view", "prims.squeeze")
def reshaped(x: Node, *_: Any, call: Call) -> Node:
    return to_shape(x, call.shape)


@rule("squeeze.dim", "squeeze.dims")
def squeezed(x: Node, axes: Any, *, call: Call) -> Node:
    for axis in np.atleast_1d(axes) if x.ndim else ():
        if not isinstance(x.shape[axis], int):
            x = provided(x, 2, x.shape[axis], "the module drops this axis where it is 1")
    return to_shape(x, call.shape)


@rule("expand", "expand_as", "broadcast_to")
def expanded(x: Node, *_: Any, call: Call, implicit: bool = False) -> Node:
    return x if x.shape == call.shape else broadcast_to(x, call.shape)


@rule("prims.broadcast_in_dim")
def expanded_along(x: Node, _: Any, axes: list[int], *, call: Call) -> Node:
    sizes = dict(zip(axes, x.shape))
    return expanded(to_shape(x, tuple(sizes.get(at, 1) for at in range(len(call.shape)))), call=call)


@rule("slice")
def sliced(x: Node, axis: int, start: Any, stop: Any, step: int, *, call: Call) -> Node:
    """The exporter has worked out the length, and where a slice is cut short."""
    if isinstance(start, Node):
        raise ModelError("its start depends on the values of a tensor; index with a tensor of positions")
    size, start, length = x.shape[axis], start or 0, call.shape[axis]
    if length == 0:
        start = 0
    elif length == size:
        return x
    elif not is_nonnegative(start):
        start = call.sizes.place(start, size)
    return strided_slice(x, from_end(axis, x.ndim), start, step, length)


@rule("split", "split_with_sizes", "chunk", "unsafe_split", "unsafe_chunk", "unsafe_split_with_sizes")
def parts(x: Node, _: Any, axis: int, *, call: Call) -> list[Node]:
    lengths = [call.sizes.of(each.shape[axis]) for each in call.result]
    starts = accumulate(lengths, initial=0)
    return [strided_slice(x, from_end(axis, x.ndim), start, 1, n) for start, n in zip(starts, lengths)]


@rule("unbind")
def unbound(x: Node, axis: int, *, call: Call) -> list[Node]:
    return [index_along(x, axis, at) for at in range(len(call.result))]


@rule("cat", promotes=True)
def joined(tensors: list[Node], axis: int) -> Node:
    kept = [x for x in tensors if x.shape != (0,)] or tensors[:1]  # PyTorch skips these, whatever the rank
    return concatenate(kept, axis) if len(kept) > 1 else kept[0]


@rule("unfold")
def unfolded(x: Node, axis: int, size: int, step: int, *, call: Call) -> Node:
    if 0 in call.shape or not x.ndim:
        return broadcast_to(x.sum(), call.shape)
    return FUNCTIONS[np.moveaxis](patches(x, axis, size, step), axis % x.ndim + 1, -1)  # type: ignore[no-any-return]


@rule("diagonal")
def diagonal(x: Node, offset: int, first: int, second: int, *, call: Call) -> Node:
    return _diagonal(x, offset, first, second, call.shape[-1])


def _diagonal(x: Node, offset: int, first: int, second: int, length: Size) -> Node:
    x = FUNCTIONS[np.moveaxis](x, (first, second), (-2, -1))
    rows, columns = x.shape[-2:]
    flat = reshape(x, (*x.shape[:-2], rows * columns))
    start = 0 if length == 0 else offset if offset >= 0 else -offset * columns
    if isinstance(columns, int):
        return strided_slice(flat, -1, start, columns + 1, length)
    return take(flat, positions((length,), 0) * (columns + 1) + start, -1)


@rule("as_strided")
def restrided(x: Node, shape: Any, strides: list[Size], offset: Size | None, *, call: Call) -> Node:
    own = call.args[0]
    order = sorted(range(x.ndim), key=lambda axis: -optimization_hint(own.stride(axis)))
    if not own.permute(order).is_contiguous():
        raise ModelError("its tensor has gaps in memory; call .contiguous() first")
    start = 0 if offset is None else offset - call.sizes.of(own.storage_offset())
    places = sum((positions(shape, at) * step for at, step in enumerate(strides)), as_nodes([start])[0])
    flat = reshape(transpose(x, order) if order else x, -1)
    return take(flat, check_indices(places, flat.shape[0], wrap=False))


@rule("pad")
def padded(x: Node, amounts: list[Size], mode: str, value: float | None) -> Any:
    if mode != "constant" and any(isinstance(each, int) and each < 0 for each in amounts):
        return NotImplemented  # PyTorch mirrors before it crops
    return padding.pad(x, amounts, mode, value)


@rule("diagonal_scatter")
def with_diagonal(x: Node, src: Node, offset: int, first: int, second: int) -> Node:
    return placed(x, lambda whole: _diagonal(whole, offset, first, second, src.shape[-1]), src)


def _in_part(part: Any) -> Any:
    return lambda x, src, *options: placed(x, lambda whole: part(whole, *options), src)


rules(
    {
        "permute": lambda x, axes: transpose(x, axes) if x.ndim > 1 else x,
        "transpose.int": lambda x, a, b: FUNCTIONS[np.swapaxes](x, a, b) if x.ndim > 1 else x,
        "t": lambda x: transpose(x) if x.ndim > 1 else x,
        "select.int": index_along,
        "stack": lambda tensors, axis: FUNCTIONS[np.stack](tensors, axis),
        "flip": lambda x, axes: FUNCTIONS[np.flip](x, axes) if x.ndim else x,
        "repeat": lambda x, times: tile(to_shape(x, (1,) * (len(times) - x.ndim) + x.shape), times),
        "repeat_interleave.self_int": lambda x, times, axis, **_: FUNCTIONS[np.repeat](x, times, axis),
        "triu": lambda x, offset: triangle(x, offset, upper=True),
        "tril": lambda x, offset: triangle(x, offset, upper=False),
        "constant_pad_nd": lambda x, amounts, value: padding.pad(x, amounts, "constant", value),
        "select_scatter": _in_part(index_along),
        "slice_scatter": _in_part(lambda x, axis, *ends: index_along(x, axis, slice(*ends))),
    }
)
