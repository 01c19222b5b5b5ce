"""The outputs of a run, as a file, as CSV for a pipe, or as a view for a terminal."""

import csv
import io
import math
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

import numpy as np

from fwdgraph.cli.batches import batch_axis
from fwdgraph.cli.columns import CELLS_AT_ONCE, column_names
from fwdgraph.errors import GraphError
from fwdgraph.files import replacing
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.shapes import show

_SEPARATORS = {".csv": ",", ".tsv": "\t"}

Results = Mapping[str, Array]


def check_format(graph: Graph, path: Path) -> None:
    suffix, names = path.suffix.lower(), list(dict.fromkeys(map(graph.name_of, graph.outputs)))
    if suffix not in (*_SEPARATORS, ".npy", ".npz"):
        raise GraphError(f"cannot tell the format of {path.name!r}; end the name in .csv, .tsv, .npy or .npz")
    if suffix == ".npy" and len(names) > 1:
        raise GraphError(f"a .npy file holds one array, but the outputs are {names}; use .npz or .csv")


def write_results(graph: Graph, results: Results, path: Path) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as file:
        if suffix == ".npy":
            np.save(file, next(iter(results.values())))
        elif suffix == ".npz":
            with zipfile.ZipFile(file, "w") as archive:  # np.savez takes no array that is named "file"
                for name, array in results.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
        else:
            table, *others = _tables(graph, results)
            if others:
                raise GraphError(f"the outputs {list(results)} differ in their number of rows; use .npz")
            text = io.TextIOWrapper(file, encoding="utf-8", newline="")
            _write_table(table, text, _SEPARATORS[suffix])
            text.detach()
    for name, array in results.items():
        print(_heading(name, array))


def print_results(graph: Graph, results: Results) -> None:
    if not sys.stdout.isatty():
        for number, table in enumerate(_tables(graph, results)):
            print(end="\n" if number else "")
            _write_table(table, sys.stdout, ",")
        return
    for name, array in results.items():
        print(_heading(name, array), np.array2string(array, floatmode="unique"), sep="\n")
    if any(array.size > np.get_printoptions()["threshold"] for array in results.values()):
        print("This view is shortened. For every value, use -o FILE or a pipe.")


def _heading(name: str, array: Array) -> str:
    return f"{name}: {array.dtype} {show(array.shape)}"


def _tables(graph: Graph, results: Results) -> list[Results]:
    """The outputs with their rows first. Those with the same number of rows share a table."""
    tables: dict[int, dict[str, Array]] = {}
    for name, array in results.items():
        axis = batch_axis(graph, graph[name])
        is_one_row = array.ndim < graph[name].ndim or (axis is None and array.ndim < 2)
        rows = array[None] if is_one_row else np.moveaxis(array, axis or 0, 0)
        tables.setdefault(len(rows), {})[name] = rows
    return list(tables.values())


def _write_table(table: Results, file: TextIO, separator: str) -> None:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    widths = [math.prod(array.shape[1:]) for array in table.values()]
    writer.writerow(column for name, width in zip(table, widths) for column in column_names(name, width))
    step = max(CELLS_AT_ONCE // max(sum(widths), 1), 1)
    for start in range(0, len(next(iter(table.values()))), step):
        # NumPy writes the fewest digits that read back as the same number of that dtype.
        pieces = [array[start : start + step].astype(str) for array in table.values()]
        cells = [piece.reshape(len(piece), width).astype(object) for piece, width in zip(pieces, widths)]
        writer.writerows(np.hstack(cells).tolist())
