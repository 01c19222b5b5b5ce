"""Neural networks as graphs of operations: run, inspect, draw, differentiate and compile them."""

from importlib import import_module
from typing import TYPE_CHECKING

from fwdgraph.autodiff.jacobian import jacobian
from fwdgraph.autodiff.reverse import grad
from fwdgraph.eager.backward import Gradients
from fwdgraph.eager.gradient_check import check_gradients
from fwdgraph.eager.run import Run
from fwdgraph.errors import (
    CompileError,
    DTypeError,
    FeedError,
    FwdGraphError,
    GradientError,
    GraphError,
    ModelError,
    NonFiniteError,
    OutOfRangeError,
    ShapeError,
    UnknownNodeError,
)
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.mlp import mlp
from fwdgraph.ir.node import Node
from fwdgraph.ir.provenance import scope
from fwdgraph.ops import activations, control, core, layers, losses, random, sorting, trigonometry
from fwdgraph.ops.activations import *  # noqa: F403
from fwdgraph.ops.control import *  # noqa: F403
from fwdgraph.ops.core import *  # noqa: F403
from fwdgraph.ops.cumulative import cumsum
from fwdgraph.ops.define import define_op
from fwdgraph.ops.elementwise import (
    abs,
    add,
    cast,
    clip,
    cos,
    divide,
    equal,
    erf,
    erfc,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    less,
    less_equal,
    log,
    log1p,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    power,
    rint,
    sin,
    sqrt,
    stop_gradient,
    subtract,
    tanh,
    where,
)
from fwdgraph.ops.gathering import gather, scatter, scatter_add
from fwdgraph.ops.indexing import take
from fwdgraph.ops.labels import label
from fwdgraph.ops.layers import *  # noqa: F403
from fwdgraph.ops.leaves import constant, input, parameter
from fwdgraph.ops.losses import *  # noqa: F403
from fwdgraph.ops.movement import broadcast_to, reshape, transpose
from fwdgraph.ops.padding import pad
from fwdgraph.ops.ranges import arange
from fwdgraph.ops.reductions import argmax, max, mean, min, sum
from fwdgraph.ops.slices import concatenate
from fwdgraph.ops.sorting import *  # noqa: F403
from fwdgraph.ops.trigonometry import *  # noqa: F403

__version__ = "0.1.0"

# These load on first use, since they bring in LLVM, ONNX or tqdm.
_ON_FIRST_USE = {
    **dict.fromkeys(["Trainer", "SGD", "Adam", "AdamW", "History"], "train"),
    "compare": "inspect.compare",
    "trace": "interop.trace",
    "load": "interop.files",
    "from_keras": "interop.keras",
    "from_onnx": "interop.onnx",
    "from_sklearn": "interop.sklearn",
    "from_torch": "interop.torch",
    "to_numba": "interop.numba",
}

if TYPE_CHECKING:
    from fwdgraph.inspect.compare import compare
    from fwdgraph.interop.files import load
    from fwdgraph.interop.keras import from_keras
    from fwdgraph.interop.numba import to_numba
    from fwdgraph.interop.onnx import from_onnx
    from fwdgraph.interop.sklearn import from_sklearn
    from fwdgraph.interop.torch import from_torch
    from fwdgraph.interop.trace import trace
    from fwdgraph.train import SGD, Adam, AdamW, History, Trainer
else:

    def __getattr__(name):
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'fwdgraph' has no attribute {name!r}")
        return getattr(import_module(f"fwdgraph.{_ON_FIRST_USE[name]}"), name)

    def __dir__():
        return __all__


__all__ = [
    "SGD", "Adam", "AdamW", "CompileError", "DTypeError", "FeedError", "FwdGraphError", "GradientError",
    "Gradients", "Graph", "GraphError", "History", "ModelError", "Node", "NonFiniteError", "OutOfRangeError",
    "Run", "ShapeError", "Trainer", "UnknownNodeError", "abs", "add", "argmax", "broadcast_to", "cast",
    "check_gradients", "clip", "compare", "concatenate", "constant", "cos", "cumsum", "define_op", "divide",
    "equal", "erf", "erfc", "exp", "expm1", "floor", "floor_divide", "from_onnx", "from_sklearn",
    "from_torch", "gather", "grad", "greater", "greater_equal", "input", "jacobian", "label", "less",
    "less_equal", "load", "log", "log1p", "max", "maximum", "mean", "min", "minimum", "mlp", "multiply",
    "negative", "not_equal", "pad", "parameter", "power", "reshape", "rint", "scatter", "scatter_add",
    "scope", "sin", "sqrt", "stop_gradient", "subtract", "sum", "take", "tanh", "to_numba", "trace",
    "transpose", "where",
]  # fmt: skip
__all__ += ["arange"]
__all__ += ["from_keras"]
__all__ += activations.__all__
__all__ += control.__all__
__all__ += core.__all__
__all__ += layers.__all__
__all__ += losses.__all__
__all__ += ["random"]
__all__ += sorting.__all__
__all__ += trigonometry.__all__
