"""Keras models, from files and from memory. Both give a description in JSON and arrays, and no code."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fwdgraph.errors import DTypeError, FwdGraphError, ModelError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.keras.description import described
from fwdgraph.interop.keras.importer import graph_of
from fwdgraph.interop.keras.support import require_supported
from fwdgraph.interop.keras.weights import weights_in_memory

_PACKAGES = ("keras", "tf_keras")


def from_keras(model: Any, shapes: Mapping[str, Any] | None = None) -> Graph:
    """A Sequential or functional model of Keras 2 or 3, as it predicts. `shapes` pins or frees sizes."""
    packages = [each.__module__.partition(".")[0] for each in type(model).__mro__ if each.__name__ == "Model"]
    if not packages or packages[-1] not in _PACKAGES:
        raise DTypeError(
            f"from_keras takes a Keras model, got {type(model).__name__}; "
            "open a file with fg.load, and put a single layer in a keras.Sequential"
        )
    with _explained(f"cannot import the Keras model {model.name!r}", "Keras cannot describe it"):
        if not model.built:
            raise ModelError("it has no weights yet; begin it with keras.Input, or call it once")
        config = json.loads(model.to_json())
        root = described(config, config.get("keras_version") or sys.modules[packages[-1]].__version__)
        require_supported(root)
        return graph_of(root, weights_in_memory(root, model), shapes)


def from_keras_file(file: Path, shapes: Mapping[str, Any] | None) -> Graph:
    try:
        from fwdgraph.interop.keras.reading import read
    except ImportError as error:
        raise ModelError(f'cannot load {file}: it needs h5py; pip install "fwdgraph[keras]"') from error
    with _explained(f"cannot load {file}", "it is damaged, or is no Keras model"):
        return graph_of(*read(file), shapes)


@contextmanager
def _explained(what: str, otherwise: str) -> Iterator[None]:
    try:
        yield
    except FwdGraphError as error:
        raise type(error)(f"{what}: {error}") from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ModelError(f"{what}: {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # any part of a description can be missing, or of any type
        raise ModelError(f"{what}: {otherwise} ({type(error).__name__}: {error})") from error
