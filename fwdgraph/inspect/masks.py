"""Telling a deliberate infinity, such as the -inf of an attention mask, from a fault.

A feed or a weight is judged by its use: its -inf is a mask if all that ever reads it, such as softmax,
gives that a meaning. A computed infinity is a mask's if it only hands on that of an operand.
"""

import functools

import numpy as np

from fwdgraph.eager.executor import Values
from fwdgraph.eager.run import Run
from fwdgraph.graph.graph import Graph
from fwdgraph.inspect.queries import users_of
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.order import ordered
from fwdgraph.ops import activations, core, elementwise
from fwdgraph.ops.leaves import CONSTANT, PARAMETER

COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"})
_READERS = COMPARISONS | {"softmax", "log_softmax", "exp", "max", "argmax"}  # -inf is "leave this out"
_APPLIERS = frozenset({"add", "where", "minimum"})  # these put a mask on scores
_CARRIERS = _APPLIERS | {"subtract", "multiply", "divide", "cast", "take"}
_BOUNDS = COMPARISONS | {"clip", "maximum", "minimum", "where"}


def is_deliberate(run: Run, node: Node) -> bool:
    """Whether what is not finite in a feed, a weight or another given value is meant to be so."""
    graph, value = run.graph, run[node]
    if node.is_a(CONSTANT):
        users = graph.derived(users_of)[node]
        if users and (not node.shape or all(user.op in _BOUNDS for user in users)):
            return True
    if not (np.isfinite(value) | (value == -np.inf)).all():
        return False
    only_a_mask = not node.inputs and not node.is_a(PARAMETER) and ((value == 0) | (value == -np.inf)).all()
    return node not in graph.derived(_misread, _READERS | _APPLIERS if only_a_mask else _READERS)


def is_log_mask(run: Run, node: Node) -> bool:
    """Whether this is `log(keep)`, which turns zeros and ones into a mask, and is used as one."""
    return (
        node.is_a(elementwise.log)
        and bool(np.isin(run[node.inputs[0]], (0, 1)).all())
        and is_deliberate(run, node)
    )


def _misread(graph: Graph, readers: frozenset[str]) -> set[Node]:
    """The nodes from which a -inf would get to a final result or to other arithmetic, past all `readers`."""

    def parents(node: Node) -> tuple[Node, ...]:
        return node.inputs if node.op in readers else node.sources

    users = graph.derived(users_of)
    found = {output for output in graph.outputs if not users[output]}
    for node in reversed(ordered(graph.nodes, parents)):
        carries = node.body is not None or node.kind is Kind.MOVEMENT or node.op in _CARRIERS
        if node.op not in readers and (node in found or not carries):
            found.update(parents(node))
    return found


def faults_made(step: Node, values: Values) -> Array:
    """The elements of a primitive's value that are NaN, or infinite without an operand being so there."""
    value = values[step]
    if step.kind is Kind.ELEMENTWISE:
        inherited = functools.reduce(np.logical_or, (np.isinf(values[operand]) for operand in step.inputs))
    else:
        inherited = not step.operation.adds_terms or step.kind is Kind.MOVEMENT
    return np.asarray(np.isnan(value) | (np.isinf(value) & np.logical_not(inherited)))


def has_fully_masked_row(step: Node, values: Values) -> bool:
    if not step.is_a(core.softmax, activations.log_softmax):
        return False
    return bool(np.all(values[step.inputs[0]] == -np.inf, axis=step.attrs["axis"]).any())
