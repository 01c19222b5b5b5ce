"""Sizes and shapes. A size is an int, a name such as "batch", or an int times a product of names."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeAlias

from fwdgraph.errors import ShapeError


@dataclass(frozen=True)
class Product:
    """A size such as 4*batch, which a reshape or a concatenation can make."""

    factor: int
    names: tuple[str, ...]

    def __repr__(self) -> str:
        return "*".join(self.names if self.factor == 1 else (str(self.factor), *self.names))


Size: TypeAlias = int | str | Product
Shape: TypeAlias = tuple[Size, ...]
Sum: TypeAlias = tuple[Size, ...]
"""The terms of a sum that no one size can express, such as an offset of 64 + 4*batch."""


def factors(size: Size) -> Product:
    if isinstance(size, Product):
        return size
    return Product(1, (size,)) if isinstance(size, str) else Product(size, ())


def _simplest(factor: int, names: Iterable[str]) -> Size:
    ordered = tuple(sorted(names))
    if factor == 0 or not ordered:
        return factor
    return ordered[0] if factor == 1 and len(ordered) == 1 else Product(factor, ordered)


def free_names(sizes: Iterable[Size]) -> list[str]:
    """The names in `sizes`, each as often as it occurs."""
    return [name for size in sizes for name in factors(size).names]


def product(sizes: Iterable[Size]) -> Size:
    parts = [factors(size) for size in sizes]
    return _simplest(math.prod(part.factor for part in parts), free_names(parts))


def quotient(size: Size, divisor: Size) -> Size | None:
    """`size / divisor`, or None unless that is whole for every value of the names."""
    top, bottom = factors(size), factors(divisor)
    if bottom.factor == 0 or top.factor % bottom.factor or Counter(bottom.names) - Counter(top.names):
        return None
    return _simplest(top.factor // bottom.factor, (Counter(top.names) - Counter(bottom.names)).elements())


def added(terms: Iterable[Size]) -> Sum:
    """The terms of a sum, with like terms gathered."""
    gathered: Counter[tuple[str, ...]] = Counter()
    for term in map(factors, terms):
        gathered[term.names] += term.factor
    return tuple(_simplest(factor, names) for names, factor in gathered.items() if factor)


def total(sizes: Iterable[Size]) -> Size | None:
    """The sum of `sizes`, or None if no size can express it, as with batch + 1."""
    terms = added(sizes) or (0,)
    return terms[0] if len(terms) == 1 else None


def completed(target: Shape, source: Shape) -> Shape:
    """`target`, with a lone -1 replaced by the size that holds the rest of `source`, if there is one."""
    if target.count(-1) != 1:
        return target
    rest = quotient(product(source), product(size for size in target if size != -1))
    return target if rest is None else replace_axis(target, target.index(-1), rest)


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    parts = factors(size)
    return product([parts.factor, *(values.get(name, name) for name in parts.names)])


def resolve(size: Size, values: Mapping[str, int]) -> int:
    parts = factors(size)
    return parts.factor * math.prod(values[name] for name in parts.names)


def show(shape: Iterable[Size]) -> str:
    """A shape as it is written in messages: (batch, 784)."""
    sizes = [str(size) for size in shape]
    return f"({', '.join(sizes)}{',' if len(sizes) == 1 else ''})"


def as_shape(shape: Any, smallest: int = 0) -> Shape:
    """Check a shape written by a user. A lone size stands for a shape of one axis."""
    sizes = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else (shape,)
    try:
        checked = tuple(size if isinstance(size, str | Product) else operator.index(size) for size in sizes)
    except TypeError:
        raise ShapeError(f"a shape holds ints and names such as 'batch', got {shape!r}") from None
    if any(size == "" or (isinstance(size, int) and size < smallest) for size in checked):
        raise ShapeError(f"{shape!r} is not a shape; write a free size as a name such as 'batch'")
    return checked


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
