"""What nodes require of their sizes. That which cannot be proved is checked at the start of each call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from fwdgraph.errors import OutOfRangeError, ShapeError
from fwdgraph.ir.sizes import Polynomial, Size, free_names, is_nonnegative, resolve

if TYPE_CHECKING:
    from fwdgraph.ir.node import Node


class TooShortError(ShapeError, OutOfRangeError):
    """Such as for `x[3]` of two rows, which is an index out of range too."""


class Requirement(NamedTuple):
    """`low <= high` or, if `exact`, `low == high`. `cause` says what is wrong otherwise."""

    low: Size
    high: Size
    cause: str
    exact: bool = False

    @property
    def margins(self) -> tuple[Size, ...]:
        """Sizes that must not be negative."""
        return (self.high - self.low, self.low - self.high) if self.exact else (self.high - self.low,)

    def check(self, sizes: Mapping[str, int]) -> None:
        low, high = resolve(self.low, sizes), resolve(self.high, sizes)
        if low > high or (self.exact and low != high):
            names = dict.fromkeys(free_names([self.low, self.high]))
            raise (ShapeError if self.exact else TooShortError)(
                f"{self}, but {' and '.join(f'{name} = {sizes[name]}' for name in names)}"
            )

    def __str__(self) -> str:
        return f"{self.cause}: it needs {self.low} {'==' if self.exact else '<='} {self.high}"


def open_requirements(node: Node) -> list[Requirement]:
    """Those of a primitive that depend on the free sizes. One that can never hold is an error now."""
    stated = [*node.operation.requires(node)]
    stated += [Requirement(0, x, "an axis is too short") for x in node.shape if isinstance(x, Polynomial)]
    unproved = [each for each in stated if not all(map(is_nonnegative, each.margins))]
    for each in unproved:
        if any(is_nonnegative(-1 - margin) for margin in each.margins):
            raise ShapeError(str(each))
    return unproved


def requirements_of(nodes: Iterable[Node]) -> dict[Requirement, Node]:
    """Each open requirement of these nodes, with the first node that has it."""
    found: dict[Requirement, Node] = {}
    for node in nodes:
        for requirement in open_requirements(node) if node.body is None else ():
            found.setdefault(requirement, node)
    return found
