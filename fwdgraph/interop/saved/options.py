"""The options of an op as JSON, and back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.ir.shapes import as_shape
from fwdgraph.ir.sizes import Polynomial, product, terms_of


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
        ((names, factor),) = terms_of(option).items()
        return {"product": [factor, *names]}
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
            return product(as_shape(sizes))
        case dict():
            raise ModelError(f"{option} is not an option")
    return option
