"""The options of an op as JSON, and back."""

import math
from typing import Any

import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.ir.sizes import (
    Floor,
    Polynomial,
    Size,
    as_size,
    is_nonnegative,
    is_plain_product,
    magnitude,
    product,
    terms_of,
    total,
)

MAX_ELEMENTS = 2**40


def is_product(size: Size) -> bool:
    """Whether it is a count times names, as every size of version 1 is."""
    return is_plain_product(size) and is_nonnegative(size)


def encode(option: Any) -> Any:
    if isinstance(option, np.generic | np.ndarray):
        option = option.tolist()
    if isinstance(option, float) and not math.isfinite(option):
        return {"float": str(option)}
    if option is None or isinstance(option, int | float | str):
        return option
    if isinstance(option, list | tuple | range):
        return [encode(item) for item in option]
    if isinstance(option, Polynomial):
        terms = [{"product": [factor, *map(encode, parts)]} for parts, factor in terms_of(option).items()]
        return terms[0] if len(terms) == 1 else {"sum": terms}
    if isinstance(option, Floor):
        return {"floor": [encode(option.numerator), encode(option.divisor)]}
    if isinstance(option, np.dtype):
        return option.name
    raise ModelError(f"an option of type {type(option).__name__} cannot be saved")


def decode(option: Any) -> Any:
    match option:
        case list():
            return tuple(map(decode, option))
        case {"float": str(text)}:
            return float(text)
        case {"product": list(sizes)}:
            return _within_limits(product(map(_size, sizes)))
        case {"sum": list(sizes)}:
            return _within_limits(total(map(_size, sizes)))
        case {"floor": [numerator, divisor]}:
            return _within_limits(_size(numerator) // _size(divisor))
        case dict():
            raise ModelError(f"{option} is not an option")
    return option


def _size(option: Any) -> Size:
    return _within_limits(as_size(decode(option)))


def _within_limits(size: Size) -> Size:
    if magnitude(size) > MAX_ELEMENTS:
        raise ModelError(f"the numbers in a size add up to at most 2**40, got {size!r}")
    return size
