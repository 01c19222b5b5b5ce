"""Feeds from .npy, .npz and CSV files. No file is ever unpickled."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import IO

from numpy.lib import format as npy

from fwdgraph.cli.columns import read_inputs
from fwdgraph.cli.spool import mapped
from fwdgraph.cli.table import Spelling, open_table
from fwdgraph.errors import FeedError
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import Array


def named_files(graph: Graph, sources: Sequence[str]) -> list[tuple[str | None, Path]]:
    """Each FILE or NAME=FILE as the name of its input, if it has one, and a path."""
    found = []
    for source in sources:
        name = next((name for name in graph.signature.names if source.startswith(f"{name}=")), None)
        found.append((name, Path(source if name is None else source.removeprefix(f"{name}=")).expanduser()))
    return found


def read_feeds(graph: Graph, sources: Sequence[str], spelling: Spelling) -> Sequence[Array]:
    """An array for each input, from files given in order or as NAME=FILE."""
    names, files = list(map(graph.name_of, graph.inputs)), named_files(graph, sources)
    given = [name for name, _ in files]
    in_order: list[Array] = []
    by_name: dict[str, Array] = {}
    for name, path in files:
        if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
            arrays = _read_numpy(path)
        elif name is None and given.count(None) == 1:  # one table for all the other inputs
            arrays = _read_table(graph, [each for each in names if each not in given], path, spelling)
        else:
            wanted = [name] if name else names[len(in_order) :][:1]
            (array,) = _read_table(graph, wanted, path, spelling).values()
            arrays = {"arr_0": array}
        if name is not None and len(arrays) != 1:
            raise FeedError(f"input {name!r} takes one array, but its file holds {list(arrays)}")
        for key, array in arrays.items():
            key = name or key
            if key in by_name:
                raise FeedError(f"input {key!r} was given twice")
            # np.savez calls unnamed arrays arr_0, arr_1 ...; and one array for one input needs no name.
            if key not in names and (key.startswith("arr_") or len(arrays) == len(names) == 1):
                in_order.append(array)
            else:
                by_name[key] = array
    return graph.signature.arrange(in_order, by_name)


def _read_table(graph: Graph, names: Sequence[str], path: Path, spelling: Spelling) -> dict[str, Array]:
    if not names:
        raise FeedError(f"no input is left for {path}; the inputs are {list(graph.signature.names)}")
    with open_table(path, spelling) as table:
        return dict(zip(names, read_inputs(graph, [graph[name] for name in names], table)))


def _read_numpy(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        try:
            if file.read(2) != b"PK":  # as every zip file starts
                return {"arr_0": _mapped_npy(file)}
            with zipfile.ZipFile(file) as archive:
                return {name.removesuffix(".npy"): _unpacked(archive, name) for name in archive.namelist()}
        except (ValueError, OverflowError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
            raise FeedError(
                f"{path} is not a whole .npy or .npz file of numbers; a table ends in .csv, .tsv or .txt"
            ) from error


def _unpacked(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member, tempfile.TemporaryFile() as file:
        shutil.copyfileobj(member, file)
        return _mapped_npy(file)


def _mapped_npy(file: IO[bytes]) -> Array:
    """np.load maps only a file that has a name, and no array of a .npz file."""
    file.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects")
    return mapped(file, file.tell(), dtype, shape, "F" if fortran_order else "C")
