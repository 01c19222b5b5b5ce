"""The NumPy executor: visit the nodes in topological order, and compute each one once."""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered
from fwdgraph.ir.sizes import resolve
from fwdgraph.ir.subgraph import Subgraph, subgraphs_of
from fwdgraph.ops.control_primitives import Pass

Values = dict[Node, Any]
Sizes = Mapping[Any, int]  # the number that each free size, such as "batch", has in this run


@np.errstate(all="ignore")  # infinities and NaN are values here, as they are in compiled code
def execute(wanted: Iterable[Node], known: Values, sizes: Sizes) -> Values:
    """The value of each wanted node, and of every node on the way to it from the known ones."""
    values = dict(known)
    for node in still_to_compute(wanted, known):
        values[node] = value_of(node, values, sizes)
    return values


def still_to_compute(wanted: Iterable[Node], known: Container[Node]) -> list[Node]:
    """The wanted nodes and what they need, in an order in which each comes after its sources."""
    order = ordered(wanted, lambda node: () if node in known else node.sources)
    return [node for node in order if node not in known]


def value_of(node: Node, values: Values, sizes: Sizes) -> Any:
    """The value of one node, given those of its sources."""
    if node.body is not None:  # a composite, such as softmax
        return values[node.body]
    if node.operation.compute is None:  # a parameter or a constant
        return node.attrs["value"]
    operands = [values[operand] for operand in node.inputs]
    return node.operation.compute(*operands, **options_of(node, sizes))


def options_of(node: Node, sizes: Sizes) -> dict[str, Any]:
    """The node's options, with a number in place of each free size, and a function for each subgraph."""
    options = dict(node.attrs)
    for key in node.operation.sizes:
        given = options[key]
        is_shape = isinstance(given, tuple)
        options[key] = tuple(resolve(size, sizes) for size in given) if is_shape else resolve(given, sizes)
    if subgraphs := subgraphs_of(node):
        options["subgraphs"] = [partial(_one_pass, each, sizes) for each in subgraphs]
    return options


def _one_pass(subgraph: Subgraph, sizes: Sizes, arguments: Sequence[Any]) -> Pass:
    values = execute(subgraph.results, dict(zip(subgraph.arguments, arguments)), sizes)
    return Pass([values[node] for node in subgraph.results], values)
