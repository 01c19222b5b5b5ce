"""An op says what a node does. Its traits are what the passes ask of it, so that they need not know it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fwdgraph.ir.arrays import DType
from fwdgraph.ir.requirements import Requirement
from fwdgraph.ir.sizes import Size

if TYPE_CHECKING:
    from fwdgraph.ir.node import Node


class Kind(enum.Enum):
    LEAF = enum.auto()
    ELEMENTWISE = enum.auto()
    REDUCE = enum.auto()
    MATMUL = enum.auto()
    MOVEMENT = enum.auto()
    INDEXING = enum.auto()
    CONTROL = enum.auto()
    COMPOSITE = enum.auto()


class RowRole(enum.Enum):
    """What a node does with the rows of a batch."""

    NONE = enum.auto()  # it has nothing to do with them
    PER_ROW = enum.auto()  # each row of its result comes from the same row of its operands
    REDUCES = enum.auto()  # each row makes its own contribution to a result that has no rows, as in a sum
    MIXES = enum.auto()  # it needs all rows at once, or their number


class Zeros(enum.Enum):
    """Whether a result is likely to have many zeros, which a matmul can skip."""

    RARE = enum.auto()
    COMMON = enum.auto()
    AS_IN_OPERAND = enum.auto()


def _rows_stay_in_place(node: Node, position: int, axis: int, rows: Size) -> int | RowRole:
    return RowRole.MIXES if node.attrs.get("axis") == axis else axis


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """A primitive has `compute(*arrays, **attrs)`. A composite has none, and its nodes have a body.

    `gradient(upstream, output, *inputs, **attrs)` gives one node or None for each input.
    """

    name: str
    kind: Kind
    compute: Callable[..., Any] | None = None
    gradient: Callable[..., Any] | None = None

    sizes: tuple[str, ...] = ()
    """The attrs that hold a size or a shape. `compute` gets ints in place of their free sizes."""
    rows: Callable[[Node, int, int, Size], int | RowRole] = _rows_stay_in_place
    """`rows(node, position, axis, count)` says where the rows go that lie along that operand's axis.

    It gives an axis of the result, REDUCES or MIXES. Axes count from the end, as they do in attrs.
    """
    can_fail: Callable[[Node], bool] = lambda node: False
    """Whether some values are an error for this node."""
    requires: Callable[[Node], Iterable[Requirement]] = lambda node: ()
    """What must hold of the sizes, besides that none is negative."""

    is_view: bool = False
    """Whether the result is the operand's memory, walked with other strides."""
    adds_terms: bool = False
    """Whether the result is zeros to which terms are added, so that it can be computed in parts."""
    neutral: Callable[[DType], float] = lambda dtype: 0
    """What the result starts from, if it is built up term by term."""
    cost: int = 1
    """Roughly, the machine instructions for one vector of an elementwise op."""
    zeros: Zeros = Zeros.RARE

    def __repr__(self) -> str:
        return f"<Op {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if OPS.get(self.name) is self:
            return _built_in, (self.name,)
        return Op, (self.name, self.kind, self.compute, self.gradient)


OPS: dict[str, Op] = {}
"""The built-in ops by name."""


def _built_in(name: str) -> Op:
    return OPS[name]
