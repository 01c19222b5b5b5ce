"""The two kinds of file: a zip archive with the weights in HDF5, or HDF5 alone.

Nothing here follows a link or reads another file, and what is unpacked is bounded by the size of the file.
"""

from __future__ import annotations

import io
import json
import zipfile
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.interop.keras.description import Layer, described
from fwdgraph.interop.keras.support import require_supported
from fwdgraph.interop.keras.weights import Weights, weights_in_archive, weights_in_h5
from fwdgraph.ir.arrays import Array

# Keras does not compress, but others may zip its files again.
_FREELY_UNPACKED, _GREATEST_RATIO = 2**26, 20


def read(file: Path) -> tuple[Layer, Weights]:
    with file.open("rb") as stream:  # the content decides, since Keras 2 also wrote HDF5 as .keras
        return _read_archive(stream) if stream.read(2) == b"PK" else _read_h5(stream)


def _read_archive(stream: BinaryIO) -> tuple[Layer, Weights]:
    limit = max(_FREELY_UNPACKED, _GREATEST_RATIO * stream.seek(0, io.SEEK_END))
    with zipfile.ZipFile(stream) as archive:

        def member(name: str) -> bytes:
            if name not in archive.namelist():
                raise ModelError(f"the archive has no {name}; write it with model.save('model.keras')")
            info = archive.getinfo(name)
            if info.file_size > limit or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ModelError(
                    f"{name} is compressed too much to unpack safely; zip it without compression"
                )
            with archive.open(info) as content:
                return content.read(info.file_size)

        root = described(
            json.loads(member("config.json")), json.loads(member("metadata.json"))["keras_version"]
        )
        require_supported(root)
        content = io.BytesIO(member("model.weights.h5"))
    with h5py.File(content, "r") as file:
        store = _Store(file, content)
        return root, weights_in_archive(root, {path: partial(store.array, path) for path in store.datasets})


def _read_h5(stream: BinaryIO) -> tuple[Layer, Weights]:
    with h5py.File(stream, "r") as file:
        if "model_config" not in file.attrs:
            raise ModelError(
                "it holds weights or other data, but no model. Build the model in Keras, call its "
                "load_weights, and then use fg.from_keras(model) or model.save('model.keras')"
            )
        root = described(json.loads(_text(file.attrs["model_config"])), _text(file.attrs["keras_version"]))
        require_supported(root)
        store = _Store(file, stream)

        def stored(layer: str) -> list[tuple[str, Array]]:
            folder = f"model_weights/{layer}"
            attrs = store.groups[folder].attrs if folder in store.groups else {}
            # A long list is cut into weight_names0, weight_names1 and so on.
            keys = sorted(
                (key for key in attrs if key.startswith("weight_names")), key=lambda key: (len(key), key)
            )
            names = [_text(name) for key in keys for name in attrs[key]]
            return [(name, store.array(f"{folder}/{name}")) for name in names]

        return root, weights_in_h5(root, stored)


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


class _Store:
    """What an HDF5 file itself holds, by path."""

    def __init__(self, file: Any, stream: BinaryIO) -> None:
        found: dict[str, Any] = {}
        file.visititems(found.__setitem__)  # it passes over soft and external links
        self.groups = {path: each for path, each in found.items() if isinstance(each, h5py.Group)}
        self.datasets = {path: each for path, each in found.items() if isinstance(each, h5py.Dataset)}
        self._bytes_left = stream.seek(0, io.SEEK_END)

    def array(self, path: str) -> Array:
        dataset = self.datasets.get(path)
        if dataset is None or dataset.is_virtual or dataset.external:
            raise ModelError(f"the weight {path!r} is not in the file itself, and no other file is read")
        if dataset.chunks:
            raise ModelError(f"the weight {path!r} is chunked or compressed; save the model again with Keras")
        self._bytes_left -= dataset.nbytes
        if self._bytes_left < 0:
            raise ModelError(f"the weight {path!r} is larger than the file has room for")
        if dataset.dtype == "V2" and dataset.attrs.get("dtype") == "bfloat16":  # the first half of a float32
            return (np.asarray(dataset[()]).view("<u2").astype(np.uint32) << 16).view(np.float32)
        if dataset.dtype.kind not in "fiu":
            raise ModelError(f"the weight {path!r} does not hold numbers")
        return np.asarray(dataset[()])
