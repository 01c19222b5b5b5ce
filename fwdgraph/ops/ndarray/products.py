"""`np.dot`, `np.einsum` and their relatives, as matmuls."""

from typing import Any

import numpy as np

from fwdgraph.ir.node import Node
from fwdgraph.ops import core, elementwise, movement
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.einsum import Term, contract, parse
from fwdgraph.ops.ndarray.ufuncs import Function


def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Node:
    return contract(*parse(subscripts, elementwise.promoted(as_nodes(operands, weak=False))))


def _dot(a: Any, b: Any) -> Node:
    a, b = as_nodes([a, b], weak=False)
    if not (a.ndim and b.ndim):
        return elementwise.multiply(a, b)
    return core.matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, ([-1], [-2]))


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Node:
    a, b = as_nodes([a, b], weak=False)
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    first, second = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for one, other in zip(left, right, strict=True):
        second[other] = first[one]
    labels = first + second
    return contract([Term(a, first), Term(b, second)], [each for each in labels if labels.count(each) == 1])


FUNCTIONS: dict[Any, Function] = {
    np.dot: _dot,
    np.inner: lambda a, b: _tensordot(a, b, ([-1], [-1])),
    np.outer: lambda a, b: movement.reshape(a, (-1, 1)) * movement.reshape(b, -1),
    np.tensordot: _tensordot,
    np.einsum: _einsum,
}
