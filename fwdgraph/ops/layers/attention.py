"""Scaled dot-product attention, its heads, and rotary position embedding."""

import math

from fwdgraph.errors import DTypeError, ShapeError
from fwdgraph.ir.arrays import BOOL
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import broadcast, show
from fwdgraph.ir.sizes import Size, product
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.core import softmax
from fwdgraph.ops.counts import arange, count
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import equal, sqrt, to_dtype, to_float, where
from fwdgraph.ops.movement import broadcast_to, reshape, swap_last_axes, transpose
from fwdgraph.ops.reductions import max
from fwdgraph.ops.size_checks import matched_to
from fwdgraph.ops.slices import concatenate, stack


@composite()
def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    name: str | None = None,
) -> Node:
    """`softmax(query @ key.T * scale) @ value` on operands of shape (..., length, width).

    `scale` is 1 / sqrt(width) by default. A boolean mask is True where a query may see a key; a float mask
    is added to the scores. With `is_causal`, no query sees a later key. A query that sees none gives zeros.
    """
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ShapeError("query, key and value must have shape (..., length, width)")
    scores = similarity(query, key, scale)
    if is_causal:
        scores = masked(scores, arange(key.shape[-2]) <= arange(query.shape[-2])[:, None])
    if attn_mask is None:
        return softmax(scores) @ value
    return softmax_or_zeros(masked(scores, attn_mask)) @ value


def similarity(query: Node, key: Node, scale: float | None) -> Node:
    query = to_float(query)
    factor = 1 / sqrt(count(query.shape[-1], dtype=query.dtype)) if scale is None else float(scale)
    return (query @ swap_last_axes(key)) * factor


def masked(scores: Node, mask: Node) -> Node:
    mask = matched_to(mask, scores.shape)
    if broadcast(scores.shape, mask.shape) != scores.shape:
        raise ShapeError(f"the mask must broadcast to the shape of the scores, {show(scores.shape)}")
    if mask.dtype.kind in "iu":
        raise DTypeError("a mask is boolean (True to attend) or float (added to the scores); try mask > 0")
    return where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + to_dtype(mask, scores.dtype)


def softmax_or_zeros(scores: Node, axis: int = -1) -> Node:
    """As softmax, but a row that is masked throughout gives zeros, and no NaN in a gradient."""
    blind = equal(max(scores, axis, keepdims=True), -math.inf)
    return where(blind, 0, softmax(where(blind, 0, scores), axis))


def split_heads(x: Node, heads: int) -> Node:
    """(batch, heads, length, width), from (batch, length, heads * width)."""
    return transpose(reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))


def join_heads(x: Node) -> Node:
    rows, heads, length, width = x.shape
    return reshape(transpose(x, (0, 2, 1, 3)), (rows, length, product([heads, width])))


def repeat_heads(x: Node, query_heads: Size) -> Node:
    """Keys or values for grouped-query attention: each head, once for each query head that shares it."""
    rows, heads, *rest = x.shape
    if heads == query_heads:
        return x
    copies = broadcast_to(x[:, :, None], (rows, heads, fixed(query_heads) // fixed(heads), *rest))
    return reshape(copies, (rows, query_heads, *rest))


def rotary_embedding(x: Node, cos: Node, sin: Node, width: int, interleaved: bool) -> Node:
    """Rotate the first `width` features in pairs: neighbours if `interleaved`, else one from each half."""
    turned, half = x[..., :width], width // 2
    a, b = (turned[..., ::2], turned[..., 1::2]) if interleaved else (turned[..., :half], turned[..., half:])
    pairs = stack([a * cos - b * sin, a * sin + b * cos], x.ndim if interleaved else x.ndim - 1)
    return concatenate([reshape(pairs, turned.shape), x[..., width:]], -1)
