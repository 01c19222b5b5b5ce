"""Going through a data set in shuffled batches."""

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from fwdgraph.graph.feeds import Signature
from fwdgraph.graph.rows import Axes
from fwdgraph.ir.arrays import Array

_MOST_BYTES_COPIED = 1 << 28
_BYTES_GATHERED_AT_ONCE = 1 << 17  # few enough to be still in cache when their steps run


@dataclass
class History:
    """For each epoch, the mean loss of its steps, and the loss on the validation data after it."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)


def converted_if_small(signature: Signature, arrays: Sequence[Array]) -> Sequence[Array]:
    """Converting once is faster than in every epoch, but a mapped file or a large array is not copied."""
    copied = sum(array.size * node.dtype.itemsize for array, node in zip(arrays, signature.inputs))
    if copied > _MOST_BYTES_COPIED or any(map(_is_mapped, arrays)):
        return arrays
    return signature.cleaned(arrays)


def _is_mapped(array: object) -> bool:
    return _is_mapped(array.base) if isinstance(array, np.ndarray) else isinstance(array, mmap.mmap)


def batches(
    signature: Signature, arrays: Sequence[Array], order: Array, size: int
) -> Iterator[tuple[int, list[tuple[Array, ...]]]]:
    """The rows in `order`, a few batches at a time: how many rows each of them has, and the feeds of each."""
    pairs = list(zip(arrays, signature.batch_axes))
    must_convert = any(array.dtype != node.dtype for array, node in zip(arrays, signature.inputs))
    row_bytes = sum(array.nbytes for array, axes in pairs if axes) // len(order)
    span = size * max(1, _BYTES_GATHERED_AT_ONCE // max(1, row_bytes * size))
    whole = len(order) - len(order) % size
    parts = [order[at : min(at + span, whole)].reshape(-1, size) for at in range(0, whole, span)]
    for rows in [*parts, order[None, whole:]] if whole < len(order) else parts:
        stacks = [_gathered(array, axes, rows) if axes else array for array, axes in pairs]
        columns = zip(signature.cleaned(stacks) if must_convert else stacks, signature.batch_axes)
        yield rows.shape[1], list(zip(*[stack if axes else repeat(stack) for stack, axes in columns]))


def _gathered(array: Array, axes: Axes, rows: Array) -> Array:
    """A batch for each row of `rows`, stacked along a new first axis."""
    if axes == (0,) and array.flags.c_contiguous and array.flags.aligned:
        return array.take(rows, axis=0)  # faster than indexing, but it would copy any other array whole
    first, *others = axes
    picked = [array[(*[slice(None)] * first, each)] for each in rows]
    for axis in others:
        picked = [batch.take(each, axis) for batch, each in zip(picked, rows)]
    return np.ascontiguousarray(np.stack(picked))
