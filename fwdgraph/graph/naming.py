"""Names for the nodes of a graph: the user's own, or else matmul_1, matmul_2 and so on."""

import difflib
import functools
import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fwdgraph.errors import GraphError, UnknownNodeError
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.identity import AutomaticName
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import downstream, owners
from fwdgraph.ir.subgraph import ARGUMENT, nodes_inside, subgraphs_of
from fwdgraph.ops.leaves import INPUT, PARAMETER


class Names:
    """The name of each node of one graph, and the node that a key stands for.

    Automatic names count the nodes of each op in their order of creation, and depend on nothing else.
    """

    def __init__(self, nodes: Sequence[Node], kept: Mapping[Node, str]) -> None:
        """The nodes in `kept` have their automatic names already, as do those from a file."""
        weights = [node for node in nodes if node.is_a(PARAMETER)]
        self._by_identity = {node.identity: node for node in nodes}
        self.holders: dict[Node, tuple[Node, ...]] = {}  # the loops and branches around each node inside one
        for node, path in nodes_inside(nodes):
            if self._by_identity.setdefault(node.identity, node) is node:
                self.holders.setdefault(node, path)
        self._by_name = _assigned(nodes, [x for x in self.holders if not x.is_a(ARGUMENT)], kept)
        self._names = {node.identity: name for name, node in self._by_name.items()}
        for control in dict.fromkeys(path[-1] for path in self.holders.values()):
            for subgraph in subgraphs_of(
                control
            ):  # an argument goes by the name of the node that it stands for
                for node, operand in zip(reversed(subgraph.arguments), reversed(control.inputs)):
                    if node.is_a(ARGUMENT):
                        self._names[node.identity] = self._names[operand.identity]
        size = (len(weights), len(nodes))
        for name, node in self._by_name.items():
            if not node.given_name:
                node.identity.names[name] = max(size, node.identity.names.get(name, size))

        siblings = frozenset(node.identity for node in nodes if node.is_a(INPUT, PARAMETER))
        self.of_parameters = {
            node: self.of(node) if node.given_name else AutomaticName(self.of(node), node.identity, siblings)
            for node in weights
        }

    def of(self, node: Node) -> str:
        return self._names[self[node].identity]

    def find(self, key: object) -> Node | None:
        if isinstance(key, Node):
            return self._by_identity.get(key.identity)
        if isinstance(key, AutomaticName) and self._is_from_a_relative(key):
            return self._by_identity.get(key.identity)
        return self._by_name.get(key) if isinstance(key, str) else None

    def _is_from_a_relative(self, name: AutomaticName) -> bool:
        """Whether it comes from a graph that shares weights with this one. Others go by their text."""
        shared = (self._by_identity[each] for each in name.siblings if each in self._by_identity)
        return name.identity in self._by_identity or any(node.is_a(PARAMETER) for node in shared)

    def __getitem__(self, key: object) -> Node:
        node = self.find(key)
        if node is not None:
            return node
        if isinstance(key, AutomaticName) and key in self._by_name:
            raise UnknownNodeError(f"this {key!r} is a weight of another graph, and not the one here")
        close = difflib.get_close_matches(key, self._by_name) if isinstance(key, str) else []
        raise UnknownNodeError(f"the graph has no node {key!r}" + (f"; similar: {close}" if close else ""))

    def outside_loops(self, key: object, user: str) -> Node:
        if (node := self[key]) in self.holders:
            raise GraphError(
                f"{self.of(node)!r} is inside a {self.holders[node][0].op}, where {user} cannot reach it"
            )
        return node

    def parameters_for(self, keys: Iterable[str | Node]) -> list[Node]:
        """The parameter that each key stands for. Text that may mean either of two is refused."""
        keys = list(keys)
        nodes = [self[key] for key in keys]
        for node in nodes:
            if node not in self.of_parameters:
                names = list(self.of_parameters.values())
                raise UnknownNodeError(f"{self.of(node)!r} is not a parameter; those are {names}")
        unnamed = [node for node in self.of_parameters if not node.given_name]
        is_text = (getattr(key, "identity", None) is not node.identity for key, node in zip(keys, nodes))
        by_text = {node for node, text in zip(nodes, is_text) if text and not node.given_name}
        # Keys for all of them were counted as this graph counts.
        if by_text and not set(nodes).issuperset(unnamed) and self._could_be_others(by_text, unnamed):
            raise GraphError(
                f"the names {sorted(map(self.of, by_text))} are ambiguous: a part of this graph has them for "
                "other weights. Use nodes as keys, as in graph[name], or give the weights names"
            )
        return nodes

    def _could_be_others(self, chosen: set[Node], unnamed: list[Node]) -> bool:
        """Whether another graph has these names for other weights of this one, or a part of it would."""
        elsewhere = {name for node in unnamed for name in node.identity.names if name != self.of(node)}
        if elsewhere.intersection(map(self.of, chosen)):
            return True
        if chosen != set(unnamed[: len(chosen)]):  # a graph of its own would count from 1
            return False
        nodes = list(self._by_identity.values())
        needs = {node: 1 << at for at, node in enumerate(unnamed)}  # a bit for each weight that a node needs
        for node in (node for node in nodes if node.inputs):
            needs[node] = functools.reduce(operator.or_, (needs.get(each, 0) for each in node.inputs))
        fed = downstream(nodes, (node for node in nodes if node.is_a(INPUT)))
        parts = {needs.get(node, 0) for node in fed}
        return any(part.bit_count() == len(chosen) < part.bit_length() for part in parts)


def _assigned(nodes: Sequence[Node], in_loops: Sequence[Node], kept: Mapping[Node, str]) -> dict[str, Node]:
    by_name: dict[str, Node] = {}
    unnamed, uses = [], Counter(node.given_name for node in (*nodes, *in_loops))
    for node in (*nodes, *in_loops):
        # Two graphs that are applied may each have a weight "W1". Both then go by a longer name.
        if not node.given_name or (uses[node.given_name] > 1 and node.identity.saved_name):
            unnamed.append(node)
        elif by_name.setdefault(node.given_name, node) is not node:
            raise GraphError(f"two nodes are named {node.given_name!r}; a name must be unique in its graph")

    uncounted = []
    for node in unnamed:
        name = kept.get(node, node.identity.saved_name)
        if name is None or by_name.setdefault(name, node) is not node:
            uncounted.append(node)

    # A gradient shows nodes from inside composites. Counted last, they leave the others their names.
    inner = {*owners(nodes), *in_loops}
    counts: Counter[str] = Counter()
    for node in sorted(uncounted, key=inner.__contains__):
        counts[node.op] += 1
        while f"{node.op}_{counts[node.op]}" in by_name:
            counts[node.op] += 1
        by_name[f"{node.op}_{counts[node.op]}"] = node
    return by_name


class Parameters(dict[str, Array]):
    """Weights by name. An automatic name from another graph finds the weight that it means there."""

    def __init__(self, weights: Iterable[tuple[str, Array]]) -> None:
        super().__init__(weights)
        self._keys = {key.identity: key for key in self if isinstance(key, AutomaticName)}

    def _own(self, key: Any) -> Any:
        if not isinstance(key, AutomaticName):
            return key
        is_from_a_relative = not self._keys.keys().isdisjoint(key.siblings)
        return self._keys.get(key.identity, key if is_from_a_relative else str(key))

    def __getitem__(self, key: str) -> Array:
        return super().__getitem__(self._own(key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._own(key))

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(self._own(key), default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)
