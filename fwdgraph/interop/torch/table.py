"""The table of ATen operators. An operator that is not in it is decomposed by PyTorch into those that are.

    @rule("softmax.int", "_softmax", promotes=True)
    def softmax(x: Node, axis: int, *_: Any) -> Node: ...

A rule is listed under one overload or under the operator. It gets the positional arguments of the schema,
with their defaults filled in, and the keyword arguments by name. Tensors come as nodes, and symbolic ints
as free sizes. A parameter named `call` gets a `Call`. A rule may return NotImplemented to have the call
decomposed. Its result is cast to the dtype that PyTorch gives.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.sizes import Sizes
from fwdgraph.ir.arrays import Array, DType, as_dtype
from fwdgraph.ir.shapes import Shape

_DTYPES = "float32 float64 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64"


def dtype_of(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES.split():
        advice = "; convert the module and its example with .float()" if dtype.is_floating_point else ""
        raise ModelError(f"a graph has no dtype {name}{advice}")
    return as_dtype(np.dtype(name))


def array_of(tensor: Any) -> Array:
    dtype_of(tensor.dtype)
    array: Array = tensor.detach().to_dense().cpu().numpy()
    return array


@dataclass(frozen=True)
class Call:
    """What the exporter knows of one call. Its tensors have shapes, strides and dtypes, but no elements."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    result: Any
    sizes: Sizes
    name: Callable[[str], str | None]  # for a node on the way to the result, given its op

    @property
    def shape(self) -> Shape:
        """That of the first result."""
        return tuple(map(self.sizes.of, tree_leaves(self.result)[0].shape))

    @property
    def dtype(self) -> DType:
        return dtype_of(tree_leaves(self.result)[0].dtype)


class Rule(NamedTuple):
    function: Callable[..., Any]
    promotes: bool  # whether its tensors are first cast to the dtype of the result
    is_one_node: bool
    takes_call: bool


RULES: dict[str, Rule] = {}


def rule[F: Callable[..., Any]](
    *operators: str, promotes: bool = False, is_one_node: bool = True
) -> Callable[[F], F]:
    def register(function: F) -> F:
        found = Rule(function, promotes, is_one_node, "call" in inspect.signature(function).parameters)
        RULES.update(dict.fromkeys(operators, found))
        return function

    return register


def rules(functions: Mapping[str, Callable[..., Any]], promotes: bool = False) -> None:
    """A rule for each entry, whose key lists its operators."""
    for operators, function in functions.items():
        rule(*operators.split(), promotes=promotes)(function)


def find_rule(operator: Any) -> Rule | None:
    name = str(operator).removeprefix("aten.")  # such as add.Tensor
    return RULES.get(name) or RULES.get(name.rpartition(".")[0])
