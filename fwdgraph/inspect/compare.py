"""Finding the first node at which two runs part."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fwdgraph.eager.run import Run
from fwdgraph.errors import DTypeError, GraphError
from fwdgraph.graph.graph import Graph
from fwdgraph.inspect.numbers import number
from fwdgraph.inspect.queries import Index, first_index, users_of, with_batch_axis
from fwdgraph.inspect.text import subscript
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import show

_NOISE = 1e-7  # what float32 leaves of a difference between equal numbers near 1


@dataclass(frozen=True, eq=False, repr=False)
class Difference:
    """Where two runs first differ. If it is the shapes that differ, only `node` and `other` are set."""

    node: Node  # in the first run's graph
    other: Node  # its match in the second
    message: str
    index: Index | None = None  # of the largest difference
    a: Any = None
    b: Any = None

    def __repr__(self) -> str:
        return self.message


def compare(run_a: Run, run_b: Run, *, rtol: float = 1e-4, atol: float | None = None) -> Difference | None:
    """The first node, matched by name, with an element where `abs(a - b) > atol + rtol * abs(b)`, or None.

    The rounding error of a sum goes with the size of its terms, not of its result. So by default `atol`
    is `rtol` times a computed node's mean magnitude, and 0 for feeds and weights.
    """
    for run in (run_a, run_b):
        if not isinstance(run, Run):
            raise DTypeError(f"compare takes two runs, as graph.forward returns; got {type(run).__name__}")
    for tolerance in (rtol, 0 if atol is None else atol):
        if not (isinstance(tolerance, Real) and tolerance >= 0):
            raise GraphError(f"compare: a tolerance is a number that is 0 or more, got {tolerance!r}")
    for node, other in _matches(run_a.graph, run_b.graph):
        a, b = run_a[node], run_b[other]
        if a.shape != b.shape:  # one row may have been fed with its batch axis and without
            a, b = with_batch_axis(run_a, node), with_batch_axis(run_b, other)
        subject = f"The runs first differ at {node.op} {run_a.graph.name_of(node)!r}"
        if a.shape != b.shape:
            shapes = f"{show(run_a[node].shape)} against {show(run_b[other].shape)}"
            return Difference(node, other, f"{subject}, in shape: {shapes}.")
        gaps = _gaps(a, b, rtol, 0 if atol is None and not node.inputs else atol)
        if gaps.any():
            index = first_index(gaps)
            extent = f", in {np.count_nonzero(gaps):,} of {a.size:,} values, most at {subscript(index)}"
            message = f"{subject}{extent if index else ''}: {_told_apart(a[index], b[index])}."
            return Difference(node, other, message, index, a[index].item(), b[index].item())
    return None


def _matches(first: Graph, second: Graph) -> list[tuple[Node, Node]]:
    """Pairs of nodes with one name, in the first graph's order. Other outputs pair up by position."""
    pairs = {}
    for node in first.nodes:
        name = first.name_of(node)
        if name in second:
            other = second[name]
            # An automatic name such as add_2 moves to another node when the code changes.
            if (node.given_name and other.given_name) or _place(first, node) == _place(second, other):
                pairs[node] = other
    if len(first.outputs) == len(second.outputs):
        for node, other in zip(first.outputs, second.outputs):
            if node not in pairs and other not in pairs.values():
                pairs[node] = other
    if not any(node.inputs or node in first.outputs for node in pairs):
        raise GraphError("compare: the two graphs have no computed node of the same name; name some")
    return [(node, pairs[node]) for node in first.nodes if node in pairs]


def _place(graph: Graph, node: Node) -> list[str]:
    """The names of a node's operands or, if it has none, of its users."""
    return [graph.name_of(each) for each in node.inputs or graph.derived(users_of)[node]]


@np.errstate(all="ignore")
def _gaps(a: Array, b: Array, rtol: float, atol: float | None) -> Array:
    """How far apart the elements are: 0 if within the tolerance, and inf if that cannot be measured."""
    kinds = {a.dtype.kind, b.dtype.kind}
    if "f" not in kinds or "U" in kinds:
        return np.asarray(a != b)
    a, b = a.astype(np.float64), b.astype(np.float64)
    if atol is None:
        magnitudes = np.abs(b[np.isfinite(b)])
        atol = rtol * np.sum(magnitudes / magnitudes.size) + min(rtol, _NOISE)
    gaps = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where(np.isclose(a, b, rtol, atol, equal_nan=True), 0, gaps)


def _told_apart(a: Any, b: Any) -> str:
    digits = next((digits for digits in range(4, 17) if number(a, digits) != number(b, digits)), 17)
    return f"{number(a, digits)} against {number(b, digits)}"
