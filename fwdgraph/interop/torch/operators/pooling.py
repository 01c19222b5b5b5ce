"""Pooling, over one, two or three axes."""

from functools import partial
from typing import Any

from fwdgraph.interop.torch.operators.layers import with_batch
from fwdgraph.interop.torch.table import Call, rules
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import product
from fwdgraph.ops.gathering import flat_positions
from fwdgraph.ops.indexing import check_indices
from fwdgraph.ops.layers import pooling
from fwdgraph.ops.layers.adaptive_pooling import adaptive_average_pool, adaptive_max_pool
from fwdgraph.ops.layers.windows import sweeps
from fwdgraph.ops.movement import broadcast_to, reshape
from fwdgraph.ops.placing import placed_in_turn


def _largest(x: Node, kernel: Any, stride: Any, *options: Any) -> Node:
    if x.ndim == 4:
        return pooling.max_pool2d(x, kernel, stride or kernel, *options)
    return pooling.max_pool(x, sweeps(x, kernel, stride or kernel, *options))


def _places_of_largest(x: Node, kernel: Any, stride: Any, *options: Any) -> Node:
    numbers = broadcast_to(flat_positions(x.shape[2:]), x.shape)
    return pooling.max_pool_indices(x, sweeps(x, kernel, stride or kernel, *options), numbers)


def _largest_and_places(rank: int, *arguments: Any) -> list[Node]:
    return [with_batch(function, rank, *arguments) for function in (_largest, _places_of_largest)]


def _average(
    x: Node, kernel: Any, stride: Any, padding: Any, ceil: bool, counts_padding: bool, divisor: Any = None
) -> Node:
    if x.ndim == 4 and divisor is None:
        return pooling.avg_pool2d(x, kernel, stride or kernel, padding, ceil, counts_padding)
    moves = sweeps(x, kernel, stride or kernel, padding, 1, ceil)
    return pooling.sum_pool(x, moves) / divisor if divisor else pooling.average_pool(x, moves, counts_padding)


def _adaptive_average(rank: int, x: Node, _: Any, *, call: Call) -> Node:
    return adaptive_average_pool(x, call.shape[-rank:])


def _adaptive_largest(rank: int, x: Node, _: Any, *, call: Call) -> list[Node]:
    return list(adaptive_max_pool(x, call.shape[-rank:]))


def _unpooled(rank: int, x: Node, places: Node, *_: Any, call: Call) -> Node:
    area, images = product(call.shape[-rank:]), flat_positions((*x.shape[:-rank], *[1] * rank))
    targets = check_indices(places, area, wrap=False) + images * area
    return reshape(placed_in_turn(reshape(x, -1), reshape(targets, -1), product(call.shape)), call.shape)


for rank in (1, 2, 3):
    rules(
        {
            f"max_pool{rank}d": partial(with_batch, _largest, rank),
            f"max_pool{rank}d_with_indices": partial(_largest_and_places, rank),
            f"max_unpool{rank}d": partial(_unpooled, rank),
            f"avg_pool{rank}d": partial(with_batch, _average, rank),
            f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d": partial(_adaptive_average, rank),
            f"adaptive_max_pool{rank}d": partial(_adaptive_largest, rank),
        }
    )
