"""From a graph to bare primitives: open the composites, share equal nodes, fold constants, rewrite."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Sequence
from dataclasses import replace

import numpy as np

from fwdgraph.compiler.passes.rewrite import (
    copy,
    folded,
    is_known,
    may_fail,
    number_in,
    rewritten,
    summed_unslices,
)
from fwdgraph.compiler.passes.views import Views
from fwdgraph.errors import GraphError
from fwdgraph.ir.arrays import read_only
from fwdgraph.ir.node import Kind, Node
from fwdgraph.ir.order import ordered
from fwdgraph.ir.sizes import free_names, product, resolve
from fwdgraph.ops.leaves import CONSTANT, INPUT, stand_in

_FREELY_FOLDED_ELEMENTS = 1 << 20


class Simplifier:
    """The `given` nodes are read from memory on each call: the inputs, and a trainer's state."""

    def __init__(self, given: Container[Node]) -> None:
        self.views = Views()
        self.simple: dict[Node, Node] = {}
        self._given = given
        self._shared: dict[Hashable, Node] = {}
        self._reused: set[Node] = set()  # merged into one user, these would be computed again for another

    def simplified(self, roots: Sequence[Node]) -> list[Node]:
        simple = self.simple
        nodes = ordered(roots, lambda node: () if node in simple else node.sources)
        uses = Counter(source for node in nodes if node not in simple for source in node.sources)
        for node in nodes:
            if node not in simple:
                result = simple[node] = self._simplify(node)
                simple[result] = result
                self.views[result]  # worked out now, a long chain of views needs no recursion
            if uses[node] > 1:
                self._reused.add(simple[node])
        return [simple[root] for root in roots]

    def results(self, roots: Sequence[Node]) -> list[Node]:
        """For each root, a computed node of its own that holds the root's elements in order."""
        claimed: dict[Node, None] = {}
        for node in self.simplified(roots):
            view = self.views[node]
            usable = view.is_whole and view.base.kind is not Kind.LEAF and view.base not in claimed
            claimed[view.base if usable else copy(node)] = None
        return list(claimed)

    def _simplify(self, node: Node) -> Node:
        if node.body is not None:
            return self.simple[node.body]
        if node in self._given:
            return stand_in(node)
        if is_known(node) and number_in(node) is None:
            return node
        if node.operation is INPUT:
            raise GraphError(f"input {node.name!r} is not an input of the graph")
        if node.operation is CONSTANT:
            return self._shared.setdefault((node.dtype, node.shape, node.attrs["value"].tobytes()), node)
        inputs = tuple(self.simple[each] for each in node.inputs)
        key = (node.op, node.dtype, inputs, tuple(node.attrs.items()))
        if key not in self._shared:
            self._shared[key] = self._improved(replace(node, inputs=inputs))
        return self._shared[key]

    def _improved(self, node: Node) -> Node:
        if (leaf := _as_leaf(node)) is not None:
            return self._simplify(leaf)
        may_merge = node.op == "add" and self._reused.isdisjoint(node.inputs)
        if may_merge and (summed := summed_unslices(node)) is not None:
            return summed
        better = rewritten(node, self.views)
        return node if better is None else self.simplified([better])[0]


def _as_leaf(node: Node) -> Node | None:
    """The node as a leaf, if its value needs no input and takes no great room."""
    compute, elements = node.operation.compute, product(node.shape)
    if compute is None or not all(map(is_known, node.inputs)) or node.op in ("broadcast_to", "label"):
        return None
    if not isinstance(elements, int) or free_names(node.attrs.get("shape", ())):
        return None
    if elements > _FREELY_FOLDED_ELEMENTS + sum(resolve(product(each.shape), {}) for each in node.inputs):
        return None
    if any(each.operation is not CONSTANT for each in node.inputs):
        return None if may_fail(node) else folded(node)
    try:
        with np.errstate(all="ignore"):
            value = np.asarray(
                compute(*(each.attrs["value"] for each in node.inputs), **node.attrs), node.dtype
            )
    except ValueError:  # such as an index out of range: calls will fail, with the node's name
        return None
    return Node(CONSTANT, (), node.shape, node.dtype, {"value": read_only(value)})
