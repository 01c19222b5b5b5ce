"""Attention layers, which differ in their scores and in what a masked query gives."""

import math
from functools import reduce
from typing import Any

from fwdgraph.errors import ModelError
from fwdgraph.interop.keras.layers.activations import masked_softmax
from fwdgraph.interop.keras.layers.core import biased
from fwdgraph.interop.keras.rules import Masked, Use, rule
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import product
from fwdgraph.ops.counts import arange
from fwdgraph.ops.elementwise import tanh, where
from fwdgraph.ops.formulas import logical_and, truth
from fwdgraph.ops.layers.attention import join_heads, repeat_heads, similarity, split_heads
from fwdgraph.ops.layers.normalization import affine
from fwdgraph.ops.movement import reshape, swap_last_axes, to_shape
from fwdgraph.ops.reductions import sum

_PROJECTIONS = " ".join(
    f"{name}/kernel {name}/bias?use_bias" for name in ("query", "key", "value", "attention_output")
)


def _visible(scores: Node, is_causal: bool, *masks: Node | None) -> Node | None:
    given = [truth(mask) for mask in masks if mask is not None]
    if is_causal:
        given.append(arange(scores.shape[-1]) <= arange(scores.shape[-2])[:, None])
    return reduce(logical_and, given) if given else None


@rule("Attention AdditiveAttention", "scale?use_scale concat_score_weight?score_mode=concat")
def _attention(
    layer: Use, inputs: list[Node], return_attention_scores: bool = False, use_causal_mask: bool = False
) -> list[Any]:
    query, value, key = (*inputs, inputs[1])[:3]
    query_mask, value_mask = layer.mask[:2]
    scale = layer.optional_weight("scale") if layer["use_scale"] else None
    if layer.kind == "Attention" and layer.get("score_mode", "dot") == "dot":
        scores = affine(query @ swap_last_axes(key), scale, None)
    else:
        pairs = query[..., :, None, :] + key[..., None, :, :]
        if layer.kind == "Attention":
            scores = sum(tanh(affine(pairs, scale, None)), -1) * layer.weight("concat_score_weight")
        else:
            scores = sum(affine(tanh(pairs), scale, None), -1)
    is_causal = layer.get("causal") or use_causal_mask
    visible = _visible(scores, is_causal, None if value_mask is None else value_mask[..., None, :])
    shares = masked_softmax(layer, scores, visible, zeroes=layer.release.attention_zeroes_masked)
    y = shares @ value if query_mask is None else where(query_mask[..., None], shares @ value, 0)
    return [Masked(y, query_mask), *([shares] if return_attention_scores else [])]


def _projected(layer: Use, name: str, x: Node, inner: Shape, outer: Shape) -> Node:
    """The last axis of `x` stands for the sizes `inner`, and that of the result for `outer`."""
    kernel = reshape(layer.weight(f"{name}/kernel", (*inner, *outer)), (product(inner), product(outer)))
    bias = layer.optional_weight(f"{name}/bias", outer)
    return biased(x @ kernel, None if bias is None else to_shape(bias, kernel.shape[1:]))


@rule("MultiHeadAttention GroupedQueryAttention", _PROJECTIONS)
def _multi_head_attention(
    layer: Use,
    query: Node,
    value: Node,
    key: Node | None = None,
    query_mask: Node | None = None,
    value_mask: Node | None = None,
    key_mask: Node | None = None,
    attention_mask: Node | None = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> list[Any]:
    layer.ignore("query_shape key_shape value_shape softmax_robust_masking")
    if layer.get("attention_axes") not in (None, list(range(1, query.ndim - 1))):
        raise ModelError("attention_axes must be all the axes between the batch and the features")
    key, masks = value if key is None else key, layer.context.masks
    operands = {"query": (query, query_mask), "key": (key, key_mask), "value": (value, value_mask)}
    query_mask, key_mask, value_mask = (
        masks.get(x) if mask is None else mask for x, mask in operands.values()
    )
    if layer.kind == "MultiHeadAttention":
        heads = shared_heads = layer["num_heads"]
        key_width, value_width = layer["key_dim"], layer["value_dim"] or layer["key_dim"]
        if layer.release.attention_takes_masks_away:
            for x in (query, key, value):
                masks.pop(x, None)
    else:
        heads, shared_heads = layer["num_query_heads"], layer["num_key_value_heads"]
        key_width = value_width = layer["head_dim"]
    if query.ndim != 3 and (
        use_causal_mask or any(x is not None for x in (attention_mask, query_mask, value_mask))
    ):
        raise ModelError("a mask is supported only for attention along one axis")

    def in_heads(name: str, count: int, width: int) -> Node:
        x = operands[name][0]
        x = to_shape(x, (x.shape[0], product(x.shape[1:-1]), x.shape[-1]))
        return repeat_heads(
            split_heads(_projected(layer, name, x, x.shape[-1:], (count, width)), count), heads
        )

    keys = in_heads("key", shared_heads, key_width)
    scores = similarity(in_heads("query", heads, key_width), keys, 1 / math.sqrt(key_width))
    visible = _visible(
        scores,
        use_causal_mask,
        None if query_mask is None else query_mask[:, None, :, None],
        *(mask[:, None, None] for mask in (key_mask, value_mask) if mask is not None),
        attention_mask[:, None]
        if attention_mask is not None and attention_mask.ndim == 3
        else attention_mask,
    )
    # Without dropout or scores to return, Keras 3 uses a fused kernel in place of its Softmax layer.
    is_fused = not (layer.get("dropout") or return_attention_scores)
    shares = masked_softmax(
        layer, scores, visible, zeroes=layer.release.softmax_zeroes_masked and not is_fused
    )
    mixed = join_heads(shares @ in_heads("value", shared_heads, value_width))
    asked = layer.get("output_shape") or query.shape[-1]
    outer = tuple(asked) if isinstance(asked, list) else (asked,)
    y = _projected(layer, "attention_output", mixed, (heads, value_width), outer)
    shares = to_shape(shares, (*shares.shape[:2], *query.shape[1:-1], *key.shape[1:-1]))
    return [
        Masked(to_shape(y, (*query.shape[:-1], *outer)), query_mask),
        *([shares] if return_attention_scores else []),
    ]
