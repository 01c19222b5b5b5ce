"""The values of a model's tensors, wherever they lie: in the message, in its file or in another file."""

from __future__ import annotations

import os
from contextvars import ContextVar
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from fwdgraph.errors import ModelError
from fwdgraph.interop.onnx.wire import SPAN
from fwdgraph.interop.storage import read_array
from fwdgraph.ir.arrays import Array, DType

_DTYPES = ("FLOAT", "DOUBLE", "BOOL", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)))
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
    if code not in NUMERIC_TYPES:
        raise ModelError(f"the type {type_name(code)} is not supported")
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def array_of(tensor: onnx.TensorProto) -> Array:
    source, entries = current_source.get(), {entry.key: entry.value for entry in tensor.external_data}
    if external_data_helper.uses_external_data(tensor):
        if source.path is None:
            raise ModelError(f"tensor {tensor.name!r} is in an external file; load the model by its path")
        try:
            return _external(tensor, entries, os.path.dirname(os.path.abspath(source.path)))
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            what = f"the external data of {source.path!r}, for tensor {tensor.name!r}"
            raise ModelError(f"cannot read {what}: {error}") from None
    try:
        if SPAN in entries:
            start, end = map(int, entries[SPAN].split())
            return read_array(source.file, start, end, dtype_of(tensor.data_type), tensor.dims)
        array = numpy_helper.to_array(tensor)
    except ModelError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"the data of tensor {tensor.name!r} is short or damaged: {error}") from None
    return array.astype(str) if tensor.data_type == onnx.TensorProto.STRING else array


def _external(tensor: onnx.TensorProto, entries: dict[str, str], folder: str) -> Array:
    location, start = entries.get("location", ""), int(entries.get("offset", 0))
    # onnx would copy the data twice, so it reads one byte only, to refuse a file outside the folder.
    probe = onnx.TensorProto(name=tensor.name, raw_data=b"")
    external_data_helper.set_external_data(probe, location, length=1)
    external_data_helper.load_external_data_for_tensor(probe, folder)
    with open(os.path.join(folder, location), "rb") as file:
        end = start + int(entries["length"]) if "length" in entries else file.seek(0, os.SEEK_END)
        return read_array(file, start, end, dtype_of(tensor.data_type), tensor.dims)
