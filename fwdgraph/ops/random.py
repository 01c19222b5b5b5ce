"""Random draws, as nodes. Each is fresh in every run, call, training step and step of a loop.

    action = mean + std * fg.random.normal(mean.shape)

A draw is a pure function of the run's seed and of each element's position, made of integer ops. So with
`seed=`, both engines give the same numbers, and a row gets the same ones whatever rows come after it.
"""

import math
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError
from fwdgraph.ir.arrays import FLOAT32, INT64, DType, as_dtype
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, as_shape
from fwdgraph.ops import reductions
from fwdgraph.ops.define import Operand, define_op, no_gradient
from fwdgraph.ops.draw_keys import GOLDEN, UINT64, hashed, new_key
from fwdgraph.ops.elementwise import cast, cos, log, sqrt, to_float
from fwdgraph.ops.gathering import positions

__all__ = ["categorical", "normal", "uniform"]


def uniform(shape: Any, dtype: Any = "float32", *, name: str | None = None) -> Node:
    """Numbers spread evenly from 0 up to, but not including, 1. The shape may have free sizes."""
    return _UNIFORM(new_key(), shape=as_shape(shape), dtype=_float(dtype), name=name)


def normal(shape: Any, dtype: Any = "float32", *, name: str | None = None) -> Node:
    """Numbers with the standard normal distribution. The shape may have free sizes."""
    return _NORMAL(new_key(), shape=as_shape(shape), dtype=_float(dtype), name=name)


def categorical(logits: Operand, axis: int = -1, *, name: str | None = None) -> Node:
    """An index along `axis`, as int64, with the probabilities `softmax(logits)`."""
    return _CATEGORICAL(logits, new_key(), axis=axis, name=name)


def _float(dtype: Any) -> DType:
    if as_dtype(dtype).kind != "f":
        raise DTypeError(f"a draw is float32 or float64, got {as_dtype(dtype)}; convert it with fg.cast")
    return as_dtype(dtype)


def _uniform(key: Node, shape: Shape, dtype: DType) -> Node:
    counter = hashed(key)
    for axis in range(-len(shape), 0):  # the steps do not depend on the sizes, so neither do the draws
        counter = counter + cast(positions(shape, axis), UINT64) * pow(GOLDEN, -1 - axis, 2**64)
    digits = np.finfo(dtype).nmant + 1
    top = cast(hashed(counter) // 2 ** (64 - digits), np.int32 if dtype == FLOAT32 else INT64)
    return cast(top, dtype) * 2.0**-digits


def _normal(key: Node, shape: Shape, dtype: DType) -> Node:
    """Box and Muller's method: a random distance, in a random direction."""
    distance = sqrt(-2 * log(1 - _uniform(key, shape, dtype)))
    return distance * cos(2 * math.pi * _uniform(hashed(key), shape, dtype))


def _categorical(logits: Node, key: Node, axis: int) -> Node:
    """The largest logit after Gumbel's noise is added, which is kept finite, as -inf must never win."""
    logits = to_float(logits)
    evenly = _uniform(key, logits.shape, logits.dtype) + np.finfo(logits.dtype).tiny
    noisy = logits - reductions.max(logits, axis, keepdims=True) - log(-log(evenly))
    return reductions.argmax(noisy, axis)


# A file holds these with their bodies, so that its draws stay the same in every release.
_UNIFORM = define_op("random_uniform", _uniform, no_gradient)
_NORMAL = define_op("random_normal", _normal, no_gradient)
_CATEGORICAL = define_op("random_categorical", _categorical, no_gradient)
