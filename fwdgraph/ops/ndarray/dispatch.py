"""What makes a node act as an ndarray: NumPy's dispatch protocols, the operators and the methods."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError
from fwdgraph.ir.node import Comparison, Node
from fwdgraph.ir.sizes import show
from fwdgraph.ops import movement
from fwdgraph.ops.activations import identity
from fwdgraph.ops.define import Traced
from fwdgraph.ops.ndarray import arranging, maths, products
from fwdgraph.ops.ndarray.ufuncs import UFUNCS, Function

FUNCTIONS = {**arranging.FUNCTIONS, **maths.FUNCTIONS, **products.FUNCTIONS}
_REDUCTIONS = {"add": np.sum, "maximum": np.max, "minimum": np.min}


def _call(what: str, function: Function | None, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if function is None:
        raise DTypeError(f"{what} is not supported on nodes")
    options = dict(options)
    if options.pop("out", None) is not None:
        refuse_writing()
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError as error:
        raise DTypeError(f"{what} is not supported on nodes with these arguments: {error}") from None
    return function(*args, **options)


def refuse_writing(*_: Any) -> None:
    raise DTypeError("a node never changes, and cannot be written; give the result a name, as in a = a + b")


def array_function(_: Node, function: Any, types: Any, args: Sequence[Any], options: Any) -> Any:
    if any(issubclass(each, Traced) for each in types):
        return NotImplemented
    return _call(f"{function.__module__}.{function.__name__}", FUNCTIONS.get(function), args, options)


def array_ufunc(_: Node, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
    if any(isinstance(each, Traced) for each in args):
        return NotImplemented
    name = ufunc.__name__
    if method == "__call__":
        return _call(f"the ufunc {name}", UFUNCS.get(name), args, options)
    reduction = FUNCTIONS.get(_REDUCTIONS.get(name)) if method == "reduce" else None
    options = options if len(args) > 1 else {"axis": 0, **options}
    return _call(f"{name}.{method}", reduction, args, options)


def operator(ufunc: str, swapped: bool = False) -> Function:
    """The operator that stands for a ufunc."""

    def method(*operands: Any) -> Any:
        if isinstance(operands[-1], Traced):
            return NotImplemented
        return UFUNCS[ufunc](*(operands[::-1] if swapped else operands))

    return method


def equality(ufunc: str) -> Function:
    """`==` or `!=`, for each element."""

    def method(node: Node, other: Any) -> Any:
        if isinstance(other, Node):
            same = node.identity is other.identity
            return Comparison.of(lambda: UFUNCS[ufunc](node, other), truth=same == (ufunc == "equal"))
        is_numeric = isinstance(other, int | float | list | tuple) or hasattr(other, "__array__")
        return operator(ufunc)(node, other) if is_numeric else NotImplemented

    return method


def length(node: Node) -> int:
    if not node.shape or not isinstance(node.shape[0], int):
        raise DTypeError(f"a node of shape {show(node.shape)} has no fixed len()")
    return node.shape[0]


def method(function: Any) -> Function:
    """The ndarray method that does what a NumPy function does."""
    return lambda node, *args, **options: array_function(node, function, (), (node, *args), options)


def reshape(node: Node, *shape: Any) -> Node:
    return movement.reshape(node, shape[0] if len(shape) == 1 else shape)


def transpose(node: Node, *axes: Any) -> Node:
    return movement.transpose(node, axes[0] if len(axes) == 1 else axes or None)


def flatten(node: Node) -> Node:
    return identity(reshape(node, -1))  # a copy, where ravel gives a view
