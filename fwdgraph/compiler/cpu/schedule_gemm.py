"""Choosing how a GEMM runs: its micro-kernels, its blocks for the cache, and whether it skips zeros."""

import math
from collections.abc import Container
from typing import NamedTuple

from fwdgraph.compiler.estimates import estimate
from fwdgraph.compiler.kernels import COLUMNS, DEPTH, Gemm
from fwdgraph.compiler.passes.rewrite import COPY, is_known
from fwdgraph.compiler.passes.views import PANELS, Views
from fwdgraph.compiler.schedules import SPAN, GemmSchedule, MicroKernel, SparseSchedule
from fwdgraph.compiler.target import Target
from fwdgraph.ir.arrays import BOOL, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Zeros
from fwdgraph.ir.sizes import Size, common_factor, product
from fwdgraph.ops.leaves import INPUT

_SUMS_IN_FLIGHT = 8  # two FMA units, each with a latency of four cycles
_MOST_ROWS = 8
_DEPTH_IN_CACHE = 256
_DEEPEST_SUM = 2048  # deeper sums are taken in parts, which keeps their rounding error small

_DEEPEST_SPARSE = 16384  # a sparse sum is taken in one run, so its rounding error grows with its depth
_FEWEST_SPARSE_VECTORS = 512  # of weights
_MOST_DENSITY = 0.65
_ROWS_AT_ONCE, _MASKS_AT_ONCE = 128, 4096  # their unfinished sums and their masks wait on the stack


class KnownFinite(NamedTuple):
    """Skipping zeros is exact only against finite weights, since 0 times infinity is NaN."""

    views: Views
    state: Container[Node]  # a trainer's weights: if they are not finite, the step fails anyway
    packed_weights: bool  # assumed of the others, and checked when they are packed

    def holds_for(self, node: Node) -> bool:
        base = self.views[node].base
        if is_known(base):
            return self.packed_weights
        return (self.views[base.inputs[0]].base if base.is_a(COPY) else base) in self.state


def panel_width(dtype: DType, target: Target) -> int:
    return target.lanes(dtype) * (4 if target.registers > 16 else 2)


