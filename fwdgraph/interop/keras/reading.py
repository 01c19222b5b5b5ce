"""The two kinds of file: a zip archive with the weights in HDF5, or HDF5 alone."""

import io
import json
import zipfile
from functools import partial
from pathlib import Path
from typing import BinaryIO

from fwdgraph.errors import ModelError
from fwdgraph.interop.keras.description import Layer, described
from fwdgraph.interop.keras.hdf5 import Store, opened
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
    with opened(content) as store:
        return root, weights_in_archive(root, store.paths, store.array)


def _read_h5(stream: BinaryIO) -> tuple[Layer, Weights]:
    with opened(stream) as store:
        about = store.attributes()
        if "model_config" not in about:
            raise ModelError(
                "it holds weights or other data, but no model. Build the model in Keras, call its "
                "load_weights, and then use fg.from_keras(model) or model.save('model.keras')"
            )
        root = described(json.loads(_text(about["model_config"])), _text(about["keras_version"]))
        require_supported(root)
        return root, weights_in_h5(root, partial(_named_arrays, store))


def _named_arrays(store: Store, layer: str) -> list[tuple[str, Array]]:
    folder = f"model_weights/{layer}"
    about = store.attributes(folder)
    # A long list is cut into weight_names0, weight_names1 and so on.
    keys = sorted((key for key in about if key.startswith("weight_names")), key=lambda key: (len(key), key))
    names = [_text(name) for key in keys for name in about[key]]
    return [(name, store.array(f"{folder}/{name}")) for name in names]


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
