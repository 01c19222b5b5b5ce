"""A subgraph is the step of a loop, or a branch. It sees the nodes around it only through its arguments."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS, Kind, Op
from fwdgraph.ir.order import ordered

CARRY = OPS["carry"] = Op("carry", Kind.LEAF)  # what the step before handed on
ELEMENT = OPS["element"] = Op("element", Kind.LEAF)  # one step's part of a sequence
ARGUMENT = OPS["argument"] = Op("argument", Kind.LEAF)  # a node from outside
ARGUMENTS = (CARRY, ELEMENT, ARGUMENT)


@dataclass(frozen=True, eq=False)
class Subgraph:
    arguments: tuple[Node, ...]
    results: tuple[Node, ...]

    @cached_property
    def nodes(self) -> list[Node]:
        """In topological order, with the arguments and with the nodes inside composites."""
        given = set(self.arguments)
        return ordered([*self.arguments, *self.results], lambda x: () if x in given else needs_of(x))

    @cached_property
    def computed(self) -> list[Node]:
        given = set(self.arguments)
        return [node for node in self.nodes if node not in given]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.nodes, self.arguments, self.results)  # in order, so with no recursion


def _unpickled(nodes: list[Node], arguments: tuple[Node, ...], results: tuple[Node, ...]) -> Subgraph:
    return Subgraph(arguments, results)


def needs_of(node: Node) -> tuple[Node, ...]:
    return node.inputs if node.body is None else (*node.inputs, node.body)


def subgraphs_of(node: Node) -> tuple[Subgraph, ...]:
    """Those of a loop or a branch itself. Any other node has none."""
    return node.attrs.get("subgraphs", ()) if node.kind is Kind.CONTROL else ()


def control_of(node: Node) -> Node | None:
    """The loop or branch of which this node of a graph is a result."""
    return node.body.inputs[0] if node.kind is Kind.CONTROL and node.body is not None else None


def nodes_inside(nodes: Iterable[Node]) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    """The nodes in the loops and branches among `nodes`, each with those that hold it, outermost first."""
    for control in dict.fromkeys(each for each in map(control_of, nodes) if each is not None):
        for subgraph in subgraphs_of(control):
            shown = ordered([*subgraph.arguments, *subgraph.results])
            yield from ((node, (control,)) for node in shown)
            yield from ((node, (control, *path)) for node, path in nodes_inside(shown))


def outside(results: Sequence[Node], is_inside: Callable[[Node], bool]) -> list[Node]:
    """The nodes at which the way back from `results` leaves the inside."""
    order = ordered(results, lambda node: node.inputs if is_inside(node) else ())
    return [node for node in order if not is_inside(node)]


def _unnamed(node: Node, **changes: Any) -> Node:
    return (
        node
        if node.op in ("input", "parameter") and node.body is None
        else replace(node, given_name=None, **changes)
    )


def copies(
    outputs: Iterable[Node], given: Mapping[Node, Node], make: Callable[..., Node] = _unnamed
) -> dict[Node, Node]:
    """A copy of `outputs` and of all that they need, subgraphs included, built on the `given` stand-ins.

    `make(node, inputs=, body=, attrs=)` makes each one.
    """
    found = dict(given)

    def copied(nodes: Sequence[Node]) -> tuple[Node, ...]:
        for node in ordered(nodes, lambda each: () if each in found else needs_of(each)):
            if node in found:
                continue
            attrs = dict(node.attrs)
            if subgraphs := subgraphs_of(node):
                attrs["subgraphs"] = tuple(
                    Subgraph(copied(x.arguments), copied(x.results)) for x in subgraphs
                )
            elif node.kind is Kind.CONTROL and "of" in attrs:
                attrs["of"] = found[attrs["of"]]
            body = None if node.body is None else found[node.body]
            found[node] = make(
                node, inputs=tuple(found[each] for each in node.inputs), body=body, attrs=attrs
            )
        return tuple(found[node] for node in nodes)

    copied(list(outputs))
    return found
