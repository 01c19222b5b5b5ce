"""The NumPy executor: visit the nodes in topological order, and compute each one once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.arrays import Array
from fwdgraph.node import Node
from fwdgraph.order import ordered
from fwdgraph.shapes import free_names, resolve

Values = dict[Node, Any]
Sizes = Mapping[str, int]


class Step(NamedTuple):
    node: Node
    compute: Callable[..., Array]
    operands: tuple[Node, ...]
    needs_sizes: bool
    spent: tuple[Node, ...]  # values that nothing needs after this step


class Schedule:
    """The steps that compute the `wanted` nodes from the `known` ones, worked out once for many runs."""

    def __init__(self, wanted: Collection[Node], known: Container[Node]) -> None:
        order = ordered(wanted, lambda node: () if node in known else node.sources)
        order = [node for node in order if node not in known]
        self.fixed = {node: node.attrs["value"] for node in order if _holds_value(node)}
        computed = [node for node in order if node not in self.fixed]
        last_user = {operand: node for node in computed for operand in node.sources}
        temporary = set(computed).difference(wanted)
        self.steps = [
            _step(node, {x for x in node.sources if x in temporary and last_user[x] is node})
            for node in computed
        ]

    @np.errstate(all="ignore")  # infinities and NaN are values here, as they are in compiled code
    def run(self, known: Values, sizes: Sizes, values: Values | None = None) -> Values:
        """The known values and the wanted ones. They are gathered in `values`, if that is given."""
        values = {} if values is None else values
        values.update(self.fixed)
        values.update(known)
        fetch = values.__getitem__
        for node, compute, operands, needs_sizes, spent in self.steps:
            if needs_sizes:
                values[node] = compute(sizes, *map(fetch, operands))
            else:
                values[node] = compute(*map(fetch, operands))
            for operand in spent:
                del values[operand]
        return values


def _holds_value(node: Node) -> bool:
    return node.body is None and "value" in node.attrs


def _step(node: Node, spent: set[Node]) -> Step:
    compute, attrs = node.operation.compute, node.attrs
    if node.body is not None or compute is None:
        return Step(node, lambda value: value, node.sources, False, tuple(spent))
    if free_names([*attrs.get("shape", ()), attrs.get("start", 0)]):
        return Step(node, partial(_compute_sized, compute, attrs), node.inputs, True, tuple(spent))
    return Step(node, partial(compute, **attrs) if attrs else compute, node.inputs, False, tuple(spent))


def _compute_sized(
    compute: Callable[..., Array], attrs: Mapping[str, Any], sizes: Sizes, *arrays: Any
) -> Array:
    resolved = {**attrs, "shape": tuple(resolve(size, sizes) for size in attrs["shape"])}
    if "start" in attrs:
        resolved["start"] = resolve(attrs["start"], sizes)
    return compute(*arrays, **resolved)
