"""What ONNX has no word for, kept in the metadata of the files that we write. Runtimes ignore it.

An unchanged file is loaded from the record of its graph, which is that of a .safetensors file. With other
shapes, or after another program has edited it, its operators are imported, and the other marks count.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any, NoReturn

import onnx

from fwdgraph.errors import GradientError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop import saved
from fwdgraph.interop.saved.reading import read_graph
from fwdgraph.ir.arrays import Array

KIND = "fwdgraph.kind"  # of a stored tensor: "parameter" or "constant"
INPUT_OPTIONS = "fwdgraph.input"  # of an input: its columns and note, as JSON
STOPS_GRADIENT = "fwdgraph.stops_gradient"  # of an Identity
OWN_GRADIENT = "fwdgraph.own_gradient"  # of the Identity that ends a user's op with a rule: the op's name
_RECORD, _CHECKSUM = "fwdgraph.graph", "fwdgraph.crc32"  # of the graph


def marks_of(part: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in part.metadata_props}


def mark(part: Any, key: str, value: str) -> None:
    part.metadata_props.add(key=key, value=value)


def add_record(model: onnx.ModelProto, record: Mapping[str, Any], stored: Mapping[str, Array]) -> None:
    """`record` is a saved graph's description, with the name in `stored` of each of its "tensors"."""
    mark(model.graph, _RECORD, json.dumps(record, separators=(",", ":")))
    mark(model.graph, _CHECKSUM, _checksum(model, stored))


def has_record(model: onnx.ModelProto) -> bool:
    return _RECORD in marks_of(model.graph)


def recorded_graph(model: onnx.ModelProto, stored: Mapping[str, Array]) -> Graph | None:
    """The graph that the model was written from, unless the model has changed since."""
    marks = marks_of(model.graph)
    if _RECORD not in marks or marks.get(_CHECKSUM) != _checksum(model, stored):
        return None
    record = json.loads(marks[_RECORD])
    if record["version"] not in saved.VERSIONS:
        return None
    return read_graph(record, {key: stored[name] for key, name in record["tensors"].items()})


def _checksum(model: onnx.ModelProto, stored: Mapping[str, Array]) -> str:
    graph, structure = model.graph, 0
    for part in (*model.opset_import, *graph.input, *graph.node, *graph.output):
        structure = zlib.crc32(part.SerializeToString(), structure)
    return saved.checksum(f"{structure} {marks_of(graph)[_RECORD]}", stored)


def lost_gradient(upstream: Any, output: Any, x: Any) -> NoReturn:
    """The rule of an op whose own rule is not at hand. The chain rule would give another gradient."""
    raise GradientError(
        f"{output.op} {output.name!r} had a gradient rule of its own, which an .onnx file keeps only if "
        ".safetensors can hold it, the file is unchanged, and it is loaded without shapes="
    )
