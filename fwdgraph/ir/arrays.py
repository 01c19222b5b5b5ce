"""Turning what users have into clean NumPy arrays, without changing what the values mean."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdgraph.errors import DTypeError, FeedError

type Array = NDArray[Any]
type DType = np.dtype[Any]

BOOL, INT64, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))


def as_dtype(dtype: Any) -> DType:
    """The supported dtype that `dtype` stands for, in this machine's byte order."""
    try:
        found = np.dtype(dtype)
    except TypeError, ValueError:
        raise DTypeError(f"{dtype!r} is not a dtype") from None
    if dtype is None or not (found.kind in "biu" or found.name in ("float32", "float64")):
        raise DTypeError(f"expected float32, float64, an integer type or bool, got {dtype}")
    native: DType = np.dtype(found.name)
    return native


def as_numbers(value: Any, what: str) -> Array:
    """`value` as an array of real numbers. `what` names it in an error."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    try:
        array = np.asarray(_unwrapped(value))
        if array.dtype.kind == "O":  # as from a table whose columns differ in type
            array = np.array(array.tolist()).reshape(array.shape)
        if array.dtype.kind == "O" and not _other_types(array):  # decimals, fractions or huge integers
            array = array.astype(FLOAT64)
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise FeedError(f"{what} is ragged or not an array of numbers: {error}") from error
    if array.dtype.kind not in "fiub":
        raise FeedError(f"{what} expects real numbers, got {_contents(array)}{_columns_to_blame(value)}")
    if _is_masked(value):
        raise FeedError(f"{what} has masked entries; fill them first, with .filled(value)")
    return array


def _unwrapped(value: Any) -> Any:
    if hasattr(type(value), "iloc"):  # pandas takes 20 times as long to tell NumPy which protocols it lacks
        values = value.values
        return values if values.dtype != object else value.to_numpy(na_value=np.nan)
    return value.detach() if getattr(value, "requires_grad", None) is True else value


def _contents(array: Array) -> str:
    if array.dtype.kind == "O":
        return ", ".join(_other_types(array))
    return "text" if array.dtype.kind in "SUT" else str(array.dtype)


def _columns_to_blame(value: Any) -> str:
    others = value.select_dtypes(exclude=["number", "bool"]) if hasattr(value, "select_dtypes") else ()
    return f" in the columns {list(others)}" if len(others) else ""


def _other_types(objects: Array) -> list[str]:
    return sorted(
        kind.__name__ for kind in set(map(type, objects.flat)) if not issubclass(kind, Real | Decimal)
    )


def _is_masked(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not set(map(type, value)) <= {int, float} and any(map(_is_masked, value))
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def convert(value: Any, dtype: DType, what: str, *, copy: bool) -> Array:
    """`value` as an aligned, C-ordered array of `dtype`. Any change but rounding is an error."""
    source = as_numbers(value, what)
    if source.dtype == dtype or (dtype.kind == "f" and source.dtype.kind != "f"):
        return source.astype(dtype, order="C", copy=copy or not source.flags.aligned)
    try:
        result = _narrowed(source, dtype)
    except FloatingPointError:
        raise FeedError(f"{what} expects {dtype}, got a value too large for it") from None
    if dtype.kind != "f" and (changed := _changed(source, result)).any():
        raise FeedError(f"{what} expects {dtype}, got the value {source[changed][0]}")
    return result


@np.errstate(all="ignore", over="raise")
def _narrowed(source: Array, dtype: DType) -> Array:
    return source.astype(dtype, order="C")


def _changed(source: Array, result: Array) -> Array:
    changed: Array = result != source
    if source.dtype.kind == "f" and result.dtype.kind != "b":
        # ARM turns 2.0**63 into the largest int64, which rounds back to it in the comparison.
        changed |= source >= np.float64(np.iinfo(result.dtype).max + 1)
    return changed


def is_clean(array: Array, dtype: DType) -> bool:
    """Whether `convert` needs no copy."""
    return array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned


def read_only(array: Any) -> Array:
    """A view that cannot be written to, nor made writable again."""
    return np.asarray(np.asarray(array).data.toreadonly())
