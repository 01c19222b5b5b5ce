"""Attention and rotary position embeddings."""

import math
from typing import Any, Literal

from fwdgraph.interop.onnx.conflicts import require_broadcast, require_equal
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import require
from fwdgraph.ir.arrays import BOOL, INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape
from fwdgraph.ops.activation_formulas import soft_cap
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.counts import count
from fwdgraph.ops.gathering import positions
from fwdgraph.ops.indexing import take
from fwdgraph.ops.layers.attention import (
    attention,
    join_heads,
    masked,
    repeat_heads,
    rotary_embedding,
    similarity,
    softmax_or_zeros,
    split_heads,
)
from fwdgraph.ops.movement import reshape
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.slices import concatenate


def _split_heads(x: Node, heads: int) -> Node:
    """(batch, heads, length, width), from that or from (batch, length, heads * width)."""
    if x.ndim == 4:
        return x
    require(heads > 0, "operands of three axes need the number of heads")
    return split_heads(x, heads)


def _join_heads(x: Node, rank: int) -> Node:
    return x if rank == 4 else join_heads(x)


@rule("Attention")
def multi_head_attention(
    q: Node,
    k: Node,
    v: Node,
    attn_mask: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    nonpad_kv_seqlen: Node | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: Literal[1, 10, 11] = 1,
    context: Context,
) -> list[Node]:
    query, all_keys, all_values = (
        _split_heads(q, q_num_heads),
        _split_heads(k, kv_num_heads),
        _split_heads(v, kv_num_heads),
    )
    offset: Any = 0  # how many keys come before the first query
    if past_key is not None:
        all_keys, all_values = concatenate([past_key, all_keys], 2), concatenate([past_value, all_values], 2)
        offset = count(past_key.shape[2], dtype=INT64)
    require_equal(all_keys.shape[0], query.shape[0])
    require_equal(all_values.shape[0], query.shape[0])
    key, value = repeat_heads(all_keys, query.shape[1]), repeat_heads(all_values, query.shape[1])
    require_equal(key.shape[2], value.shape[2])
    shape = (*query.shape[:3], key.shape[2])
    masks = [] if attn_mask is None else [_widened(attn_mask, shape, context.opset)]
    if nonpad_kv_seqlen is not None:
        used = reshape(nonpad_kv_seqlen, (-1, 1, 1, 1))
        offset = used - count(shape[2], dtype=INT64)
        masks.append(positions(shape, -1) < used)
    special = (
        past_key is not None or nonpad_kv_seqlen is not None or max(left_window_size, right_window_size) >= 0
    )
    if not (special or softcap or context.outputs > 3):
        y = attention(query, key, value, *masks, is_causal=bool(is_causal), scale=scale)
        return [_join_heads(y, q.ndim), all_keys, all_values]

    ahead = positions(shape, -1) - (positions(shape, -2) + offset)
    limits = (ahead, 0 if is_causal else -1), (ahead, right_window_size), (-ahead, left_window_size)
    masks += [distance <= limit for distance, limit in limits if limit >= 0]
    raw = similarity(query, key, scale)
    scores = capped = soft_cap(raw, softcap) if softcap else raw
    for mask in masks:
        scores = masked(scores, mask)
    weights = softmax_or_zeros(scores)
    shown = (raw, capped, scores, weights)[qk_matmul_output_mode]
    return [_join_heads(weights @ value, q.ndim), all_keys, all_values, shown]


def _widened(mask: Node, shape: Shape, opset: int) -> Node:
    """A mask that is shorter than the keys hides the rest of them. Before opset 24, one of 1 broadcasts."""
    length, keys = mask.shape[-1], shape[-1]
    is_short = isinstance(length, int) and (length < keys if isinstance(keys, int) else length == 1)
    if is_short and (length != 1 or opset >= 24):
        mask = pad_axis(mask, -1, 0, keys - length, None if mask.dtype == BOOL else -math.inf)
    require_broadcast(shape, mask.shape)
    return mask


@rule("RotaryEmbedding")
def rotate(
    x: Node,
    cos_cache: Node,
    sin_cache: Node,
    position_ids: Node | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Node:
    heads = _split_heads(x, num_heads)
    width = rotary_embedding_dim or fixed(heads.shape[-1])
    cos, sin = (
        (each if position_ids is None else take(each, position_ids, 0))[:, None]
        for each in (cos_cache, sin_cache)
    )
    return _join_heads(rotary_embedding(heads, cos, sin, width, bool(interleaved)), x.ndim)
