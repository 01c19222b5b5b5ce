"""What several ops require of their operands and options."""

from __future__ import annotations

from typing import Any

from fwdgraph.errors import GraphError, ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, show
from fwdgraph.ir.sizes import Size

LISTED_POSITIONS = 2**20


def fixed(size: Size) -> int:
    if not isinstance(size, int):
        raise ShapeError(f"it needs a fixed size in place of the free size {size}")
    return size


def listed(count: int, limit: int = LISTED_POSITIONS) -> int:
    """`count`, which is about to become the length of a list. A few bytes of a file can ask for any."""
    if count > limit:
        raise GraphError(f"it needs a list of {count:,} entries, and the limit is {limit:,}")
    return count


def require_shape(shape: Shape, **nodes: Node | None) -> None:
    for what, node in nodes.items():
        if node is not None and node.shape != shape:
            raise ShapeError(f"{what} must have shape {show(shape)}, got {show(node.shape)}")


def per_axis(option: Any, count: int, what: str) -> tuple[Any, ...]:
    """An option for each of `count` axes, from that or from one for all."""
    entries = tuple(option) if isinstance(option, tuple | list) else (option,)
    if len(entries) not in (1, count):
        raise ShapeError(f"{what} must be one int or {count}, got {option!r}")
    return entries * (count // len(entries))


def ints_per_axis(option: Any, count: int, what: str, smallest: int) -> tuple[int, ...]:
    entries = per_axis(option, count, what)
    if not all(isinstance(entry, int) and entry >= smallest for entry in entries):
        raise ShapeError(f"{what} must be made of ints from {smallest} up, got {option!r}")
    return entries
