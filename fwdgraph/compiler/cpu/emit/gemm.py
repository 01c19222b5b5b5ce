"""The code of a matmul kernel. A block of the product stays in registers from its first term to its store:

for each group of columns whose weights fit in the cache:
    for each block of rows:
        for each panel of columns:
            for each depth:  sums[row][vector] += a[row, depth] * b[depth, vector]
            run the epilogue on the sums, and store
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fwdgraph.compiler.cpu.emit.cursor import Cursor, Frame, Lanes
from fwdgraph.compiler.cpu.emit.elementwise import evaluate
from fwdgraph.compiler.cpu.emit.micro_kernel import COLUMNS, DEPTH, ROWS, A, Block, Terms
from fwdgraph.compiler.cpu.emit.values import Index, Value, Variable, divided, rounded_down
from fwdgraph.compiler.plan import ALIGNMENT, Matmul, guess
from fwdgraph.compiler.target import CACHE_BYTES
from fwdgraph.ir.sizes import Size, factors, product

SUMS_IN_FLIGHT = 8  # two FMA units, each with a latency of four cycles
_LONGEST_SUM = 2048  # deeper sums are taken in parts, which keeps their rounding error small


class Product:
    def __init__(self, frame: Frame, kernel: Matmul) -> None:
        self.frame, self.code, self.kernel = frame, frame.code, kernel
        self.dtype = kernel.operands[A].dtype
        self.lanes = frame.target.lanes(self.dtype)
        self.rows, self.columns, self.depth = map(frame.size, kernel.extents[ROWS:])
        self.zero = self.code.constant(0, self.dtype, self.lanes)
        self.run = kernel.windows and guess(kernel.windows.depth[-1][0])  # depths that lie side by side
        weights = guess(product(kernel.extents[COLUMNS:])) * self.dtype.itemsize
        self.streams = kernel.packed and weights > CACHE_BYTES  # so they are fetched before they are needed

    def matrices(self) -> Iterator[Cursor]:
        return Cursor.at_start(self.frame, COLUMNS).nest(range(len(self.kernel.extents) + ROWS))

    def emit(self, cursor: Cursor) -> None:
        panel = self.kernel.panel
        panel_bytes = panel * self.dtype.itemsize * max(guess(self.kernel.extents[DEPTH]), 1)
        panels = max(1, CACHE_BYTES // 4 // panel_bytes)
        group, lines = panel * panels, -(-panel * self.dtype.itemsize // ALIGNMENT)
        for first in self.code.range(0, self.columns, group):
            stop = self.code.smaller(first + group, self.columns)
            for row, height in self._row_blocks():
                rows = self._rows(cursor, row, height)
                # The blocks of rows take turns to fetch the cache lines of the next group.
                ahead = panels * panel_bytes + (divided(row, height) & lines - 1) * ALIGNMENT
                for column, vectors in self.strips(first, stop, panel):
                    block = Block(rows, column, vectors, ahead if self.streams and height > 2 else None)
                    self.finish(block, self._whole_sums(block))

    def _row_blocks(self) -> Iterator[tuple[Index, int]]:
        code, rows = self.code, self.rows
        widest = -(-min(self.kernel.panel, guess(self.kernel.extents[COLUMNS])) // self.lanes)
        # Besides the sums, the registers hold a row of b, an element of a, and without FMA a product.
        height = min(8, (self.frame.target.registers - widest - 2) // widest)
        done: Index = 0
        for each in (height, rows % height or 1) if isinstance(rows, int) else (height, 2, 1):
            whole = done + rounded_down(rows - done, each)
            yield from ((row, each) for row in code.range(done, whole, each))
            done = whole
            if factors(self.kernel.extents[ROWS]).factor % each == 0 and height % each == 0:
                return

    def _rows(self, cursor: Cursor, first: Index, height: int) -> list[Cursor]:
        top = cursor.moved(ROWS, first)
        rows = [top.moved(ROWS, below) for below in range(height)]
        if windows := self.kernel.windows:
            return [row.shifted(A, self._offset(windows.rows, first + at)) for at, row in enumerate(rows)]
        return rows

    def _offset(self, axes: Sequence[tuple[Size, Size]], position: Index) -> Index:
        """Where an element lies that is at this position in the order of these axes."""
        if len(axes) < 2:
            return position * self.frame.size(axes[0][1]) if axes else 0
        (extent, stride), outer = axes[-1], divided(position, guess(axes[-1][0]))
        return self._offset(axes[:-1], outer) + (position - outer * guess(extent)) * self.frame.size(stride)

    def strips(self, first: Index, stop: Index, width: int) -> Iterator[tuple[Index, list[Lanes]]]:
        """The columns from `first` to `stop`, `width` at a time: where each strip begins, and its vectors."""
        code, lanes, columns = self.code, self.lanes, self.columns
        whole = rounded_down(columns, width)
        for column in code.range(first, code.smaller(stop, whole), width):
            yield column, [Lanes(lanes, lanes)] * (width // lanes)
        if not isinstance(columns, int):
            for column in code.range(whole, stop, lanes):
                yield column, [Lanes(lanes, code.smaller(stop - column, lanes))]
        elif left := columns % width:
            for _ in code.range(whole, stop, width):
                yield whole, [Lanes(lanes, min(lanes, left - at)) for at in range(0, left, lanes)]

    def _whole_sums(self, block: Block) -> list[Value]:
        if isinstance(self.depth, int) and self.depth <= _LONGEST_SUM:
            return self._sums(block, 0, self.depth)
        totals = [Variable(self.zero) for _ in range(block.size)]
        length = max(1, _LONGEST_SUM // (self.run or 1)) * (self.run or 1)
        for start in self.code.range(0, self.depth, length):
            parts = self._sums(block, start, self.code.smaller(start + length, self.depth))
            for total, part in zip(totals, parts):
                total.set(total.get() + part)
        return [total.get() for total in totals]

    def _sums(self, block: Block, start: Index, stop: Index) -> list[Value]:
        """A small block splits each sum, to keep the FMA units busy."""
        longest = self.run or guess(self.kernel.extents[DEPTH])
        splits = max(1, min(SUMS_IN_FLIGHT // block.size, longest // 4))
        sums = [[Variable(self.zero) for _ in range(block.size)] for _ in range(splits)]
        for first, place, length in self._runs(start, stop):
            terms, whole = Terms(self.kernel, block, first, place), rounded_down(length, splits)
            for step in self.code.range(0, whole, splits):
                for split in range(splits):
                    terms.add(step + split, sums[split])
            for step in self.code.range(whole, length) if splits > 1 else ():
                terms.add(step, sums[0])
        return [_pairwise_sum([each.get() for each in parts]) for parts in zip(*sums)]

    def _runs(self, start: Index, stop: Index) -> Iterator[tuple[Index, Index, Index]]:
        """Depths that are evenly spaced in a: the first, its place in a, and how many there are."""
        if not (self.kernel.windows and self.run):
            yield start, start, stop - start
            return
        for first in self.code.range(start, stop, self.run):
            yield first, self._offset(self.kernel.windows.depth[:-1], divided(first, self.run)), self.run

    def finish(self, block: Block, sums: list[Value]) -> None:
        places = (place for row in block.rows for place in block.across(row))
        for place, total in zip(places, sums):
            values = evaluate(self.kernel.body, place, total)
            for operand, instruction, _, accumulates in self.kernel.stores:
                value = values[instruction]
                place.store(operand, value + place.load(operand) if accumulates else value)


def _pairwise_sum(terms: list[Value]) -> Value:
    half = len(terms) // 2
    return _pairwise_sum(terms[:half]) + _pairwise_sum(terms[half:]) if half else terms[0]
