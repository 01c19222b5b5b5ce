"""What the reports ask of a graph or a run: who uses a node, and its value with or without a batch axis."""

from collections.abc import Iterable

import numpy as np

from fwdgraph.eager.executor import Values
from fwdgraph.eager.run import Run
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.rows import with_batch
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import downstream
from fwdgraph.ops.leaves import INPUT, PARAMETER

Index = tuple[int, ...]


def users_of(graph: Graph) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node in graph.nodes:
        for operand in dict.fromkeys(node.inputs):
            users[operand].append(node)
    return users


def varying_floats(graph: Graph) -> set[Node]:
    """The nodes whose gradient means something. That of the 2 in `x ** 2` is NaN for x < 0, to no harm."""
    varying = downstream(graph.nodes, (node for node in graph.nodes if node.is_a(INPUT, PARAMETER)))
    return {node for node in varying if node.dtype.kind == "f"}


def with_batch_axis(run: Run, node: Node, array: Array | None = None) -> Array:
    """The value of a node, or an `array` like it, with the axis that a row fed alone leaves out."""
    array = run[node] if array is None else array
    return with_batch(array, node, run.graph.batch_axes(node))


def first_index(flags: Array) -> Index:
    """Where the first True, or the largest number, is."""
    return tuple(int(at) for at in np.unravel_index(np.argmax(flags), np.shape(flags)))


def as_fed(run: Run, node: Node, index: Index) -> Index:
    """An index that counts the batch axis, as an index into `run[node]`."""
    left_out = run.graph.batch_axes(node) if run[node].ndim < node.ndim else ()
    return tuple(at for axis, at in enumerate(index) if axis not in left_out)


def values_of(run: Run, nodes: Iterable[Node]) -> Values:
    return {node: with_batch_axis(run, node) for node in nodes}
