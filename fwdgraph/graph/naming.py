"""Names for the nodes of a graph: the user's own, or else matmul_1, matmul_2 and so on."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from fwdgraph.errors import GraphError, UnknownNodeError
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.identity import AutomaticName, Identity
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import owners
from fwdgraph.ops.leaves import PARAMETER


class Names:
    """The name of each node of one graph, and the node that a key stands for.

    Automatic names count the nodes of each op in their order of creation, and depend on nothing else.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._by_identity = {node.identity: node for node in nodes}
        self._by_name = _assigned(nodes)
        self._names = {node.identity: name for name, node in self._by_name.items()}
        for name, node in self._by_name.items():
            if not node.given_name:
                node.identity.names[name] = max(len(nodes), node.identity.names.get(name, 0))

        weights = [node for node in nodes if node.operation is PARAMETER]
        siblings = frozenset(node.identity for node in weights)
        self.of_parameters = {
            node: node.given_name or AutomaticName(self._names[node.identity], node.identity, siblings)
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
        return name.identity in self._by_identity or not self._by_identity.keys().isdisjoint(name.siblings)

    def __getitem__(self, key: object) -> Node:
        node = self.find(key)
        if node is not None:
            return node
        if isinstance(key, AutomaticName) and key in self._by_name:
            raise UnknownNodeError(f"this {key!r} is a weight of another graph, and not the one here")
        close = difflib.get_close_matches(key, self._by_name) if isinstance(key, str) else []
        raise UnknownNodeError(f"the graph has no node {key!r}" + (f"; similar: {close}" if close else ""))

    def parameters_for(self, keys: Iterable[str | Node]) -> list[Node]:
        """The parameter that each key stands for. Text that may mean either of two is refused."""
        keys = list(keys)
        nodes = [self[key] for key in keys]
        for node in nodes:
            if node not in self.of_parameters:
                names = list(self.of_parameters.values())
                raise UnknownNodeError(f"{self.of(node)!r} is not a parameter; those are {names}")
        unnamed = [node for node in self.of_parameters if not node.given_name]
        if not set(nodes).issuperset(unnamed):  # keys for all of them were counted as this graph counts
            elsewhere = {name: x for x in unnamed for name in x.identity.names if name != self.of(x)}
            for key, node in zip(keys, nodes):
                if getattr(key, "identity", None) is not node.identity and not node.given_name:
                    self._refuse_rival(str(key), elsewhere.get(str(key)))
        return nodes

    def _refuse_rival(self, name: str, rival: Node | None) -> None:
        if rival is not None:
            raise GraphError(
                f"{name!r} is ambiguous: another graph gives that name to the weight that is "
                f"{self.of(rival)!r} here. Use the node as the key, or give the weights names"
            )


def _assigned(nodes: Sequence[Node]) -> dict[str, Node]:
    by_name: dict[str, Node] = {}
    for node in nodes:
        if node.given_name and by_name.setdefault(node.given_name, node) is not node:
            raise GraphError(f"two nodes are named {node.given_name!r}; a name must be unique in its graph")

    unnamed = []
    for node in (node for node in nodes if not node.given_name):
        saved = node.identity.saved_name
        if saved is None or by_name.setdefault(saved, node) is not node:
            unnamed.append(node)

    # A gradient shows nodes from inside composites. Counted last, they leave the others their names.
    inner = owners(nodes)
    counts: Counter[str] = Counter()
    for node in sorted(unnamed, key=inner.__contains__):
        counts[node.op] += 1
        while f"{node.op}_{counts[node.op]}" in by_name:
            counts[node.op] += 1
        by_name[f"{node.op}_{counts[node.op]}"] = node
    return by_name


class Parameters(dict[str, Array]):
    """Weights by name. An automatic name from another graph finds the weight that it means there."""

    def __init__(self, weights: Iterable[tuple[str, Array]]) -> None:
        super().__init__(weights)
        self._keys: dict[Identity | None, str] = {
            key.identity: key for key in self if isinstance(key, AutomaticName)
        }

    def _own(self, key: Any) -> Any:
        return self._keys.get(getattr(key, "identity", None), key)

    def __getitem__(self, key: str) -> Array:
        return super().__getitem__(self._own(key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._own(key))

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(self._own(key), default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)
