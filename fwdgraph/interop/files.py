"""Model files: `graph.save(path)` and `fg.load(path)`. The suffix chooses the format."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fwdgraph.errors import DTypeError, ModelError
from fwdgraph.files import replacing
from fwdgraph.graph.graph import Graph
from fwdgraph.interop import saved

_KERAS = (".keras", ".h5", ".hdf5")


def save(graph: Graph, path: str | os.PathLike[str]) -> Path:
    file = _model_file(path)
    try:
        if file.suffix.lower() in _KERAS:
            raise ModelError("Keras files are only read; a graph is saved as .safetensors or .onnx")
        if file.suffix.lower() == ".onnx":
            from fwdgraph.interop.onnx_export import to_onnx

            content = to_onnx(graph)
        else:
            content = saved.to_parts(graph)
    except ModelError as error:
        raise ModelError(f"cannot save {file}: {error}") from error
    with replacing(file) as new:
        new.writelines(content)
    return file


def load(
    path: str | os.PathLike[str],
    shapes: Mapping[str, Any] | None = None,
    *,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Graph:
    """The graph in a .safetensors, .onnx, .keras or .h5 file.

    `shapes` pins or frees an import's sizes. `outputs` and `constants` choose a part, as in `from_onnx`.
    """
    file = _model_file(path)
    if file.suffix.lower() == ".onnx":
        from fwdgraph.interop.onnx import from_onnx

        return from_onnx(file, shapes, outputs=outputs, constants=constants)
    if outputs is not None or constants:
        raise ModelError(
            f"cannot load {file} with outputs= or constants=, which are for ONNX; "
            "load it whole, then use graph.with_outputs, or call the graph on nodes and values"
        )
    if file.suffix.lower() in _KERAS:
        from fwdgraph.interop.keras import from_keras_file

        return from_keras_file(file, shapes)
    if shapes:
        raise ModelError(f"cannot load {file} with other shapes: those of a saved graph are part of it")
    try:
        return saved.from_file(file)
    except (ModelError, OSError) as error:
        raise ModelError(f"cannot load {file}: {error}") from error


def _model_file(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"expected the path of a model file, got {type(path).__name__}")
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".safetensors", ".onnx", *_KERAS):
        raise ModelError(
            f"cannot tell the format of {str(path)!r}; a model file ends in .safetensors or .onnx, "
            "or in .keras or .h5 if it is from Keras"
        )
    return file
