"""NumPy hands a call on nodes to these functions, which find its op in the tables beside them."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, FwdGraphError
from fwdgraph.ops.ndarray import arranging, maths, products
from fwdgraph.ops.ndarray.ufuncs import UFUNCS, Function
from fwdgraph.ops.traced import Traced

FUNCTIONS = {**arranging.FUNCTIONS, **maths.FUNCTIONS, **products.FUNCTIONS}
_REDUCTIONS = {"add": np.sum, "maximum": np.max, "minimum": np.min}


def call_function(function: Any, types: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if any(issubclass(each, Traced) for each in types):
        return NotImplemented
    return _call(f"{function.__module__}.{function.__name__}", FUNCTIONS.get(function), args, options)


def call_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if any(isinstance(each, Traced) for each in args):
        return NotImplemented
    name = ufunc.__name__
    if method == "__call__":
        return _call(f"the ufunc {name}", UFUNCS.get(name), args, options)
    reduction = FUNCTIONS.get(_REDUCTIONS.get(name)) if method == "reduce" else None
    return _call(f"{name}.{method}", reduction, args, options if len(args) > 1 else {"axis": 0, **options})


def _call(what: str, function: Function | None, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if function is None:
        raise DTypeError(f"{what} is not supported on nodes")
    options = dict(options)
    if options.pop("out", None) is not None:
        raise DTypeError("a node cannot be written into an array; give the result a name, as in a = a + b")
    try:
        return function(*args, **options)
    except TypeError, FwdGraphError:
        _require_supported(what, function, args, options)
        raise


def _require_supported(
    what: str, function: Function, args: Sequence[Any], options: Mapping[str, Any]
) -> None:
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError as error:
        raise DTypeError(f"{what} is not supported on nodes with these arguments: {error}") from None
