"""Functions given by a table for each column, found by binary search, and checks that name a column."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fwdgraph.ir.arrays import BOOL, Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, Op
from fwdgraph.ops.elementwise import equal, where
from fwdgraph.ops.indexing import check_indices, take_checked
from fwdgraph.ops.leaves import constant

_SEARCH, _CHECK_COLUMNS = Op("search", Kind.COMPOSITE), Op("check_columns", Kind.COMPOSITE)


def checked_columns(x: Node, is_valid: Node, columns: Sequence[str], complaint: str) -> Node:
    """`x`, or an error with a column's name and the `complaint`. `is_valid` is computed from `x` alone."""
    culprits = where(is_valid, 0, np.arange(1, len(columns) + 1))
    body = where(equal(check_indices(culprits, 1, wrap=False, cause=(complaint, *columns)), 0), x, 0)
    return Node(_CHECK_COLUMNS, (x,), x.shape, x.dtype, {}, body)


def looked_up(x: Node, tables: Sequence[Mapping[float, float]]) -> tuple[Node, Node]:
    """Each element's entry in the table of its column, and whether it has one."""
    keys = [sorted(table) or [0] for table in tables]
    places = _search(x, keys)
    found = equal(_entries(keys, places, x), x) * np.array(list(map(bool, tables)), BOOL)
    return _entries(
        [[table.get(key, 0) for key in own] for table, own in zip(tables, keys)], places, x
    ), found


def interpolated(x: Node, knots: Sequence[Array], heights: Sequence[Array]) -> Node:
    """`np.interp` of each column."""
    slopes = [
        np.append(np.diff(ys) / np.where(np.diff(xs) > 0, np.diff(xs), np.inf), 0)
        for xs, ys in zip(knots, heights)
    ]
    places = _search(x, knots)
    knot, height, slope = (_entries(each, places, x) for each in (knots, heights, slopes))
    return where(x < knot, height, height + slope * (x - knot))


def _padded(rows: Sequence[Any]) -> Array:
    """The rows with their last entries repeated, up to a length that is a power of two."""
    length = max(1 << (max(map(len, rows)) - 1).bit_length(), 2)
    return np.array([np.pad(np.asarray(row, float), (0, length - len(row)), "edge") for row in rows])


def _entries(rows: Sequence[Any], places: Node, like: Node) -> Node:
    return take_checked(constant(_padded(rows).astype(like.dtype).ravel()), places, -1)


def _search(x: Node, rows: Sequence[Any]) -> Node:
    """The place in the padded rows of the last entry that is not above each element, or else of the first."""
    table = _padded(rows).astype(x.dtype)
    entries, step = constant(table.ravel()), table.shape[1]
    places = constant(np.arange(len(table)) * step)
    while step := step // 2:
        places = where(take_checked(entries, places + step, -1) <= x, places + step, places)
    return Node(_SEARCH, (x,), places.shape, places.dtype, {}, places)
