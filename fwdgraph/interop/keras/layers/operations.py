"""The plain ops that Keras records for `x + y`, `x[:, 0]`, `keras.ops.mean(x)` and the like.

Most are NumPy's function of the same name, which works on nodes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fwdgraph.interop.keras.description import flattened, number_type
from fwdgraph.interop.keras.layers.activations import ACTIVATIONS
from fwdgraph.interop.keras.rules import Use, rule
from fwdgraph.ir.arrays import FLOAT32, FLOAT64
from fwdgraph.ir.node import Node
from fwdgraph.ops.activations import gelu
from fwdgraph.ops.elementwise import erf, sqrt, stop_gradient, to_dtype

_ELEMENTWISE = """add subtract multiply divide true_divide floor_divide mod power negative absolute abs square
    sqrt exp expm1 log log1p sin cos sign floor ceil maximum minimum less less_equal greater greater_equal
    equal not_equal logical_and logical_or logical_not logical_xor"""
_OTHERS = """where matmul sum mean max min var std any all argmax cumsum expand_dims
    squeeze transpose swapaxes moveaxis flip concatenate stack split repeat tile take"""


def _filled(value: int, x: Node, dtype: Any = None) -> Any:
    return np.full_like(x, value, None if dtype is None else number_type(dtype))


def _reshape(x: Node, newshape: Any) -> Node:
    return x.reshape([-1 if size is None else size for size in newshape])


def _subscript(x: Node, key: Any) -> Node:
    return x[tuple(key) if isinstance(key, list) else key]


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **ACTIVATIONS,
    **{name: getattr(np, name) for name in f"{_ELEMENTWISE} {_OTHERS}".split()},
    "gelu": lambda x, approximate: gelu(x, "tanh" if approximate else "none"),
    "erf": erf,
    "rsqrt": lambda x: 1 / sqrt(x),
    "clip": lambda x, x_min, x_max: np.clip(x, x_min, x_max),
    "cast": lambda x, dtype: to_dtype(x, number_type(dtype)),
    "convert_to_tensor": lambda x, dtype=None, **_: x if dtype is None else to_dtype(x, number_type(dtype)),
    "stop_gradient": stop_gradient,
    "zeros_like": partial(_filled, 0),
    "ones_like": partial(_filled, 1),
    "reshape": _reshape,
    "get_item": _subscript,
    "einsum": lambda *operands, subscripts: np.einsum(subscripts, *operands),
}
# TensorFlow's names, in Keras 2, for some of them and for their arguments.
_IN_TENSORFLOW = {
    **{f"math.{name}": name for name in [*_ELEMENTWISE.split(), "tanh", "sigmoid", "erf", "rsqrt"]},
    **{f"math.reduce_{name}": name for name in ("sum", "mean", "max", "min")},
    **{f"nn.{name}": name for name in ("relu", "relu6", "silu", "softmax")},
    **{name: name for name in ("cast", "expand_dims", "reshape", "stack", "stop_gradient")},
    "__operators__.add": "add",
    "__operators__.getitem": "get_item",
    "math.truediv": "divide",
    "math.pow": "power",
    "concat": "concatenate",
    "compat.v1.squeeze": "squeeze",
    "compat.v1.transpose": "transpose",
}
_TENSORFLOW_OPTIONS = {"slice_spec": "key", "shape": "newshape", "perm": "axes"}
_MAY_BE_NONE = ("axis", "key", "x_min", "x_max")  # elsewhere, None stands for the default
_OPERANDS = ("x", "y", "x1", "x2", "xs", "indices")


def _operation(name: str, layer: Use, /, *arguments: Any, **named: Any) -> Any:
    layer.read.update(layer.layer.options)
    options = {**({} if layer.is_keras_2 else layer.layer.options), **named}
    if isinstance(options.get("dtype"), dict):  # a policy, which some releases give each op
        del options["dtype"]
    operands = [*arguments, *(options.pop(key) for key in _OPERANDS if key in options)]
    if layer.is_keras_2:
        options = {_TENSORFLOW_OPTIONS.get(key, key): value for key, value in options.items()}
    options = {
        key: tuple(value) if key == "axis" and isinstance(value, list) else value
        for key, value in options.items()
        if key != "name" and (value is not None or (key in _MAY_BE_NONE and not layer.is_keras_2))
    }
    results = flattened(_FUNCTIONS[name](*operands, **options))
    # NumPy makes float64 of integers and of lists of numbers, where Keras makes float32.
    is_wide = options.get("dtype") == "float64" or any(
        x.dtype == FLOAT64 for x in flattened(operands) if isinstance(x, Node)
    )
    return [to_dtype(y, FLOAT32) if y.dtype == FLOAT64 and not is_wide else y for y in results]


for _name in _FUNCTIONS:
    rule(f"ops.{_name.title().replace('_', '')}")(partial(_operation, _name))
for _theirs, _name in _IN_TENSORFLOW.items():
    rule(f"tf.{_theirs}")(partial(_operation, _name))
