"""What an HDF5 file itself holds. No link is followed, and no more is read than the file has room for."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import h5py
import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.ir.arrays import Array

_HEAP = b"GCOL\1"
_HEADER = struct.Struct("<H6xQ")  # of a heap, and of each text in it: a number and a size


@contextmanager
def opened(stream: BinaryIO) -> Iterator[Store]:
    with h5py.File(_CheckedStream(stream), "r") as file:
        yield Store(file, stream.seek(0, io.SEEK_END))


class Store:
    def __init__(self, file: Any, size: int) -> None:
        self._found, self._bytes_left = {"": file}, size
        file.visititems(self._found.__setitem__)  # it passes over soft and external links
        self.paths = list(self._found)

    def attributes(self, path: str = "") -> Any:
        return self._found[path].attrs if path in self._found else {}

    def array(self, path: str) -> Array:
        dataset = self._found.get(path)
        if not isinstance(dataset, h5py.Dataset) or dataset.is_virtual or dataset.external:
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


class _CheckedStream:
    """HDF5 loops for ever in a heap of texts with a wrong size, so each is checked as HDF5 asks for it."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.read, self.seek, self.tell = stream, stream.read, stream.seek, stream.tell

    def readinto(self, buffer: Any) -> Any:
        start = self.tell()
        if self.read(len(_HEAP)) == _HEAP:
            at, end = start + _HEADER.size, start + self._header(start)[1]
            while at + _HEADER.size <= end:
                number, size = self._header(at)
                step = _HEADER.size + -(-size // 8) * 8 if number else size  # number 0 is the free space
                if not 0 < step <= end - at:
                    raise ValueError("a text has a wrong size")
                at += step
        self.seek(start)
        return self._stream.readinto(buffer)  # type: ignore[attr-defined]

    def _header(self, at: int) -> tuple[int, ...]:
        self.seek(at)
        return _HEADER.unpack(self.read(_HEADER.size))
