"""Neural networks as graphs of operations: run, inspect, draw, differentiate and compile them."""

from fwdgraph import wiring as _wiring
from fwdgraph.autodiff import grad
from fwdgraph.backward import Gradients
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
from fwdgraph.gradient_check import check_gradients
from fwdgraph.graph import Graph
from fwdgraph.jacobian import jacobian
from fwdgraph.mlp import mlp
from fwdgraph.node import Node
from fwdgraph.ops.activations import elu, gelu, identity, leaky_relu, log_softmax, relu, silu, softplus
from fwdgraph.ops.core import add_bias, matmul, sigmoid, softmax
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
    power,
    rint,
    sin,
    sqrt,
    stop_gradient,
    subtract,
    tanh,
    where,
)
from fwdgraph.ops.indexing import take
from fwdgraph.ops.labels import label
from fwdgraph.ops.leaves import constant, input, parameter
from fwdgraph.ops.losses import binary_cross_entropy, cross_entropy, mse
from fwdgraph.ops.movement import broadcast_to, concatenate, reshape, transpose
from fwdgraph.ops.reductions import argmax, max, mean, min, sum
from fwdgraph.provenance import scope
from fwdgraph.run import Run

__all__ = [
    "CompileError",
    "DTypeError",
    "FeedError",
    "FwdGraphError",
    "GradientError",
    "Gradients",
    "Graph",
    "GraphError",
    "ModelError",
    "Node",
    "NonFiniteError",
    "OutOfRangeError",
    "Run",
    "ShapeError",
    "UnknownNodeError",
    "abs",
    "add",
    "add_bias",
    "argmax",
    "binary_cross_entropy",
    "broadcast_to",
    "cast",
    "check_gradients",
    "clip",
    "concatenate",
    "constant",
    "cos",
    "cross_entropy",
    "define_op",
    "divide",
    "elu",
    "equal",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "gelu",
    "grad",
    "greater",
    "greater_equal",
    "identity",
    "input",
    "jacobian",
    "label",
    "leaky_relu",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log_softmax",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mlp",
    "mse",
    "multiply",
    "negative",
    "parameter",
    "power",
    "relu",
    "reshape",
    "rint",
    "scope",
    "sigmoid",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "stop_gradient",
    "subtract",
    "sum",
    "take",
    "tanh",
    "transpose",
    "where",
]

__version__ = "0.1.0"

_wiring.attach_methods()

_LATER = {
    **dict.fromkeys(
        ["layer_norm", "batch_norm", "conv2d", "max_pool2d", "avg_pool2d", "attention", "gru", "lstm"],
        "ops.layers",
    ),
    **dict.fromkeys(["Trainer", "SGD", "Adam", "AdamW", "History"], "train"),
    "trace": "interop.trace",
    "load": "interop.files",
    "from_onnx": "interop.onnx",
    "from_sklearn": "interop.sklearn",
    "from_torch": "interop.torch",
    "compare": "inspect.compare",
}


def __getattr__(name: str) -> object:
    if name not in _LATER:
        raise AttributeError(name)
    return getattr(__import__(f"fwdgraph.{_LATER[name]}", fromlist=[name]), name)
