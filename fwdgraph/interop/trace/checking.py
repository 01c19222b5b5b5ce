"""Comparing a trace with its function, which is called again on plain arrays."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.eager.executor import Values
from fwdgraph.eager.prepared import PreparedPass
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.trace.arguments import Arguments, results_of
from fwdgraph.interop.trace.tracer import Call, mapped
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.provenance import Origin
from fwdgraph.ir.sizes import show

Examples = Mapping[str, Any]

_REPEATS = 8


class Parting(NamedTuple):
    """Where a graph and its function part, and what each gives there."""

    origin: Origin | None
    message: str


def resized(examples: Examples, lengths: Sequence[int]) -> Examples:
    """The examples with another number of rows in place of each of these `lengths`."""

    def other(example: Any) -> Any:
        if not example.ndim or not len(example) or len(example) not in lengths:
            return example
        rows = 5 + 2 * lengths.index(len(example))
        picked = example.take(np.arange(rows + (rows == len(example))) % len(example), axis=0)
        return picked.reset_index(drop=True) if hasattr(picked, "iloc") else picked

    return {name: other(example) for name, example in examples.items()}


def first_parting(
    graph: Graph, arguments: Arguments, calls: Sequence[Call], examples: Examples
) -> Parting | None:
    """None if the two agree on these examples, or if the function has no steady result to compare with."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        expected = _plain_results(arguments, examples)
        if expected is None:
            return None
        arrays, sizes, _ = graph.signature.bind((), examples, copy=False)
        known = dict(zip(graph.inputs, arrays))
        values = PreparedPass(graph.outputs, known).run(known, sizes)
        found = [values[node] for node in graph.outputs]
        if (difference := _first_difference(found, expected)) is None:
            return None
        tables = {node: examples[node.name] for node in graph.inputs if hasattr(examples[node.name], "iloc")}
        if parting := _differing_call(calls, known, sizes, tables):
            return parting
        # Every step is right. So either rounding or chance made the difference, or the code took another way.
        repeats = (_plain_results(arguments, each) for each in _nudged(examples))
        if any(again is None or _first_difference(again, expected) for again in repeats):
            return None
    code = getattr(arguments.function, "__code__", None)
    origin = None if code is None else Origin(code.co_filename, code.co_firstlineno)
    return Parting(origin, f"{difference}; the function may test the type of an argument, or catch an error")


def _plain_results(arguments: Arguments, examples: Examples) -> list[Array] | None:
    try:
        results = results_of(arguments.call_on_arrays(examples))
        return [Graph(x).forward().output if isinstance(x, Node) else np.asarray(x) for x in results]
    except Exception:  # it works only on nodes, as fg.grad does, or only on other values
        return None


def _nudged(examples: Examples) -> Iterator[Examples]:
    random = np.random.default_rng(0)

    def nudged(example: Any) -> Any:
        dtype = np.asarray(example).dtype
        if dtype.kind != "f":
            return example
        return example * (1 + 8 * np.finfo(dtype).eps * random.uniform(-1, 1, example.shape)).astype(dtype)

    return ({name: nudged(example) for name, example in examples.items()} for _ in range(_REPEATS))


def _differing_call(
    calls: Sequence[Call], known: Values, sizes: Mapping[str, int], tables: dict[Node, Any]
) -> Parting | None:
    """Make each call again on the graph's own values, as DataFrames where the function has those."""
    nodes: list[Any] = []
    mapped(nodes.append, [(call.args, call.options, call.result) for call in calls])
    values = PreparedPass([node for node in nodes if isinstance(node, Node)], known).run(known, sizes)

    def plain(value: Any) -> Any:
        return tables.get(value, values[value]) if isinstance(value, Node) else value

    for function, args, options, result, origin in calls:
        with contextlib.suppress(Exception):  # one of fwdgraph's own ops, or a call on a free size
            own = function(*mapped(plain, args), **mapped(plain, options))
            if hasattr(own, "iloc"):
                tables[result] = own
            if difference := _first_difference([values[result]], [np.asarray(own)]):
                pandas = ", since pandas has rules of its own" if tables.keys() & _nodes_in(args) else ""
                return Parting(origin, difference + pandas)
    return None


def _nodes_in(args: Sequence[Any]) -> set[Node]:
    return {each for each in args if isinstance(each, Node)}


def _first_difference(found: Sequence[Any], expected: Sequence[Array]) -> str | None:
    if len(found) != len(expected):
        return f"the graph has {len(found)} results where the function has {len(expected)}"
    for ours, own in zip(map(np.asarray, found), expected):
        if ours.squeeze().shape != own.squeeze().shape:  # squeeze() drops a batch of 1 only from an array
            return f"the graph gives shape {show(ours.shape)} where the function gives {show(own.shape)}"
        ours, own = ours.ravel(), own.ravel()
        if (wrong := np.flatnonzero(~_are_close(ours, own))).size:
            return f"the graph gives {ours[wrong[0]]} where the function gives {own[wrong[0]]}"
    return None


def _are_close(ours: Array, own: Array) -> Array:
    if "f" not in (ours.dtype.kind, own.dtype.kind):
        return np.asarray(ours == own)
    ours, own = ours.astype(float), own.astype(float)
    tolerance = 1e-4 * np.abs(own[np.isfinite(own)]).max(initial=0)
    return np.isclose(ours, own, 0, tolerance, equal_nan=True)
