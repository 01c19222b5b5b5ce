"""Tables of vectors."""

from typing import Any

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.table import rule
from fwdgraph.ir.node import Node
from fwdgraph.ops.counts import arange
from fwdgraph.ops.elementwise import equal, maximum, stop_gradient, to_dtype, where
from fwdgraph.ops.indexing import check_indices, scatter_add, take
from fwdgraph.ops.layers.pooling import first_max
from fwdgraph.ops.movement import full_like
from fwdgraph.ops.reductions import lowest, sum


@rule("embedding")
def embedding(table: Node, indices: Node, padding: int, scales_gradient: bool, *_: bool) -> Node:
    if scales_gradient:
        raise ModelError("scale_grad_by_freq is not supported")
    rows = take(table, check_indices(indices, table.shape[0], wrap=False), 0)
    return rows if padding < 0 else where(equal(indices, padding)[..., None], stop_gradient(rows), rows)


@rule("embedding_bag")
def embedding_bag(table: Node, indices: Node, offsets: Node, *options: Any) -> list[Node | None]:
    """The sum, mean or maximum of the rows from each offset to the next."""
    scales_gradient, mode, _, weights, has_last_offset = options[:5]
    padding = options[5] if options[5:] else None
    rows = embedding(table, indices, -1, scales_gradient)
    rows = rows if weights is None else rows * weights[:, None]
    bags = offsets.shape[0] - has_last_offset  # one more takes what belongs to none
    bag = sum(offsets <= arange(indices.shape[0])[:, None], 1) - 1
    if padding is not None:
        bag = where(equal(indices, padding % table.shape[0]), bags, bag)
    bag = check_indices(bag, bags + 1, wrap=False, cause="the first offset must be 0")
    sizes = scatter_add(full_like(bag, 1), bag, -1, bags + 1)[:-1, None]
    if mode == 2:
        own = equal(bag, arange(bags)[:, None])[..., None]
        result = where(sizes > 0, first_max(where(own, rows, lowest(rows.dtype)), (-2,)), 0)
    else:
        result = scatter_add(rows, bag, -2, bags + 1)[:-1]
    return [result / to_dtype(maximum(sizes, 1), rows.dtype) if mode == 1 else result, None, None, None]
