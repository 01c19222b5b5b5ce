"""Feeds that are tables: columns found by name, and the categories of text columns turned into codes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.errors import FeedError
from fwdgraph.ir.arrays import Array, as_numbers, convert
from fwdgraph.ir.node import Node
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.leaves import INPUT, OTHER_CATEGORY


class Column(NamedTuple):
    """How an input reads one column. Native code reads these fields too, by their positions."""

    name: str | int | None  # its position if the columns have no names, and None if it is not read
    codes: dict[str | None, int] | None  # of its categories, if it holds text
    other: int | None  # the code of any other value, unless that is an error

    def code(self, cell: Any) -> float:
        assert self.codes is not None
        if isinstance(cell, str) or cell is None:
            code = self.codes.get(cell, self.other)
        elif _is_missing(cell):
            return math.nan
        elif np.ndim(cell) or isinstance(cell, bytes | Mapping):
            raise FeedError(f"expects text, got {type(cell).__name__}")
        else:
            code = self.other
        if code is None:
            hint = "; a missing value is NaN" if cell is None else ""
            raise FeedError(f"has the unknown category {cell!r}; it takes {some(list(self.codes))}{hint}")
        return code


def some(names: Sequence[Any]) -> str:
    return f"{names[:12]}{' and more' if names[12:] else ''}"


def is_table(node: Node) -> bool:
    return node.operation is INPUT and ("columns" in node.attrs or "categories" in node.attrs)


def columns_of(node: Node) -> tuple[Column, ...]:
    columns = [Column(name, None, None) for name in node.attrs.get("columns") or range(fixed(node.shape[-1]))]
    for at, categories in node.attrs.get("categories", ()):
        other = OTHER_CATEGORY if at in node.attrs.get("open_columns", ()) else None
        columns[at] = Column(columns[at].name, {each: code for code, each in enumerate(categories)}, other)
    return tuple(columns)


def is_row(given: Mapping[Any, Any], node: Node, name: str) -> bool:
    """Whether the dict for a graph's only input holds that input's columns, and not the input itself."""
    if not is_table(node) or any(isinstance(key, Node) for key in given):
        return False
    has_columns = any(column in given for column in node.attrs.get("columns", ()))
    return name not in given or (has_columns and (len(given) > 1 or np.isscalar(given[name])))


def read_table(value: Any, node: Node, columns: Sequence[Column], what: str) -> Any:
    """A DataFrame, one row of it, a dict or an array of objects, as numbers in the input's order.

    An array of numbers has the codes already.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OUT":
        return value
    if isinstance(value, list | tuple) and value and all(isinstance(row, Mapping) for row in value):
        return np.stack([read_table(row, node, columns, what) for row in value])
    names, has_text = node.attrs.get("columns"), "categories" in node.attrs
    is_dict = isinstance(value, Mapping)
    if is_dict and names is None:
        raise FeedError(f"{what} has no column names, so it takes no dict; give the values in a list")
    labels = list(value.keys() if is_dict or hasattr(value, "iloc") else getattr(value, "columns", ()))
    found, read = list(map(str, labels)), [name for name in names or () if name is not None]
    if names is None or (not is_dict and _are_positions(labels, read)):
        return (
            _by_position(value, node, columns, what) if has_text or isinstance(value, np.ndarray) else value
        )
    if missing := [name for name in read if name not in found]:
        raise FeedError(f"{what} is missing the columns {missing}; got {labels}")
    if is_dict or has_text:
        if len(set(found)) < len(found) and any(found.count(name) > 1 for name in read):
            raise FeedError(f"{what} has more than one column of the same name")
        by_name = dict(zip(found, labels))
        return _joined([None if x is None else value[by_name[x]] for x in names], node, columns, what)
    if found == list(names):
        return value
    if len(found) != len(set(read)):  # others, which may hold anything
        value, found = value[[labels[found.index(name)] for name in read]], read
    numbers, places = as_numbers(value, what), {name: at for at, name in enumerate(found)}
    if numbers.shape[-1] != len(found):
        raise FeedError(f"{what} has more than one column of the same name")
    # NumPy reorders columns far sooner than pandas. One that is not read gets any numbers.
    return numbers[..., [0 if name is None else places[name] for name in names]]


def _are_positions(labels: list[Any], names: list[str]) -> bool:
    """Whether a table's labels only number its columns, and are no names such as years."""
    if any(isinstance(label, str) or str(label) in names for label in labels):
        return False
    return labels == list(range(len(labels))) or not any(name[:1].isdigit() for name in names)


def _by_position(value: Any, node: Node, columns: Sequence[Column], what: str) -> Array:
    cells = np.asarray(value, object)
    if cells.shape[-1:] != (len(columns),):
        raise FeedError(f"{what} expects rows of {len(columns)} columns, got the shape {cells.shape}")
    return _joined([cells[..., at] for at in range(len(columns))], node, columns, what)


def _joined(cells: Sequence[Any], node: Node, columns: Sequence[Column], what: str) -> Array:
    parts = {
        at: _numbers(cells[at], column, node, f"column {column.name!r} of {what}")
        for at, column in enumerate(columns)
        if column.name is not None
    }
    shapes = {part.shape: columns[at].name for at, part in parts.items()}
    if len(shapes) > 1:
        listing = " and ".join(f"{name!r} has {shape}" for shape, name in shapes.items())
        raise FeedError(f"the columns of {what} differ in shape: {listing}")
    table = np.zeros((*next(iter(shapes), ()), len(columns)), node.dtype)
    for at, part in parts.items():
        table[..., at] = part
    return table


def _numbers(cells: Any, column: Column, node: Node, what: str) -> Array:
    if column.codes is None and getattr(getattr(cells, "dtype", None), "kind", "O") != "O":
        return convert(cells, node.dtype, what, copy=False)
    objects = np.asarray(cells, object)
    each = objects.ravel().tolist()
    if column.codes is None:
        numbers = [math.nan if _is_missing(cell) else cell for cell in each]
        return convert(np.fromiter(numbers, object).reshape(objects.shape), node.dtype, what, copy=False)
    try:
        return np.array(list(map(column.code, each)), node.dtype).reshape(objects.shape)
    except FeedError as error:
        raise FeedError(f"{what} {error}") from None


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, float | np.floating):
        return math.isnan(cell)
    return cell is None or type(cell).__name__ == "NAType"  # pandas.NA
