"""Ready-made multi-layer perceptrons."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fwdgraph.errors import GraphError
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import as_dtype
from fwdgraph.ops import activations, core, elementwise, leaves
from fwdgraph.ops.define import Builder

_RECTIFIERS = ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus")
_ACTIVATIONS: dict[str | None, Builder] = {
    "sigmoid": core.sigmoid,
    "tanh": elementwise.tanh,
    "softmax": core.softmax,
    "log_softmax": activations.log_softmax,
    "linear": activations.identity,
    "identity": activations.identity,
    None: activations.identity,
    **{name: getattr(activations, name) for name in _RECTIFIERS},
}


def mlp(
    sizes: Sequence[int],
    activation: str = "sigmoid",
    output: str | None = "softmax",
    seed: int | None = 0,
    dtype: Any = "float32",
) -> Graph:
    """A network of dense layers with random weights and zero biases.

    The input is "x". Layer n has parameters "Wn" and "bn", weighted sums "An" and activations "Zn".
    Weights are normal, with He's variance in a network of rectifiers and Xavier's in any other.
    """
    widths = list(sizes) if np.iterable(sizes) else []
    if len(widths) < 2 or not all(isinstance(n, int | np.integer) and n > 0 for n in widths):
        raise GraphError(f"mlp: sizes must be two or more positive ints, got {sizes!r}")
    for choice in (activation, output):
        if choice not in list(_ACTIVATIONS):
            raise GraphError(
                f"mlp: unknown activation {choice!r}; choose from {list(filter(None, _ACTIVATIONS))}"
            )
    if as_dtype(dtype).kind != "f":
        raise GraphError(f"mlp: dtype must be float32 or float64, got {dtype}")
    random = np.random.default_rng(seed)
    z = leaves.input("x", ("batch", widths[0]), dtype)
    for layer, (fan_in, fan_out) in enumerate(pairwise(map(int, widths)), start=1):
        variance = 2 / fan_in if activation in _RECTIFIERS else 2 / (fan_in + fan_out)
        weights = random.normal(0, math.sqrt(variance), (fan_in, fan_out)).astype(dtype)
        W = leaves.parameter(weights, name=f"W{layer}")
        b = leaves.parameter(np.zeros(fan_out, dtype), name=f"b{layer}")
        a = core.add_bias(core.matmul(z, W), b, name=f"A{layer}")
        z = _ACTIVATIONS[output if layer == len(widths) - 1 else activation](a, name=f"Z{layer}")
    return Graph(z)
