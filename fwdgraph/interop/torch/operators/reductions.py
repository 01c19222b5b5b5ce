"""Reductions and running results."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fwdgraph.interop.torch.table import Call, rule, rules
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ops import reductions
from fwdgraph.ops.cumulative import prod
from fwdgraph.ops.elementwise import maximum, minimum, multiply, where
from fwdgraph.ops.formulas import is_nan
from fwdgraph.ops.gathering import gather, positions
from fwdgraph.ops.layers.pooling import first_max
from fwdgraph.ops.movement import to_shape
from fwdgraph.ops.ndarray.maths import FUNCTIONS
from fwdgraph.ops.ndarray.ufuncs import UFUNCS
from fwdgraph.ops.reduction_formulas import any_norm, argmin, log_sum_exp, opposite
from fwdgraph.ops.reductions import Axes, argmax, lowest
from fwdgraph.ops.running import running, running_sum
from fwdgraph.ops.subscripts import index_along

Reduction = Callable[[Node, Axes, bool], Node]


def _reduce(function: Reduction, x: Node, dim: Any = None, keepdim: Any = False, *_: Any) -> Node:
    """No axes mean all axes, and a scalar counts as a vector of one."""
    if not x.ndim:
        return to_shape(function(x[None], (-1,), False), ())
    axes = range(x.ndim) if dim is None or dim == [] else np.atleast_1d(dim)
    return function(x, tuple(from_end(axis, x.ndim) for axis in axes), keepdim is True)


def _numpy(function: Any, **options: Any) -> Reduction:
    return lambda x, axes, keepdims: FUNCTIONS[function](x, axes, keepdims=keepdims, **options)


def _product(x: Node, axes: Axes, keepdims: bool) -> Node:
    free = [axis for axis in axes if not isinstance(x.shape[axis], int)]
    for axis in free:
        x = index_along(running(multiply, x, axis, 1), axis, slice(-1, None))
    return prod(x, axes, keepdims)


def _of_truths(function: Any) -> Any:
    return lambda x, dim=None, keepdim=False: (
        x != 0 if dim == [] else _reduce(_numpy(function), x, dim, keepdim)
    )


_REDUCTIONS: dict[str, Reduction] = {
    "sum": reductions.sum,
    "mean": reductions.mean,
    "prod": _product,
    "amax max.default": reductions.max,
    "amin min.default": reductions.min,
    "logsumexp": log_sum_exp,
}
rules({names: partial(_reduce, function) for names, function in _REDUCTIONS.items()}, promotes=True)
rules({"any": _of_truths(np.any), "all": _of_truths(np.all)})
rules({"max.other": maximum, "min.other": minimum}, promotes=True)


def _spread(function: Any, x: Node, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Node:
    return _reduce(_numpy(function, ddof=1 if correction is None else correction), x, dim, keepdim)


def _with_mean(function: Any, x: Node, dim: Any = None, **options: Any) -> list[Node]:
    return [_spread(function, x, dim, **options), _reduce(reductions.mean, x, dim, options.get("keepdim"))]


rules({"var.correction": partial(_spread, np.var), "std.correction": partial(_spread, np.std)})
rules(
    {"var_mean.correction": partial(_with_mean, np.var), "std_mean.correction": partial(_with_mean, np.std)}
)


@rule("linalg_vector_norm", promotes=True)
def norm(x: Node, order: float, dim: Any, keepdim: bool) -> Node:
    return _reduce(lambda x, axes, keepdims: any_norm(x, order, axes, keepdims), x, dim, keepdim)


def _position(find: Any, x: Node, dim: int | None, keepdim: bool) -> Node:
    return find(x, dim if x.ndim else None, keepdim)  # type: ignore[no-any-return]


def _extreme(find: Any, x: Node, dim: int, keepdim: bool, *, call: Call) -> list[Node]:
    """The gradient goes to the element at the index, also in a tie."""
    if not x.ndim:
        return [x, find(x, None, False)]
    along = from_end(dim, x.ndim)
    values = first_max(x, (along,)) if find is argmax else opposite(first_max(opposite(x), (along,)))
    return [to_shape(values, call.shape), find(x, dim, keepdim)]


rules({"argmax": partial(_position, argmax), "argmin": partial(_position, argmin)})
rules({"max.dim": partial(_extreme, argmax), "min.dim": partial(_extreme, argmin)})


def _running(function: Callable[[Node, int], Node]) -> Any:
    return lambda x, dim, *_: function(x, dim) if x.ndim else x


def _running_max(x: Node, dim: int) -> list[Node]:
    """In a tie, the index is the last one."""
    if not x.ndim:
        return [x, argmax(x)]
    is_record = (x >= running(maximum, x, dim, lowest(x.dtype))) + is_nan(x)
    indices = running(maximum, where(is_record, positions(x.shape, dim), 0), dim, 0)
    return [gather(x, dim, indices), indices]


def _running_min(x: Node, dim: int) -> list[Node]:
    values, indices = _running_max(opposite(x), dim)
    return [opposite(values), indices]


rules(
    {
        "cumsum": _running(running_sum),
        "cumprod": _running(lambda x, dim: running(multiply, x, dim, 1)),
        "logcumsumexp": _running(lambda x, dim: running(UFUNCS["logaddexp"], x, dim, -math.inf)),
        "cummax": _running_max,
        "cummin": _running_min,
    },
    promotes=True,
)
