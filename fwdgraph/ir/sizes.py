"""A size is an int, or a free size: a polynomial in names such as "batch", and in floor divisions.

Every free size has one canonical form, so sizes that are built in different ways compare equal. Names and
floor divisions are never negative.
"""

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral
from typing import Any, NoReturn

from fwdgraph.errors import DTypeError, ShapeError

_LONGEST_TEXT = 10_000  # a few bytes of a file could ask for a polynomial of any length
_MOST_TERMS_IN_A_PROOF = 16


def _arithmetic(function: Callable[[Size, Size], Size]) -> Callable[[FreeSize, Size], Size]:
    def method(size: FreeSize, other: Any) -> Any:
        return function(size, as_size(other)) if isinstance(other, FreeSize | Integral) else NotImplemented

    return method


def _comparison(op: str) -> Callable[[FreeSize, Any], Any]:
    def method(size: FreeSize, other: Any) -> Any:
        return NotImplemented if type(other) is str else size._compared(op, other)

    return method


class FreeSize:
    """A size that only a run knows. `+ - * // %` give sizes, `< <= > >=` give nodes, and ops take it."""

    __array_priority__ = 1  # so that a NumPy integer on the left leaves the arithmetic to this class

    __add__ = __radd__ = _arithmetic(lambda a, b: total([a, b]))
    __sub__ = _arithmetic(lambda a, b: total([a, -b]))
    __rsub__ = _arithmetic(lambda a, b: total([-a, b]))
    __mul__ = __rmul__ = _arithmetic(lambda a, b: product([a, b]))
    __floordiv__ = _arithmetic(lambda a, b: _floor_divided(a, b))
    __rfloordiv__ = _arithmetic(lambda a, b: _floor_divided(b, a))
    __mod__ = _arithmetic(lambda a, b: a - a // b * b)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("less", "less_equal", "greater", "greater_equal"))

    def _compared(self, op: str, other: Any) -> Any:
        from fwdgraph.ops import elementwise

        return getattr(elementwise, op)(self, other)

    def __neg__(self) -> Size:
        return product([-1, self])

    def __float__(self) -> NoReturn:
        raise DTypeError(f"the size {self} is known only in a run; fg.cast(size, 'float32') gives a node")

    def __index__(self) -> NoReturn:
        raise DTypeError(
            f"the size {self} is known only in a run; use fg.scan to repeat a step, "
            "and fg.arange or fg.broadcast_to to make an array of that size"
        )


class Name(FreeSize, str):  # type: ignore[misc]
    """A size of an input. It is equal to its text."""

    def __add__(self, other: Any) -> Any:
        return str(self) + other if type(other) is str else super().__add__(other)


class Polynomial(FreeSize):
    """Any other free size."""

    def __init__(self, terms: Terms) -> None:
        self.terms, self._text = terms, _spelled(terms)
        if len(self._text) > _LONGEST_TEXT:
            raise ShapeError(f"a size may take at most {_LONGEST_TEXT:,} characters to write down")

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


@dataclass(frozen=True)
class Floor:
    numerator: Size
    divisor: Size

    def __repr__(self) -> str:
        return f"{_as_operand(self.numerator)}//{_as_operand(self.divisor)}"


type Size = int | FreeSize
type Monomial = tuple[Name | Floor, ...]  # a product, which is empty for the constant term
type Terms = dict[Monomial, int]  # the coefficient of each monomial, from the highest degree down


def _as_operand(part: Size | Floor) -> str:
    if isinstance(part, str):
        return part if part.isidentifier() else repr(part)
    return str(part) if isinstance(part, int) else f"({part})"


def _spelled(terms: Terms) -> str:
    text = ""
    for monomial, coefficient in terms.items():
        parts = [*([abs(coefficient)] if abs(coefficient) != 1 or not monomial else []), *monomial]
        stands_alone = len(parts) == 1 and isinstance(parts[0], Floor) and (text or coefficient > 0)
        sign = (" - " if text else "-") if coefficient < 0 else " + " if text else ""
        text += sign + (repr(parts[0]) if stands_alone else "*".join(map(_as_operand, parts)))
    return text


def as_size(size: Any) -> Size:
    if isinstance(size, FreeSize):
        return size
    return Name(size) if isinstance(size, str) and size else operator.index(size)


def terms_of(size: Size) -> Terms:
    if isinstance(size, Polynomial):
        return size.terms
    if isinstance(size, int):
        return {(): size} if size else {}
    return {(Name(size),): 1}


def _canonical(terms: Mapping[Monomial, int]) -> Size:
    kept = [term for term in terms.items() if term[1]]
    match kept:
        case []:
            return 0
        case [((), number)]:
            return number
        case [((Name() as name,), 1)]:
            return name
    return Polynomial(dict(sorted(kept, key=lambda term: (-len(term[0]), list(map(repr, term[0]))))))


def total(sizes: Iterable[Size]) -> Size:
    terms: Counter[Monomial] = Counter()
    for size in sizes:
        terms.update(terms_of(size))
    return _canonical(terms)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size if isinstance(result, int) and isinstance(size, int) else _times(result, size)
    return result


@functools.lru_cache(maxsize=4096)
def _times(a: Size, b: Size) -> Size:
    terms: Counter[Monomial] = Counter()
    for left, first in terms_of(a).items():
        for right, second in terms_of(b).items():
            terms[tuple(sorted(left + right, key=repr))] += first * second
    return _canonical(terms)


def quotient(size: Size, divisor: Size) -> Size | None:
    """`size / divisor` by long division, or None unless that is whole for every value of the names."""
    if divisor == 0:
        return None
    if isinstance(size, int) and isinstance(divisor, int):
        return None if size % divisor else size // divisor
    return _long_division(size, divisor)


@functools.lru_cache(maxsize=4096)
def _long_division(size: Size, divisor: Size) -> Size | None:
    result: Size = 0
    leading, scale = next(iter(terms_of(divisor).items()))
    while size != 0:
        monomial, coefficient = next(iter(terms_of(size).items()))
        if coefficient % scale or Counter(leading) - Counter(monomial):
            return None
        term = _canonical({tuple((Counter(monomial) - Counter(leading)).elements()): coefficient // scale})
        result, size = total([result, term]), total([size, product([-1, term, divisor])])
    return result


def _floor_divided(size: Size, divisor: Size) -> Size:
    if (exact := quotient(size, divisor)) is not None:
        return exact
    if divisor == 0 or not (isinstance(divisor, int) or all(map(is_nonnegative, (size, divisor)))):
        raise ShapeError(f"the size {size} cannot be divided by {divisor}")
    if not isinstance(divisor, int):
        return _canonical({(Floor(size, divisor),): 1})
    if divisor < 0:
        return -size // -divisor
    # Whole multiples of the divisor come out, which leaves a numerator that is not negative.
    whole = _canonical({monomial: number // divisor for monomial, number in terms_of(size).items()})
    return whole + _proper_fraction(size - whole * divisor, divisor)


def _proper_fraction(size: Size, divisor: int) -> Size:
    if isinstance(size, int):
        return 0
    terms = terms_of(size)
    common = math.gcd(divisor, *(number for monomial, number in terms.items() if monomial))
    if common > 1:
        return _canonical({key: number // common for key, number in terms.items()}) // (divisor // common)
    for monomial, number in terms.items():
        match monomial, number:
            case (Floor(inner, int(by)),), 1:  # (a//2 + b)//3 is (a + 2*b)//6
                return (inner + by * (size - _canonical({monomial: 1}))) // (by * divisor)
    return _canonical({(Floor(size, divisor),): 1})


def _floor_or_zero(numerator: Any, divisor: Any) -> Any:
    return 0 if divisor == 0 else numerator // divisor


def evaluate(
    size: Size,
    value_of: Callable[[Name], Any],
    number: Callable[[int], Any] = int,
    floor: Callable[[Any, Any], Any] = _floor_or_zero,
) -> Any:
    """The size in any kind of number that has `+` and `*`. Where a divisor is 0, `floor` must give 0."""

    def factor(part: Name | Floor) -> Any:
        if isinstance(part, Name):
            return value_of(part)
        return floor(*(evaluate(each, value_of, number, floor) for each in (part.numerator, part.divisor)))

    def term(monomial: Monomial, coefficient: int) -> Any:
        scale = [] if monomial and coefficient == 1 else [number(coefficient)]
        return functools.reduce(operator.mul, [*scale, *map(factor, monomial)])

    return functools.reduce(operator.add, [term(*each) for each in terms_of(size).items()] or [number(0)])


def substitute(size: Size, values: Mapping[Any, Size]) -> Size:
    return size if isinstance(size, int) else _substituted(size, tuple(values.items()))


@functools.lru_cache(maxsize=4096)
def _substituted(size: FreeSize, pairs: tuple[tuple[Any, Size], ...]) -> Size:
    values = dict(pairs)
    result: Size = evaluate(size, lambda name: values.get(name, name))
    return result


def resolve(size: Size, values: Mapping[Any, int]) -> int:
    if isinstance(size, int):
        return size
    return values[size] if isinstance(size, str) else int(evaluate(size, values.__getitem__))


def free_names(sizes: Iterable[Size]) -> list[Name]:
    """The names in `sizes`, each as often as it occurs."""
    names: list[Name] = []
    for size in sizes:
        for part in () if isinstance(size, int) else (part for each in terms_of(size) for part in each):
            names += [part] if isinstance(part, Name) else free_names([part.numerator, part.divisor])
    return names


def common_factor(size: Size) -> int:
    """The largest int that divides every term."""
    return math.gcd(*terms_of(size).values())


def upper_bound(size: Size) -> Size:
    """The size without its negative terms."""
    return _canonical({monomial: max(number, 0) for monomial, number in terms_of(size).items()})


def covering(sizes: Iterable[Size]) -> Size:
    """A size that is never less than any of these: it has the largest coefficient of each term."""
    terms: Counter[Monomial] = Counter()
    for size in sizes:
        terms |= Counter(terms_of(size))
    return _canonical(terms)


def is_nonnegative(size: Size) -> bool:
    """Whether that is evident for every value of the names."""
    return size >= 0 if isinstance(size, int) else _is_nonnegative(size)


@functools.lru_cache(maxsize=4096)
def _is_nonnegative(size: FreeSize) -> bool:
    terms = terms_of(size)
    if min(terms.values()) > 0:
        return True
    for monomial, number in terms.items() if len(terms) <= _MOST_TERMS_IN_A_PROOF else ():
        match monomial:
            case (Floor(numerator, int(by)),):  # by * (a // by) lies between a - by + 1 and a
                rest = size - _canonical({monomial: number})
                least = by * rest + number * (numerator - (by - 1) * (number > 0))
                return is_nonnegative(least + by - 1)
    return False


def magnitude(size: Size) -> int:
    """A bound on every number that turns up in working out the size, where each name is 1."""
    return int(evaluate(size, lambda name: 1, abs, max))


def steps_between(start: Size, stop: Size, step: int) -> Size:
    """The length of `range(start, stop, step)`, or less than 0 if `stop` lies far on the wrong side."""
    return (stop - start + step - (1 if step > 0 else -1)) // step


def scaled(size: Size, factor: float) -> Size:
    """`size * factor`, rounded down."""
    fraction = as_fraction(factor)
    return size * fraction.numerator // fraction.denominator


def as_fraction(number: float) -> Fraction:
    """The simple fraction that a float stands for, such as 1/3 for 0.33333334."""
    exact = Fraction(float(number))
    simple = exact.limit_denominator(10_000)
    return simple if abs(simple - exact) <= abs(exact) / 2**23 else exact.limit_denominator(2**30)


def is_plain_product(size: Size) -> bool:
    """Whether it is an int times names, with no sum and no division."""
    terms = terms_of(size)
    return len(terms) <= 1 and all(isinstance(part, Name) for monomial in terms for part in monomial)


def may_be_equal(a: Size, b: Size) -> bool:
    """Whether a run should decide. Plain names and ints that differ are taken to be a mistake."""
    if is_plain_product(a) and is_plain_product(b):
        return a == b
    return not (is_nonnegative(a - b - 1) or is_nonnegative(b - a - 1))