def schedule_gemm(gemm: Gemm, matmul: Node, target: Target, finite: KnownFinite) -> GemmSchedule:
    b, itemsize, lanes = matmul.inputs[1], matmul.dtype.itemsize, target.lanes(matmul.dtype)
    columns, depth = gemm.extents[COLUMNS], gemm.extents[DEPTH]
    packed = is_known(b) and product(b.shape[:-2]) == 1 and 0 not in b.shape

    nr = panel_width(matmul.dtype, target)
    # A weight's gradient is added to memory anyway, so a deep one can be taken in parts that stay in cache.
    in_parts = len(gemm.body) == 1 and not gemm.im2col and all(store.accumulates for store in gemm.stores)
    panel_bytes = int(nr * itemsize * min(max(estimate(depth), 1), _DEPTH_IN_CACHE if in_parts else math.inf))
    panels_in_cache = max(1, target.usable_l2 // 4 // panel_bytes)
    is_larger_than_cache = (packed or (b.is_a(PANELS) and not in_parts)) and estimate(columns) * estimate(
        depth
    ) * itemsize > target.usable_l2

    mr = _heights(gemm, math.ceil(min(nr, estimate(columns)) / lanes), target)
    run_length = gemm.im2col.run_length if gemm.im2col else None
    most_splits = int((run_length or estimate(depth)) // 4)
    micro_kernels = tuple(
        MicroKernel(
            rows,
            vectors,
            splits=max(1, min(_SUMS_IN_FLIGHT // (rows * vectors), most_splits)),
            prefetches=is_larger_than_cache and rows > 2,
        )
        for rows in mr
        for vectors in _panel_widths(columns, nr, lanes)
    )
    is_shallow = isinstance(depth, int) and depth <= _DEEPEST_SUM
    return GemmSchedule(
        lanes=lanes,
        mr=mr,
        nr=nr,
        nc=nr * panels_in_cache,
        kc=_DEPTH_IN_CACHE
        if in_parts
        else None
        if is_shallow
        else _whole_runs(_DEEPEST_SUM, run_length or 1),
        kc_is_outermost=in_parts,
        micro_kernels=micro_kernels,
        packed=packed,
        prefetch=panels_in_cache * panel_bytes if is_larger_than_cache else None,
        sparse=None if gemm.im2col else _sparse_schedule(matmul, lanes, finite),
    )


def _whole_runs(depth: int, run_length: int) -> int:
    return max(1, depth // run_length) * run_length


def _heights(gemm: Gemm, vectors: int, target: Target) -> tuple[int, ...]:
    """The tallest block that the registers allow, and then smaller ones for the rows that can be left."""
    # Besides the sums, the registers hold a row of B, an element of A, and without FMA a product.
    tallest = min(_MOST_ROWS, (target.registers - vectors - 2) // vectors)
    if isinstance(rows := gemm.rows, int):
        return tuple(height for height in (tallest, rows % tallest) if 0 < height <= rows)
    multiple = common_factor(rows)
    if multiple % tallest == 0:
        return (tallest,)
    # A chunk of a stream has few windows, and each block of them reads all the weights again.
    heights = (tallest, 4, 2) if gemm.im2col else (tallest, 2)
    return heights if multiple % 2 == tallest % 2 == 0 else (*heights, 1)


def _panel_widths(columns: Size, panel: int, lanes: int) -> list[int]:
    """In vectors: a whole panel, and what is left. What is left of a free size goes vector by vector."""
    if not isinstance(columns, int):
        return [panel // lanes, 1]
    widths = [math.ceil(each / lanes) for each in (panel, columns % panel) if 0 < each <= columns]
    return list(dict.fromkeys(widths))


def _sparse_schedule(matmul: Node, lanes: int, finite: KnownFinite) -> SparseSchedule | None:
    (left, right), views = matmul.inputs, finite.views
    depth, columns = right.shape[-2:]
    if not (isinstance(depth, int) and isinstance(columns, int) and matmul.dtype.kind == "f"):
        return None
    is_large = (
        SPAN <= depth <= _DEEPEST_SPARSE
        and columns > 2 * lanes
        and depth * columns >= _FEWEST_SPARSE_VECTORS * lanes
    )
    if not (
        is_large and views[left].strides[-1] == 1 and _has_zeros(left, views) and finite.holds_for(right)
    ):
        return None
    if (
        not (is_known(views[right].base) or right.is_a(PANELS))
        and columns * matmul.dtype.itemsize % 2048 == 0
    ):
        return None  # unpacked, such rows would all want the same cache sets

    def height(vectors: int) -> int:
        return 2 if 2 * vectors <= _SUMS_IN_FLIGHT else 1

    strip, masks_per_row = _SUMS_IN_FLIGHT * lanes, math.ceil(depth / SPAN)
    return SparseSchedule(
        probed_rows=height(math.ceil(columns / lanes)),
        most_nonzeros=int(_MOST_DENSITY * depth) - 1,
        always_up_to=2,
        rows_at_once=min(_ROWS_AT_ONCE, _MASKS_AT_ONCE // masks_per_row // 2 * 2),
        strip=strip,
        micro_kernels=tuple(MicroKernel(height(each), each) for each in _panel_widths(columns, strip, lanes)),
        prefetches_a=views[left].base.is_a(INPUT),  # the caller's array may be far from the cache
        prefetch_above=8,
    )


def _has_zeros(node: Node, views: Views) -> bool:
    """Zeros are likely in inputs, in one-hot codes, and after a ReLU or its gradient."""
    source = views[node].base
    while source.operation.zeros is Zeros.AS_IN_OPERAND:
        source = views[source.inputs[0]].base
    return source.operation.zeros is Zeros.COMMON or any(x.dtype == BOOL for x in source.inputs)
