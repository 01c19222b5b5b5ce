"""One node on its own: the steps inside it, their cost and values, and its part in the backward pass."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fwdgraph.arrays import Array
from fwdgraph.autodiff import backpropagate
from fwdgraph.backward import Gradients
from fwdgraph.executor import Schedule, Sizes, Values
from fwdgraph.graph import Graph
from fwdgraph.node import Kind, Node
from fwdgraph.ops.leaves import INPUT
from fwdgraph.order import downstream, ordered
from fwdgraph.run import Run
from fwdgraph.shapes import resolve

Index = tuple[int, ...]


def steps_inside(node: Node) -> list[Node]:
    """The nodes that lead from the operands of `node` to it, which is the last."""
    if node.body is None:
        return [node]
    operands = set(node.inputs)
    return ordered([node], lambda step: [source for source in step.sources if source not in operands])


def users_of(graph: Graph) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node in graph.nodes:
        for operand in dict.fromkeys(node.inputs):
            users[operand].append(node)
    return users


def varying_floats(graph: Graph) -> set[Node]:
    """The nodes whose gradient means something. That of the 2 in `x ** 2` is NaN for x < 0, to no harm."""
    varying = downstream(graph.nodes, [*graph.inputs, *graph.parameter_values()])
    return {node for node in varying if node.dtype.kind == "f"}


def flops(node: Node, sizes: Sizes) -> int:
    """Arithmetic operations: two for a multiply-add, one for any other on one element, none for a move."""

    def elements(step: Node) -> int:
        return math.prod(resolve(size, sizes) for size in step.shape)

    def cost(step: Node) -> int:
        if step.kind is Kind.MATMUL:
            return 2 * elements(step) * resolve(step.inputs[0].shape[-1], sizes)
        if step.kind is Kind.REDUCE or step.op == "scatter_add":
            return elements(step.inputs[0])
        return elements(step) if step.kind is Kind.ELEMENTWISE and step.op != "cast" else 0

    return sum(cost(step) for step in steps_inside(node) if step.body is None)


def with_batch_axis(run: Run, node: Node, array: Array | None = None) -> Array:
    """The value of a node, or an `array` like it, with the axis that a row fed alone leaves out."""
    array = run[node] if array is None else array
    return array[None] if array.ndim < node.ndim else array


def first_index(flags: Array) -> Index:
    """Where the first True, or the largest number, is."""
    return tuple(int(at) for at in np.unravel_index(np.argmax(flags), np.shape(flags)))


def as_fed(run: Run, node: Node, index: Index) -> Index:
    """An index that counts the batch axis, as an index into `run[node]`."""
    return index[node.ndim - run[node].ndim :]


class Working(NamedTuple):
    """A result, with every value on the way to it from some given ones."""

    result: Node
    values: Values
    given: frozenset[Node]

    @property
    def value(self) -> Array:
        return np.asarray(self.values[self.result])


def _working(run: Run, result: Node, given: Values) -> Working:
    steps = ordered([result], lambda step: () if step in given else step.sources)
    return Working(result, Schedule(steps, given).run(given, run.sizes), frozenset(given))


def values_of(run: Run, nodes: Iterable[Node]) -> Values:
    return {node: with_batch_axis(run, node) for node in nodes}


def forward_working(run: Run, node: Node, start: Iterable[Node] | None = None) -> Working:
    """How a node follows from its operands, or from the nodes in `start`."""
    return _working(run, node, values_of(run, node.inputs if start is None else start))


def backward_working(gradients: Gradients, user: Node, operand: Node) -> Working:
    """How the share of the gradient that `user` hands to `operand` follows from its own gradient."""
    run = gradients.run
    upstream = Node(INPUT, (), user.shape, user.dtype)
    (share,) = backpropagate({user: upstream}, [operand], stop=set(user.inputs))
    given = values_of(run, [user, *user.inputs])
    return _working(run, share, {**given, upstream: with_batch_axis(run, user, gradients[user])})
