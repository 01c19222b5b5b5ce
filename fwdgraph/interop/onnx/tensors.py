"""The values of a model's tensors, wherever they lie: in the message, in its file or in another file."""

import os
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from fwdgraph.errors import ModelError
from fwdgraph.interop.onnx.wire import SPAN
from fwdgraph.interop.storage import read_array
from fwdgraph.ir.arrays import FLOAT32, Array, DType

_DTYPES = (
    "FLOAT16",
    "FLOAT",
    "DOUBLE",
    "BOOL",
    *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
)
NUMERIC_TYPES = frozenset(onnx.TensorProto.DataType.Value(name) for name in _DTYPES)


class Source(NamedTuple):
    """Where the model that is being imported came from."""

    file: BinaryIO
    path: str | None


current_source: ContextVar[Source] = ContextVar("current_source")


def type_name(code: int) -> str:
    known = code in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def dtype_of(code: int) -> DType:
    """The dtype that a tensor of this type is computed in."""
    return FLOAT32 if code == onnx.TensorProto.FLOAT16 else _dtype_in_file(code)


def _dtype_in_file(code: int) -> DType:
    if code not in NUMERIC_TYPES:
        raise ModelError(f"the type {type_name(code)} is not supported")
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def array_of(tensor: onnx.TensorProto) -> Array:
    array = _as_in_file(tensor)
    return array.astype(FLOAT32) if array.dtype == np.float16 else array


def _as_in_file(tensor: onnx.TensorProto) -> Array:
    source, entries = current_source.get(), {entry.key: entry.value for entry in tensor.external_data}
    if external_data_helper.uses_external_data(tensor):
        if source.path is None:
            raise ModelError(f"tensor {tensor.name!r} is in an external file; load the model by its path")
        try:
            return _external(tensor, entries, Path(source.path))
        except (OSError, RuntimeError, ValueError) as error:
            what = f"the external data of {source.path!r}, for tensor {tensor.name!r}"
            raise ModelError(f"cannot read {what}: {error}") from None
    try:
        if SPAN in entries:
            start, end = map(int, entries[SPAN].split())
            return read_array(source.file, start, end, _dtype_in_file(tensor.data_type), tensor.dims)
        array = numpy_helper.to_array(tensor)
    except ModelError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"the data of tensor {tensor.name!r} is short or damaged: {error}") from None
    return array.astype(str) if tensor.data_type == onnx.TensorProto.STRING else array


def _external(tensor: onnx.TensorProto, entries: dict[str, str], model: Path) -> Array:
    location, start = Path(entries.get("location", "")), int(entries.get("offset", 0))
    # In a cache, the model and its data may both be links into one other folder.
    folders, path = (model.parent.resolve(), model.resolve().parent), (model.parent / location).resolve()
    if location.anchor or ".." in location.parts or not any(map(path.is_relative_to, folders)):
        raise ValueError(f"{str(location)!r} lies outside the model's folder")
    if not path.is_file():
        raise ValueError(f"there is no file {str(path)!r}")
    with path.open("rb") as file:
        end = start + int(entries["length"]) if "length" in entries else file.seek(0, os.SEEK_END)
        return read_array(file, start, end, _dtype_in_file(tensor.data_type), tensor.dims)
