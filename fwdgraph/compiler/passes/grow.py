"""A stream's state that only gains entries lives in a buffer with room to spare, so no step copies it.

    cache:    (past, 8)                     buffer[:past], of a new input buffer: (capacity, 8)
    extended: concatenate([cache, new])     append(new, start=past)[:past + n]

The `append` is an output, for which the caller passes the buffer again. It writes only beyond `past`, so a
step that fails spoils nothing. `past` itself is the shape of one more state, which has no elements.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fwdgraph.compiler.passes.parts import APPEND
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import with_bodies
from fwdgraph.ir.shapes import replace_axis
from fwdgraph.ir.sizes import Name, Size
from fwdgraph.ops.leaves import INPUT, PARAMETER, constant
from fwdgraph.ops.movement import broadcast_to
from fwdgraph.ops.slices import concatenate, strided_slice


def _opened(node: Node) -> Node:
    while node.body is not None:
        node = node.body
    return node


def growing_axis(state: Node, following: Node) -> int | None:
    """The free axis along which the next state is this one and then more, if there is one."""
    join = _opened(following)
    if not (join.is_a(concatenate) and len(join.inputs) > 1 and _opened(join.inputs[0]) is state):
        return None
    axis: int = join.attrs["axis"]
    return axis if isinstance(state.shape[axis], Name) else None


def with_buffers(
    fed: Sequence[Node],
    returned: Sequence[Node],
    following: Mapping[Node, Node],
    axes: Mapping[Node, int],
    capacities: Mapping[Name, Name],
) -> Graph:
    """A graph from `fed`, the states and the lengths, to `returned` and the next states and lengths.

    The states in `axes` grow. `capacities` has a new name for each of their lengths.
    """
    joins = {_opened(following[state]): state for state in axes}
    buffers: dict[Node, Node] = {}
    appended: dict[Node, Node] = {}
    next_lengths: dict[Size, Size] = {}
    new: dict[Node, Node] = {}
    for node in with_bodies([*returned, *following.values()]):
        if node in axes:
            axis, past = axes[node], node.shape[axes[node]]
            buffers[node] = replace(node, shape=replace_axis(node.shape, axis, capacities[Name(past)]))
            new[node] = strided_slice(buffers[node], axis, 0, 1, past)
        elif node in joins:
            state, axis = joins[node], node.attrs["axis"]
            past, parts = state.shape[axis], [new[part] for part in node.inputs[1:]]
            appended[state] = _append(buffers[state], parts, axis, past)
            new[node] = strided_slice(appended[state], axis, 0, 1, node.shape[axis])
            next_lengths[past] = node.shape[axis]
        elif node.is_a(INPUT, PARAMETER):
            new[node] = node
        else:
            body = None if node.body is None else new[node.body]
            new[node] = replace(node, inputs=tuple(new[each] for each in node.inputs), body=body)

    nothing = constant(np.zeros((1, 0), np.uint8))
    return Graph(
        [
            *(new[node] for node in returned),
            *(appended.get(state, new[node]) for state, node in following.items()),
            *(broadcast_to(nothing, (next_lengths[past], 0)) for past in capacities),
        ],
        inputs=[
            *fed,
            *(buffers.get(state, state) for state in following),
            *(Node(INPUT, (), (past, 0), nothing.dtype) for past in capacities),
        ],
    )


def _append(buffer: Node, parts: Sequence[Node], axis: int, start: Size) -> Node:
    # The buffer's name keeps CSE from merging two states that gain the same entries.
    attrs = {"axis": axis, "start": start, "step": 1, "length": buffer.shape[axis], "to": buffer.name}
    entries = parts[0] if len(parts) == 1 else concatenate(parts, axis)
    return Node(APPEND, (entries,), buffer.shape, buffer.dtype, attrs)
