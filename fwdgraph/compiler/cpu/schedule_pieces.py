"""Choosing how large the pieces of some kernels are. The number of threads plays no part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fwdgraph.compiler.kernels import COLUMNS, B, Gemm, Kernel, Loop, is_window_sum, work_of
from fwdgraph.compiler.passes.pieces import finest_grid, piece_of
from fwdgraph.compiler.plan import TILE_ROWS
from fwdgraph.compiler.schedules import GemmSchedule
from fwdgraph.compiler.target import Target
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Name, Size, evaluate, free_names, product, terms_of

_LEAST_WORK = 100_000  # a microsecond or two, beside which handing out a piece costs little
_LIKELY_LENGTH = 256  # of a sequence, or of an image's side
LIKELY_ROWS = 64  # in a training step, or in a batch of one tile
_ENOUGH_PIECES, _MOST_PIECES = 16, 64
# Each piece reads the weights again. So many rows make up for that, from beyond the cache or from within it.
_ROWS_FOR_FAR_WEIGHTS, _ROWS_FOR_NEAR_WEIGHTS = 24, 12
_ROWS_IN_A_BLOCK, _ELEMENTS_IN_A_LINE, _ELEMENTS_IN_A_STEP = 6, 16, 32


class Pieces(NamedTuple):
    grid: Shape
    step: int  # the units in a piece, along the grid's last axis
    columns: int = 0  # of a GEMM in a piece, if those are cut too


@dataclass(frozen=True)
class Sizing:
    target: Target
    batch: Name | None
    tile_rows: int  # how many are likely

    def likely(self, size: Size) -> float:
        def value_of(name: Name) -> int:
            return self.tile_rows if name in (TILE_ROWS, self.batch) else _LIKELY_LENGTH

        return max(1.0, float(evaluate(size, value_of)))

    def work(self, kernels: Sequence[Kernel]) -> float:
        return sum(self.likely(work_of(kernel)) for kernel in kernels)

    def is_worth_cutting(self, work: float) -> bool:
        return work >= 4 * _LEAST_WORK

    def count(self, pieces: Pieces) -> float:
        return math.ceil(self.likely(product(pieces.grid)) / pieces.step)

    def together(self, kernels: Sequence[Kernel], grid: Shape) -> Pieces | None:
        """Pieces that go through all these kernels, unless they would be too few or too large."""
        unit_bytes = max(map(self.likely, _bytes_in_a_unit(kernels, grid)))
        pieces = self._pieces(kernels, grid, _MOST_PIECES, self.target.usable_l2 / 4 / unit_bytes)
        sizes = _bytes_in_a_unit(kernels, pieces.grid)
        grows_slowly = all(len(monomial) <= 1 for size in sizes for monomial in terms_of(size))
        fits = pieces.step > 1 or max(map(self.likely, sizes)) <= self.target.usable_l2
        enough = _ENOUGH_PIECES / (2 if set(free_names(grid)) - {TILE_ROWS} else 1)  # a length may be greater
        are_enough = self.count(pieces) >= min(enough, self.work(kernels) / _LEAST_WORK / 4)
        return pieces if grows_slowly and fits and are_enough else None

    def alone(self, kernel: Kernel, schedule: object) -> Pieces:
        """A GEMM is cut along its columns first if that parts its weights, and else only if it lacks rows."""
        grid = finest_grid(kernel)
        by_rows = self._pieces([kernel], grid, _MOST_PIECES) if grid else Pieces((), 1)
        if not (isinstance(kernel, Gemm) and isinstance(schedule, GemmSchedule)):
            return by_rows
        rows, columns = self.likely(kernel.rows), self.likely(kernel.extents[COLUMNS])
        wanted = min(_MOST_PIECES / 2, self.work([kernel]) / _LEAST_WORK)
        matrices = self.likely(kernel.matrices)
        columns_first = columns > rows or self._weight_bytes([kernel]) > self.target.usable_l2
        parts = wanted / (matrices if columns_first else self.count(by_rows))
        if not (width := _columns_in_a_piece(columns, parts, schedule)):
            return by_rows
        if columns_first and grid:
            by_rows = self._pieces([kernel], grid, max(1, wanted // math.ceil(columns / width)))
        return by_rows._replace(columns=width) if self.count(by_rows) > 1 else Pieces((), 1, width)

    def by_columns(self, kernel: Kernel, schedule: object) -> Pieces | None:
        if not (isinstance(kernel, Gemm) and isinstance(schedule, GemmSchedule)):
            return None
        work = replace(self, tile_rows=LIKELY_ROWS).work([kernel])
        parts = min(_ENOUGH_PIECES, work / _LEAST_WORK)
        width = _columns_in_a_piece(self.likely(kernel.extents[COLUMNS]), parts, schedule)
        return Pieces((), 1, width) if width and self.is_worth_cutting(work / 2) else None

    def _pieces(
        self, kernels: Sequence[Kernel], grid: Shape, most: float, fitting: float = math.inf
    ) -> Pieces:
        """About `most` pieces: more if only `fitting` units fit the cache, and fewer if those are slow."""
        grid, least_units = _keeping_cache_lines_whole(kernels, grid)
        units = self.likely(product(grid))
        is_far = self._weight_bytes(kernels) > self.target.usable_l2
        least_rows = _ROWS_FOR_FAR_WEIGHTS if is_far else _ROWS_FOR_NEAR_WEIGHTS
        wanted = max(
            min(units / most, fitting),
            least_units,
            units * _LEAST_WORK / self.work(kernels),
            *(units * self._least_share(kernel, least_rows) for kernel in kernels),
        )
        while len(grid) > 1 and wanted > 0.75 * self.likely(grid[-1]):
            grid, wanted = grid[:-1], wanted / self.likely(grid[-1])
        if isinstance(grid[-1], int):  # equal parts
            wanted = grid[-1] / max(1, round(grid[-1] / max(wanted, 1)))
        multiple = _good_multiple(kernels, grid, wanted)
        return Pieces(grid, multiple * math.ceil(wanted / multiple))

    def _least_share(self, kernel: Kernel, least_rows: int) -> float:
        """The part of the kernel that has so many rows, or else all that meet one set of weights."""
        sets, rows = _rows(kernel)
        needed = min(rows, least_rows) if isinstance(rows, int) else least_rows
        return 0 if rows == 1 else needed / self.likely(sets * rows)

    def _weight_bytes(self, kernels: Sequence[Kernel]) -> float:
        gemms = (kernel for kernel in kernels if isinstance(kernel, Gemm))
        return sum(x.operands[B].dtype.itemsize * self.likely(product(x.extents[COLUMNS:])) for x in gemms)


def _bytes_in_a_unit(kernels: Sequence[Kernel], grid: Shape) -> list[Size]:
    """Of each array that the kernels write."""
    units = (piece_of(kernel, grid).kernel for kernel in kernels)
    stored = ((unit.extents, unit.operands[store.operand]) for unit in units for store in unit.stores)
    return [
        x.dtype.itemsize * product(n for n, step in zip(extents, x.strides) if step != 0)
        for extents, x in stored
    ]


def _columns_in_a_piece(columns: float, parts: float, schedule: GemmSchedule) -> int:
    """Whole panels, or 0 if those would not make two fair parts."""
    panel = schedule.sparse.strip if schedule.sparse else schedule.nr
    width = panel * math.ceil(columns / max(parts, 1) / panel)
    return width if 1.5 * width <= columns else 0


def _keeping_cache_lines_whole(kernels: Sequence[Kernel], grid: Shape) -> tuple[Shape, float]:
    """The grid up to the first axis with short steps, and the units along that which fill a line."""
    loops = [(kernel, piece_of(kernel, grid).moves) for kernel in kernels if isinstance(kernel, Loop)]
    for at in range(len(grid)):
        moves = [
            move
            for loop, each in loops
            for move, operand in zip(each[at], loop.operands)
            if all(stride != 0 for extent, stride in zip(loop.extents, operand.strides) if extent != 1)
        ]
        if short := [move for move in moves if isinstance(move, int) and 0 < move < _ELEMENTS_IN_A_LINE]:
            return grid[: at + 1], _ELEMENTS_IN_A_LINE / min(short)
    return grid, 1


def _rows(kernel: Kernel) -> tuple[Size, Size]:
    """How many sets of weights there are, and how many places share each."""
    if isinstance(kernel, Gemm):
        return kernel.matrices, kernel.rows
    walks = zip(kernel.extents[: kernel.first_reduced], *(each.strides for each in kernel.operands[:2]))
    return 1, product(extent for extent, *strides in walks if 0 in strides) if is_window_sum(kernel) else 1


def _good_multiple(kernels: Sequence[Kernel], grid: Shape, wanted: float) -> int:
    """So many units leave no part of a micro-kernel, or of a vector, unused."""
    if all(isinstance(x, Loop) and 1 in piece_of(x, grid).moves[-1][:1] for x in kernels):
        return _ELEMENTS_IN_A_STEP
    units = (piece_of(kernel, grid).kernel for kernel in kernels)
    rows = (unit.rows for unit in units if isinstance(unit, Gemm))
    multiple = _ROWS_IN_A_BLOCK // math.gcd(_ROWS_IN_A_BLOCK, *(x for x in rows if isinstance(x, int)))
    return multiple if multiple <= wanted else 1
