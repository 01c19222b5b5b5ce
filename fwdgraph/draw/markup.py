"""Pieces of Graphviz's HTML-like labels. A user's text enters a picture only through `text` and `tooltip`."""

import html
from collections.abc import Iterable
from itertools import groupby

from fwdgraph.draw.style import INK, NORMAL


def _printable(words: str) -> str:
    """XML cannot hold control characters, so they are spelt as in Python."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in words)


def shortened(words: str, length: int = 40) -> str:
    return words if len(words) <= length else f"{words[: length // 2 - 1]}…{words[-(length // 2) :]}"


def text(words: str, size: float = NORMAL, color: str = INK, bold: bool = False) -> str:
    literal = html.escape(_printable(words or " ")).replace("\\", "\\\\")  # or \N would be the node's id
    return f'<font point-size="{size}" color="{color}">{f"<b>{literal}</b>" if bold else literal}</font>'


def tooltip(lines: Iterable[str]) -> str:
    # Graphviz reads the backslashes of a tooltip twice.
    literal = "&#10;".join(html.escape(_printable(shortened(line, 200))) for line in lines)
    return literal.replace("\\", "\\" * 4)


def cell(content: str = "", **attributes: object) -> str:
    return f"<td{_attributes(attributes)}>{content}</td>"


def table(rows: Iterable[Iterable[str]], **attributes: object) -> str:
    """A table of cells, which has no lines or padding unless they are asked for."""
    body = "".join(f"<tr>{''.join(cells)}</tr>" for cells in rows)
    return (
        f"<table{_attributes({'border': 0, 'cellspacing': 0, 'cellpadding': 0, **attributes})}>{body}</table>"
    )


def stack(parts: Iterable[str], gap: int = 1) -> str:
    """Parts one above another. An empty one is a small space."""
    return table(([cell(part)] if part else [cell(height=3)] for part in parts), cellspacing=gap)


def beside(parts: Iterable[str], gap: int = 8, valign: str = "middle") -> str:
    """Parts from left to right."""
    cells = [each for part in parts for each in (cell(width=gap), cell(part, valign=valign))]
    return table([cells[1:]])


def centred(part: str) -> str:
    """A table shares spare width among its columns, so empty ones at its sides keep `part` together."""
    return table([[cell() * 4, cell(part), cell() * 4]])


def mosaic(colors: Iterable[Iterable[str]], width: int, height: int) -> str:
    """Rows of coloured tiles. Made of table cells, it needs no image file and works in every format."""
    rows = [[(color, len(list(run)) * width) for color, run in groupby(row)] for row in colors]
    strips = (table([[tile(color, length, height) for color, length in row]]) for row in rows)
    return fixed(
        ([cell(strip)] for strip in strips), sum(length for _, length in rows[0]), height * len(rows)
    )


def tile(color: str | None, width: int, height: int) -> str:
    return cell(width=width, height=height, **({"bgcolor": color} if color else {}))


def fixed(rows: Iterable[Iterable[str]], width: int, height: int) -> str:
    """A table that keeps its size in a larger cell."""
    return table(rows, fixedsize="true", width=width, height=height)


def label(content: str) -> str:
    return f"<{content}>"


def _attributes(attributes: dict[str, object]) -> str:
    return "".join(f' {name}="{value}"' for name, value in attributes.items())
