"""Checks that sizes agree. A failure says which sizes, so that the importer can pin a free one."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from fwdgraph.errors import ShapeError
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Name, Size, free_names, may_be_equal, quotient


class SizeConflict(ShapeError):
    """A node needs two sizes to be equal, which pinning a free size may bring about."""

    def __init__(self, complaint: str, *sizes: Size) -> None:
        super().__init__(complaint)
        self.sizes = sizes


def require_equal(a: Size, b: Size) -> None:
    """Sizes that may be equal pass. The op that combines them has a call check them."""
    if not may_be_equal(a, b):
        raise SizeConflict(f"the sizes {a} and {b} must be equal", a, b)


def require_broadcast(*shapes: Shape) -> None:
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        for a, b in combinations(dict.fromkeys(sizes), 2):
            require_equal(a, b)


def solutions(a: Size, b: Size) -> Iterator[tuple[Name, Size]]:
    """Each way to make `a` equal `b` by giving one name an int or another name."""
    for left, right in ((a, b), (b, a)):
        for name in Counter(free_names([left])) - Counter(free_names([right])):
            rest = quotient(left, name)
            size = quotient(right, rest) if rest is not None and name not in free_names([rest]) else None
            if isinstance(size, str) or (isinstance(size, int) and size > 0):
                yield name, size
