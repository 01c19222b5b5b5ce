"""How numbers are written and summed up, in text and in pictures alike."""

import math
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.ir.arrays import Array


def number(value: Any, digits: int = 4) -> str:
    """A scalar in few characters: 95, 1.151, 12346, 1.523e-8, NaN, -inf. Integers and text stay whole."""
    value = np.asarray(value).item()
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "NaN"
    if 10**digits - 0.5 <= abs(value) < 999_999.5:
        return f"{value:.0f}"
    mantissa, _, exponent = f"{value + 0.0:.{digits}g}".partition("e")  # adding 0 turns -0 into 0
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def is_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


class Statistics(NamedTuple):
    """`min`, `max`, `mean` and `std` are those of the finite elements, and None if there is none."""

    size: int
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    nans: int = 0
    infinities: int = 0
    zeros: int = 0

    def __str__(self) -> str:
        figures = {"min": self.min, "max": self.max, "mean": self.mean, "std": self.std}
        counts = {"zero": self.zeros, "NaN": self.nans, "infinite": self.infinities}
        parts = [f"{name} {number(value)}" for name, value in figures.items() if value is not None]
        parts += [f"{count:,} {name}" for name, count in counts.items() if count]
        return ", ".join(parts) or counted(self.size, "value")


@np.errstate(under="ignore")
def statistics(array: Array) -> Statistics:
    """The range and spread of an array of any dtype. Booleans count as 0 and 1; text has only a size."""
    array = np.asarray(array)
    if array.dtype.kind not in "biuf":
        return Statistics(array.size)
    finite = array[np.isfinite(array)]
    nans = int(np.count_nonzero(np.isnan(array)))
    infinities, zeros = array.size - finite.size - nans, array.size - int(np.count_nonzero(array))
    if not finite.size:
        return Statistics(array.size, nans=nans, infinities=infinities)
    low, high = finite.min().item() + 0, finite.max().item() + 0  # adding 0 turns a bool into an int
    scale = float(max(-low, high)) or 1.0  # at this scale, no sum or square overflows
    scaled = np.divide(finite, scale, dtype=np.float64)
    mean, std = float(scaled.mean()) * scale, float(scaled.std()) * scale
    return Statistics(array.size, low, high, mean, std, nans, infinities, zeros)
