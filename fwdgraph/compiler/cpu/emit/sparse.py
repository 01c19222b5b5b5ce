"""A matmul that skips the zeros of its first operand, as in images and after a ReLU.

Different rows have different zeros, so a block is only one or two rows high, and reads far more weights
for its work than a dense block. The loops therefore keep a piece of the weights in the fastest cache:

    find each row's zeros
    for each strip of columns:
        for each span of 64 depths:
            for each block of rows:
                for each depth in the span at which a row is not zero:  sums += a * b
                put the sums aside or, after the last span, finish them
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

from fwdgraph.compiler.cpu.emit.cursor import Cursor, Frame, Lanes
from fwdgraph.compiler.cpu.emit.gemm import SUMS_IN_FLIGHT, Product
from fwdgraph.compiler.cpu.emit.micro_kernel import COLUMNS, DEPTH, ROWS, A, Block, Terms
from fwdgraph.compiler.cpu.emit.values import Index, Value, Variable
from fwdgraph.compiler.plan import ALIGNMENT, SPAN, Matmul, guess
from fwdgraph.ir.arrays import BOOL, INT64

_ROWS_AT_ONCE, _MASKS_AT_ONCE = 128, 4096  # their unfinished sums and their masks wait on the stack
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
        """Whether the first block of rows has enough zeros. For a row or two, any zeros are enough."""
        code, depth = self.code, guess(self.kernel.extents[DEPTH])
        found = Variable(code.index(0))
        with code.when(code.index(self.rows) > 2):
            height = _height(-(-guess(self.kernel.extents[COLUMNS]) // self.lanes))
            for start in code.range(0, depth, SPAN):
                masks = (self._nonzero(cursor.moved(ROWS, row), start) for row in range(height))
                found.set(found.get() + _union(masks).call("ctpop"))
        return found.get() < int(_MOST_DENSITY * depth)

    def emit(self, cursor: Cursor) -> None:
        code, spans = self.code, -(-guess(self.kernel.extents[DEPTH]) // SPAN)
        at_once = min(_ROWS_AT_ONCE, _MASKS_AT_ONCE // spans & -2)
        waiting = code.stack(self.dtype, at_once * SUMS_IN_FLIGHT, self.lanes)
        masks = code.stack(INT64, at_once * spans)
        for first in code.range(0, self.rows, at_once):
            top, count = cursor.moved(ROWS, first), code.smaller(self.rows - first, at_once)
            # Found beforehand, the masks let the processor see the end of each short loop coming.
            for row in code.range(0, count):
                for span in code.range(0, spans):
                    masks.at(row * spans + span, INT64).store(
                        self._nonzero(top.moved(ROWS, row), span * SPAN)
                    )
            for column, vectors in self.strips(0, self.columns, SUMS_IN_FLIGHT * self.lanes):
                height = _height(len(vectors))
                for span in code.range(0, spans):
                    for row in code.range(0, count, height):
                        rows = [row, code.smaller(row + 1, count - 1)][:height]  # the last may come twice
                        block = Block([top.moved(ROWS, each) for each in rows], column, vectors)
                        mask = _union(masks.at(each * spans + span, INT64).load(INT64) for each in rows)
                        self._fetch_ahead(block, span * SPAN, row, count)
                        sums = waiting.at(row * len(vectors) * self.lanes, self.dtype)
                        self._span(block, span * SPAN, mask, sums)

    def _fetch_ahead(self, block: Block, start: Index, row: Index, count: Index) -> None:
        """Each block fetches its share of the rows that come next, and of the next span of weights."""
        with self.code.when(self.code.index(count) > 8):
            for each in block.rows if self.kernel.reads_input else ():
                span = each.moved(ROWS, count).moved(DEPTH, start).address(A)
                for line in range(0, SPAN * self.dtype.itemsize, ALIGNMENT):
                    span.at(line).prefetch()
            if self.streams:
                for vector in Terms(self.kernel, block, start + SPAN, start).packed_row(row & SPAN - 1):
                    vector.prefetch()

    def _nonzero(self, row: Cursor, start: Index) -> Value:
        """A bit for each depth from `start` on. The last span is read from further back, and shifted."""
        whole = self.code.smaller(start, self.depth - SPAN)
        place = row._replace(vector_axis=DEPTH).moved(DEPTH, whole, Lanes(SPAN, SPAN))
        return place.load(A).to(BOOL).as_bit_mask().shifted_down(start - whole)

    def _span(self, block: Block, start: Index, mask: Value, waiting: Value) -> None:
        code = self.code
        places = [waiting.at(at * self.lanes, self.dtype) for at in range(block.size)]
        sums = [Variable(self.zero) for _ in places]
        with code.when(code.index(start) > 0):
            for total, place in zip(sums, places):
                total.set(place.load(self.dtype, self.lanes))
        terms = Terms(self.kernel, block, start, start)
        for bit in code.set_bits(mask):
            terms.add(bit, sums)
        is_last = code.index(start + SPAN) >= self.depth
        with code.when(is_last):
            self.finish(block, [total.get() for total in sums])
        with code.when(~is_last):
            for total, place in zip(sums, places):
                place.store(total.get())


def _union(masks: Iterable[Value]) -> Value:
    return functools.reduce(operator.or_, masks)


def _height(vectors: int) -> int:
    return 2 if 2 * vectors <= SUMS_IN_FLIGHT else 1
