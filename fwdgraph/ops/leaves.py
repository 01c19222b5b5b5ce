"""Nodes that are computed from no other node."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, GraphError, ShapeError
from fwdgraph.ir.arrays import DType, as_dtype, as_numbers, convert, read_only
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS, Kind, Op, Zeros
from fwdgraph.ir.shapes import Shape, as_shape, show
from fwdgraph.ir.sizes import Polynomial

INPUT = OPS["input"] = Op("input", Kind.LEAF, zeros=Zeros.COMMON)
PARAMETER = OPS["parameter"] = Op("parameter", Kind.LEAF)
CONSTANT = OPS["constant"] = Op("constant", Kind.LEAF)

OTHER_CATEGORY = -1
_MOST_COLUMNS = 2**20  # each gets an entry in a list, and a few bytes of a file can ask for any number


def input(
    name: str,
    shape: Any,
    dtype: Any = "float32",
    *,
    columns: Sequence[str | None] | None = None,
    categories: Mapping[Any, Sequence[str | None]] | None = None,
    open_columns: Sequence[str | int] = (),
    note: str | None = None,
) -> Node:
    """A value that is fed on each run. A string in `shape` is a size that may differ between runs.

    With `columns`, the names along the last axis, a DataFrame or a dict is read by name; None stands for a
    column that it need not have. `categories` lists the values of each text column, by its name or position.
    The graph sees a value's position in that list. Another value is an error, or -1 in the `open_columns`.
    A `note` gives the reason for the shape, in the error for a feed of another.
    """
    try:
        sizes, checked_dtype = as_shape(shape), as_dtype(dtype)
    except (ShapeError, DTypeError) as error:
        raise type(error)(f"input {name!r}: {error}") from None
    if any(isinstance(size, Polynomial) for size in sizes):
        raise ShapeError(f"input {name!r}: a size is an int or one name, got {show(sizes)}")
    if columns is not None and sizes[-1:] != (len(columns),):
        raise ShapeError(f"input {name!r}: {len(columns)} column names do not fit the shape {show(sizes)}")
    attrs: dict[str, Any] = {}
    if columns is not None:
        attrs["columns"] = tuple(None if each is None else str(each) for each in columns)
    if categories or open_columns:
        if checked_dtype.kind != "f":
            raise DTypeError(
                f"input {name!r}: categories need a float dtype, which has NaN for a missing one"
            )
        attrs |= _text_columns(f"input {name!r}", sizes, attrs.get("columns"), categories or {}, open_columns)
    if note is not None:
        attrs["note"] = note
    return Node(INPUT, (), sizes, checked_dtype, attrs, given_name=name)


def _text_columns(what: str, shape: Shape, names: Any, categories: Any, open_columns: Any) -> dict[str, Any]:
    """The options with each column as its position, in tuples, as a file holds them."""
    if not shape or not isinstance(width := shape[-1], int):
        raise ShapeError(f"{what}: categories need a fixed number of columns, got the shape {show(shape)}")

    def position(column: Any) -> int:
        if isinstance(column, str) and column in (names or ()):
            return int(names.index(column))
        if not (isinstance(column, int) and 0 <= column < width <= _MOST_COLUMNS):
            raise GraphError(f"{what}: there is no column {column!r}")
        return column

    try:
        given = dict(categories)
    except TypeError, ValueError:
        raise DTypeError(f"{what}: categories is a dict from columns to lists of strings") from None
    listed = {}
    for column, values in given.items():
        if isinstance(values, str | set) or not isinstance(values, Collection):
            raise DTypeError(f"{what}: the categories of {column!r} must be a list, got {values!r}")
        if not all(isinstance(x, str | None) for x in values) or len(set(values)) < len(values):
            raise DTypeError(f"{what}: the categories of {column!r} must be distinct strings, or None")
        listed[position(column)] = tuple(None if each is None else str(each) for each in values)
    opened = tuple(sorted(set(map(position, open_columns))))
    if not set(opened) <= set(listed):
        raise GraphError(f"{what}: each of open_columns needs categories")
    return {"categories": tuple(sorted(listed.items())), **({"open_columns": opened} if opened else {})}


def stand_in(node: Node) -> Node:
    """A nameless input with the shape and dtype of `node`, such as its upstream gradient."""
    return Node(INPUT, (), node.shape, node.dtype)


def parameter(value: Any, name: str | None = None) -> Node:
    """A weight that training may change. It keeps a copy of `value`, with its dtype."""
    return _holding(PARAMETER, value, name)


def constant(value: Any, name: str | None = None) -> Node:
    """A fixed value. Ops make one from any array or number that they are given."""
    return _holding(CONSTANT, value, name)


def _holding(op: Op, value: Any, name: str | None) -> Node:
    what = f"{op.name} {name!r}" if name else f"a {op.name}"
    array = as_numbers(value, what)
    try:
        dtype = as_dtype(array.dtype)
    except DTypeError as error:
        raise DTypeError(f"{what}: {error}") from None
    copy = read_only(convert(array, dtype, what, copy=True))
    return Node(op, (), copy.shape, dtype, {"value": copy}, given_name=name)


def scalar(value: Any, dtype: DType) -> Node:
    with np.errstate(over="ignore"):
        return constant(np.asarray(value, dtype))
