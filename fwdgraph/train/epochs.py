"""Going through a data set in shuffled batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat

from fwdgraph.arrays import Array

_BYTES_GATHERED_AT_ONCE = 1 << 17  # few enough to be still in cache when their steps run


@dataclass
class History:
    """For each epoch, the mean loss of its steps, and the loss on the validation data after it."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)


def batches(
    arrays: Sequence[Array], batched: Sequence[bool], order: Array, size: int
) -> Iterator[tuple[int, list[tuple[Array, ...]]]]:
    """The rows in `order`, a few batches at a time: how many rows each of them has, and the feeds of each."""
    row_bytes = sum(array[:1].nbytes for array, has_rows in zip(arrays, batched) if has_rows)
    span = size * max(1, _BYTES_GATHERED_AT_ONCE // max(1, row_bytes * size))
    whole = len(order) - len(order) % size
    parts = [order[at : min(at + span, whole)].reshape(-1, size) for at in range(0, whole, span)]
    for rows in [*parts, order[None, whole:]] if whole < len(order) else parts:
        columns = [
            array.take(rows, axis=0) if has_rows else repeat(array)
            for array, has_rows in zip(arrays, batched)
        ]
        yield rows.shape[1], list(zip(*columns))
