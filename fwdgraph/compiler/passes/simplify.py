"""From a graph to bare primitives: open the composites, CSE, fold constants, rewrite."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from fwdgraph.compiler.passes.parts import padding_with_a_number, places_in, summed_unslices, unslices
from fwdgraph.compiler.passes.rewrite import (
    Rule,
    copy,
    folded,
    is_known,
)
from fwdgraph.compiler.passes.simplify_control import Slot, simplify_control
from fwdgraph.compiler.passes.views import Views
from fwdgraph.eager.folding import folded_value, is_foldable
from fwdgraph.errors import GraphError
from fwdgraph.ir.arrays import read_only
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.order import ordered
from fwdgraph.ir.sizes import resolve
from fwdgraph.ops.control_primitives import EVERY, RESULT
from fwdgraph.ops.cse import expression_key
from fwdgraph.ops.elementwise import add
from fwdgraph.ops.labels import label
from fwdgraph.ops.leaves import CONSTANT, INPUT, PARAMETER, stand_in
from fwdgraph.ops.movement import broadcast_to

_FREELY_FOLDED_ELEMENTS = 1 << 20
_LONGEST_REPEAT = 4096  # a longer broadcast costs less as it is than written out


class Simplifier:
    """The `given` nodes are read from memory on each call: the inputs, and a trainer's state."""

    def __init__(self, given: Container[Node], rules: Sequence[Rule]) -> None:
        self.views = Views()
        self.simple: dict[Node, Node] = {}
        self.slots: dict[Node, Slot] = {}
        self.loop_numbers = count(1)
        self._given, self._rules = given, rules
        self._shared: dict[Hashable, Node] = {}
        self._reused: set[Node] = set()  # merged into one user, these would be computed again for another

    def simplified(self, roots: Sequence[Node]) -> list[Node]:
        simple = self.simple
        nodes = ordered(roots, lambda node: () if node in simple else node.sources)
        uses = Counter(source for node in nodes if node not in simple for source in node.sources)
        picks: dict[Node, list[Node]] = defaultdict(list)
        for node in (node for node in nodes if node.is_a(RESULT, EVERY) and node not in simple):
            picks[node.inputs[0]].append(node)
        for node in nodes:
            if node in picks:
                simple.update(zip(picks[node], simplify_control(self, node, picks[node])))
                continue
            if node not in simple:
                result = simple[node] = self._simplify(node)
                simple[result] = result
                self.views[result]  # worked out now, a long chain of views needs no recursion
            if uses[node] > 1:
                self._reused.add(simple[node])
        return [simple[root] for root in roots]

    def results(self, roots: Sequence[Node]) -> list[Node]:
        return self.own_nodes(self.simplified(roots), lambda node: True)

    @contextmanager
    def sharing_nothing(self) -> Iterator[None]:
        """For a branch, whose values exist only if it is taken."""
        outer, self._shared = self._shared, {}
        yield
        self._shared = outer

    def own_nodes(self, nodes: Sequence[Node], may_serve: Callable[[Node], bool]) -> list[Node]:
        """For each, a computed node of its own that holds its elements in order, and can be put anywhere."""
        claimed: dict[Node, None] = {}
        for node in nodes:
            view = self.views[node]
            is_free = view.base.kind is not Kind.LEAF and view.base not in claimed and may_serve(view.base)
            usable = view.is_whole and is_free
            claimed[view.base if usable else copy(node)] = None
        return list(claimed)

    def _simplify(self, node: Node) -> Node:
        if node.body is not None:
            return self.simple[node.body]
        if node in self._given:
            return stand_in(node)
        if node.is_a(PARAMETER):
            return node
        if node.is_a(INPUT):
            raise GraphError(f"input {node.name!r} is not an input of the graph")
        if (padding := padding_with_a_number(node)) and not is_known(self.simple[padding[0]]):
            padded, fill = padding
            node = unslices({places_in(padded)[0]: padded.inputs[0]}, node.shape, fill)
        if node.inputs:
            node = replace(node, inputs=tuple(self.simple[each] for each in node.inputs))
        key = expression_key(node)
        if key not in self._shared:
            self._shared[key] = node if is_known(node) else self._improved(node)
        return self._shared[key]

    def _improved(self, node: Node) -> Node:
        if (leaf := _as_leaf(node)) is not None:
            return self._simplify(leaf)
        may_merge = node.is_a(add) and self._reused.isdisjoint(node.inputs)
        if may_merge and (summed := summed_unslices(*node.inputs)) is not None:
            return summed
        for rule in self._rules:
            if (better := rule(node, self.views)) is not None:
                return self.simplified([better])[0]
        return node


def _is_constant(node: Node) -> bool:
    is_short_repeat = (
        node.is_a(broadcast_to) and is_foldable(node) and resolve(node.size, {}) <= _LONGEST_REPEAT
    )
    return (node.inputs[0] if is_short_repeat else node).is_a(CONSTANT)


def _as_leaf(node: Node) -> Node | None:
    """The node as a leaf, if its value needs no input and takes no great room."""
    of_constants = all(_is_constant(each) for each in node.inputs)
    if (
        node.operation.compute is None
        or not (of_constants or all(map(is_known, node.inputs)))
        or not is_foldable(node)
    ):
        return None
    elements, *given = (resolve(each.size, {}) for each in (node, *node.inputs))
    if node.is_a(broadcast_to, label) or elements > _FREELY_FOLDED_ELEMENTS + sum(given):
        return None
    if not of_constants:
        return None if node.operation.can_fail(node) else folded(node)
    try:
        value = folded_value(node)
    except ValueError:  # such as an index out of range: calls will fail, with the node's name
        return None
    return Node(CONSTANT, (), node.shape, node.dtype, {"value": read_only(value)})
