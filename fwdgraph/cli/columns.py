"""Which columns of a table feed which input. Each row is one entry of the batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from fwdgraph.cli.batches import batch_axis
from fwdgraph.cli.spool import spooled
from fwdgraph.cli.table import Row, Table
from fwdgraph.errors import FeedError
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.tables import Column, is_table, some
from fwdgraph.ir.arrays import FLOAT64, Array, convert
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, replace_axis, show

CELLS_AT_ONCE = 2**16
_INDEX_NAMES = ("", "Unnamed: 0")  # what pandas calls a column of row numbers
_MISSING = frozenset(
    ["", "nan", "NaN", "NA", "N/A", "n/a", "<NA>", "#N/A", "null", "NULL", "None"]
)  # as to pandas
_NO_TITLE = " (from the first line, so delete any title above the table)"

Reader = Callable[[str], float]
Places = list[int | None]  # the column of each value in a row; None for one that the model does not read


def column_names(name: str, width: int) -> list[str]:
    """The header for a node without column names of its own."""
    return [name] if width == 1 else [f"{name}[{at}]" for at in range(width)]


def read_inputs(graph: Graph, inputs: Sequence[Node], table: Table) -> list[Array]:
    labels = {node: _labels(graph, node) for node in inputs}
    names = {label for each in labels.values() for label in each if label is not None}
    header = table.header(names, has_text=any("categories" in node.attrs for node in inputs))
    places = _by_name(labels, header) if header else {}
    if others := [node for node in inputs if node not in places]:
        taken = {at for each in places.values() for at in each}
        taken |= {0} if header and header[0] in _INDEX_NAMES else set()
        free = [at for at in range(len(table.first)) if at not in taken]
        places |= _in_order({node: labels[node] for node in others}, free, table)
    readers = {node: _cell_readers(graph, node, len(places[node]), table) for node in inputs}

    def pieces() -> Iterator[list[Array]]:
        rows, count = table.rows(header is not None), max(CELLS_AT_ONCE // len(table.first), 1)
        while True:  # a table without rows still gives one piece, which has the widths
            piece = list(islice(rows, count))
            yield [_numbers(node, places[node], readers[node], piece, table, header) for node in inputs]
            if len(piece) < count:
                return

    return [_shaped(graph, node, array) for node, array in zip(inputs, spooled(pieces()))]


def _row_shape(graph: Graph, node: Node) -> Shape:
    if is_table(node):
        return node.shape[-1:]
    axis = batch_axis(graph, node)
    return node.shape if axis is None and node.ndim < 2 else replace_axis(node.shape, (axis or 0) - node.ndim)


def _labels(graph: Graph, node: Node) -> list[str | None]:
    """The names of an input's columns, or none if their number is free."""
    if "columns" in node.attrs:
        return [None if label is None else str(label).strip() for label in node.attrs["columns"]]
    sizes = [size if isinstance(size, int) else 0 for size in _row_shape(graph, node)]
    return list(column_names(graph.name_of(node), math.prod(sizes)))


def _by_name(labels: dict[Node, list[str | None]], header: list[str]) -> dict[Node, Places]:
    first = {name: at for at, name in reversed(list(enumerate(header)))}
    last = {name: at for at, name in enumerate(header)}
    places: dict[Node, Places] = {}
    for node, own in labels.items():
        wanted = [label for label in own if label is not None]
        missing = [label for label in wanted if label not in first]
        if missing and ("columns" in node.attrs or missing != wanted):
            raise FeedError(
                f"input {node.name!r} is missing the columns {some(missing)}; got {some(header)}{_NO_TITLE}"
            )
        if own and not missing:
            if twice := [label for label in wanted if first[label] != last[label]]:
                raise FeedError(f"more than one column is named {twice[0]!r}")
            places[node] = [None if label is None else first[label] for label in own]
    return places


def _in_order(labels: dict[Node, list[str | None]], free: list[int], table: Table) -> dict[Node, Places]:
    (only, own), *others = labels.items()
    if not own and not others:
        return {only: list(free)}
    if not all(labels.values()):
        raise FeedError("an input with a free number of columns needs a file of its own")
    needed = sum(map(len, labels.values()))
    if needed != len(free):
        inputs = " and ".join(f"{node.name!r} {show(node.shape)}" for node in labels)
        raise FeedError(
            f"expected {needed} columns for {inputs}, in order since no names match, but got {len(free)}: "
            f"{some([table.first[at] for at in free])}{_NO_TITLE}"
        )
    columns = iter(free)
    return {
        node: [None if label is None else at for label, at in zip(own, columns)]
        for node, own in labels.items()
    }


def _cell_readers(graph: Graph, node: Node, count: int, table: Table) -> list[Reader]:
    dtype = FLOAT64 if node.dtype.kind == "f" else node.dtype
    if "categories" not in node.attrs:
        return [lambda cell: table.number(cell, dtype)] * count

    def number(cell: str) -> float:
        return math.nan if cell in _MISSING else table.number(cell, dtype)

    return [number if each.codes is None else _text_reader(each) for each in graph.signature.tables[node]]


def _text_reader(column: Column) -> Reader:
    """A cell has lost the spaces around it, which a category may have."""
    spellings: dict[str, list[str]] = {}
    for category in column.codes or ():
        if category is not None:
            spellings.setdefault(category.strip(), []).append(category)

    def read(cell: str) -> float:
        category, *others = spellings.get(cell, [cell])
        if others:
            raise FeedError(f"could be any of the categories {spellings[cell]}, which differ only in spaces")
        return math.nan if cell in _MISSING and cell not in spellings else column.code(category)

    return read


def _numbers(
    node: Node, places: Places, readers: list[Reader], rows: list[Row], table: Table, header: list[str] | None
) -> Array:
    dtype, values = FLOAT64 if node.dtype.kind == "f" else node.dtype, []
    for line, cells in rows:
        for at, read in zip(places, readers):
            try:
                values.append(0 if at is None else read(cells[at]))
            except FeedError as error:
                assert at is not None
                column = repr(header[at]) if header else at + 1
                hint = "; if that line holds names, pass --header" if cells is table.first else ""
                raise FeedError(f"line {line}, column {column} {error}{hint}") from None
    array = np.array(values, dtype).reshape(len(rows), len(places))
    return convert(array, node.dtype, f"input {node.name!r}", copy=False)


def _shaped(graph: Graph, node: Node, rows: Array) -> Array:
    """The rows in the shape of the input. If they do not fit it, the run says so."""
    shape, axis = _row_shape(graph, node), batch_axis(graph, node)
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    try:
        rows = rows.reshape(len(rows), *sizes)
    except ValueError:
        raise FeedError(f"{rows.shape[1]} columns do not give the shape {show(shape)} of a row") from None
    if shape == node.shape:
        return rows[0, ...] if len(rows) == 1 else rows
    return np.moveaxis(rows, 0, axis or 0) if rows.ndim == node.ndim else rows
