"""New tensors, copies and casts."""

from typing import Any

import numpy as np

from fwdgraph.interop.torch.operators.elementwise import as_value
from fwdgraph.interop.torch.table import Call, rule, rules
from fwdgraph.ir.arrays import FLOAT64
from fwdgraph.ir.node import Node
from fwdgraph.ops.counts import arange
from fwdgraph.ops.elementwise import stop_gradient, to_dtype
from fwdgraph.ops.movement import broadcast_to, to_shape


def _filled(value: Any, call: Call) -> Node:
    x = as_value(value, call.dtype)
    return x if x.shape == call.shape else broadcast_to(x, call.shape)


@rule("zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "new_empty")
@rule("empty_strided", "new_empty_strided", "empty_permuted", "_efficientzerotensor")
def zeros(*_: Any, call: Call, **options: Any) -> Node:
    return _filled(0, call)


rules(
    {
        "ones ones_like new_ones": lambda *_, call, **options: _filled(1, call),
        "full full_like fill copy": lambda _, value, *rest, call, **options: _filled(value, call),
        "new_full": lambda x, size, value, *, call, **options: _filled(value, call),
        "scalar_tensor": lambda value, *, call: _filled(value, call),
        "clone contiguous alias lift_fresh lift_fresh_copy resolve_conj resolve_neg": lambda x: x,
        "detach detach_": lambda x: x,  # the translator knows whether gradients are to stop
        "item _local_scalar_dense": lambda x: stop_gradient(to_shape(x, ())),
    }
)


@rule("to", "_to_copy", "type_as", "prims.convert_element_type")
def converted(x: Node, *_: Any, call: Call, **options: Any) -> Any:
    # An integer wraps around, as from 300.0 to 44 in a uint8.
    return x if call.args[0].dtype == call.result.dtype else np.astype(x, call.dtype, copy=False)  # type: ignore[call-overload]


@rule("arange")
def evenly_spaced(*ends: Any, call: Call) -> Node:
    start, _, step = {1: (0, *ends, 1), 2: (*ends, 1), 3: ends}[len(ends)]
    x = arange(call.shape[0])
    x = to_dtype(x, FLOAT64) if call.dtype.kind == "f" else x
    x = x if step == 1 else x * step
    return x if start == 0 else x + start


@rule("prims.iota")
def iota(length: Any, *, start: Any, step: int, **options: Any) -> Node:
    return arange(length) * step + start  # type: ignore[no-any-return]
