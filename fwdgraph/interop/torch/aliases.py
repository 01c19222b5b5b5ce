"""Writes in place. Nodes never change, so a tensor is a variable, and a write reaches all of its views."""

from collections.abc import Callable
from functools import cached_property

from fwdgraph.ir.node import Node
from fwdgraph.ops.placing import placed, with_gradient_of


class Variable:
    """A tensor with memory of its own. Its first value is made only if something reads it."""

    def __init__(self, make: Callable[[], Node]) -> None:
        self._make = make
        self.written: Node | None = None

    @cached_property
    def first(self) -> Node:
        return self._make()

    def read(self) -> Node:
        return self.first if self.written is None else self.written

    def write(self, value: Node) -> None:
        self.written = value


class View(Variable):
    """A tensor that shares the memory of `base`. `look` gives its value from that of the base."""

    def __init__(self, value: Node, base: Variable, look: Callable[[Node], Node], is_detached: bool) -> None:
        self._is_detached = is_detached
        self._value, self._base, self._look, self._seen = value, base, look, base.read()

    def read(self) -> Node:
        if (current := self._base.read()) is not self._seen:
            self._value, self._seen = self._look(current), current
        return self._value

    def write(self, value: Node) -> None:
        old = self._base.read()
        new = placed(old, self._look, value)
        self._base.write(
            with_gradient_of(old, new) if self._is_detached else new
        )  # autograd misses the write
        self._value, self._seen = value, self._base.read()
