"""Import of ONNX models.

`reading` opens the file, `selection` finds the part that is needed, `support` lists what cannot be imported,
and `importer` walks the nodes. Each operator is one function under `operators/`, as `rules` describes.
"""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

from fwdgraph.errors import FwdGraphError, ModelError
from fwdgraph.graph.graph import Graph


def from_onnx(
    model: Any,
    shapes: Mapping[str, Any] | None = None,
    *,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Graph:
    """The graph of an ONNX model, given as a path, as bytes or as an `onnx.ModelProto`.

    `shapes` pins or frees the sizes of inputs by name: `{"tokens": ("batch", 32)}`. `outputs` names the
    tensors to compute, in place of the file's outputs. `constants` fixes inputs: `{"sr": 16000}`.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ModelError("reading ONNX needs the package onnx: pip install 'fwdgraph[onnx]'")
    from fwdgraph.interop.onnx import importer, reading  # these load onnx, which is slow and optional

    try:
        with reading.opened(model) as parsed:
            return importer.import_model(parsed, shapes, outputs, constants)
    except FwdGraphError:
        raise
    except reading.SIGNS_OF_DAMAGE as error:
        raise ModelError(f"the model is damaged: {error}") from error
