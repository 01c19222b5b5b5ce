"""The code of a matmul kernel. A block of the product stays in registers from its first term to its store:

for each group of columns whose weights fit in the cache:
    for each block of rows:
        list the depths at which some row is not zero        (if zeros are likely)
        for each panel of columns:
            for each depth:  sums[row][vector] += a[row, depth] * b[depth, vector]
            run the epilogue on the sums, and store
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fwdgraph.arrays import BOOL, INT64
from fwdgraph.compiler.emit.cursor import ONE_LANE, Cursor, Frame, Lanes
from fwdgraph.compiler.emit.elementwise import evaluate
from fwdgraph.compiler.emit.values import BYTE, Index, Value, Variable, rounded_down
from fwdgraph.compiler.plan import Matmul, guess
from fwdgraph.compiler.target import CACHE_BYTES

_ROWS, _COLUMNS, _DEPTH = -3, -2, -1
_A, _B = 0, 1
_SUMS_IN_FLIGHT = 8  # two FMA units, each with a latency of four cycles
_LONGEST_RUN = 2048  # deeper sums are taken in parts, which keeps their rounding error small

_DEPTH_TYPE = np.dtype("uint32")
_SET_BITS = bytes(bit for mask in range(256) for bit in sorted(range(8), key=lambda bit: ~mask >> bit & 1))


class _Depths(NamedTuple):
    """The depths to sum over: the first `length`, or the first `length` entries of a list."""

    length: Index
    listed: Value | None = None


def emit_matmul(frame: Frame, kernel: Matmul) -> None:
    for cursor in Cursor.at_start(frame, _COLUMNS).nest(range(len(kernel.extents) + _ROWS)):
        _Emitter(frame, kernel).emit(cursor)


class _Emitter:
    def __init__(self, frame: Frame, kernel: Matmul) -> None:
        self.code, self.kernel = frame.code, kernel
        self.dtype = kernel.operands[_A].dtype
        self.lanes = frame.target.lanes(self.dtype)
        self.rows, self.columns, self.depth = map(frame.size, kernel.extents[-3:])
        widest = -(-min(kernel.panel, guess(kernel.extents[_COLUMNS])) // self.lanes)
        # Besides the sums, the registers hold a row of b, an element of a, and without FMA a product.
        self.height = min(8, (frame.target.registers - widest - 2) // widest)
        self.accumulates = kernel.stores[0].accumulates
        self.list = (
            self.code.stack(_DEPTH_TYPE, guess(kernel.extents[_DEPTH]) + 8)
            if kernel.skips_zeros_up_to
            else None
        )

    def emit(self, cursor: Cursor) -> None:
        panel_bytes = self.kernel.panel * self.dtype.itemsize * max(guess(self.kernel.extents[_DEPTH]), 1)
        group = self.kernel.panel * max(1, CACHE_BYTES // 2 // panel_bytes)
        for first in self.code.range(0, self.columns, group):
            stop = self.code.smaller(first + group, self.columns)
            for row, height in self._row_blocks():
                rows = [cursor.moved(_ROWS, row).moved(_ROWS, below) for below in range(height)]
                sparse = height <= self.kernel.skips_zeros_up_to
                depths = self._nonzero_depths(rows) if sparse else _Depths(self.depth)
                for column, vectors in self._panels(first, stop):
                    self._block(rows, column, vectors, depths)

    def _row_blocks(self) -> Iterator[tuple[Index, int]]:
        code, rows, height = self.code, self.rows, self.height
        whole = rounded_down(rows, height)
        if isinstance(rows, int):
            yield from ((row, height) for row in code.range(0, whole, height))
            yield from [(whole, rows % height)] if rows % height else []
            return
        if not self.accumulates:  # a last block may overlap the one before it, and repeat a few rows
            whole = ((rows - whole > 2) & (rows > height)).choose(rows, whole)
        yield from ((code.smaller(row, rows - height), height) for row in code.range(0, whole, height))
        yield from ((row, 1) for row in code.range(whole, rows))

    def _panels(self, first: Index, stop: Index) -> Iterator[tuple[Index, list[Lanes]]]:
        code, panel, lanes, columns = self.code, self.kernel.panel, self.lanes, self.columns
        whole = rounded_down(columns, panel)
        for column in code.range(first, code.smaller(stop, whole), panel):
            yield column, [Lanes(lanes, lanes)] * (panel // lanes)
        if not isinstance(columns, int):
            for column in code.range(whole, stop, lanes):
                yield column, [Lanes(lanes, code.smaller(stop - column, lanes))]
        elif left := columns % panel:
            for _ in code.range(whole, stop, panel):
                yield whole, [Lanes(lanes, min(lanes, left - at)) for at in range(0, left, lanes)]

    def _nonzero_depths(self, rows: list[Cursor]) -> _Depths:
        code, listed, depth = self.code, self.list, self.depth
        assert listed is not None and isinstance(depth, int)
        table, count = code.data("set_bits", _SET_BITS), Variable(code.index(0))
        width = max(self.lanes, 8)

        def append(start: Index, lanes: Lanes) -> None:
            places = (row._replace(vector_axis=_DEPTH).moved(_DEPTH, start, lanes) for row in rows)
            integer = np.dtype(f"i{self.dtype.itemsize}")
            bits = functools.reduce(operator.or_, (place.load(_A).bits_as(integer) for place in places))
            mask = (bits << 1).to(BOOL).as_bit_mask()  # the shift drops the sign of -0.0
            for at in range(0, width, 8):
                eight = (mask >> at) & 255
                found = table.at(eight * 8).load(BYTE, 8).to(_DEPTH_TYPE) + code.index(start + at).to(
                    _DEPTH_TYPE
                )
                listed.at(count.get(), _DEPTH_TYPE).store(found)
                count.set(count.get() + eight.call("ctpop"))

        for start in code.range(0, depth - depth % width, width):
            append(start, Lanes(width, width))
        if depth % width:
            append(depth - depth % width, Lanes(width, depth % width))
        return _Depths(count.get(), listed)

    def _block(self, rows: list[Cursor], column: Index, vectors: list[Lanes], depths: _Depths) -> None:
        code, kernel = self.code, self.kernel
        places = [
            row.moved(_COLUMNS, column).moved(_COLUMNS, at * self.lanes, lanes)
            for row in rows
            for at, lanes in enumerate(vectors)
        ]
        zero = code.constant(0, self.dtype, self.lanes)
        if depths.listed is not None or (
            guess(kernel.extents[_DEPTH]) <= _LONGEST_RUN and isinstance(self.depth, int)
        ):
            sums = self._sums(rows, places[: len(vectors)], column, depths, 0, depths.length)
        else:
            totals = [Variable(zero) for _ in places]
            for start in code.range(0, depths.length, _LONGEST_RUN):
                stop = code.smaller(start + _LONGEST_RUN, depths.length)
                for total, part in zip(
                    totals, self._sums(rows, places[: len(vectors)], column, depths, start, stop)
                ):
                    total.set(total.get() + part)
            sums = [total.get() for total in totals]
        for place, value in zip(places, sums):
            values = evaluate(kernel.body, place, value)
            for store in kernel.stores:
                result = values[store.instruction]
                place.store(
                    store.operand, result + place.load(store.operand) if store.accumulates else result
                )

    def _sums(
        self,
        rows: list[Cursor],
        vectors: list[Cursor],
        column: Index,
        depths: _Depths,
        start: Index,
        stop: Index,
    ) -> list[Value]:
        """The products from `start` to `stop`. A small block splits each sum, to keep the FMA units busy."""
        code, size = self.code, len(rows) * len(vectors)
        splits = max(1, min(_SUMS_IN_FLIGHT // size, guess(self.kernel.extents[_DEPTH]) // 4))
        sums = [
            [Variable(code.constant(0, self.dtype, self.lanes)) for _ in range(size)] for _ in range(splits)
        ]

        def add_terms(step: Index, totals: list[Variable]) -> None:
            depth = (
                step
                if depths.listed is None
                else depths.listed.at(step, _DEPTH_TYPE).load(_DEPTH_TYPE).to(INT64)
            )
            b = self._row_of_b(vectors, column, depth)
            for at, row in enumerate(rows):
                a = row.moved(_DEPTH, depth, ONE_LANE).load(_A).splat(self.lanes)
                for total, weights in zip(totals[at * len(b) :], b):
                    total.set(
                        a.call("fmuladd", weights, total.get())
                        if a.dtype.kind == "f"
                        else a * weights + total.get()
                    )

        whole = start + rounded_down(stop - start, splits)
        for step in code.range(start, whole, splits):
            for split in range(splits):
                add_terms(step + split, sums[split])
        for step in code.range(whole, stop) if splits > 1 else ():
            add_terms(step, sums[0])
        return [_pairwise_sum([each.get() for each in parts]) for parts in zip(*sums)]

    def _row_of_b(self, vectors: list[Cursor], column: Index, depth: Index) -> list[Value]:
        if not self.kernel.packed:
            return [vector.moved(_DEPTH, depth).load(_B) for vector in vectors]
        row = (
            vectors[0]
            .frame.pointers[_B]
            .at(column * self.depth + depth * (len(vectors) * self.lanes), self.dtype)
        )
        return [
            row.at(at * self.lanes, self.dtype).load(self.dtype, self.lanes) for at in range(len(vectors))
        ]


def _pairwise_sum(terms: list[Value]) -> Value:
    half = len(terms) // 2
    return _pairwise_sum(terms[:half]) + _pairwise_sum(terms[half:]) if half else terms[0]
