"""Import of PyTorch modules. `torch.export` lists their ATen operators, and a table maps those onto ops."""

import importlib.util
from collections.abc import Mapping
from typing import Any

from fwdgraph.errors import ModelError
from fwdgraph.graph.graph import Graph


def from_torch(module: Any, example: Any = None, shapes: Mapping[str, Any] | None = None) -> Graph:
    """The graph of `module` in evaluation mode. The module is left as it was.

    `module` may also be a TorchScript module, or an `ExportedProgram`, which brings its own example.
    `example` is the argument of `forward`, a tuple of its arguments, or a dict of them by name. The first
    axis of the first tensor is the batch, which stays free if the module allows that. `shapes` frees other
    axes instead: `{"x": (8, "batch", 3)}`.
    """
    if importlib.util.find_spec("torch") is None:
        raise ModelError("from_torch needs PyTorch: pip install torch")
    from fwdgraph.interop.torch.importer import imported  # PyTorch is slow to import, and optional

    return imported(module, example, shapes or {})
