"""A micro-kernel: the block of a product that is held in registers, and the innermost step of a GEMM."""

from typing import NamedTuple

from fwdgraph.compiler.cpu.emit.cursor import Cursor, Lanes
from fwdgraph.compiler.cpu.emit.values import Index, Value, Variable, divided
from fwdgraph.compiler.kernels import COLUMNS, DEPTH, A, B, Gemm
from fwdgraph.compiler.schedules import GemmSchedule


class Block(NamedTuple):
    """Some rows of the product, by some vectors of columns."""

    rows: list[Cursor]
    column: Index
    vectors: list[Lanes]
    ahead: Index | None = None  # how many bytes after the weights in use lie those to fetch meanwhile

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.vectors)

    def across(self, row: Cursor) -> list[Cursor]:
        start = row.moved(COLUMNS, self.column)
        return [start.moved(COLUMNS, at * lanes.width, lanes) for at, lanes in enumerate(self.vectors)]


class Terms:
    """The terms of a block's sums from one depth on, which lies at `place` in a.

    Addresses are worked out here, ahead of the innermost loop, since none of LLVM's passes in use would.
    """

    def __init__(self, schedule: GemmSchedule, block: Block, depth: Index, place: Index) -> None:
        frame, lanes = block.rows[0].frame, schedule.lanes
        dtype = frame.kernel.operands[A].dtype
        self.lanes, self.dtype, self.block = lanes, dtype, block
        self.a = [row.moved(DEPTH, place).anchored(A) for row in block.rows]
        self.panels: list[tuple[Value, int, int]] = []  # where each begins, its width, and its row's stride
        gemm, b = frame.kernel, block.rows[0].moved(DEPTH, depth)
        assert isinstance(gemm, Gemm)
        if not schedule.packed and gemm.panel_stride is None:
            self.b = b.moved(COLUMNS, block.column).anchored(B)
            return
        for start in range(0, len(block.vectors) * lanes, schedule.nr):
            column, width = block.column + start, min(schedule.nr, len(block.vectors) * lanes - start)
            if gemm.panel_stride is None:
                offset = column * frame.size(gemm.extents[DEPTH]) + depth * width
                self.panels.append((frame.pointers[B].at(offset, dtype), width, width))
            else:
                offset = column + divided(column, schedule.nr) * (frame.size(gemm.panel_stride) - schedule.nr)
                self.panels.append((b.shifted(B, offset).address(B), width, schedule.nr))

    def add(self, step: Index, sums: list[Variable]) -> None:
        b = self._row_of_b(step)
        for at, row in enumerate(self.a):
            a = row.moved(DEPTH, step).load(A).splat(self.lanes)
            for total, weights in zip(sums[at * len(b) :], b):
                total.set(a.times_plus(weights, total.get()))

    def _row_of_b(self, step: Index) -> list[Value]:
        if not self.panels:
            places = self.block._replace(column=0).across(self.b.moved(DEPTH, step))
            return [place.load(B) for place in places]
        vectors = self.packed_row(step)
        if self.block.ahead is not None:
            vectors[0].at(self.block.ahead).prefetch()
        return [vector.load(self.dtype, self.lanes) for vector in vectors]

    def packed_row(self, step: Index) -> list[Value]:
        """The address of each vector of weights."""
        lanes, dtype = self.lanes, self.dtype
        rows = [(panel.at(step * stride, dtype), width) for panel, width, stride in self.panels]
        return [row.at(at, dtype) for row, width in rows for at in range(0, width, lanes)]
