"""PyTorch's own definition of an operator in terms of others."""

from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_unflatten

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.sizes import SHAPE_FROM_VALUES
from fwdgraph.interop.torch.table import Call

SYMBOLIC = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


def unsupported(operator: Any) -> ModelError:
    if torch.Tag.dynamic_output_shape in getattr(operator, "tags", ()):
        return ModelError(SHAPE_FROM_VALUES)
    return ModelError(
        f"the operator {operator} is not supported; compute it outside the module, or without it"
    )


def decomposed(operator: Any, call: Call) -> Any:
    """A traced module, whose inputs are the tensors and symbolic numbers among the call's arguments."""
    if operator._can_decompose():  # autograd differentiates this very definition
        definition = operator.decompose
    elif (definition := decomposition_table.get(operator) or getattr(operator, "impl_aten", None)) is None:
        raise unsupported(operator)
    leaves, tree = tree_flatten((call.args, dict(call.kwargs)))

    def function(*inputs: Any) -> Any:
        given = iter(inputs)
        args, kwargs = tree_unflatten([next(given) if isinstance(x, SYMBOLIC) else x for x in leaves], tree)
        return definition(*(list(x) if isinstance(x, list) else x for x in args), **kwargs)

    # One tensor may be given twice, and the tracer tells inputs apart by identity.
    inputs = [x.detach() if torch.is_tensor(x) else x for x in leaves if isinstance(x, SYMBOLIC)]
    try:
        with torch.no_grad():
            return make_fx(function, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*inputs)
    except Exception as error:  # a definition may read elements, or not take these arguments
        raise unsupported(operator) from error
