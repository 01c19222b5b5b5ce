"""The NumPy executor: visit the nodes in topological order, and compute each one once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping
from functools import partial
from typing import Any

import numpy as np

from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Kind, Node
from fwdgraph.ir.order import ordered
from fwdgraph.ir.sizes import free_names, resolve

Values = dict[Node, Any]
Sizes = Mapping[str, int]
Step = Callable[[Values, Sizes], Array]  # computes one node from the values so far


class Schedule:
    """The steps that compute the `wanted` nodes from the `known` ones, worked out once for many runs."""

    def __init__(self, wanted: Collection[Node], known: Container[Node]) -> None:
        order = ordered(wanted, lambda node: () if node in known else node.sources)
        order = [node for node in order if node not in known]
        self.fixed = {node: node.attrs["value"] for node in order if _holds_value(node)}
        computed = [node for node in order if node not in self.fixed]

        temporary = set(computed).difference(wanted)
        last_user = {operand: node for node in computed for operand in node.sources}
        views = [node for node in computed if node.body is not None or node.kind is Kind.MOVEMENT]
        shared = {*views, *(operand for node in views for operand in node.sources)}
        self.steps: list[tuple[Node, Step, list[Node]]] = []
        for node in computed:
            spent = [x for x in dict.fromkeys(node.sources) if x in temporary and last_user[x] is node]
            self.steps.append((node, _step(node, [x for x in spent if x not in shared]), spent))

    @np.errstate(all="ignore")  # infinities and NaN are values here, as they are in compiled code
    def run(self, known: Values, sizes: Sizes, values: Values | None = None) -> Values:
        """The known values and the wanted ones. They are gathered in `values`, if that is given."""
        values = {} if values is None else values
        values |= self.fixed
        values |= known
        for node, step, spent in self.steps:
            values[node] = step(values, sizes)
            for operand in spent:
                del values[operand]
        return values

    def first_missing(self, values: Values) -> Node:
        """The node at which a run stopped that left these values."""
        done = max((at for at, (node, _, _) in enumerate(self.steps) if node in values), default=-1)
        return self.steps[done + 1][0]


def _holds_value(node: Node) -> bool:
    return node.body is None and "value" in node.attrs


def _step(node: Node, spare: list[Node]) -> Step:
    """How to compute `node`. Nothing else needs the memory of the `spare` operands."""
    compute, attrs, inputs = node.operation.compute, node.attrs, node.inputs
    if node.body is not None or compute is None:
        (body,) = node.sources
        return lambda values, sizes: values[body]
    if isinstance(compute, np.ufunc):
        return _ufunc_step(compute, inputs, next((x for x in spare if _can_hold(x, node)), None))
    if free_names([*attrs.get("shape", ()), attrs.get("start", 0)]):
        return lambda values, sizes: compute(*[values[x] for x in inputs], **_resolved(attrs, sizes))
    with_attrs = partial(compute, **attrs)
    return lambda values, sizes: with_attrs(*map(values.__getitem__, inputs))


def _ufunc_step(ufunc: np.ufunc, inputs: tuple[Node, ...], out: Node | None) -> Step:
    """Most steps are of this kind. With the operands spelled out, a small one takes half the time."""
    a, b = inputs[0], inputs[-1]
    if out is not None:
        return lambda values, sizes: ufunc(*map(values.__getitem__, inputs), out=values[out])
    if len(inputs) == 1:
        return lambda values, sizes: ufunc(values[a])
    return lambda values, sizes: ufunc(values[a], values[b])


def _can_hold(operand: Node, node: Node) -> bool:
    alike = (operand.shape, operand.dtype) == (node.shape, node.dtype)
    may_be_one_number = node.shape[-1:] in ((), (1,))  # NumPy is slower in place on those
    return node.kind is Kind.ELEMENTWISE and alike and not may_be_one_number


def _resolved(attrs: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
    resolved = {**attrs, "shape": tuple(resolve(size, sizes) for size in attrs["shape"])}
    if "start" in attrs:
        resolved["start"] = resolve(attrs["start"], sizes)
    return resolved
