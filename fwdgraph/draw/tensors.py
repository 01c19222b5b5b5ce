"""An array as a part of a label: its numbers if they are few, or else a small picture and statistics."""

import math
from itertools import zip_longest

import numpy as np

from fwdgraph.draw import style
from fwdgraph.draw.markup import beside, cell, centred, fixed, mosaic, shortened, stack, table, text, tile
from fwdgraph.inspect.numbers import Statistics, counted, number, statistics
from fwdgraph.ir.arrays import Array

MOST_NUMBERS, MOST_COLUMNS, MOST_ROWS = 20, 6, 12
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
    small = array.size <= 128 if len(grid) == 1 else len(grid) <= HEIGHT // 2 and grid.shape[1] <= WIDTH
    return stack([_heat_map(grid) if small else _histogram(array, color), *_figures(found, color)], 2)


def paired(value: Array, gradient: Array, image: tuple[int, ...] | None, brief: bool) -> str:
    """A value with its gradient beside it, or below it if they are rows of numbers."""
    inks = {"value": style.MUTED, "gradient": style.PURPLE}
    heads = [cell(text(word, style.SMALL - 1, ink)) for word, ink in inks.items()]
    if image is None and 1 < value.size <= (3 if brief else MOST_COLUMNS) and len(_as_grid(value)) == 1:
        rows = [
            _cells(value.ravel(), style.INK, style.NORMAL),
            _cells(gradient.ravel(), style.PURPLE, style.NORMAL),
        ]
        return centred(table([head, *row] for head, row in zip(heads, rows)))
    both = [portrait(value, style.INK, image, brief), portrait(gradient, style.PURPLE, image, brief)]
    return centred(table([left, cell(width=16), right] for left, right in (heads, map(cell, both))))


def _as_grid(array: Array) -> Array:
    """A matrix stays as it is. Of more axes, those of size 1 go, and all but the last become rows."""
    kept = np.atleast_2d(array.squeeze() if array.ndim > 2 else array)
    return kept.reshape(-1, kept.shape[-1])


def written(
    value: object, color: str, size: int = style.NORMAL, bold: bool = False, before: str = "", room: int = 24
) -> str:
    """One element, with fewer digits if it needs more than `room` characters. NaN and infinity stand out."""
    if isinstance(value, str):
        return text(shortened(value, room), size, color, bold)
    spellings = [number(value, digits) for digits in (4, 3, 2)]
    words = before + _with_minus(next((each for each in spellings if len(each) <= room), spellings[-1]))
    return (
        text(words, size, color, bold)
        if np.isfinite(np.asarray(value))
        else text(words, size, style.ALARM, True)
    )


def relative(array: Array) -> Array:
    """Each element over the largest finite magnitude."""
    floats = array.astype(np.float64)
    return np.asarray(floats / (np.abs(floats).max(initial=0, where=np.isfinite(floats)) or 1))


def _with_minus(numbers: str) -> str:
    return numbers.replace("-", "\N{MINUS SIGN}")


def _numbers(grid: Array, color: str) -> str:
    size = style.LARGE if grid.size <= 3 else style.NORMAL - 1
    return centred(table(_cells(row, color, size)[1:] for row in grid))


def _cells(row: Array, color: str, size: int) -> list[str]:
    """Each element after a gap."""
    return [each for x in row for each in (cell(width=9), cell(written(x, color, size), align="right"))]


def _listing(vector: Array, color: str, found: Statistics) -> str:
    """A short vector, such as the scores of ten classes, in two columns with indices."""
    entries = [
        [
            cell(text(str(index), style.SMALL - 1, style.MUTED), align="right"),
            cell(mosaic([[style.signed_shade(level)]], 8, 10), width=18),
            cell(written(value, color, style.SMALL, bold=value == found.max, room=7), align="right"),
        ]
        for index, (value, level) in enumerate(zip(vector, relative(vector)))
    ]
    half = math.ceil(len(entries) / 2)
    pairs = zip_longest(entries[:half], entries[half:], fillvalue=[cell()] * 3)
    return centred(table([*left, cell(width=10), *right] for left, right in pairs))


def _figures(found: Statistics, color: str) -> list[str]:
    def line(words: str) -> str:
        return text(_with_minus(words), style.SMALL, color)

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


def _levels(array: Array) -> Array:
    """From -1 to 1, in steps that the eye cannot tell apart but that let equal neighbours share a tile."""
    return np.asarray(np.round(relative(array) * 16) / 16)


def _heat_map(grid: Array) -> str:
    colors = [[style.signed_shade(fraction) for fraction in row] for row in _levels(grid)]
    rows, columns = grid.shape
    width = min(max(WIDTH // columns, 1), 10)
    return mosaic(colors, width, min(HEIGHT // rows, 14 if rows == 1 else max(width, 7)))


def _histogram(array: Array, color: str) -> str:
    finite = relative(array[np.isfinite(array)])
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
    shown = _levels(images[:MOST_IMAGES, ::step, ::step])
    pixel = max((84 if len(shown) == 1 else 56) // max(shown.shape[1:3]), 1)
    pictures = beside(
        [mosaic(_pixel_colors(image, (found.min or 0) < 0), pixel, pixel) for image in shown], gap=4
    )
    if len(images) == len(shown):
        return pictures
    return stack(
        [pictures, text(f"first {len(shown)} of {counted(len(images), 'image')}", style.SMALL, style.MUTED)]
    )


def _pixel_colors(fractions: Array, signed: bool) -> list[list[str]]:
    """Colour as it is, one channel as ink on paper, and one channel with both signs as a heat map."""
    if fractions.shape[-1] == 3:
        levels = np.nan_to_num((fractions + 1) / 2 if signed else fractions, posinf=1, neginf=0)
        return [["#" + bytes(pixel).hex() for pixel in row] for row in (levels * 255).astype(np.uint8)]

    def color(fraction: float) -> str:
        if not math.isfinite(fraction):
            return style.ALARM
        return style.signed_shade(fraction) if signed else style.shade(style.GREYS, fraction)

    return [[color(fraction) for fraction in row] for row in fractions[..., 0]]
