"""The code of a matmul kernel. A block of the product stays in registers from its first term to its store:

for each group of columns whose weights fit in the cache:
    for each block of rows:
        for each panel of columns:
            for each depth:  sums[row][vector] += a[row, depth] * b[depth, vector]
            run the epilogue on the sums, and store
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fwdgraph.compiler.emit.cursor import Cursor, Frame, Lanes
from fwdgraph.compiler.emit.elementwise import evaluate
from fwdgraph.compiler.emit.values import Index, Value, Variable, rounded_down
from fwdgraph.compiler.plan import Matmul, guess
from fwdgraph.compiler.target import CACHE_BYTES

ROWS, COLUMNS, DEPTH = -3, -2, -1
A, B = 0, 1
SUMS_IN_FLIGHT = 8  # two FMA units, each with a latency of four cycles
_LONGEST_RUN = 2048  # deeper sums are taken in parts, which keeps their rounding error small


class Block(NamedTuple):
    """Some rows of the product, by some vectors of columns."""

    rows: list[Cursor]
    column: Index
    vectors: list[Lanes]

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.vectors)

    def across(self, row: Cursor) -> list[Cursor]:
        start = row.moved(COLUMNS, self.column)
        return [start.moved(COLUMNS, at * lanes.width, lanes) for at, lanes in enumerate(self.vectors)]


class Product:
    def __init__(self, frame: Frame, kernel: Matmul) -> None:
        self.frame, self.code, self.kernel = frame, frame.code, kernel
        self.dtype = kernel.operands[A].dtype
        self.lanes = frame.target.lanes(self.dtype)
        self.rows, self.columns, self.depth = map(frame.size, kernel.extents[ROWS:])
        self.zero = self.code.constant(0, self.dtype, self.lanes)

    def matrices(self) -> Iterator[Cursor]:
        return Cursor.at_start(self.frame, COLUMNS).nest(range(len(self.kernel.extents) + ROWS))

    def emit(self, cursor: Cursor) -> None:
        panel = self.kernel.panel
        panel_bytes = panel * self.dtype.itemsize * max(guess(self.kernel.extents[DEPTH]), 1)
        group = panel * max(1, CACHE_BYTES // 2 // panel_bytes)
        for first in self.code.range(0, self.columns, group):
            stop = self.code.smaller(first + group, self.columns)
            for row, height in self._row_blocks():
                top = cursor.moved(ROWS, row)
                rows = [top.moved(ROWS, below) for below in range(height)]
                for column, vectors in self.strips(first, stop, panel):
                    block = Block(rows, column, vectors)
                    self.finish(block, self._whole_sums(block))

    def _row_blocks(self) -> Iterator[tuple[Index, int]]:
        code, rows = self.code, self.rows
        widest = -(-min(self.kernel.panel, guess(self.kernel.extents[COLUMNS])) // self.lanes)
        # Besides the sums, the registers hold a row of b, an element of a, and without FMA a product.
        height = min(8, (self.frame.target.registers - widest - 2) // widest)
        whole = rounded_down(rows, height)
        if isinstance(rows, int):
            yield from ((row, height) for row in code.range(0, whole, height))
            yield from [(whole, rows % height)] if rows % height else []
            return
        if not self.kernel.stores[0].accumulates:  # a last block may overlap the one before, and repeat rows
            whole = ((rows - whole > 2) & (rows > height)).choose(rows, whole)
        yield from ((code.smaller(row, rows - height), height) for row in code.range(0, whole, height))
        yield from ((row, 1) for row in code.range(whole, rows))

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
        if isinstance(self.depth, int) and self.depth <= _LONGEST_RUN:
            return self._sums(block, 0, self.depth)
        totals = [Variable(self.zero) for _ in range(block.size)]
        for start in self.code.range(0, self.depth, _LONGEST_RUN):
            parts = self._sums(block, start, self.code.smaller(start + _LONGEST_RUN, self.depth))
            for total, part in zip(totals, parts):
                total.set(total.get() + part)
        return [total.get() for total in totals]

    def _sums(self, block: Block, start: Index, stop: Index) -> list[Value]:
        """A small block splits each sum, to keep the FMA units busy."""
        splits = max(1, min(SUMS_IN_FLIGHT // block.size, guess(self.kernel.extents[DEPTH]) // 4))
        sums = [[Variable(self.zero) for _ in range(block.size)] for _ in range(splits)]
        whole = start + rounded_down(stop - start, splits)
        for depth in self.code.range(start, whole, splits):
            for split in range(splits):
                self.add_terms(block, depth + split, sums[split])
        for depth in self.code.range(whole, stop) if splits > 1 else ():
            self.add_terms(block, depth, sums[0])
        return [_pairwise_sum([each.get() for each in parts]) for parts in zip(*sums)]

    def add_terms(self, block: Block, depth: Index, sums: list[Variable]) -> None:
        b = self._row_of_b(block, depth)
        for at, row in enumerate(block.rows):
            a = row.moved(DEPTH, depth).load(A).splat(self.lanes)
            for total, weights in zip(sums[at * len(b) :], b):
                total.set(a.times_plus(weights, total.get()))

    def _row_of_b(self, block: Block, depth: Index) -> list[Value]:
        if not self.kernel.packed:
            return [place.load(B) for place in block.across(block.rows[0].moved(DEPTH, depth))]
        vectors, width = [], len(block.vectors) * self.lanes
        for start in range(0, width, self.kernel.panel):
            panel_width = min(self.kernel.panel, width - start)
            panel = self.frame.pointers[B].at((block.column + start) * self.depth, self.dtype)
            row = panel.at(depth * panel_width, self.dtype)
            vectors += [row.at(at, self.dtype) for at in range(0, panel_width, self.lanes)]
        return [vector.load(self.dtype, self.lanes) for vector in vectors]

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
