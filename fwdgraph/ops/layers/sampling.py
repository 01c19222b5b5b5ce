"""Reading an image at places that are themselves computed."""

import functools
import itertools
import operator
from typing import Any

from fwdgraph.errors import GraphError, ShapeError
from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Size, may_be_equal
from fwdgraph.ops.counts import count
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import cast, clip, floor, fmod, maximum, promoted, rint, to_float, where
from fwdgraph.ops.gathering import positions
from fwdgraph.ops.movement import transpose
from fwdgraph.ops.size_checks import with_size

_MODES, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


@composite()
def grid_sample(
    x: Operand,
    grid: Operand,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    *,
    name: str | None = None,
) -> Node:
    """`x`, (batch, channels, height, width), read at each point of `grid`, (batch, rows, columns, 2).

    A point is (across, down), each from -1 to 1. Other numbers of spatial axes work likewise.
    `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode` "zeros", "border" or "reflection".
    """
    for option, value, known in (("mode", mode, _MODES), ("padding_mode", padding_mode, _PADDINGS)):
        if value not in known:
            raise GraphError(f"{option} is one of {list(known)}, got {value!r}")
    if grid.ndim != x.ndim or x.ndim < 3 or grid.shape[-1] != x.ndim - 2:
        raise ShapeError("grid must have as many axes as x, and end in a coordinate for each spatial axis")
    if not may_be_equal(grid.shape[0], x.shape[0]):
        raise ShapeError("grid must have the batch of x")
    x, grid = map(to_float, promoted([x, with_size(grid, -grid.ndim, x.shape[0])]))
    rows, pixels = positions(grid.shape[:-1], 0), transpose(x, (0, *range(2, x.ndim), 1))
    taps = [
        _taps(grid[..., -1 - axis], size, mode, padding_mode, bool(align_corners))
        for axis, size in enumerate(x.shape[2:])
    ]

    def term(corner: tuple[tuple[Node, Node, Any], ...]) -> Node:
        indices, weights, inside = zip(*corner)
        values = pixels[(rows, *indices)]
        if padding_mode == "zeros":
            values = where(functools.reduce(operator.mul, inside)[..., None], values, 0)
        return values if mode == "nearest" else values * functools.reduce(operator.mul, weights)[..., None]

    sampled = functools.reduce(operator.add, map(term, itertools.product(*taps)))
    return transpose(sampled, (0, x.ndim - 1, *range(1, x.ndim - 1)))


def affine_grid(theta: Node, sizes: Shape, aligned: bool) -> Node:
    """The grid that samples an image of these spatial `sizes` through each matrix of `theta`."""
    if theta.shape[1:] != (len(sizes), len(sizes) + 1):
        raise ShapeError(f"theta must have the shape (batch, {len(sizes)}, {len(sizes) + 1})")
    columns = theta[(slice(None), *[None] * len(sizes))]
    grid = columns[..., -1]
    for axis, size in enumerate(reversed(sizes)):
        at, length = cast(positions((*sizes, 1), -2 - axis), theta.dtype), count(size, dtype=theta.dtype)
        grid = grid + columns[..., axis] * (
            (2 * at + 1 - length) / (maximum(length - 1, 1) if aligned else length)
        )
    return grid


def _taps(point: Node, size: Size, mode: str, padding: str, aligned: bool) -> list[tuple[Node, Any, Node]]:
    """Each element that is read along one axis: its index, its weight, and whether it lies inside."""
    length = count(size, dtype=point.dtype)
    last = length - 1

    def padded(at: Node) -> Node:
        if padding == "reflection":
            at = _reflected(at, last) if aligned else _reflected(at + 0.5, length) - 0.5
        return at if padding == "zeros" else where(at <= 0, 0, where(at >= last, last, at))

    at = (point + 1) / 2 * last if aligned else ((point + 1) * length - 1) / 2
    at = at if mode == "bicubic" else padded(at)
    below = floor(at)
    t = at - below
    weighted: list[tuple[Node, Any]]
    if mode == "nearest":
        weighted = [(rint(at), 1)]
    elif mode == "bilinear":
        weighted = [(below, 1 - t), (below + 1, t)]
    else:
        weights = (_cubic_far(t + 1), _cubic_near(t), _cubic_near(1 - t), _cubic_far(2 - t))
        weighted = [(padded(below + step), weight) for step, weight in enumerate(weights, -1)]
    end = count(size, dtype=INT64) - 1
    return [(clip(cast(at, INT64), 0, end), weight, (at >= 0) * (at <= last)) for at, weight in weighted]


def _reflected(at: Node, span: Node) -> Node:
    """The place between mirrors at 0 and `span`."""
    period = 2 * maximum(span, 1)
    rest = fmod(abs(at), period)
    return where(rest > span, period - rest, rest)


def _cubic_near(distance: Node) -> Node:
    """Keys' kernel with a = -0.75, for a distance up to 1."""
    return (1.25 * distance - 2.25) * distance * distance + 1


def _cubic_far(distance: Node) -> Node:
    return ((-0.75 * distance + 3.75) * distance - 6) * distance + 3
