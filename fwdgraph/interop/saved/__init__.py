"""The library's own format: safetensors, with the graph as JSON in its metadata. See docs/files.md."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

from fwdgraph.errors import ModelError
from fwdgraph.files import Parts
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.saved import container
from fwdgraph.interop.saved.reading import read_graph
from fwdgraph.interop.saved.writing import Record, describe_graph
from fwdgraph.interop.storage import bytes_of
from fwdgraph.ir.arrays import Array

VERSION = 2
VERSIONS = range(1, VERSION + 1)  # those that this release reads
MAX_JSON_BYTES = 64 * 2**20  # safetensors opens no header above 100 MB
_BLANK = "00000000"  # what stands in the place of the checksum while that is computed


def described(graph: Graph) -> tuple[Record, dict[str, Array]]:
    """The description of a graph and its tensors, which are sure to load again."""
    description, tensors = describe_graph(graph)
    text = json.dumps(description, separators=(",", ":"))
    if len(json.dumps([text, *tensors])) + 100 * len(tensors) > MAX_JSON_BYTES:
        raise ModelError(f"the description of the graph is longer than {MAX_JSON_BYTES:,} bytes")
    read_graph(description := json.loads(text), tensors)
    return description, tensors


def to_parts(graph: Graph) -> Parts:
    description, tensors = described(graph)
    text = json.dumps(
        {"version": description["version"], "crc32": _BLANK, **description}, separators=(",", ":")
    )
    return container.packed(tensors, {"fwdgraph": text.replace(_BLANK, checksum(text, tensors), 1)})


def from_file(path: Path) -> Graph:
    try:
        with path.open("rb") as file:
            metadata, entries = container.read_header(file)
            if "fwdgraph" not in metadata:
                raise ModelError("it holds tensors but no graph, so graph.save did not write it")
            description = json.loads(metadata["fwdgraph"])
            _check_version(description["version"])
            blanked = metadata["fwdgraph"].replace(description["crc32"], _BLANK, 1)
            tensors = container.read_tensors(file, entries)
    except ModelError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ModelError(f"it is damaged, or not a safetensors file: {error}") from error
    if description["crc32"] != checksum(blanked, tensors):
        raise ModelError("it is damaged: its checksum does not match its contents")
    return read_graph(description, tensors)


def _check_version(version: int) -> None:
    if version > VERSION:
        raise ModelError(
            f"its format version {version} is newer than this release's {VERSION}; upgrade fwdgraph"
        )
    if version not in VERSIONS:
        raise ModelError(f"it is damaged: there is no format version {version}")


def checksum(text: str, tensors: Mapping[str, Array]) -> str:
    value = zlib.crc32(text.encode())
    for key, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{key} {tensor.dtype} {list(tensor.shape)}".encode(), value)
        value = zlib.crc32(bytes_of(tensor), value)
    return f"{value:08x}"
