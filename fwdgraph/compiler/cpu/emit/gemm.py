"""The code of a GEMM kernel:

for each `nc` columns, whose part of B fits in the cache:
    for each `mr` rows:
        for each panel of `nr` columns:
            for each depth:  sums[row][vector] += a[row, depth] * b[depth, vector]
            run the epilogue on the sums, and store
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice, pairwise

from fwdgraph.compiler.cpu.emit.cursor import Cursor, Frame, Lanes
from fwdgraph.compiler.cpu.emit.elementwise import evaluate
from fwdgraph.compiler.cpu.emit.micro_kernel import Block, Terms
from fwdgraph.compiler.cpu.emit.values import Code, Index, Value, Variable, divided, rounded_down
from fwdgraph.compiler.kernels import COLUMNS, A, Gemm
from fwdgraph.compiler.plan import ALIGNMENT
from fwdgraph.compiler.schedules import GemmSchedule
from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.shapes import Shape


def emit_dense_gemm(frame: Frame, gemm: Gemm, schedule: GemmSchedule) -> None:
    emitter = GemmEmitter(frame, gemm, schedule)
    for matrix in emitter.matrices():
        emitter.dense(matrix)


class GemmEmitter:
    def __init__(self, frame: Frame, gemm: Gemm, schedule: GemmSchedule) -> None:
        self.frame, self.code, self.gemm, self.schedule = frame, frame.code, gemm, schedule
        self.dtype = gemm.operands[A].dtype
        self.rows, self.columns, self.depth = map(frame.size, (gemm.rows, *gemm.extents[COLUMNS:]))
        self.first_column, columns = map(frame.size, gemm.columns or (0, gemm.extents[COLUMNS]))
        self.stop_column = self.first_column + columns
        self.zero = self.code.constant(0, self.dtype, schedule.lanes)

    def matrices(self) -> Iterator[Cursor]:
        """A loop along each outer axis."""
        return Cursor.at_start(self.frame, COLUMNS).nest(range(self.gemm.outer_axes))

    def dense(self, matrix: Cursor) -> None:
        if not (self.schedule.kc and self.schedule.kc_is_outermost):
            self._blocks(matrix, self._whole_sums)
            return
        for start in self.code.range(0, self.depth, self.schedule.kc):
            stop = self.code.smaller(start + self.schedule.kc, self.depth)
            self._blocks(matrix, partial(self._sums, start=start, stop=stop))

    def _blocks(self, matrix: Cursor, sums: Callable[[Block, int], list[Value]]) -> None:
        code, schedule = self.code, self.schedule
        micro_kernels = {(each.rows, each.vectors): each for each in schedule.micro_kernels}
        for first in code.range(self.first_column, self.stop_column, schedule.nc):
            stop = code.smaller(first + schedule.nc, self.stop_column)
            for row, height in self._blocks_of_rows():
                rows, ahead = (
                    list(islice(self.rows_from(matrix, row), height)),
                    self._bytes_ahead(row, height),
                )
                for column, vectors in self.strips(first, stop, schedule.nr):
                    micro_kernel = micro_kernels[height, len(vectors)]
                    block = Block(rows, column, vectors, ahead if micro_kernel.prefetches else None)
                    self.finish(block, sums(block, micro_kernel.splits))

    def _blocks_of_rows(self) -> Iterator[tuple[Index, int]]:
        done: Index = 0
        for height in self.schedule.mr:
            stop = done + rounded_down(self.rows - done, height)
            yield from ((row, height) for row in self.code.range(done, stop, height))
            done = stop

    def _bytes_ahead(self, row: Index, height: int) -> Index | None:
        """The blocks of rows take turns to fetch the cache lines in a row of a later panel."""
        if self.schedule.prefetch is None:
            return None
        lines = -(-self.schedule.nr * self.dtype.itemsize // ALIGNMENT)
        return self.schedule.prefetch + (divided(row, height) & lines - 1) * ALIGNMENT

    def rows_from(self, matrix: Cursor, first: Index) -> Iterator[Cursor]:
        """One row after another."""
        gemm = self.gemm
        axes = [
            axis
            for axis in range(gemm.outer_axes, gemm.outer_axes + gemm.row_axes)
            if gemm.extents[axis] != 1
        ]
        walks = [tuple(operand.strides[axis] for axis in axes) for operand in gemm.operands]
        for offsets in self._offsets(tuple(gemm.extents[axis] for axis in axes), walks, first):
            yield matrix._replace(offsets=tuple(map(operator.add, matrix.offsets, offsets)))

    def _offsets(self, extents: Shape, walks: Sequence[Shape], position: Index) -> Iterator[list[Index]]:
        """For each set of strides along these axes, where the elements lie, from this position on."""
        size = self.frame.size
        uneven = {walk for walk in walks if any(a != b * n for (a, b), n in zip(pairwise(walk), extents[1:]))}
        counters = _counted(self.code, list(map(size, extents[1:])), position)
        for step in count():
            digits = next(counters) if uneven else []
            places = ((digits, walk) if walk in uneven else ([position + step], walk[-1:]) for walk in walks)
            yield [sum(n * size(stride) for n, stride in zip(*place) if stride != 0) for place in places]

    def strips(self, first: Index, stop: Index, width: int) -> Iterator[tuple[Index, list[Lanes]]]:
        """The columns from `first` to `stop`, `width` at a time: where each strip begins, and its vectors."""
        code, lanes, columns = self.code, self.schedule.lanes, self.columns
        whole = rounded_down(columns, width)
        if not isinstance(columns, int) or columns >= width:
            for column in code.range(first, code.smaller(stop, whole), width):
                yield column, [Lanes(lanes, lanes)] * (width // lanes)
        if not isinstance(columns, int):
            for column in code.range(whole, stop, lanes):
                yield column, [Lanes(lanes, code.smaller(stop - column, lanes))]
        elif left := columns % width:
            for _ in code.range(whole, stop, width):
                yield whole, [Lanes(lanes, min(lanes, left - at)) for at in range(0, left, lanes)]

    def _whole_sums(self, block: Block, splits: int) -> list[Value]:
        kc = self.schedule.kc
        if kc is None:
            return self._sums(block, splits, 0, self.depth)
        totals = [Variable(self.zero) for _ in range(block.size)]
        for start in self.code.range(0, self.depth, kc):
            parts = self._sums(block, splits, start, self.code.smaller(start + kc, self.depth))
            for total, part in zip(totals, parts):
                total.set(total.get() + part)
        return [total.get() for total in totals]

    def _sums(self, block: Block, splits: int, start: Index, stop: Index) -> list[Value]:
        sums = [[Variable(self.zero) for _ in range(block.size)] for _ in range(splits)]
        for first, place, length in self._runs(start, stop):
            terms, whole = Terms(self.schedule, block, first, place), rounded_down(length, splits)
            for step in self.code.range(0, whole, splits):
                for split in range(splits):
                    terms.add(step + split, sums[split])
            for step in self.code.range(whole, length) if splits > 1 else ():
                terms.add(step, sums[0])
        return [_pairwise_sum([each.get() for each in parts]) for parts in zip(*sums)]

    def _runs(self, start: Index, stop: Index) -> Iterator[tuple[Index, Index, Index]]:
        """Depths that are evenly spaced in A: the first, its place in A, and how many there are."""
        im2col = self.gemm.im2col
        if im2col is None:
            yield start, start, stop - start
            return
        for first in self.code.range(start, stop, im2col.run_length):
            (place,) = next(
                self._offsets(im2col.extents, [im2col.strides], divided(first, im2col.run_length))
            )
            yield first, place, im2col.run_length

    def finish(self, block: Block, sums: list[Value]) -> None:
        """Run the epilogue on a block's sums, and store."""
        places = (place for row in block.rows for place in block.across(row))
        for place, total in zip(places, sums):
            values = evaluate(self.gemm.body, place, total)
            for operand, instruction, _, accumulates in self.gemm.stores:
                value = values[instruction]
                place.store(operand, value + place.load(operand) if accumulates else value)


def _counted(code: Code, inner_extents: Sequence[Index], position: Index) -> Iterator[list[Value]]:
    """The index along each axis, from this position on. Only the first takes divisions."""
    digits = [code.index(position)]
    for extent in reversed(inner_extents):
        outer = code.index(divided(digits[0], extent))
        digits[:1] = outer, digits[0] - outer * extent
    while True:
        yield list(digits)
        carry = code.index(1)
        for at in range(len(inner_extents), 0, -1):  # count up, as an odometer does
            wraps = (digits[at] + carry).equals(inner_extents[at - 1])
            digits[at], carry = wraps.choose(0, digits[at] + carry), wraps.to(INT64)
        digits[0] += carry


def _pairwise_sum(terms: list[Value]) -> Value:
    half = len(terms) // 2
    return _pairwise_sum(terms[:half]) + _pairwise_sum(terms[half:]) if half else terms[0]
