"""A matmul that skips the zeros of its first operand, as in images and after a ReLU.

Different rows have different zeros, so a block is only one or two rows high, and reads far more weights
for its work than a dense block. The loops therefore keep a piece of the weights in the fastest cache:

    for each strip of columns:
        for each span of 64 depths:
            for each block of rows:
                for each depth in the span at which a row is not zero:  sums += a * b
                put the sums aside or, after the last span, finish them
"""

from __future__ import annotations

import functools
import operator

from fwdgraph.arrays import BOOL
from fwdgraph.compiler.emit.cursor import Cursor, Frame, Lanes
from fwdgraph.compiler.emit.matmul import DEPTH, ROWS, SUMS_IN_FLIGHT, A, Block, Product
from fwdgraph.compiler.emit.values import Index, Value, Variable
from fwdgraph.compiler.plan import SPAN, Matmul, guess

_ROWS_AT_ONCE = 132  # their unfinished sums wait on the stack
_MOST_DENSITY = 0.65


def emit_matmul(frame: Frame, kernel: Matmul) -> None:
    dense, sparse = Product(frame, kernel), _SparseProduct(frame, kernel)
    for matrix in dense.matrices():
        if not kernel.skips_zeros:
            dense.emit(matrix)
            continue
        pays = sparse.pays(matrix)
        for product, chosen in ((sparse, pays), (dense, ~pays)):
            with frame.code.when(chosen):
                product.emit(matrix)


class _SparseProduct(Product):
    def pays(self, cursor: Cursor) -> Value:
        """Whether the first block of rows has enough zeros."""
        code, depth = self.code, guess(self.kernel.extents[DEPTH])
        found = Variable(code.index(depth))
        with code.when(code.index(self.rows) > 0):
            found.set(0)
            rows = self._rows(cursor, 0, -(-guess(self.kernel.extents[-2]) // self.lanes))
            for start in code.range(0, depth, SPAN):
                found.set(found.get() + self._nonzero(rows, start).call("ctpop"))
        return found.get() < int(_MOST_DENSITY * depth)

    def emit(self, cursor: Cursor) -> None:
        code, width = self.code, SUMS_IN_FLIGHT * self.lanes
        waiting = code.stack(self.dtype, _ROWS_AT_ONCE * SUMS_IN_FLIGHT, self.lanes)
        for first in code.range(0, self.rows, _ROWS_AT_ONCE):
            stop = code.smaller(first + _ROWS_AT_ONCE, self.rows)
            for column, vectors in self.strips(0, self.columns, width):
                for start in code.range(0, self.depth, SPAN):
                    for row in code.range(first, stop, _height(len(vectors))):
                        block = Block(self._rows(cursor, row, len(vectors)), column, vectors)
                        self._span(
                            block, start, waiting.at((row - first) * len(vectors) * self.lanes, self.dtype)
                        )

    def _rows(self, cursor: Cursor, first: Index, vectors: int) -> list[Cursor]:
        """Past the last row, a block repeats it."""
        rows = [first, self.code.smaller(first + 1, self.rows - 1)][: _height(vectors)]
        return [cursor.moved(ROWS, row) for row in rows]

    def _nonzero(self, rows: list[Cursor], start: Index) -> Value:
        """A bit for each depth from `start` on. The last span is read from further back, and shifted."""
        whole = self.code.smaller(start, self.depth - SPAN)
        places = (row._replace(vector_axis=DEPTH).moved(DEPTH, whole, Lanes(SPAN, SPAN)) for row in rows)
        bits = functools.reduce(operator.or_, (place.load(A).to(BOOL).as_bit_mask() for place in places))
        return bits.shifted_down(start - whole)

    def _span(self, block: Block, start: Index, waiting: Value) -> None:
        code = self.code
        places = [waiting.at(at * self.lanes, self.dtype) for at in range(block.size)]
        sums = [Variable(self.zero) for _ in places]
        with code.when(code.index(start) > 0):
            for total, place in zip(sums, places):
                total.set(place.load(self.dtype, self.lanes))
        for bit in code.set_bits(self._nonzero(block.rows, start)):
            self.add_terms(block, bit + start, sums)
        is_last = code.index(start + SPAN) >= self.depth
        with code.when(is_last):
            self.finish(block, [total.get() for total in sums])
        with code.when(~is_last):
            for total, place in zip(sums, places):
                place.store(total.get())


def _height(vectors: int) -> int:
    return 2 if 2 * vectors <= SUMS_IN_FLIGHT else 1
