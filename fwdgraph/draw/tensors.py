"""An array as a part of a label: its numbers if they are few, or else a small picture and statistics."""

from __future__ import annotations

import math

import numpy as np

from fwdgraph.arrays import Array
from fwdgraph.draw import style
from fwdgraph.draw.markup import beside, cell, fixed, mosaic, shortened, stack, table, text, tile
from fwdgraph.inspect.numbers import Statistics, counted, number, statistics

MOST_NUMBERS, MOST_COLUMNS, MOST_ROWS = 24, 6, 12
WIDTH, HEIGHT = 104, 52  # of a heat map at most, in points
BARS, BAR_HEIGHT = 26, 26
MOST_IMAGES, MOST_PIXELS_A_SIDE = 3, 56


def portrait(array: Array, color: str, image: tuple[int, ...] | None = None, brief: bool = False) -> str:
    """The best account of `array` that fits in a box. A brief one has no picture and few numbers."""
    if not array.size:
        return text("empty", style.SMALL, style.MUTED)
    grid = _as_grid(array)
    fits = grid.shape[0] <= MOST_ROWS and grid.shape[1] <= MOST_COLUMNS
    if image is None and fits and array.size <= (3 if brief else MOST_NUMBERS):
        return _numbers(grid, color)
    if array.dtype.kind == "U":
        return stack([_numbers(array.reshape(-1, 1)[:3], color), text("⋮", color=style.MUTED)])
    found = statistics(array)
    if image is not None:
        return stack([_images(array, image, found), *_figures(found, color)])
    if brief or found.min is None or found.min == found.max:
        return stack(_figures(found, color)[:: 2 if found.std else 1])
    if grid.shape[0] == 1 and array.size <= MOST_ROWS:
        return _listing(grid[0], color, found)
    small = array.size <= 128 if len(grid) == 1 else len(grid) <= HEIGHT // 2 and grid.shape[1] <= WIDTH // 2
    return stack(
        [_heat_map(grid, found) if small else _histogram(array, found, color), *_figures(found, color)], 2
    )


def _as_grid(array: Array) -> Array:
    """A matrix stays as it is. Of more axes, those of size 1 go, and all but the last become rows."""
    kept = np.atleast_2d(array.squeeze() if array.ndim > 2 else array)
    return kept.reshape(-1, kept.shape[-1])


def signed(numbers: str) -> str:
    return numbers.replace("-", "\N{MINUS SIGN}")


def written(value: object, color: str, size: float = style.NORMAL, bold: bool = False) -> str:
    """One element, in the colour of alarm if it is not finite."""
    if isinstance(value, str):
        return text(shortened(value, 24), size, color, bold)
    faulty = not np.isfinite(np.asarray(value))
    return text(signed(number(value)), size, style.ALARM if faulty else color, bold or faulty)


def _numbers(grid: Array, color: str) -> str:
    size = style.LARGE if grid.size <= 3 else style.NORMAL - 1
    gap = cell(width=9)
    rows = (
        [each for x in row for each in (gap, cell(written(x, color, size), align="right"))] for row in grid
    )
    return table(row[1:] for row in rows)


def _listing(vector: Array, color: str, found: Statistics) -> str:
    """A short vector, such as the scores of ten classes, as a column with indices."""
    size = style.NORMAL - 1
    return table(
        [
            cell(text(str(index), style.SMALL, style.MUTED), align="right"),
            cell(mosaic([[style.signed_shade(float(value) / _reach(found))]], 16, 10), width=26),
            cell(written(value, color, size, bold=value == found.max), align="right"),
        ]
        for index, value in enumerate(vector)
    )


def _figures(found: Statistics, color: str) -> list[str]:
    def line(words: str) -> str:
        return text(signed(words), style.SMALL, color)

    lines = []
    faults = [
        f"{count:,} {what}" for what, count in [("NaN", found.nans), ("infinite", found.infinities)] if count
    ]
    if found.min != found.max:
        lines.append(line(f"{number(found.min, 3)} to {number(found.max, 3)}"))
        lines.append(line(f"mean {number(found.mean, 2)}, std {number(found.std, 2)}"))
    elif found.min is not None:
        lines.append(line(f"{'others' if faults else 'all'} {number(found.min)}"))
    return [*lines, text(", ".join(faults), style.SMALL, style.ALARM, bold=True)] if faults else lines


def _reach(found: Statistics) -> float:
    return max(abs(found.min or 0), abs(found.max or 0)) or 1.0


def _fractions(array: Array, found: Statistics) -> Array:
    """From -1 to 1, in steps that the eye cannot tell apart but that let equal neighbours share a tile."""
    return np.round(np.divide(array, _reach(found), dtype=np.float64) * 16) / 16


def _heat_map(grid: Array, found: Statistics) -> str:
    colors = [[style.signed_shade(fraction) for fraction in row] for row in _fractions(grid, found)]
    rows, columns = grid.shape
    width = min(max(WIDTH // columns, 1), 10)
    return mosaic(colors, width, min(HEIGHT // rows, 14 if rows == 1 else max(width, 7)))


def _histogram(array: Array, found: Statistics, color: str) -> str:
    finite = np.divide(array[np.isfinite(array)], _reach(found), dtype=np.float64)
    finite -= finite.min()  # or values that differ in their last bits would leave no room for bins
    counts = np.bincount(
        np.minimum(finite / (finite.max() or 1) * BARS, BARS - 1).astype(int), minlength=BARS
    )
    heights = np.ceil(counts / counts.max() * BAR_HEIGHT).astype(int)
    ink = style.LINE if color == style.INK else color
    bars = (
        table(
            [[tile(None, 3, BAR_HEIGHT + 1 - height)], [tile(ink if height else style.FAINT, 3, height + 1)]]
        )
        for height in heights
    )
    cells = [each for bar in bars for each in (cell(bar), cell(width=1))]
    return fixed([cells], 4 * BARS, BAR_HEIGHT + 2)


def _images(array: Array, shape: tuple[int, ...], found: Statistics) -> str:
    images = array.reshape(-1, *shape)
    if len(shape) == 2:
        images = images[..., None]
    elif shape[2] not in (1, 3):
        images = np.moveaxis(images, 1, -1)
    step = math.ceil(max(images.shape[1:3]) / MOST_PIXELS_A_SIDE)
    shown = images[:MOST_IMAGES, ::step, ::step]
    pixel = max((84 if len(shown) == 1 else 56) // max(shown.shape[1:3]), 1)
    pictures = beside([mosaic(_pixel_colors(image, found), pixel, pixel) for image in shown], gap=4)
    if len(images) == len(shown):
        return pictures
    return stack(
        [pictures, text(f"first {len(shown)} of {counted(len(images), 'image')}", style.SMALL, style.MUTED)]
    )


def _pixel_colors(image: Array, found: Statistics) -> list[list[str]]:
    """Colour as it is, one channel as ink on paper, and one channel with both signs as a heat map."""
    fractions, signed = _fractions(image, found), (found.min or 0) < 0
    if image.shape[-1] == 3:
        levels = np.nan_to_num((fractions + 1) / 2 if signed else fractions, posinf=1, neginf=0)
        return [["#" + bytes(pixel).hex() for pixel in row] for row in (levels * 255).astype(np.uint8)]

    def color(fraction: float) -> str:
        if not math.isfinite(fraction):
            return style.ALARM
        return style.signed_shade(fraction) if signed else style.shade(style.GREYS, fraction)

    return [[color(fraction) for fraction in row] for row in fractions[..., 0]]
