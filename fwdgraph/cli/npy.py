"""Feeds from .npy and .npz files, and results into them. No file is ever unpickled."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from fwdgraph.arrays import Array
from fwdgraph.errors import FeedError, GraphError
from fwdgraph.graph import Graph
from fwdgraph.interop.files import write_atomically


def read_feeds(graph: Graph, sources: Sequence[str]) -> dict[str, Array]:
    """An array for each input, from files given in order or as NAME=FILE."""
    names = graph.signature.names
    in_order: list[Array] = []
    by_name: dict[str, Array] = {}
    for source in sources:
        name = next((name for name in names if source.startswith(f"{name}=")), None)
        arrays = _read(source if name is None else source.removeprefix(f"{name}="))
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
    return dict(zip(names, graph.signature.arrange(in_order, by_name)))


def _read(path: str) -> dict[str, Array]:
    with open(path, "rb") as file:
        try:
            content = np.load(file, allow_pickle=False)
            return {"arr_0": content} if isinstance(content, np.ndarray) else dict(content)
        except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
            raise FeedError(f"{path} is not a whole .npy or .npz file of numbers") from error


def write_results(path: Path, results: Mapping[str, Array]) -> None:
    content, suffix = io.BytesIO(), path.suffix.lower()
    if suffix == ".npz":
        with zipfile.ZipFile(content, "w") as archive:  # np.savez takes no array that is named "file"
            for name, array in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif suffix != ".npy":
        raise GraphError(f"cannot tell the format of {path.name!r}; end the name in .npy or .npz")
    elif len(results) > 1:
        raise GraphError(f"a .npy file holds one array, but the outputs are {list(results)}; use .npz")
    else:
        np.save(content, next(iter(results.values())))
    write_atomically(path, content.getvalue())
