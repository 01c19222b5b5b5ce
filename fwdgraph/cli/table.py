"""A CSV file as a header and rows of text, and such text as numbers. What is in doubt is an error."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from fwdgraph.errors import FeedError
from fwdgraph.ir.arrays import DType

_SAMPLE_LINES = 20
_TRUTH = {"true": 1, "false": 0}
# A number in any spelling, or a word for a missing one.
_VALUE = re.compile(r"\W*\d[\W\d_eE]*|[-+#]?(nan|inf|infinity|true|false|n/?a|null|none|\?|-)", re.IGNORECASE)

Row = tuple[int, list[str]]  # the number of its last line, and its cells


class Spelling(NamedTuple):
    """What the user said about the tables."""

    header: bool | None
    decimal_comma: bool


@contextmanager
def open_table(path: Path, spelling: Spelling) -> Iterator[Table]:
    """An error from inside is given the name of the file."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield Table(file, spelling)
    except UnicodeError:
        raise FeedError(f"{path} is not UTF-8 text, but UTF-16 or the like; save it as CSV UTF-8") from None
    except FeedError as error:
        raise FeedError(f"{path}: {error}") from None


class Table:
    def __init__(self, file: TextIO, spelling: Spelling) -> None:
        sample = list(islice(file, _SAMPLE_LINES))
        if any("\0" in line for line in sample):
            raise UnicodeError  # UTF-16 without a byte order mark passes for UTF-8
        sample[:1] = [line.removeprefix("# ") for line in sample[:1]]  # as np.savetxt writes a header
        csv.field_size_limit(2**31 - 1)  # to a wrong separator, a long line is one field
        self._spelling, self._separator = spelling, _separator(sample, spelling.decimal_comma)
        self._rest = self._parsed(chain(sample, file))
        self._line, self.first = next(((line, cells) for line, cells in self._rest if cells), (0, []))
        if not self.first:
            raise FeedError("it is empty")
        while not self.first[-1]:  # a separator at the end of each line
            self.first.pop()

    def _parsed(self, lines: Iterator[str]) -> Iterator[Row]:
        reader = csv.reader(
            map(_tidied, lines), delimiter=self._separator, skipinitialspace=True, strict=True
        )
        try:
            for cells in reader:
                if cells and not "".join(cells).strip():
                    raise _no_values(reader.line_num)
                yield reader.line_num, [cell.strip() for cell in cells]
        except csv.Error as error:
            raise FeedError(f"line {reader.line_num} is not CSV, so check its quotes: {error}") from None

    def header(self, known: set[str], has_text: bool) -> list[str] | None:
        """The names in the first line, or None if that holds values. `known` are names to look for."""
        names = self.first
        absent = {name.casefold(): name for name in sorted(known.difference(names))}
        names = [name if name in known else absent.get(name.casefold(), name) for name in names]
        if self._spelling.header is not None:
            return names if self._spelling.header else None
        numbering = [str(at) for at in range(len(names))]  # pandas gives that to columns without names
        all_words = not any(map(_VALUE.fullmatch, names))
        may_be_text = has_text and all_words and known.isdisjoint(names)
        if may_be_text or (names == numbering and not known.issuperset(names)):
            raise FeedError(f"line {self._line} may be names or values; pass --header or --no-header")
        words = [name for name in names if not _VALUE.fullmatch(name)]
        found = known.intersection(names)
        if not words and found != known and any(map(_VALUE.fullmatch, known)):  # names such as 2020
            missing = sorted(known - found)
            raise FeedError(f"line {self._line} lacks the names {missing}; for values, pass --no-header")
        return names if found or words == names or names == ["", *numbering[:-1]] else None

    def rows(self, has_header: bool) -> Iterator[Row]:
        width, gap = len(self.first), None
        if not has_header:
            yield self._line, self.first
        for line, cells in self._rest:
            if not cells:  # in a table of one column, a blank line before more rows is a missing value
                gap = gap or (line if width == 1 else None)
            elif gap:
                raise _no_values(gap)
            elif len(cells) < width or any(cells[width:]):
                raise FeedError(
                    f"line {line} has {len(cells)} fields separated by {self._separator!r}, but line "
                    f"{self._line} has {width}; delete any title or note, or pass --decimal-comma for 1,5"
                )
            else:
                yield line, cells

    def number(self, cell: str, dtype: DType) -> float | int:
        """The value in a cell. Integers never pass through a float, which would round large ones."""
        text = cell
        if self._spelling.decimal_comma:
            if "." in cell:
                raise FeedError(f"has a point in {cell!r}, which may group thousands; remove it")
            text = cell.replace(",", ".")
        try:
            value = float(text) if dtype.kind == "f" else Decimal(text)
        except ValueError, ArithmeticError:
            if cell.lower() in _TRUTH:
                return _TRUTH[cell.lower()]
            raise FeedError(_complaint(cell)) from None
        if isinstance(value, float):
            return value
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not (value.is_finite() and low <= value <= high and value == int(value)):
            raise FeedError(f"has {cell!r}, which {dtype} cannot hold")
        return int(value)


def _no_values(line: int) -> FeedError:
    return FeedError(f"line {line} has no values; delete it, or write nan for missing numbers")


def _tidied(line: str) -> str:
    return line.strip(" \r\n") + "\n"  # spaces at the ends would be fields where spaces separate


def _separator(sample: list[str], decimal_comma: bool) -> str:
    """The one that splits every line alike. A comma may also lie within a number, so it comes late."""
    lines = [_tidied(line) for line in sample if line.strip()]
    commas = "" if decimal_comma and not any('"' in line for line in lines) else ","
    widths = {
        each: [len(cells) for cells in csv.reader(lines, delimiter=each, skipinitialspace=True)]
        for each in f"\t;|{commas} "
    }
    even = [each for each, counts in widths.items() if len(set(counts)) == 1 and counts[0] > 1]
    if even and (even[0] != " " or all(max(widths[each]) == 1 for each in widths if each != " ")):
        return even[0]
    return max(f"{commas};\t|", key=lambda each: sum(count > 1 for count in widths[each]))


def _complaint(cell: str) -> str:
    if not cell:
        return "is empty; fill it, or write nan for a missing number"
    if re.fullmatch(r"[-+\d.]*,\d[-+\d.,eE]*", cell):
        return f"has {cell!r}; pass --decimal-comma, or remove the commas if they group thousands"
    return f"has {cell!r}, which is not a number"
