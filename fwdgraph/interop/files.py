"""Model files: `graph.save(path)` and `fg.load(path)`. The suffix chooses the format."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from fwdgraph.errors import ModelError
from fwdgraph.graph import Graph


def load(path: str | PathLike[str], shapes: Mapping[str, Any] | None = None) -> Graph:
    """The graph in a .onnx file. `shapes` pins or frees the sizes of its inputs."""
    if Path(path).suffix.lower() != ".onnx":
        raise ModelError(f"{path}: a model file ends in .onnx")
    from fwdgraph.interop.onnx import from_onnx

    return from_onnx(path, shapes=shapes)
