"""Sizes as values."""

from typing import Any

import numpy as np

from fwdgraph.ir.arrays import INT64, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.sizes import Size, product
from fwdgraph.ops.checks import listed
from fwdgraph.ops.define import node_of, primitive
from fwdgraph.ops.leaves import scalar

type Numbers = Any
"""Numbers or arrays where sizes are fixed, and nodes where they are free. NumPy's functions take both."""


@primitive(Kind.LEAF, lambda size, dtype: np.asarray(size, dtype), None, called="size", sizes=("size",))
def free_size(size: Size, dtype: DType) -> Node:
    """The number that a free size has in a run."""
    return node_of("size", [], (), dtype, size=size, dtype=dtype)


def count(*sizes: Size, dtype: DType) -> Node:
    """The product of `sizes` as a number."""
    size = product(sizes)
    return scalar(size, dtype) if isinstance(size, int) else free_size(size, dtype)


@primitive(Kind.LEAF, lambda size: np.arange(size, dtype=INT64), None, sizes=("size",))
def arange(size: Size) -> Node:
    """0, 1, ... size - 1."""
    return node_of("arange", [], (size,), INT64, size=size)


def number(size: Size, dtype: DType = INT64) -> Numbers:
    return size if isinstance(size, int) else free_size(size, dtype)


def indices_below(size: Size) -> Numbers:
    return np.arange(listed(size)) if isinstance(size, int) else arange(size)
