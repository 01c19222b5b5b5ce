"""A copy that transposes: a square of vectors is loaded, turned in registers, and stored."""

from collections.abc import Iterator

from fwdgraph.compiler.cpu.emit.cursor import Cursor, Frame, Lanes
from fwdgraph.compiler.cpu.emit.values import Index, Value
from fwdgraph.compiler.schedules import TransposeSchedule
from fwdgraph.ir.sizes import resolve

_SOURCE, _RESULT = 0, 1


def emit_transpose(frame: Frame, schedule: TransposeSchedule) -> None:
    along, across, side, interleaves = schedule

    def squares(cursor: Cursor, axis: int) -> Iterator[tuple[Cursor, Index]]:
        for place in cursor._replace(vector_axis=axis).in_vectors(side, side):
            yield place, place.lanes.used

    def up_to(count: Index) -> list[Index]:
        """Where only a run knows the count, the last place comes again in the stead of those beyond it."""
        return (
            list(range(count))
            if isinstance(count, int)
            else [frame.code.smaller(count - 1, at) for at in range(side)]
        )

    others = [axis for axis in range(len(frame.kernel.extents)) if axis not in (along, across)]
    for outer in Cursor.at_start(frame, along).nest(others):
        for strip, length in squares(outer, along):
            if interleaves and strip.lanes.are_full:
                _interleave(strip, across)
                continue
            for corner, breadth in squares(strip, across):
                reading = corner._replace(vector_axis=along, lanes=Lanes(side, length))
                rows = [reading.moved(across, row).load(_SOURCE) for row in up_to(breadth)]
                columns = _turned(rows + [rows[0].like(0)] * (side - len(rows)))
                for place, column in reversed(list(zip(up_to(length), columns))):  # the true last one wins
                    corner.moved(along, place, Lanes(side, breadth)).store(_RESULT, column)


def _interleave(strip: Cursor, across: int) -> None:
    channels, side = resolve(strip.frame.kernel.extents[across], {}), strip.lanes.width
    rows = [strip.moved(across, channel).load(_SOURCE) for channel in range(channels)]
    first, second = (
        rows[at].shuffled(range(2 * side), rows[min(at + 1, channels - 1)]) for at in (0, channels - 1)
    )
    order = [channel * side + place for place in range(side) for channel in range(channels)]
    strip.address(_RESULT).store(first.shuffled(order, second))


def _turned(rows: list[Value]) -> list[Value]:
    """Interleaving the two halves, log2(side) times over, transposes a square."""
    side, half = len(rows), len(rows) // 2
    patterns = [[start + lane // 2 + lane % 2 * side for lane in range(side)] for start in (0, half)]
    for _ in range(side.bit_length() - 1):
        rows = [rows[at].shuffled(pattern, rows[at + half]) for at in range(half) for pattern in patterns]
    return rows
