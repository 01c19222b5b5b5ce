"""What several ops require of their operands and options."""

from typing import Any

from fwdgraph.errors import GraphError, ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, may_be_same, show
from fwdgraph.ir.sizes import FreeSize, Size, as_size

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
    """Sizes that may be equal pass. The op that combines them has a call check them."""
    for what, node in nodes.items():
        if node is not None and not may_be_same(node.shape, shape):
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


def sizes_per_axis(option: Any, count: int, what: str, smallest: int) -> Shape:
    """As `ints_per_axis`, but an entry may be a free size."""
    entries = per_axis(option, count, what)
    if not all(isinstance(x, FreeSize | str) or (isinstance(x, int) and x >= smallest) for x in entries):
        raise ShapeError(f"{what} must be made of ints from {smallest} up, or of sizes, got {option!r}")
    return tuple(map(as_size, entries))
