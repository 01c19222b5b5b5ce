"""Writing in place, as in `z += b` or `z[z < 0] = 0`, although a node never changes.

A trace notes which node holds the new value, and later uses of the old node get that one instead.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, ModelError, ShapeError
from fwdgraph.node import Node
from fwdgraph.ops.activations import identity
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.order import ordered
from fwdgraph.shapes import show

Writes = dict[Node, Node]

current_writes: ContextVar[Writes | None] = ContextVar("writes", default=None)
"""The new value of each node that the running trace has written to; None outside a trace."""


def users_writes() -> Writes | None:
    """The writes of the running trace, unless it is an op, and not the traced code, that is calling."""
    writes = current_writes.get()
    if writes is None:
        return None
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "fwdgraph.interop.trace.dispatch"):
        frame = frame.f_back
    return None if frame.f_globals.get("__name__", "").startswith(("fwdgraph.", "networkx.")) else writes


def latest(value: Any, writes: Writes | None = None) -> Any:
    """`value`, with each node in it replaced by what was last written to that node."""
    writes = writes or users_writes()
    if writes and type(value) in (list, tuple):
        return type(value)(latest(item, writes) for item in value)
    while writes and isinstance(value, Node) and value in writes:
        value = writes[value]
    return value


def write(target: Any, value: Node) -> Node:
    """Put `value` in the place of `target`, by NumPy's rules for `out=`."""
    writes = users_writes()
    if writes is None or not isinstance(target, Node):
        raise DTypeError(
            f"a node cannot be written into this {type(target).__name__}; "
            "give the result a name instead, as in a = a + b"
        )
    if value.shape != target.shape:
        raise ShapeError(f"cannot write shape {show(value.shape)} into shape {show(target.shape)}")
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise DTypeError(f"cannot write {value.dtype} into {target.dtype}")
    written = writes[latest(target)] = identity(to_dtype(value, target.dtype))
    return written


def _is_view(node: Node) -> bool:
    return node.op in ("index", "reshape", "transpose", "broadcast_to") and len(node.inputs) == 1


def refuse_stale_reads(outputs: Sequence[Node], writes: Writes) -> None:
    """In NumPy a write also shows through views of the same memory, and no node follows that."""
    memory: dict[Node, Node] = {}
    for node in ordered([*outputs, *writes]):
        memory[node] = memory[node.inputs[0]] if _is_view(node) else node
    first_write = {memory[target]: value for target, value in reversed(writes.items())}
    for reader in ordered([identity(output) for output in outputs]):
        for operand in reader.inputs:
            written = first_write.get(memory[operand])
            if written is not None and written.serial < reader.serial:
                raise ModelError(
                    f"{written.origin}: this line writes in place, which changes another array that is "
                    "used later; give the result a name instead, as in a = a + b"
                )
