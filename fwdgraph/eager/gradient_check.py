"""Checking gradients against finite differences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fwdgraph.autodiff.reverse import backpropagate
from fwdgraph.eager.executor import Values
from fwdgraph.eager.prepared import PreparedPass
from fwdgraph.errors import GradientError
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import FLOAT64, Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import resolve
from fwdgraph.ir.subgraph import copies
from fwdgraph.ops.leaves import CONSTANT, PARAMETER, stand_in

_STEP = 1e-6
_ELEMENTS_CHECKED = 32


@np.errstate(all="ignore")
def check_gradients(
    graph: Graph, /, *feeds: Any, rtol: float = 1e-4, atol: float = 1e-7, **named: Any
) -> None:
    """Raise GradientError unless the gradient at each float input and parameter matches central differences.

    Both sides are computed in float64, for a random weighting of the outputs. Of a large array, 32
    elements are checked one by one, and all of them together along one random direction.
    """
    arrays, sizes, _ = graph.signature.bind(feeds, named, copy=True)
    given = {**graph.signature.by_node(arrays), **graph.weights()}
    graph = graph.template
    outputs = [node for node in dict.fromkeys(graph.outputs) if node.dtype.kind == "f"]
    targets = [node for node in given if node.dtype.kind == "f"]
    if not outputs or not targets:
        raise GradientError("check_gradients needs a float output, and a float input or parameter")
    random = np.random.default_rng(0)
    seeds = {output: stand_in(output) for output in outputs}
    for seed in seeds.values():
        given[seed] = random.uniform(0.5, 1.5, [resolve(size, sizes) for size in seed.shape])
    gradients = graph.adopted(backpropagate(seeds, targets))

    wide = _in_float64([*outputs, *gradients, *given])
    known = {wide[node]: value.astype(wide[node].dtype) for node, value in given.items()}
    claimed = PreparedPass([wide[node] for node in gradients], known).run(known, sizes)
    forward = PreparedPass([wide[node] for node in outputs], known)

    def objective(changes: Values) -> Array:
        values = forward.run(known | changes, sizes)
        return np.concatenate([np.ravel(values[wide[node]] * given[seeds[node]]) for node in outputs])

    middle = objective({})
    if not np.isfinite(middle).all():
        raise GradientError("an output is NaN or infinite for these feeds, so it has no finite differences")
    for target, gradient in zip(targets, gradients):
        value = known[wide[target]]
        for place, direction in _directions(value.shape, random):
            step = _step_from(value, direction)
            above, below = (objective({wide[target]: moved}) for moved in (value + step, value - step))
            measured, doubt = _slope(below, middle, above)
            expected = np.sum(claimed[wide[gradient]] * step, where=step != 0) / _STEP
            if not abs(expected - measured) <= atol + doubt + rtol * abs(measured):
                raise GradientError(
                    f"the gradient at {graph.name_of(target)!r} {place} is {expected:.8g}, "
                    f"but finite differences give {measured:.8g}"
                )


def _step_from(value: Array, direction: Array) -> Array:
    """As much of a small step as `value` can hold: less if it is large, and none if it is infinite."""
    return np.where(np.isfinite(value), (value + _STEP * direction) - value, 0)


def _slope(below: Array, middle: Array, above: Array) -> tuple[float, float]:
    """The central difference, and how far rounding or a kink, as relu has at 0, may put it off."""
    moved = (above != middle) | (below != middle)
    below, middle, above = below[moved], middle[moved], above[moved]
    rounding = np.finfo(FLOAT64).eps * np.abs(middle).sum()
    kink = np.abs((above - middle) - (middle - below)).sum() / 2
    return np.sum(above - below) / (2 * _STEP), (rounding + kink) / _STEP


def _directions(shape: tuple[int, ...], random: np.random.Generator) -> Iterator[tuple[str, Array]]:
    size = int(np.prod(shape))
    for position in sorted(random.permutation(size)[:_ELEMENTS_CHECKED]):
        unit = np.zeros(shape)
        unit.flat[position] = 1
        yield str([int(index) for index in np.unravel_index(position, shape)]), unit
    if size > _ELEMENTS_CHECKED:
        yield "along a random direction", random.standard_normal(shape) / np.sqrt(size)


def _in_float64(nodes: Sequence[Node]) -> dict[Node, Node]:
    """A copy of each node in which float32 is replaced by float64 throughout."""

    def widened(node: Node, attrs: dict[str, Any], **operands: Any) -> Node:
        dtype = FLOAT64 if node.dtype.kind == "f" else node.dtype
        if node.is_a(CONSTANT, PARAMETER):
            attrs["value"] = attrs["value"].astype(dtype)
        if "dtype" in attrs:
            attrs["dtype"] = dtype
        return replace(node, dtype=dtype, attrs=attrs, **operands)

    return copies(nodes, {}, widened)
