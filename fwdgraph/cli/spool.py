"""Arrays that may not fit in memory. They lie in a file, and the system fetches the parts that are read."""

import math
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from fwdgraph.ir.arrays import Array, DType


def mapped(file: IO[bytes], start: int, dtype: DType, shape: tuple[int, ...], order: Any = "C") -> Array:
    """The array that begins at byte `start`. It outlives `file`."""
    if not math.prod(shape):
        return np.empty(shape, dtype)  # an empty file cannot be mapped
    return np.asarray(np.memmap(file, dtype, "r", start, shape, order))


def spooled(pieces: Iterable[Sequence[Array]]) -> list[Array]:
    """Several arrays, each joined in a temporary file. A piece has some more rows for each of them."""
    files: list[IO[bytes]] = []
    rows = 0
    with ExitStack() as stack:
        for piece in pieces:
            files = files or [stack.enter_context(tempfile.TemporaryFile()) for _ in piece]
            rows += len(piece[0])
            for file, array in zip(files, piece):
                file.write(array.tobytes())
                file.flush()
        return [mapped(file, 0, array.dtype, (rows, *array.shape[1:])) for file, array in zip(files, piece)]
