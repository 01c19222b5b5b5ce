"""Going through a data set in shuffled batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from fwdgraph.graph.feeds import Signature
from fwdgraph.graph.rows import Axes
from fwdgraph.ir.arrays import Array

_BYTES_GATHERED_AT_ONCE = 1 << 17  # few enough to be still in cache when their steps run


@dataclass
class History:
    """For each epoch, the mean loss of its steps, and the loss on the validation data after it."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)


def batches(
    signature: Signature, arrays: Sequence[Array], order: Array, size: int
) -> Iterator[tuple[int, list[tuple[Array, ...]]]]:
    """The rows in `order`, a few batches at a time: how many rows each of them has, and the feeds of each."""
    pairs = list(zip(arrays, signature.batch_axes))
    row_bytes = sum(array.nbytes for array, axes in pairs if axes) // len(order)
    span = size * max(1, _BYTES_GATHERED_AT_ONCE // max(1, row_bytes * size))
    whole = len(order) - len(order) % size
    parts = [order[at : min(at + span, whole)].reshape(-1, size) for at in range(0, whole, span)]
    for rows in [*parts, order[None, whole:]] if whole < len(order) else parts:
        stacks = signature.cleaned([_gathered(array, axes, rows) if axes else array for array, axes in pairs])
        columns = [stack if axes else repeat(stack) for stack, axes in zip(stacks, signature.batch_axes)]
        yield rows.shape[1], list(zip(*columns))


def _gathered(array: Array, axes: Axes, rows: Array) -> Array:
    """A batch for each row of `rows`, stacked along a new first axis."""
    if axes == (0,) and array.flags.c_contiguous and array.flags.aligned:
        return array.take(rows, axis=0)  # faster than indexing, but it would copy any other array whole
    first, *others = axes
    picked = [array[(*[slice(None)] * first, each)] for each in rows]
    for axis in others:
        picked = [batch.take(each, axis) for batch, each in zip(picked, rows)]
    return np.stack(picked)
