"""The only upward links: operators on nodes, and the methods that call into later layers."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from fwdgraph.backward import Gradients, backward
from fwdgraph.graph import Graph
from fwdgraph.node import Node
from fwdgraph.ops import core, elementwise, indexing, movement
from fwdgraph.run import Run, forward


def _on_first_use(module: str, function: str) -> Callable[..., Any]:
    """A method whose module is imported when it is called, which keeps `import fwdgraph` quick."""

    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        return getattr(importlib.import_module(f"fwdgraph.{module}"), function)(self, *args, **options)

    method.__doc__ = f"See `fwdgraph.{module}.{function}`."
    return method


def _swapped(op: Callable[..., Node]) -> Callable[[Node, Any], Node]:
    return lambda node, other: op(other, node)


_ARITHMETIC = {
    "add": elementwise.add,
    "sub": elementwise.subtract,
    "mul": elementwise.multiply,
    "truediv": elementwise.divide,
    "pow": elementwise.power,
    "matmul": core.matmul,
}

_METHODS: dict[type, dict[str, Any]] = {
    Node: {
        **{f"__{name}__": op for name, op in _ARITHMETIC.items()},
        **{f"__r{name}__": _swapped(op) for name, op in _ARITHMETIC.items()},
        "__lt__": elementwise.less,
        "__le__": elementwise.less_equal,
        "__gt__": elementwise.greater,
        "__ge__": elementwise.greater_equal,
        "__neg__": elementwise.negative,
        "__abs__": elementwise.abs,
        "__getitem__": indexing.index,
        "T": property(movement.transpose),
        "__array_ufunc__": None,
        "_repr_mimebundle_": _on_first_use("draw", "mimebundle"),
    },
    Graph: {
        "forward": forward,
        "compile": _on_first_use("compiler", "compile"),
        "to_dot": _on_first_use("draw", "to_dot"),
        "render": _on_first_use("draw", "render"),
        "_repr_mimebundle_": _on_first_use("draw", "mimebundle"),
        "profile": _on_first_use("inspect.profile", "profile"),
        "summary": _on_first_use("inspect.summary", "graph_summary"),
        "save": _on_first_use("interop.files", "save"),
    },
    Run: {
        "backward": backward,
        "to_dot": _on_first_use("draw", "to_dot"),
        "render": _on_first_use("draw", "render"),
        "_repr_mimebundle_": _on_first_use("draw", "mimebundle"),
        "explain": _on_first_use("inspect.explain", "explain"),
        "summary": _on_first_use("inspect.summary", "run_summary"),
        "first_nonfinite": _on_first_use("inspect.nonfinite", "first_nonfinite"),
    },
    Gradients: {
        "to_dot": _on_first_use("draw", "to_dot"),
        "render": _on_first_use("draw", "render"),
        "_repr_mimebundle_": _on_first_use("draw", "mimebundle"),
        "explain": _on_first_use("inspect.explain", "explain"),
        "first_nonfinite": _on_first_use("inspect.nonfinite", "first_nonfinite"),
    },
}


def attach_methods() -> None:
    for owner, methods in _METHODS.items():
        for name, method in methods.items():
            setattr(owner, name, method)
