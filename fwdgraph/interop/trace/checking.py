"""Comparing a trace with its function, which is called again on plain arrays."""

import contextlib
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.eager.executor import Values, still_to_compute, value_of
from fwdgraph.errors import ShapeError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.trace.arguments import Arguments, results_of
from fwdgraph.interop.trace.tracer import Call, mapped
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import with_bodies
from fwdgraph.ir.provenance import Origin
from fwdgraph.ir.requirements import requirements_of
from fwdgraph.ir.shapes import show

Examples = Mapping[str, Any]

_REPEATS = 8


class Parting(NamedTuple):
    """Where a graph and its function part, and what each gives there."""

    origin: Origin | None
    message: str


def resized(examples: Examples, lengths: Sequence[int]) -> Examples:
    """The examples with a few rows in place of each of these `lengths`."""

    def other(example: Any) -> Any:
        if not example.ndim or not len(example) or len(example) not in lengths:
            return example
        rows = 5 + 2 * lengths.index(len(example))
        picked = example.take(np.arange(rows + (rows == len(example))) % len(example), axis=0)
        return picked.reset_index(drop=True) if hasattr(picked, "iloc") else picked

    return {name: other(example) for name, example in examples.items()}


class Check:
    """A traced graph's values for some examples, to be compared with what NumPy and pandas give."""

    def __init__(self, graph: Graph, calls: Sequence[Call], examples: Examples) -> None:
        self._graph, self._calls, self._examples = graph, calls, examples
        self._is_exact = True  # no call has differed even by rounding
        arrays, self._sizes, _ = graph.signature.bind((), examples, copy=False)
        self._values: Values = dict(zip(graph.inputs, arrays))

    def fits(self) -> bool:
        """Whether the examples have sizes that the graph takes."""
        try:
            for requirement in requirements_of(with_bodies(self._graph.nodes)):
                requirement.check(self._sizes)
        except ShapeError:
            return False
        return True

    @np.errstate(all="ignore")
    def _value(self, node: Node) -> Array:
        if node not in self._values:
            for each in still_to_compute([node], self._values):
                self._values[each] = value_of(each, self._values, self._sizes)
        return np.asarray(self._values[node])

    def differing_call(self) -> Parting | None:
        """Make each call again on the graph's own values, as DataFrames where the function has those."""
        tables = {
            x: self._examples[x.name] for x in self._graph.inputs if hasattr(self._examples[x.name], "iloc")
        }

        def plain(value: Any) -> Any:
            return tables.get(value, self._value(value)) if isinstance(value, Node) else value

        for function, args, options, result, origin in self._calls:
            operands = [each for each in args if isinstance(each, Node)]
            own = _attempted(lambda: function(*mapped(plain, args), **mapped(plain, options)))  # noqa: B023
            if (
                own is None or isinstance(own, Node) or not isinstance(result, Node)
            ):  # ours, or on a free size
                continue
            if hasattr(own, "iloc"):
                tables[result] = own
            found, expected = self._value(result), np.asarray(own)
            if _difference(found, expected, 0):
                self._is_exact = False
                if difference := _difference(
                    found, expected, _rounding(expected, list(map(self._value, operands)))
                ):
                    pandas = ", since pandas has rules of its own" if tables.keys() & set(operands) else ""
                    return Parting(origin, difference + pandas)
        return None

    def differing_result(self, arguments: Arguments) -> Parting | None:
        """After `differing_call`: with every call right, the function may still have taken another way."""
        expected = _attempted(lambda: _plain_results(arguments, self._examples))
        if expected is None:
            return None
        fed = list(map(self._value, self._graph.inputs))
        # What a long float32 sum or a formula has rounded differently may have grown since.
        slack = 0 if self._is_exact else 1e-2 * max(map(_magnitude, [*fed, *expected]))
        found = _attempted(lambda: list(map(self._value, self._graph.outputs)))
        if found is None or (difference := _first_difference(found, expected, slack)) is None:
            return None
        repeats = [self._examples] * _REPEATS if self._is_exact else _nudged(self._examples)
        for examples in repeats:  # a function that is random, or on the edge of a step, proves nothing
            again = _attempted(partial(_plain_results, arguments, examples))
            if again is None or _first_difference(again, expected, slack):
                return None
        code = getattr(arguments.function, "__code__", None)
        origin = None if code is None else Origin(code.co_filename, code.co_firstlineno)
        return Parting(
            origin, f"{difference}; the function may test the type of an argument, or catch an error"
        )


def _attempted(action: Callable[[], Any]) -> Any:
    """None for what works only on nodes, as fg.grad does, or only on other values."""
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return action()


def _plain_results(arguments: Arguments, examples: Examples) -> list[Array]:
    results = results_of(arguments.call_on_arrays(examples))
    return [Graph(x).forward().output if isinstance(x, Node) else np.asarray(x) for x in results]


def _nudged(examples: Examples) -> list[Examples]:
    random = np.random.default_rng(0)

    def nudged(example: Any) -> Any:
        dtype = np.asarray(example).dtype
        if dtype.kind != "f":
            return example
        return example * (1 + 8 * np.finfo(dtype).eps * random.uniform(-1, 1, example.shape)).astype(dtype)

    return [{name: nudged(example) for name, example in examples.items()} for _ in range(_REPEATS)]


def _magnitude(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)].astype(float)).max(initial=0))


def _rounding(result: Array, operands: Sequence[Array]) -> float:
    """A generous bound on the rounding error of one call."""
    if result.dtype.kind != "f":
        return 0
    terms = max((each.size for each in operands), default=1)
    scale = max(_magnitude(result), math.prod(max(1, _magnitude(each)) for each in operands))
    return 16 * float(np.finfo(result.dtype).eps) * terms * scale


def _first_difference(found: Sequence[Array], expected: Sequence[Array], slack: float) -> str | None:
    if len(found) != len(expected):
        return f"the graph has {len(found)} results where the function has {len(expected)}"
    return next(filter(None, (_difference(*pair, slack, rtol=1e-5) for pair in zip(found, expected))), None)


@np.errstate(all="ignore")
def _difference(ours: Array, own: Array, atol: float, rtol: float = 0) -> str | None:
    if ours.squeeze().shape != own.squeeze().shape:  # squeeze() drops a batch of 1 only from an array
        return f"the graph gives shape {show(ours.shape)} where the function gives {show(own.shape)}"
    ours, own = ours.ravel(), own.ravel()
    agree = ours == own
    if "f" in (ours.dtype.kind, own.dtype.kind) and not agree.all():
        agree = np.isclose(ours.astype(float), own.astype(float), rtol, atol, equal_nan=True)
    wrong = np.flatnonzero(~agree)
    return (
        f"the graph gives {ours[wrong[0]]} where the function gives {own[wrong[0]]}" if wrong.size else None
    )
