"""Shapes and their axes."""

import operator
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from fwdgraph.errors import ShapeError
from fwdgraph.ir.sizes import Size, as_size, may_be_equal, product, quotient

type Shape = tuple[Size, ...]


def completed(target: Shape, source: Shape) -> Shape:
    """`target`, with a lone -1 replaced by the size that holds the rest of `source`, if there can be one."""
    if target.count(-1) != 1:
        return target
    whole, given = product(source), [size for size in target if size != -1]
    fixed = product(size for size in given if isinstance(size, int))
    rest = quotient(whole, product(size for size in given if not isinstance(size, int)))
    if rest is None or fixed == 0:
        return target
    return replace_axis(target, target.index(-1), rest // fixed)


def show(shape: Iterable[Size | str]) -> str:
    """A shape as it is written in messages: (batch, 784)."""
    sizes = [str(size) for size in shape]
    return f"({', '.join(sizes)}{',' if len(sizes) == 1 else ''})"


def as_shape(shape: Any, smallest: int = 0) -> Shape:
    """Check a shape written by a user. A lone size stands for a shape of one axis."""
    sizes = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else (shape,)
    try:
        checked = tuple(map(as_size, sizes))
    except TypeError:
        raise ShapeError(f"a shape holds ints and names such as 'batch', got {shape!r}") from None
    if any(isinstance(size, int) and size < smallest for size in checked):
        raise ShapeError(f"{shape!r} is not a shape; write a free size as a name such as 'batch'")
    return checked


def may_be_same(a: Shape, b: Shape) -> bool:
    """Whether the shapes are equal, or a call should decide. A literal 1 would broadcast unchecked."""
    return len(a) == len(b) and all(x == y or (1 not in (x, y) and may_be_equal(x, y)) for x, y in zip(a, b))


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting. A name broadcasts only against itself or a literal 1."""
    result: list[Size] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise ShapeError("the shapes do not broadcast")
        result.append(distinct.pop() if distinct else 1)
    return tuple(reversed(result))


def from_end(axis: Any, rank: int) -> int:
    """An axis as a negative number, which stays right when broadcasting adds axes in front."""
    if not hasattr(axis, "__index__") or not -rank <= axis < rank:
        raise ShapeError(f"there is no axis {axis!r} among {rank} axes")
    return operator.index(axis) % rank - rank


def replace_axis(shape: Shape, axis: int, *sizes: Size) -> Shape:
    position = axis % len(shape)
    return (*shape[:position], *sizes, *shape[position + 1 :])
