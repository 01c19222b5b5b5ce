"""A graph as a function of nodes: its ops are built again on other operands, and its weights are shared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from fwdgraph.errors import DTypeError, GraphError, ShapeError
from fwdgraph.graph.rows import Axes
from fwdgraph.graph.tables import columns_of, is_table
from fwdgraph.ir.arrays import convert
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import downstream, with_bodies
from fwdgraph.ir.provenance import current_scope, scope
from fwdgraph.ir.requirements import open_requirements
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import FreeSize, Name, Size, free_names, may_be_equal, substitute
from fwdgraph.ir.subgraph import copies, needs_of
from fwdgraph.ops.elementwise import cast, to_dtype
from fwdgraph.ops.leaves import constant
from fwdgraph.ops.movement import to_shape
from fwdgraph.ops.size_checks import with_shape
from fwdgraph.ops.traced import traceable

if TYPE_CHECKING:
    from fwdgraph.graph.graph import Graph

_uses = count(1)


@traceable
def applied(graph: Graph, feeds: Sequence[Any]) -> tuple[Node, ...]:
    """The graph's outputs for one node or array for each input. Each use is a scope of its own."""
    label, sizes = f"graph_{next(_uses)}", dict[Name, Size]()
    with scope(label):
        operands = [_operand(feed, node, graph) for feed, node in zip(feeds, graph.inputs)]
        batched = [(x, node) for x, node in zip(operands, graph.inputs) if graph.batch_axes(node)]
        single_row = bool(batched) and all(x.ndim < node.ndim for x, node in batched)
        fitted = [_fitted(x, node, graph, sizes) for x, node in zip(operands, graph.inputs)]
        made = _copied(graph, fitted, sizes, label)
        return tuple(_without(made[x], graph.batch_axes(x) if single_row else ()) for x in graph.outputs)


def _operand(feed: Any, node: Node, graph: Graph) -> Node:
    what = f"input {graph.name_of(node)!r}"
    if not isinstance(feed, Node | FreeSize):
        return constant(convert(graph.signature.untabled(feed, node, what), node.dtype, what, copy=False))
    if isinstance(feed, Node) and is_table(feed) and is_table(node):
        _require_same_table(feed, node, what)
    if isinstance(feed, Node) and not np.can_cast(
        feed.dtype, node.dtype, "same_kind" if node.dtype.kind == "f" else "safe"
    ):
        raise DTypeError(f"{what} expects {node.dtype}, got {feed.dtype}; convert it with fg.cast")
    return to_dtype(feed if isinstance(feed, Node) else cast(feed, node.dtype), node.dtype)


def _require_same_table(feed: Node, node: Node, what: str) -> None:
    """A node passes on positions and codes, which must mean to the inner graph what they meant outside."""
    named = "columns" in feed.attrs and "columns" in node.attrs
    for at, (given, read) in enumerate(zip(columns_of(feed), columns_of(node))):
        if read.name is None or (given if named else given._replace(name=read.name)) == read:
            continue
        if named and given.name != read.name:
            problem = f"its column {at} is {read.name!r}, and not {given.name!r}"
        else:
            problem = f"its column {read.name!r} has other categories"
        raise GraphError(
            f"{what} reads a table otherwise than {feed.name!r} does: {problem}; "
            "apply the graph to an input that is declared alike, such as its own inputs[0]"
        )


def _fitted(operand: Node, node: Node, graph: Graph, sizes: dict[Name, Size]) -> Node:
    """The operand in the shape of the input `node`. What it says of the free sizes joins `sizes`."""
    axes, given = graph.batch_axes(node), iter(operand.shape)
    shape = operand.shape
    if axes and operand.ndim == node.ndim - len(axes):
        shape = tuple(1 if axis in axes else next(given) for axis in range(node.ndim))
    pairs = zip(node.shape, shape)
    expected = tuple(
        sizes.setdefault(size, found) if isinstance(size, Name) else size for size, found in pairs
    )
    if len(shape) != node.ndim or not all(map(may_be_equal, shape, expected)):
        known = f", here {show(expected)}" if len(shape) == node.ndim and expected != node.shape else ""
        note = f": {node.attrs['note']}" if "note" in node.attrs else ""
        shapes = f"expects shape {show(node.shape)}{known}, got {show(operand.shape)}"
        raise ShapeError(f"input {graph.name_of(node)!r} {shapes}{note}")
    return with_shape(to_shape(operand, shape), expected)


def _without(node: Node, axes: Axes) -> Node:
    return to_shape(node, tuple(size for axis, size in enumerate(node.shape) if axis not in axes))


def _copied(
    graph: Graph, operands: Sequence[Node], sizes: Mapping[Name, Size], label: str
) -> dict[Node, Node]:
    def resized(option: Any) -> Any:
        if type(option) is tuple:
            return tuple(map(resized, option))
        return substitute(option, sizes) if isinstance(option, FreeSize) else option

    def make(node: Node, attrs: Mapping[str, Any], **operands: Any) -> Node:
        attrs = {key: resized(option) for key, option in attrs.items()}
        within = (*current_scope.get(), *node.scope)
        copy = replace(
            node, shape=resized(node.shape), attrs=attrs, given_name=None, scope=within, **operands
        )
        copy.identity.saved_name = f"{label}/{graph.name_of(node)}" if node in graph else None
        try:
            open_requirements(copy) if copy.body is None else None
        except ShapeError as error:
            raise ShapeError(f"{graph.describe(node)}: {error}") from None
        return copy

    nodes = with_bodies(graph.outputs)
    sized = [node for node in nodes if free_names(node.shape) or node.sizes_read]
    varying = downstream(nodes, [*graph.inputs, *graph.signature.keys, *sized], needs_of)
    shared = {node: node for node in nodes if node not in varying}
    for node in shared:
        if (
            node.given_name and not node.identity.saved_name
        ):  # for when another graph has a weight of this name
            node.identity.saved_name = f"{label}/{node.given_name}"
    return copies(graph.outputs, shared | dict(zip(graph.inputs, operands)), make)
