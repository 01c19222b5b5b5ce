"""Evenly spaced integers, up to a fixed or a free size."""

from dataclasses import replace

import numpy as np

from fwdgraph.errors import DTypeError, ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Size, as_size, is_nonnegative, steps_between
from fwdgraph.ops import counts
from fwdgraph.ops.traced import traceable


@traceable
def arange(start: Size, stop: Size | None = None, step: int = 1, *, name: str | None = None) -> Node:
    """The integers of `range(stop)` or `range(start, stop, step)`, as int64. An end may be a free size."""
    try:
        first, end = map(as_size, (0, start) if stop is None else (start, stop))
    except TypeError:
        raise DTypeError(f"arange: the ends are ints or sizes, got {start!r} and {stop!r}") from None
    if not isinstance(step, int | np.integer) or step == 0:
        raise ShapeError(f"arange: the step is an int other than 0, got {step!r}")
    length = steps_between(first, end, int(step))
    result = counts.arange(0 if is_nonnegative(-length) else length)
    result = result if step == 1 else result * int(step)
    return replace(result if first == 0 else result + first, given_name=name)
