"""`a == b` and `a != b`. They compare elements, and yet `node in graph.outputs` must work."""

from collections.abc import Callable, Mapping
from typing import Any

from fwdgraph.errors import FwdGraphError
from fwdgraph.ir.identity import Identity
from fwdgraph.ir.node import Node
from fwdgraph.ir.provenance import current_scope, user_line
from fwdgraph.ops.elementwise import equal, not_equal


def compared(node: Node, other: Any, *, negated: bool) -> Any:
    op = not_equal if negated else equal
    if isinstance(other, Node):
        is_same = node.identity is other.identity
        return Comparison.of(lambda: op(node, other), truth=is_same != negated)
    is_numeric = isinstance(other, int | float | list | tuple) or hasattr(other, "__array__")
    return op(node, other) if is_numeric else NotImplemented


class Comparison(Node):
    """Two nodes compared. Its truth is whether they are the same node.

    Python compares a node with every item of a list, of any shape, so the op is built only on first use.
    """

    __slots__ = ("_build", "_truth")
    _build: Callable[[], Node]
    _truth: bool

    @staticmethod
    def of(build: Callable[[], Node], truth: bool) -> Comparison:
        comparison = object.__new__(Comparison)
        known = {"given_name": None, "scope": current_scope.get(), "origin": user_line()}
        comparison._fill({**known, "identity": Identity(), "_build": build, "_truth": truth})
        return comparison

    def _fill(self, fields: Mapping[str, Any]) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        fields = ("operation", "inputs", "shape", "dtype", "attrs", "body")
        if name not in fields:
            raise AttributeError(f"a node has no attribute {name!r}")
        try:
            built = self._build()
        except FwdGraphError as error:  # worded for the comparison, and not for the op that first uses it
            raise type(error)(str(error)) from None
        self._fill({each: getattr(built, each) for each in fields})
        return getattr(built, name)

    def __bool__(self) -> bool:
        return self._truth if hasattr(self, "_truth") else super().__bool__()
