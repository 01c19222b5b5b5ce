"""The ops that a file names, and how each is built from its inputs and options.

These names and their options are the file format: add to them, but never change one. Every builder
works out its own shape and dtype and checks its options, since compiled code trusts them with raw memory.
"""

import functools
from dataclasses import replace
from typing import Any

from fwdgraph.errors import ShapeError
from fwdgraph.ir.arrays import as_dtype
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS
from fwdgraph.ir.shapes import Shape, as_shape, from_end, replace_axis, show
from fwdgraph.ir.sizes import Size, as_size
from fwdgraph.ops import (
    activations,
    core,
    counts,
    cumulative,
    draw_keys,
    elementwise,
    gathering,
    indexing,
    labels,
    layers,
    leaves,
    losses,
    movement,
    padding,
    reductions,
    size_checks,
    slices,
    sorting,
    trigonometry,
)
from fwdgraph.ops.define import Builder
from fwdgraph.ops.layers.pooling import first_max

_PUBLIC = {
    **{
        family: " ".join(family.__all__)
        for family in (core, activations, losses, layers, sorting, trigonometry)
    },
    elementwise: """add subtract multiply divide floor_divide power maximum minimum less less_equal equal
        not_equal greater greater_equal negative abs floor rint exp expm1 log log1p sqrt sin cos tanh erf
        erfc where cast clip stop_gradient gradient fmod""",
    reductions: "sum mean max min argmax",
    movement: "reshape transpose broadcast_to",
    indexing: "take",
    labels: "label",
    padding: "pad",
    cumulative: "cumsum",
}


def _input(*, random: str | None = None, **options: Any) -> Node:
    return draw_keys.new_key() if random == "key" else leaves.input("input", **options)


def _window(op: str, x: Node, *, axis: int, start: Size, step: int, length: Size) -> Node:
    axis = from_end(axis, x.ndim)
    start, length = as_shape([start, length])
    if type(step) is not int or not step:
        raise ShapeError(f"a step is an int other than 0, got {step!r}")
    return (slices.strided_slice if op == "slice" else slices.unslice)(x, axis, start, step, length)


def _scatter_add(updates: Node, indices: Node, *, axis: int, shape: Shape) -> Node:
    shape = as_shape(shape)
    axis = from_end(axis, len(shape))
    if updates.shape != replace_axis(shape, axis, *indices.shape):
        raise ShapeError(f"updates of shape {show(updates.shape)} do not fit the shape {show(shape)}")
    checked = indexing.check_indices(indices, shape[axis], wrap=False)
    body = indexing.scatter_add(updates, checked, axis, shape[axis])
    return replace(body, inputs=(updates, indices), body=body)


def _check_indices(indices: Node, *, shape: Shape, wrap: bool, cause: Any = "") -> Node:
    (size,) = as_shape(shape)
    message = tuple(map(str, cause)) if cause and isinstance(cause, tuple) else str(cause)
    return indexing.check_indices(indices, size, bool(wrap), message)


def _check_shape(x: Node, *, shape: Shape, equal: Shape, ordered: Shape, cause: str) -> Node:
    (a, b), (low, high) = (map(as_size, pair) for pair in (equal, ordered))
    return size_checks.check_shape(x, as_shape(shape), (a, b), (low, high), str(cause))


BUILDERS: dict[str, Builder] = {
    **{name: getattr(module, name) for module, names in _PUBLIC.items() for name in names.split()},
    "input": _input,
    "size": lambda *, shape, dtype: counts.count(*as_shape(shape), dtype=as_dtype(dtype)),
    "arange": lambda *, shape: counts.arange(*as_shape(shape)),
    "concatenate": lambda *parts, axis: slices.concatenate(parts, axis),
    "slice": functools.partial(_window, "slice"),
    "unslice": functools.partial(_window, "unslice"),
    "patches": slices.patches,
    "first_max": first_max,
    "gather": lambda x, index, *, axis: gathering.gather(x, axis, index),
    "scatter": lambda x, index, src, *, axis, reduce: gathering.scatter(x, axis, index, src, reduce=reduce),
    "scatter_add": _scatter_add,
    "check_indices": _check_indices,
    "check_shape": _check_shape,
}


def is_named(node: Node) -> bool:
    """Whether a file names this node's op. Any other node is saved with its body."""
    return node.op in BUILDERS and node.operation is OPS[node.op]


def options_of(node: Node) -> dict[str, Any]:
    """What the builder of a named op needs besides the inputs. "operands" says which inputs those are."""
    attrs = dict(node.attrs)
    if node.is_a(leaves.INPUT):
        return {"shape": node.shape, "dtype": node.dtype, **attrs}
    if node.is_a(reductions.argmax) and node.body is None:
        return {**attrs, "axis": attrs["axis"][0]}
    if node.is_a(counts.free_size, counts.arange):
        return {"shape": (attrs.pop("size"),), **attrs}
    if node.is_a(indexing.check_indices):
        return {"shape": (attrs["size"],), "wrap": attrs["wrap"]}
    if node.is_a(indexing.scatter_add):
        return {"axis": attrs["axis"], "shape": node.shape}
    return attrs
