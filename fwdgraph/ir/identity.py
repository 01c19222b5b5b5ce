"""What stays the same when a node is made again with other weights, and the names that remember it."""

import itertools
from dataclasses import dataclass, field
from typing import Any

Serial = tuple[int, ...]
GraphSize = tuple[int, int]  # its parameters, and its nodes

_counter = itertools.count()


def _next_serial() -> Serial:
    return (next(_counter),)


class _TimeOfLoading:
    """Pickles as a new serial. One pickle holds it once, so all of its nodes get the same one."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _next_serial, ()


_TIME_OF_LOADING = _TimeOfLoading()


@dataclass(eq=False)
class Identity:
    """Shared by a node and its counterparts in graphs with other weights."""

    serial: Serial = field(default_factory=_next_serial)  # sorts nodes in their order of creation
    saved_name: str | None = None  # its name in its file or in a graph that was applied, if that is free
    names: dict[str, GraphSize] = field(default_factory=dict)  # its automatic name in each graph

    def __reduce__(self) -> tuple[Any, ...]:
        # Names and inputs go by the order of creation, so that must not become the order of unpickling.
        return _unpickled, (_TIME_OF_LOADING, self.serial, self.saved_name, self.names)


def _unpickled(now: Serial, serial: Serial, saved_name: str | None, names: dict[str, GraphSize]) -> Identity:
    return Identity(now + serial, saved_name, names)


class AutomaticName(str):
    """A name such as parameter_1. Each graph counts from 1, so the name also knows which node it is for.

    `siblings` are the inputs and parameters of the graph that gave it out. It is saved as plain text.
    """

    identity: Identity
    siblings: frozenset[Identity]

    def __new__(
        cls, text: str, identity: Identity, siblings: frozenset[Identity] = frozenset()
    ) -> AutomaticName:
        name = super().__new__(cls, text)
        name.identity, name.siblings = identity, siblings
        return name

    def __eq__(self, other: object) -> bool:
        """As text, except for two different weights of graphs that share nodes."""
        if isinstance(other, AutomaticName) and other.identity is not self.identity:
            return self.siblings.isdisjoint(other.siblings) and str(self) == str(other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)
