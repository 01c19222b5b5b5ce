"""The arrays that a stream's native code carries, made from the user's states and turned back into them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fwdgraph.compiler.states import States
from fwdgraph.errors import FeedError
from fwdgraph.graph.feeds import fitted
from fwdgraph.graph.graph import Graph, as_mapping
from fwdgraph.graph.rows import along
from fwdgraph.ir.arrays import Array, convert
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import replace_axis
from fwdgraph.ir.sizes import Name, resolve

Values = dict[Node, Array]  # of some or all states, in the shapes that the user's graph has

_LEAST_CAPACITY = 16


def initial_values(graph: Graph, states: States, initial: Any, defaults: Values) -> Values:
    """Checked copies of the user's `initial`, and `defaults` for the states that it leaves out."""
    given = dict(defaults)
    for key, value in as_mapping({} if initial is None else initial, "initial=").items():
        if (node := graph.names.find(key)) is None or node not in states.following:
            raise FeedError(f"there is no state {key!r}; the states are {list(states.by_name)}")
        given[node] = value
    values: Values = {}
    sizes: dict[str, int] = {}
    for node, value in given.items():
        what = f"state {node.name!r}"
        array = convert(value, node.dtype, what, copy=True)
        values[node] = fitted(array, node, sizes, what, graph.batch_axes(node))
    known = {*sizes, *states.changing, *states.signature.sizes}
    for name, node in states.by_name.items():
        for size in node.shape:
            if isinstance(size, Name) and size not in known:
                raise FeedError(
                    f"no feed gives the size {size!r} of state {name!r}; pass initial={{{name!r}: array}}"
                )
    return values


def sizes_of(values: Values) -> dict[str, int]:
    pairs = (pair for node, array in values.items() for pair in zip(node.shape, array.shape))
    return {size: found for size, found in pairs if isinstance(size, Name)}


def completed(states: States, values: Values, fed_sizes: Mapping[str, int]) -> Values:
    """Every state, with zeros for those that have no value yet. A size that changes starts at 0."""
    sizes: dict[str, int] = dict.fromkeys(states.changing, 0)
    sizes |= {**fed_sizes, **sizes_of(values)}
    return {
        node: values[node]
        if node in values
        else np.zeros([resolve(x, sizes) for x in node.shape], node.dtype)
        for node in states.following
    }


def values_in(states: States, carried: Sequence[Array]) -> Values:
    """Views of the states. No later step writes to what they show."""
    values = dict(zip(states.following, carried))
    lengths = dict(zip(states.capacities, map(len, carried[len(values) :])))
    for node, axis in states.growing.items():
        values[node] = _start_of(values[node], axis, lengths[Name(node.shape[axis])])
    return values


def carried_from(states: States, values: Values) -> list[Array]:
    sizes = sizes_of(values)
    return [*values.values(), *(np.empty((sizes[length], 0), np.uint8) for length in states.capacities)]


def with_room(states: States, carried: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
    """The arrays, with a larger buffer in place of each that a step at these sizes would overfill."""
    arrays = list(carried)
    for at, node in enumerate(states.following):
        if (axis := states.growing.get(node)) is None:
            continue
        length = Name(node.shape[axis])
        needed = resolve(states.next_sizes[length], sizes)
        if needed > arrays[at].shape[axis]:
            shape: Any = replace_axis(arrays[at].shape, axis, max(2 * needed, _LEAST_CAPACITY))
            arrays[at] = np.empty(shape, node.dtype)
            _start_of(arrays[at], axis, sizes[length])[...] = _start_of(carried[at], axis, sizes[length])
    return arrays


def _start_of(buffer: Array, axis: int, length: int) -> Array:
    start: Array = buffer[along((axis % buffer.ndim,), slice(length))]
    return start
