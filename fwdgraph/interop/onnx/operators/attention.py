"""Attention and rotary position embeddings."""

from __future__ import annotations

import math
from typing import Any, Literal

from fwdgraph.interop.onnx.conflicts import require_broadcast, require_equal
from fwdgraph.interop.onnx.operators.indexing import positions
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import fixed, require
from fwdgraph.ir.arrays import BOOL, INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Shape, product
from fwdgraph.ops.counts import count
from fwdgraph.ops.elementwise import tanh
from fwdgraph.ops.indexing import take
from fwdgraph.ops.layers.attention import attention, masked, similarity, softmax_or_zeros
from fwdgraph.ops.layers.windows import padded
from fwdgraph.ops.movement import broadcast_to, reshape, transpose
from fwdgraph.ops.slices import concatenate, stack


def _split_heads(x: Node, heads: int) -> Node:
    """(batch, heads, length, width), from that or from (batch, length, heads * width)."""
    if x.ndim == 4:
        return x
    require(heads > 0, "operands of three axes need the number of heads")
    return transpose(reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))


def _join_heads(x: Node, rank: int) -> Node:
    rows, heads, length, width = x.shape
    return x if rank == 4 else reshape(transpose(x, (0, 2, 1, 3)), (rows, length, product([heads, width])))


def _shared(x: Node, query: Node) -> Node:
    """Keys or values with each head repeated for the heads of the query that share it."""
    require_equal(x.shape[0], query.shape[0])
    rows, heads, *rest = x.shape
    if heads == query.shape[1]:
        return x
    copies = broadcast_to(x[:, :, None], (rows, heads, fixed(query.shape[1]) // fixed(heads), *rest))
    return reshape(copies, (rows, query.shape[1], *rest))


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
    softmax_precision: Literal[1, 11] = 1,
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
    key, value = _shared(all_keys, query), _shared(all_values, query)
    require_equal(key.shape[2], value.shape[2])
    shape = (*query.shape[:3], key.shape[2])
    masks = [] if attn_mask is None else [_widened(attn_mask, shape)]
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
    scores = capped = tanh(raw / softcap) * softcap if softcap else raw
    for mask in masks:
        scores = masked(scores, mask)
    weights = softmax_or_zeros(scores)
    shown = (raw, capped, scores, weights)[qk_matmul_output_mode]
    return [_join_heads(weights @ value, q.ndim), all_keys, all_values, shown]


def _widened(mask: Node, shape: Shape) -> Node:
    """A mask that is shorter than the keys hides the rest of them."""
    if isinstance(mask.shape[-1], int) and isinstance(shape[-1], int) and mask.shape[-1] < shape[-1]:
        mask = padded(mask, -1, 0, shape[-1] - mask.shape[-1], None if mask.dtype == BOOL else -math.inf)
    require_broadcast(shape, mask.shape)
    return mask


@rule("RotaryEmbedding")
def rotary_embedding(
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
    turned, half = heads[..., :width], width // 2
    a, b = (turned[..., ::2], turned[..., 1::2]) if interleaved else (turned[..., :half], turned[..., half:])
    pair = stack([a * cos - b * sin, a * sin + b * cos], 4 if interleaved else 3)
    return _join_heads(concatenate([reshape(pair, turned.shape), heads[..., width:]], -1), x.ndim)
