"""Running results along an axis of any length, such as the product so far, as a scan."""

from collections.abc import Callable
from typing import Any

from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end, replace_axis
from fwdgraph.ops.control import scan
from fwdgraph.ops.cumulative import cumsum
from fwdgraph.ops.elementwise import add
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, transpose


def running(combine: Callable[[Node, Node], Node], x: Node, axis: int, neutral: Any) -> Node:
    """`combine(so_far, element)` at each element along `axis`."""
    at = from_end(axis, x.ndim) + x.ndim
    start = broadcast_to(scalar(neutral, x.dtype), replace_axis(x.shape, at))
    steps = transpose(x, (at, *range(at), *range(at + 1, x.ndim)))
    _, results = scan(lambda so_far, element: (combine(so_far, element),) * 2, start, steps)
    return transpose(results, (*range(1, at + 1), 0, *range(at + 1, x.ndim)))


def running_sum(x: Node, axis: int) -> Node:
    return cumsum(x, axis) if isinstance(x.shape[axis], int) else running(add, x, axis, 0)
