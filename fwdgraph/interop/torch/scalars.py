"""Python's arithmetic on numbers that only a run knows, such as `x.shape[1] ** -0.5` or `x.max().item()`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fwdgraph.errors import ModelError
from fwdgraph.ir.arrays import FLOAT64, INT64
from fwdgraph.ir.node import Node
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.elementwise import to_dtype

_FUNCTIONS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "neg": np.negative, "abs": np.abs},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal, "and_": np.logical_and, "or_": np.logical_or},
    **{"not": np.logical_not, "max": np.maximum, "min": np.minimum, "ite": np.where, "sqrt": np.sqrt},
    **{"floor": np.floor, "ceil": np.ceil, "float": np.positive, "int": np.positive, "trunc": np.positive},
}


def on_scalars(function: Any, args: Sequence[Any], result: Any) -> Node:
    name = function.__name__.lstrip("_").removeprefix("sym_")
    if name not in _FUNCTIONS:
        raise ModelError(f"{name} of a size or of a tensor's element is not supported")
    operands = as_nodes(args, weak=False)
    if isinstance(result, torch.SymFloat) and name != "ite":
        operands = [to_dtype(each, FLOAT64) for each in operands]
    value: Any = _FUNCTIONS[name](*operands)  # type: ignore[operator]
    return to_dtype(value, INT64) if isinstance(result, torch.SymInt) else as_nodes([value])[0]
