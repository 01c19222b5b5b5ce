"""Free sizes in generated code."""

from collections.abc import Mapping
from typing import Any

from fwdgraph.compiler.cpu.emit.values import Code, Value
from fwdgraph.compiler.kernels import Kernel, sizes_in
from fwdgraph.compiler.plan import FULL_TILE, MOST_TILE_BYTES, Plan
from fwdgraph.ir.arrays import FLOAT64, INT64
from fwdgraph.ir.sizes import Name, Size, evaluate, free_names

type Sizes = Mapping[Any, Value]


def scratch_bytes(plan: Plan, code: Code, sizes: Sizes) -> Value:
    return in_floats(plan.scratch_bytes, code, {**sizes, FULL_TILE: full_tile(plan, code, sizes)})


def full_tile(plan: Plan, code: Code, sizes: Sizes) -> Value:
    """As `Plan.tile_for`, but no more than the batch has."""
    rows = code.smaller(sizes[plan.batch] if plan.batch else 1, plan.tile)
    if plan.row_bytes:
        fitting = MOST_TILE_BYTES / (1 + in_floats(plan.row_bytes, code, sizes))
        rows = code.smaller(rows, 1 + fitting.to(INT64))
    return code.index(rows)


def in_floats(size: Size, code: Code, sizes: Sizes) -> Value:
    """A size with no negative terms in floating point, where it cannot overflow."""
    result: Value = evaluate(
        size,
        lambda name: sizes[name].to(FLOAT64),
        lambda number: code.constant(number, FLOAT64),
        lambda numerator, divisor: divisor.equals(0).choose(0, (numerator / divisor).to(INT64).to(FLOAT64)),
    )
    return result


def names_in(kernel: Kernel) -> list[Name]:
    return list(dict.fromkeys(free_names(sizes_in(kernel))))
