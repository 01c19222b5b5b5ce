"""What makes a node act as an ndarray: NumPy's dispatch protocols, the operators and the methods."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fwdgraph.arrays import BOOL, INT64
from fwdgraph.errors import DTypeError
from fwdgraph.interop.trace import arranging, maths, products
from fwdgraph.interop.trace.ufuncs import UFUNCS, Function
from fwdgraph.interop.trace.writes import latest, users_writes, write
from fwdgraph.node import Node
from fwdgraph.ops import elementwise, indexing, movement
from fwdgraph.ops.activations import identity
from fwdgraph.ops.leaves import count
from fwdgraph.shapes import Product, show

FUNCTIONS = {**arranging.FUNCTIONS, **maths.FUNCTIONS, **products.FUNCTIONS}
_REDUCTIONS = {"add": np.sum, "maximum": np.max, "minimum": np.min}


def _call(what: str, function: Function | None, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if function is None:
        raise DTypeError(f"{what} is not supported on nodes")
    options = {key: latest(value) for key, value in options.items()}
    out = options.pop("out", None)
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError as error:
        raise DTypeError(f"{what} is not supported on nodes with these arguments: {error}") from None
    result = function(*latest(args), **options)
    return result if out is None else write(out[0] if isinstance(out, tuple) else out, result)


def array_function(_: Node, function: Any, types: Any, args: Sequence[Any], options: Any) -> Any:
    return _call(f"{function.__module__}.{function.__name__}", FUNCTIONS.get(function), args, options)


def array_ufunc(_: Node, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
    name = ufunc.__name__
    if method == "__call__":
        return _call(f"the ufunc {name}", UFUNCS.get(name), args, options)
    reduction = FUNCTIONS.get(_REDUCTIONS.get(name)) if method == "reduce" else None
    options = options if len(args) > 1 else {"axis": 0, **options}
    return _call(f"{name}.{method}", reduction, args, options)


def operator(ufunc: str, swapped: bool = False) -> Function:
    """The operator that stands for a ufunc. A free size counts as a number: `total / x.shape[0]`."""

    def method(node: Node, *others: Any) -> Any:
        operands = [latest(node), *(_as_operand(other, node) for other in others)]
        return UFUNCS[ufunc](*(operands[::-1] if swapped else operands))

    return method


def _as_operand(value: Any, beside: Node) -> Any:
    if isinstance(value, str | Product) and users_writes() is not None:
        return count(value, dtype=beside.dtype if beside.dtype.kind == "f" else INT64)
    return latest(value)


def in_place(ufunc: str) -> Function:
    """`a += b`, which outside a trace only means `a = a + b`."""

    def method(node: Node, other: Any) -> Any:
        result = operator(ufunc)(node, other)
        return result if users_writes() is None or not node.shape else write(node, result)

    return method


def equality(ufunc: str) -> Function:
    """`==` or `!=`: for each element against numbers, and against anything in traced code.

    Elsewhere two nodes are compared by identity, which `in`, lists and dicts rely on.
    """

    def method(node: Node, other: Any) -> Any:
        is_numeric = isinstance(other, int | float | list | np.ndarray | np.generic)
        if other is None or not (is_numeric or users_writes() is not None):
            return NotImplemented
        return operator(ufunc)(node, other)

    return method


def get_item(node: Node, key: Any) -> Node:
    return indexing.index(latest(node), latest(key))


def set_item(node: Node, key: Any, value: Any) -> None:
    old, key, value = latest([node, key, value])
    if key is ... or (isinstance(key, slice) and key == slice(None)):
        write(node, movement.broadcast_to(elementwise.cast(value, node.dtype), node.shape))
    elif getattr(key, "dtype", None) == BOOL and key.shape == node.shape and np.ndim(value) == 0:
        write(node, elementwise.where(key, elementwise.cast(value, node.dtype), old))
    else:
        raise DTypeError(
            "only a[mask] = number and a[:] = b can assign to a node; "
            "build the result with np.where, np.stack or np.concatenate"
        )


def length(node: Node) -> int:
    if not node.shape or not isinstance(node.shape[0], int):
        raise DTypeError(f"a node of shape {show(node.shape)} has no fixed len(); use x.shape[0]")
    return node.shape[0]


def method(function: Any) -> Function:
    """The ndarray method that does what a NumPy function does."""
    return lambda node, *args, **options: array_function(node, function, (), (node, *args), options)


def reshape(node: Node, *shape: Any) -> Node:
    return movement.reshape(latest(node), shape[0] if len(shape) == 1 else shape)


def transpose(node: Node, *axes: Any) -> Node:
    return movement.transpose(latest(node), axes[0] if len(axes) == 1 else axes or None)


def flatten(node: Node) -> Node:
    return identity(reshape(node, -1))  # a copy, where ravel gives a view
