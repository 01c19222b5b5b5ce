"""The layout of a .safetensors file: the length of a JSON header, that header, and the tensors' bytes.

The safetensors package holds a second copy of the weights, and ends the process when memory runs out.
"""

import json
import os
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from fwdgraph.files import Parts
from fwdgraph.interop.storage import bytes_of, read_array
from fwdgraph.ir.arrays import Array

_MAX_HEADER_BYTES = 100_000_000
_CODES = "U64 I64 F64 F32 U32 I32 U16 I16 I8 U8 BOOL"  # widest first, which keeps every tensor aligned
_DTYPES = {
    code: np.dtype(bool if code == "BOOL" else f"{code[0].lower()}{int(code[1:]) // 8}")
    for code in _CODES.split()
}


def packed(tensors: Mapping[str, Array], metadata: Mapping[str, str]) -> Parts:
    header: dict[str, Any] = {"__metadata__": metadata}
    parts: Parts = []
    end = 0
    for code, dtype in _DTYPES.items():
        for key in sorted(key for key, tensor in tensors.items() if tensor.dtype == dtype):
            start, end = end, end + tensors[key].nbytes
            header[key] = {"dtype": code, "shape": tensors[key].shape, "data_offsets": [start, end]}
            parts.append(bytes_of(tensors[key]))
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little"), text, *parts]


def read_header(file: BinaryIO) -> tuple[dict[str, str], dict[str, Any]]:
    """The metadata, and an entry for each tensor."""
    length = int.from_bytes(file.read(8), "little")
    if length > min(_MAX_HEADER_BYTES, os.fstat(file.fileno()).st_size):
        raise ValueError(f"its header cannot be {length:,} bytes long")
    entries = json.loads(file.read(length).decode())
    return entries.pop("__metadata__", None) or {}, entries


def read_tensors(file: BinaryIO, entries: Mapping[str, Any]) -> dict[str, Array]:
    """The tensors after the header. They must fill the rest of the file, with no gap or overlap."""
    tensors, first = {}, file.tell()
    for key, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        start, end = (first + offset for offset in entry["data_offsets"])
        if start != file.tell():
            raise ValueError(f"tensor {key!r} does not start where the one before it ends")
        tensors[key] = read_array(file, start, end, _DTYPES[entry["dtype"]], entry["shape"])
    if file.read(1):
        raise ValueError("it goes on after its last tensor")
    return tensors
