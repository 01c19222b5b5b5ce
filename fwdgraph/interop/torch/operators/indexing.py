"""Reading and writing at indices."""

from typing import Any

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.operators.elementwise import as_value
from fwdgraph.interop.torch.table import Call, rule, rules
from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import replace_axis
from fwdgraph.ir.sizes import product
from fwdgraph.ops import gathering, reductions
from fwdgraph.ops.cumulative import prod
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.elementwise import floor_divide, maximum, minimum, where
from fwdgraph.ops.formulas import logical_not, truth
from fwdgraph.ops.indexing import check_indices, scatter_add, take
from fwdgraph.ops.movement import broadcast_to, full_like, reshape, to_shape
from fwdgraph.ops.placing import placed, scatter_candidates
from fwdgraph.ops.running import running_sum
from fwdgraph.ops.slices import concatenate


def with_an_axis(x: Node) -> Node:
    """PyTorch lets a scalar stand for a vector of one."""
    return x if x.ndim else x[None]


@rule("index_select")
def index_select(x: Node, axis: int, index: Node, *, call: Call) -> Node:
    return to_shape(take(with_an_axis(x), with_an_axis(index), axis), call.shape)


@rule("gather")
def gather(x: Node, axis: int, index: Node, *, call: Call, sparse_grad: bool = False) -> Node:
    if 0 in index.shape:
        return broadcast_to(x.dtype.type(0), index.shape)
    return to_shape(gathering.gather(with_an_axis(x), axis, with_an_axis(index)), call.shape)


@rule("index", "_unsafe_index")
def indexed(x: Node, indices: list[Node | None], *, call: Call) -> Node:
    shape = call.shape  # which is unknown, and so refused, for a mask
    return to_shape(x[_key(indices)], shape)


def _key(indices: list[Node | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else each for each in indices)


@rule("index_put", "_unsafe_index_put")
def index_put(x: Node, indices: list[Node | None], values: Node, add: bool) -> Node:
    values = as_value(values, x.dtype)
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if any(each.dtype.name in ("bool", "uint8") for _, each in given):
        axis, mask = given[0]
        later = x.ndim - axis - mask.ndim
        if len(given) > 1 or any(size != 1 for size in values.shape[: max(0, values.ndim - later)]):
            raise ModelError("a mask can only select elements that all get one value; use torch.where")
        values = to_shape(values, values.shape[max(0, values.ndim - later) :])
        return where(reshape(mask > 0, (*mask.shape, *[1] * later)), x + values if add else values, x)
    key = _key(indices)
    if not add and all(size == 1 for size in values.shape):  # one value may go to a place twice
        hits = placed(broadcast_to(0, x.shape), lambda whole: whole[key], as_value(1, INT64), add=True)
        return where(hits > 0, to_shape(values, ()), x)
    rank = x[key].ndim
    return placed(x, lambda whole: whole[key], to_shape(values, values.shape[-rank:] if rank else ()), add)


@rule("scatter")
def scatter(x: Node, axis: int, index: Node, src: Any, reduce: str | None = None) -> Node:
    if reduce is not None:
        return scatter_reduce(x, axis, index, src, {"add": "sum", "multiply": "prod"}[reduce])
    if 0 in index.shape:
        return x
    scattered = gathering.scatter(with_an_axis(x), axis, with_an_axis(index), as_value(src, x.dtype))
    return to_shape(scattered, x.shape)


@rule("scatter_reduce")
def scatter_reduce(x: Node, axis: int, index: Node, src: Any, reduce: str, include_self: bool = True) -> Node:
    if 0 in index.shape:
        return x
    shape, x, index, src = x.shape, with_an_axis(x), with_an_axis(index), as_value(src, x.dtype)
    hits = gathering.scatter_add(broadcast_to(0, x.shape), axis, index, as_value(1, INT64))
    neutral = {"prod": 1, "amax": reductions.lowest(x.dtype), "amin": reductions.highest(x.dtype)}.get(
        reduce, 0
    )
    start = x if include_self else where(hits > 0, full_like(x, neutral), x)
    if reduce in ("sum", "mean"):
        result = gathering.scatter_add(start, axis, index, src)
        if reduce == "mean":
            counts = as_value(maximum(hits + int(include_self), 1), x.dtype)
            result = result / counts if x.dtype.kind == "f" else floor_divide(result, counts)
    else:
        terms = concatenate(
            [start[..., None], scatter_candidates(x, axis, index, src, x.dtype.type(neutral))], -1
        )
        combine = {"prod": prod, "amax": reductions.max, "amin": reductions.min}[reduce]
        result = combine(terms, (-1,), False)  # type: ignore[operator]
    return to_shape(result, shape)


@rule("index_reduce")
def index_reduce(x: Node, axis: int, index: Node, src: Node, reduce: str, include_self: bool = True) -> Node:
    src = with_an_axis(src)
    spread = broadcast_to(reshape(index, replace_axis((1,) * src.ndim, axis, src.shape[axis])), src.shape)
    return scatter_reduce(x, axis, spread, src, reduce, include_self)


@rule("index_fill")
def index_fill(x: Node, axis: int, index: Node, value: Any) -> Node:
    before = [None] * (axis % max(x.ndim, 1))
    return to_shape(index_put(with_an_axis(x), [*before, index], value, False), x.shape)


@rule("nonzero_static")
def first_nonzero(x: Node, *, size: int, fill_value: int = -1) -> Node:
    chosen = truth(reshape(x, -1))
    ranks = where(chosen, minimum(running_sum(as_value(chosen, INT64), 0) - 1, size), size)
    flat = scatter_add(gathering.flat_positions(chosen.shape), ranks, -1, size + 1)[:-1, None]
    steps = [(flat // product(x.shape[at + 1 :])) % length for at, length in enumerate(x.shape)]
    is_found = gathering.positions(flat.shape, 0) < reductions.sum(chosen)
    return where(is_found, concatenate(steps, 1), fill_value) if steps else flat[:, :0]


@rule("one_hot")
def one_hot(indices: Node, _: Any, *, call: Call) -> Node:
    return gathering.one_hot(check_indices(indices, call.shape[-1], wrap=False), call.shape[-1])


@rule("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(edges: Node, x: Any, right: bool = False, side: str | None = None, **options: Any) -> Node:
    if options.get("sorter") is not None:
        edges = gathering.gather(edges, -1, options["sorter"])
    x, edges = as_nodes([x])[0][..., None], edges[..., None, :] if edges.ndim > 1 else edges
    return reductions.sum(logical_not(x < edges if right or side == "right" else x <= edges), -1)


@rule("repeat_interleave.Tensor")
def repeated_positions(times: Node, *, call: Call, output_size: Any = None) -> Node:
    return searchsorted(running_sum(times, 0), gathering.positions(call.shape, 0), right=True)


@rule("masked_scatter")
def masked_scatter(x: Node, mask: Node, src: Node, *, call: Call) -> Node:
    chosen = reshape(broadcast_to(mask, call.shape), -1)
    earlier = running_sum(as_value(chosen, INT64), 0) - 1
    return where(mask, reshape(take(src, where(chosen, earlier, 0)), call.shape), x)


rules(
    {
        "scatter_add": lambda x, axis, index, src: scatter_reduce(x, axis, index, src, "sum"),
        "take": lambda x, index: take(x, index),
        "put": lambda x, index, src, add: placed(
            x, lambda xs: take(xs, index), reshape(src, index.shape), add
        ),
        "bucketize": lambda x, edges, **options: searchsorted(edges, x, **options),
    }
)
