"""A GEMM that skips the zeros of its first operand, as in images and after a ReLU.

Different rows have different zeros, so a block is only one or two rows high, and reads far more weights
for its work than a dense block. The loops therefore keep a piece of the weights in the fastest cache:

    find each row's zeros
    for each strip of columns:
        for each span of 64 depths:
            for each block of rows:
                for each depth in the span at which a row is not zero:  sums += a * b
                put the sums aside or, after the last span, finish them
"""

import functools
import operator
from collections.abc import Iterable

from fwdgraph.compiler.cpu.emit.cursor import Cursor, Frame, Lanes
from fwdgraph.compiler.cpu.emit.gemm import GemmEmitter
from fwdgraph.compiler.cpu.emit.micro_kernel import Block, Terms
from fwdgraph.compiler.cpu.emit.values import Index, Value, Variable
from fwdgraph.compiler.kernels import DEPTH, A, Gemm
from fwdgraph.compiler.plan import ALIGNMENT
from fwdgraph.compiler.schedules import SPAN, GemmSchedule
from fwdgraph.ir.arrays import BOOL, INT64


def emit_sparse_gemm(frame: Frame, gemm: Gemm, schedule: GemmSchedule) -> None:
    emitter = _SparseEmitter(frame, gemm, schedule)
    for matrix in emitter.matrices():
        has_zeros = emitter.has_enough_zeros(matrix)
        with frame.code.when(has_zeros):
            emitter.skipping_zeros(matrix)
        with frame.code.when(~has_zeros):
            emitter.dense(matrix)


class _SparseEmitter(GemmEmitter):
    def __init__(self, frame: Frame, gemm: Gemm, schedule: GemmSchedule) -> None:
        super().__init__(frame, gemm, schedule)
        assert schedule.sparse and isinstance(self.depth, int)
        self.sparse, self.lanes, self.spans = schedule.sparse, schedule.lanes, -(-self.depth // SPAN)

    def _row(self, matrix: Cursor, number: Index) -> Cursor:
        return next(self.rows_from(matrix, number))

    def has_enough_zeros(self, matrix: Cursor) -> Value:
        code, sparse = self.code, self.sparse
        nonzeros = Variable(code.index(0))
        with code.when(code.index(self.rows) > sparse.always_up_to):
            for start in code.range(0, self.depth, SPAN):
                masks = (self._nonzero(self._row(matrix, row), start) for row in range(sparse.probed_rows))
                nonzeros.set(nonzeros.get() + _union(masks).call("ctpop"))
        return nonzeros.get() <= sparse.most_nonzeros

    def skipping_zeros(self, matrix: Cursor) -> None:
        code, sparse, spans = self.code, self.sparse, self.spans
        heights = {each.vectors: each.rows for each in sparse.micro_kernels}
        waiting = code.stack(self.dtype, sparse.rows_at_once * sparse.strip // self.lanes, self.lanes)
        masks = code.stack(INT64, sparse.rows_at_once * spans)

        def mask_at(row: Index, span: Index) -> Value:
            return masks.at(row * spans + span, INT64)

        for first in code.range(0, self.rows, sparse.rows_at_once):
            count = code.smaller(self.rows - first, sparse.rows_at_once)
            # Found beforehand, the masks let the processor see the end of each short loop coming.
            for row in code.range(0, count):
                place = self._row(matrix, first + row)
                for span in code.range(0, spans):
                    mask_at(row, span).store(self._nonzero(place, span * SPAN))
            for column, vectors in self.strips(self.first_column, self.stop_column, sparse.strip):
                height = heights[len(vectors)]
                for span in code.range(0, spans):
                    for row in code.range(0, count, height):
                        rows = [row, code.smaller(row + 1, count - 1)][:height]  # the last may come twice
                        block = Block([self._row(matrix, first + each) for each in rows], column, vectors)
                        mask = _union(mask_at(each, span).load(INT64) for each in rows)
                        self._prefetch(block, span * SPAN, row, count)
                        sums = waiting.at(row * len(vectors) * self.lanes, self.dtype)
                        self._span(block, span * SPAN, mask, sums)

    def _prefetch(self, block: Block, start: Index, row: Index, count: Index) -> None:
        """Each block fetches its share of the rows that come next, and of the next span of weights."""
        with self.code.when(self.code.index(count) > self.sparse.prefetch_above):
            for each in block.rows if self.sparse.prefetches_a else ():
                span = self._row(each, count).moved(DEPTH, start).address(A)
                for line in range(0, SPAN * self.dtype.itemsize, ALIGNMENT):
                    span.at(line).prefetch()
            if self.schedule.prefetch is not None:
                for vector in Terms(self.schedule, block, start + SPAN, start).packed_row(row & SPAN - 1):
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
        terms = Terms(self.schedule, block, start, start)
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
