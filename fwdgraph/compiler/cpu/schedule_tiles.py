"""Choosing how many rows a tile has."""

from collections.abc import Iterable, Sequence
from typing import Any

from fwdgraph.compiler.estimates import estimate
from fwdgraph.compiler.kernels import COLUMNS, B, Gemm
from fwdgraph.compiler.plan import TILE_ROWS, Block, Check, For, scratch_per_row
from fwdgraph.compiler.target import Target
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.sizes import Size, substitute

_FEWEST_ROWS, _MOST_ROWS = 72, 1536  # fewer are not worth a round of calls, and more gain nothing
# Each tile reads the weights again. So many rows make up for that, if they come from beyond the cache or not.
_ROWS_FOR_FAR_WEIGHTS, _ROWS_FOR_NEAR_WEIGHTS = 128, 12
_BYTES_FOR_SUMS = 8 << 20  # where one row is large, a tile with sums has so many, which threads can share


def rows_per_tile(
    tiled: Sequence[Any],
    scratch: Sequence[Size],
    weight_bytes: int,
    accumulated: Iterable[Node],
    target: Target,
) -> int:
    """Few enough rows to stay in cache, unless it takes more to make reading the weights worthwhile."""
    row_bytes = max(estimate(scratch_per_row(scratch)), 1)
    fitting_l1, fitting_l2 = target.usable_l1 // row_bytes, target.usable_l2 // row_bytes
    rows_in_cache = min(max(fitting_l1, _FEWEST_ROWS), _MOST_ROWS, fitting_l2)

    bytes_read = sum(map(_weight_bytes_read, tiled))
    weights_are_far = weight_bytes > target.usable_l2
    if any(node.kind is Kind.MATMUL for node in accumulated):  # each tile reads and writes all of its sums
        rows_in_cache = max(
            rows_in_cache,
            min(_ROWS_FOR_FAR_WEIGHTS, _BYTES_FOR_SUMS // row_bytes) if row_bytes > target.usable_l1 else 0,
        )
        bytes_read += 2 * target.usable_l2
        weights_are_far = True
    rows_for_weights = min(
        _ROWS_FOR_FAR_WEIGHTS if weights_are_far else _ROWS_FOR_NEAR_WEIGHTS, 2 * bytes_read // row_bytes
    )
    return _rounded(int(max(rows_in_cache, rows_for_weights, 1)))


def _weight_bytes_read(statement: Any) -> float:
    """They count for each step of a loop, and less where one row of the batch is many rows of a GEMM."""
    if isinstance(statement, Block):
        steps = estimate(statement.extent) if isinstance(statement, For) else 1
        return steps * sum(map(_weight_bytes_read, statement.body))
    if isinstance(statement, Check) or not isinstance(gemm := statement.kernel, Gemm):
        return 0
    rows, columns, depth = (
        estimate(substitute(size, {TILE_ROWS: 1})) for size in (gemm.rows, *gemm.extents[COLUMNS:])
    )
    return gemm.operands[B].dtype.itemsize * columns * depth // max(rows, 1)


def _rounded(rows: int) -> int:
    """Down to whole micro-kernels, of 6 or 8 rows. The long tile does better to divide usual batch sizes."""
    if rows == _ROWS_FOR_FAR_WEIGHTS:
        return rows
    multiple = 24 if rows >= 24 else 6 if rows >= 6 else 1
    return rows - rows % multiple
