"""Arrays on their way between files and nodes, without a copy in between."""

import math
import os
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from fwdgraph.ir.arrays import BOOL, Array, DType, as_dtype, convert, read_only
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Op


def bytes_of(array: Array) -> memoryview:
    """The elements in row-major order and little-endian, as every model file has them."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def read_array(file: BinaryIO, start: int, end: int, dtype: DType, shape: Sequence[int]) -> Array:
    """A new array of these bytes. A ValueError says that they are not there, or do not fill the shape."""
    # Checked first, so that a damaged shape is not taken for a lack of memory.
    if end - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{end - start:,} bytes do not hold {dtype} {list(shape)}")
    if 0 <= start <= end <= file.seek(0, os.SEEK_END):
        array = np.empty(shape, dtype.newbyteorder("<"))
        file.seek(start)
        if file.readinto(bytes_of(array)) == array.nbytes:  # type: ignore[attr-defined]
            return array.astype(dtype, copy=False)
    raise ValueError(f"the file ends before byte {end:,}")


def node_owning(op: Op, array: Array, name: str | None = None) -> Node:
    """A parameter or constant that keeps `array` itself, which nothing may write to afterwards."""
    if array.dtype == BOOL and array.view(np.uint8).max(initial=0) > 1:  # compiled code expects 0 or 1
        array = array.view(np.uint8).astype(BOOL)
    value = read_only(convert(array, as_dtype(array.dtype), op.name, copy=False))
    return Node(op, (), value.shape, value.dtype, {"value": value}, given_name=name)
