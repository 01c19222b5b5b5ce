"""What an ONNX tensor is during import: a node, an array that is known already, or an array of sizes.

Exporters compute shapes with tensors. Working those out at import leaves only the network in the graph.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fwdgraph.errors import ModelError, ShapeError
from fwdgraph.interop.storage import node_owning
from fwdgraph.ir.arrays import INT64, Array, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import FreeSize, Size, free_names
from fwdgraph.ops.checks import listed
from fwdgraph.ops.counts import Numbers, number
from fwdgraph.ops.labels import label
from fwdgraph.ops.leaves import CONSTANT, PARAMETER, scalar
from fwdgraph.ops.movement import reshape
from fwdgraph.ops.slices import concatenate


@dataclass(frozen=True)
class Ratio:
    """What becomes of a free size in a tensor of floats, such as height / 2, until it is rounded."""

    numerator: Size
    denominator: Size


@dataclass(frozen=True)
class Sizes:
    """A tensor such as [batch, 784], in which some elements are free sizes or ratios."""

    elements: Array  # of objects
    dtype: DType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape


type Value = Node | Array | Sizes
type Ints = list[int]


@dataclass(frozen=True)
class Tensors:
    """What ONNX calls a sequence."""

    items: tuple[Value, ...]


def sizes_value(elements: Any, dtype: DType) -> Array | Sizes:
    array = np.array(elements, object)
    free = any(isinstance(element, FreeSize) or _is_free_ratio(element) for element in array.flat)
    if not free:
        array = np.array([_number(each) for each in array.flat], object).reshape(array.shape)
    return Sizes(array, dtype) if free else array.astype(dtype)


def _is_free_ratio(element: Any) -> bool:
    return isinstance(element, Ratio) and bool(free_names([element.numerator, element.denominator]))


def _number(element: Any, dtype: DType = INT64) -> Numbers:
    if isinstance(element, Ratio):
        return number(element.numerator, dtype) / number(element.denominator, dtype)
    return number(element, dtype) if isinstance(element, FreeSize) else element


def as_node(value: Value, name: str | None = None) -> Node:
    if isinstance(value, Node):
        return value
    require(not isinstance(value, Tensors), "expected a tensor, got a sequence of them")
    if isinstance(value, Sizes):
        numbers = (_number(each, value.dtype) for each in value.elements.flat)
        parts = [reshape(x if isinstance(x, Node) else scalar(x, value.dtype), 1) for x in numbers]
        return reshape(concatenate(parts), value.shape, name=name)
    if value.dtype.kind == "U":
        return label(np.arange(value.size).reshape(value.shape), value.ravel().tolist(), name=name)
    return node_owning(CONSTANT, value, name)


def as_array(value: Value) -> Array:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, Node) and value.is_a(CONSTANT, PARAMETER):
        return np.asarray(value.attrs["value"])
    raise ShapeError("must be known at import, but is computed in a run")


def as_ints(value: Value) -> Ints:
    array = as_array(value)
    listed(array.size)
    return [int(element) for element in array.flat]


def as_sizes(value: Value) -> Shape:
    elements = value.elements if isinstance(value, Sizes) else as_array(value)
    listed(elements.size)
    if any(isinstance(each, Ratio) for each in elements.flat):
        raise ShapeError("must be whole, but is a fraction of a free size")
    return tuple(each if isinstance(each, FreeSize) else int(each) for each in elements.flat)


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ModelError(complaint)
