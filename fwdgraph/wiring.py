"""The only upward links: operators on nodes, and the methods that call into later layers."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from fwdgraph.eager.backward import Gradients, backward
from fwdgraph.eager.run import Run, forward
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.node import Node
from fwdgraph.ops import indexing
from fwdgraph.ops.define import traceable
from fwdgraph.ops.ndarray import dispatch


def _on_first_use(module: str, function: str) -> Callable[..., Any]:
    """A method whose module is imported when it is called, which keeps `import fwdgraph` quick."""

    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        return getattr(importlib.import_module(f"fwdgraph.{module}"), function)(self, *args, **options)

    method.__doc__ = f"See `fwdgraph.{module}.{function}`."
    return method


# Each operator, and the NumPy ufunc that it stands for.
_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
_COMPARISONS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
_ARRAY_METHODS = """sum mean var std max min argmax argmin any all dot clip round astype copy
    ravel squeeze swapaxes take repeat"""

_DRAWING = {
    "to_dot": _on_first_use("draw", "to_dot"),
    "render": _on_first_use("draw", "render"),
    "_repr_mimebundle_": _on_first_use("draw", "mimebundle"),
}
_ON_A_PASS = {
    "explain": _on_first_use("inspect.explain", "explain"),
    "first_nonfinite": _on_first_use("inspect.nonfinite", "first_nonfinite"),
}
_METHODS: dict[type, dict[str, Any]] = {
    Node: {
        **{f"__{name}__": dispatch.operator(f) for name, f in (_ARITHMETIC | _COMPARISONS | _UNARY).items()},
        **{f"__r{name}__": dispatch.operator(f, swapped=True) for name, f in _ARITHMETIC.items()},
        **{name: dispatch.method(getattr(np, name)) for name in _ARRAY_METHODS.split()},
        "__eq__": dispatch.equality("equal"),  # the hash stays that of the node's identity
        "__ne__": dispatch.equality("not_equal"),
        "__getitem__": traceable(indexing.index),
        "__setitem__": dispatch.refuse_writing,
        "__len__": dispatch.length,
        "__array_ufunc__": dispatch.array_ufunc,
        "__array_function__": dispatch.array_function,
        "reshape": dispatch.reshape,
        "transpose": dispatch.transpose,
        "flatten": dispatch.flatten,
        "T": property(dispatch.transpose),
        "mT": property(dispatch.method(np.matrix_transpose)),
        "size": property(dispatch.method(np.size)),
        "_repr_mimebundle_": _on_first_use("draw", "mimebundle"),
    },
    Graph: {
        "forward": forward,
        "compile": _on_first_use("compiler", "compile"),
        "compile_report": _on_first_use("compiler.report", "compile_report"),
        "export_c": _on_first_use("compiler.export_c", "export_c"),
        **_DRAWING,
        "profile": _on_first_use("inspect.profile", "profile"),
        "summary": _on_first_use("inspect.summary", "graph_summary"),
        "save": _on_first_use("interop.files", "save"),
    },
    Run: {
        "backward": backward,
        **_DRAWING,
        **_ON_A_PASS,
        "summary": _on_first_use("inspect.summary", "run_summary"),
    },
    Gradients: {
        **_DRAWING,
        **_ON_A_PASS,
    },
}


def attach_methods() -> None:
    for owner, methods in _METHODS.items():
        for name, method in methods.items():
            setattr(owner, name, method)
