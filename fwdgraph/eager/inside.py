"""The values that a node inside a loop or a branch had in a run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fwdgraph.eager.executor import Sizes, Values
from fwdgraph.ir.arrays import Array, read_only
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import resolve
from fwdgraph.ops.control_primitives import COND


def steps_of(path: Sequence[Node]) -> list[Node]:
    """The loops among these loops and branches. Each gives the values inside it an axis."""
    return [control for control in path if control.operation is not COND]


def stacked(node: Node, path: Sequence[Node], values: Values, sizes: Sizes) -> Array:
    """With an axis for each loop in `path`. Where the node did not run, the array is masked."""
    found, loops = dict(_occurrences(node, path, values)), steps_of(path)
    longest = [max((1 + steps[at] for steps in found), default=0) for at in range(len(loops))]
    lengths = [loop.attrs.get("length", ran) for loop, ran in zip(loops, longest)]
    shape = [resolve(size, sizes) for size in (*lengths, *node.shape)]
    array, missing = (
        np.zeros(np.maximum(shape, 0).astype(int), node.dtype),
        np.ones(shape[: len(loops)], bool),
    )
    for steps, value in found.items():
        array[steps], missing[steps] = value, False
    if not missing.any():
        return read_only(array)
    mask = np.broadcast_to(missing.reshape(missing.shape + (1,) * node.ndim), array.shape)
    return np.ma.MaskedArray(read_only(array), mask)


def _occurrences(node: Node, path: Sequence[Node], values: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
    if not path:
        yield from [((), values[node])] if node in values else ()
    elif path[0] in values:
        for step, each in values[path[0]].passes.items():
            here = () if path[0].operation is COND else (step,)
            yield from (((*here, *steps), value) for steps, value in _occurrences(node, path[1:], each))
