"""NumPy's reductions and other functions that compute, with the arguments that ops can honour."""

import math
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError
from fwdgraph.ir.arrays import INT64, as_dtype
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ops import activations, cumulative, elementwise, reductions
from fwdgraph.ops.counts import count
from fwdgraph.ops.elementwise import float_or_double, maximum, to_dtype, where
from fwdgraph.ops.formulas import logical_not, truth
from fwdgraph.ops.movement import reshape
from fwdgraph.ops.ndarray.ufuncs import Function
from fwdgraph.ops.reduction_formulas import argmin, root, vector_norm


def _in_dtype(a: Node, dtype: Any) -> Node:
    return a if dtype is None else to_dtype(a, as_dtype(dtype))


def _sum(a: Node, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    return _in_dtype(reductions.sum(_in_dtype(a, dtype), axis, keepdims), dtype)


def _prod(a: Node, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    axes = tuple(from_end(each, a.ndim) for each in (range(a.ndim) if axis is None else np.atleast_1d(axis)))
    result = cumulative.prod(reductions.widened(_in_dtype(a, dtype)), axes, keepdims)
    return activations.identity(_in_dtype(result, dtype))


def _cumsum(a: Node, axis: int | None = None, dtype: Any = None) -> Node:
    if axis is None:
        a, axis = reshape(a, -1), 0
    return _in_dtype(cumulative.cumsum(_in_dtype(a, dtype), axis), dtype)


def _mean(a: Node, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    return _in_dtype(reductions.mean(_in_dtype(a, dtype), axis, keepdims), dtype)


def _var(a: Node, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
    deviation = _in_dtype(a, dtype) - _mean(a, axis, dtype, keepdims=True)
    variance = reductions.mean(deviation * deviation, axis, keepdims)
    if ddof == 0:
        return variance
    axes = range(a.ndim) if axis is None else np.atleast_1d(axis)
    n = count(*(a.shape[each] for each in axes), dtype=variance.dtype)
    return variance * (n / maximum(n - float(ddof), 0))


def _std(a: Node, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
    return root(_var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _norm(x: Node, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    x = to_dtype(x, float_or_double(x.dtype))
    of_vectors = (x.ndim if axis is None else np.size(axis)) == 1
    if ord is None or ord == (2 if of_vectors else "fro"):
        return vector_norm(x, 2, axis, keepdims)
    if of_vectors and ord in (1, math.inf):
        return vector_norm(x, ord, axis, keepdims)
    raise DTypeError(f"np.linalg.norm with ord={ord!r} is not supported for these axes")


def _reduction(op: Function) -> Function:
    return lambda a, axis=None, *, keepdims=False: op(a, axis, keepdims)


def _any(a: Node, axis: Any, keepdims: bool) -> Node:
    return reductions.sum(truth(a), axis, keepdims) > 0


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Node:
    return elementwise.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _round(a: Node, decimals: int = 0) -> Node:
    if decimals < 0:
        raise DTypeError("np.round with negative decimals is not supported")
    if a.dtype.kind != "f":
        return activations.identity(a)
    return elementwise.rint(a * 10.0**decimals) / 10.0**decimals if decimals else elementwise.rint(a)


def _astype(x: Node, dtype: Any, *, copy: bool = True) -> Node:
    dtype = as_dtype(dtype)
    if x.dtype.kind == "f" and dtype.name in ("int8", "int16", "uint8", "uint16", "uint32"):
        x = to_dtype(x, INT64)  # NumPy wraps around, as from 300.0 to 44 in a uint8, where `cast` saturates
    converted = to_dtype(x, dtype)
    return activations.identity(converted) if copy else converted


FUNCTIONS: dict[Any, Function] = {
    np.sum: _sum,
    np.prod: _prod,
    np.cumsum: _cumsum,
    np.mean: _mean,
    np.var: _var,
    np.std: _std,
    np.linalg.norm: _norm,
    np.max: _reduction(reductions.max),
    np.amax: _reduction(reductions.max),
    np.min: _reduction(reductions.min),
    np.amin: _reduction(reductions.min),
    np.argmax: _reduction(reductions.argmax),
    np.argmin: _reduction(argmin),
    np.any: _reduction(_any),
    np.all: _reduction(lambda a, axis, keepdims: logical_not(_any(logical_not(a), axis, keepdims))),
    np.where: lambda condition, x, y: where(truth(condition), x, y),
    np.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.astype: _astype,
    np.copy: lambda a: activations.identity(a),
}
