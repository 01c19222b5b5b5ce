"""Matrix products, attention and distances."""

from typing import Any

import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.table import Call, rule, rules
from fwdgraph.ir.node import Node
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.core import add_bias, matmul
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.ops.layers.attention import attention
from fwdgraph.ops.movement import swap_last_axes, transpose
from fwdgraph.ops.ndarray import arranging, products
from fwdgraph.ops.reduction_formulas import any_norm

rules({"matmul mm bmm mv dot vdot": matmul})


@rule("linear", is_one_node=False)
def linear(x: Node, weight: Node, bias: Node | None, *, call: Call) -> Node:
    product = matmul(x, transpose(weight, name=call.name("transpose")), name=call.name("matmul"))
    return product if bias is None else add_bias(product, bias)


@rule("addmm", is_one_node=False)
def addmm(bias: Node, x: Node, weight: Node, beta: float = 1, alpha: float = 1, *, call: Call) -> Any:
    if beta != 1 or alpha != 1:
        return NotImplemented
    return add_bias(matmul(x, weight, name=call.name("matmul")), bias)


@rule("addbmm")
def addbmm(start: Node, a: Node, b: Node, beta: float = 1, alpha: float = 1) -> Node:
    total = matmul(a, b).sum(0) * alpha
    return total + start * beta if beta else total


@rule("bilinear")
def bilinear(a: Node, b: Node, weight: Node, bias: Node | None) -> Any:
    product = products.FUNCTIONS[np.einsum]("...i,oij,...j->...o", a, weight, b)
    return product if bias is None else product + bias


@rule("scaled_dot_product_attention")
def attend(
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    dropout: float,
    is_causal: bool,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout:
        raise ModelError("its dropout acts in evaluation mode too; pass dropout_p=0 unless self.training")
    if 0 in (*query.shape, *key.shape):
        return query @ swap_last_axes(key) @ value
    if enable_gqa:
        key, value = (
            arranging.FUNCTIONS[np.repeat](x, fixed(query.shape[-3]) // fixed(x.shape[-3]), -3)
            for x in (key, value)
        )
    if isinstance(scale, Node):
        query, scale = query * to_dtype(scale, query.dtype), 1
    return attention(query, key, value, mask, is_causal=is_causal, scale=scale)


@rule("cdist", "_cdist_forward")
def distances(a: Node, b: Node, order: float, _: Any) -> Node:
    return any_norm(a[..., :, None, :] - b[..., None, :, :], order, (-1,), False)


@rule("pdist", "_pdist_forward")
def distances_of_rows(x: Node, order: float) -> Node:
    first, second = np.triu_indices(fixed(x.shape[0]), 1)
    return any_norm(x[first] - x[second], order, (-1,), False)
