"""Cutting kernels into pieces that can run in any order.

A grid is a tuple of sizes, outermost first, into which the outer axes of some kernels factor. Each place in it
is a unit. A piece is some neighbouring units along the last axis.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fwdgraph.compiler.kernels import COLUMNS, POSITION, ROWS, A, Gemm, Kernel, Loop, Walk
from fwdgraph.compiler.passes.kernel_builder import Launch, Storage
from fwdgraph.compiler.plan import TILE_ROWS
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Size, product, quotient, substitute


class _Axis(NamedTuple):
    extent: Size
    strides: Shape  # of each operand


class Piece(NamedTuple):
    kernel: Kernel
    moves: list[Shape]  # for each axis of the grid, the elements by which a step moves each operand


def _outer_axes(kernel: Kernel) -> list[_Axis]:
    """A loop's kept axes, or a GEMM's up to its rows. Rows that are windows count as their several axes."""
    count = kernel.first_reduced if isinstance(kernel, Loop) else len(kernel.extents) + COLUMNS
    axes = [_Axis(kernel.extents[at], tuple(x.strides[at] for x in kernel.operands)) for at in range(count)]
    if isinstance(kernel, Loop) or not kernel.im2col or not kernel.im2col.rows.strides:
        return axes
    (rows, strides), walk = axes.pop(), kernel.im2col.rows
    outermost = quotient(rows, product(walk.inner_extents))
    assert outermost is not None
    for at, extent in enumerate((outermost, *walk.inner_extents)):
        inner = product(walk.inner_extents[at:])
        axes.append(_Axis(extent, (walk.strides[at], *(inner * stride for stride in strides[A + 1 :]))))
    return axes


def _can_cut(kernel: Kernel, axis: _Axis) -> bool:
    return axis.extent != 1 and all(axis.strides[store.operand] != 0 for store in kernel.stores)


def finest_grid(kernel: Kernel) -> Shape:
    if 0 in kernel.extents or any(instruction.op is POSITION for instruction in kernel.body):
        return ()
    return tuple(axis.extent for axis in _outer_axes(kernel) if _can_cut(kernel, axis))


def common_grid(first: Shape, second: Shape) -> Shape:
    """The finest grid that both factor into, as (4, 6) is for (24,) and (4, 6, 5)."""
    if not first or not second:
        return ()
    for (size, *rest), (other, *others) in ((first, second), (second, first)):
        if (left := quotient(other, size)) is not None:
            return size, *common_grid(tuple(rest), (*others,) if left == 1 else (left, *others))
    common = math.gcd(first[0], second[0]) if isinstance(first[0], int) and isinstance(second[0], int) else 1
    return (common,) if common > 1 else ()


def piece_of(kernel: Kernel, grid: Shape, length: Size = 1) -> Piece:
    """The kernel for `length` units."""
    axes, moves = _outer_axes(kernel), []
    extents = [axis.extent for axis in axes]
    for number, size in enumerate(grid, 1):
        at = next(at for at, axis in enumerate(axes) if extents[at] != 1 and _can_cut(kernel, axis))
        left = quotient(extents[at], size)
        assert left is not None
        moves.append(tuple(left * stride for stride in axes[at].strides))
        extents[at] = left * length if number == len(grid) else left
    if isinstance(kernel, Loop):
        return Piece(kernel._replace(extents=(*extents, *kernel.extents[len(axes) :])), moves)
    return Piece(_gemm_over(kernel, extents), moves)


def _gemm_over(gemm: Gemm, extents: list[Size]) -> Gemm:
    outer = len(gemm.extents) + ROWS
    rows = extents[outer:]
    gemm = gemm._replace(extents=(*extents[:outer], product(rows), *gemm.extents[COLUMNS:]))
    if gemm.im2col is None:
        return gemm
    first = next((at for at, extent in enumerate(rows) if extent != 1), len(rows))
    walk = Walk(gemm.im2col.rows.strides[first:], tuple(rows[first + 1 :]))
    return gemm._replace(im2col=gemm.im2col._replace(rows=walk))


def elements_held(node: Node, launch: Launch, storage: Storage) -> Size:
    batch = storage.tiling.batch
    return substitute(node.size, {batch: TILE_ROWS}) if batch and launch.stage.tiled else node.size


def independent_grid(launches: Sequence[Launch], grid: Shape, storage: Storage) -> Shape:
    """As much of the grid as keeps what a unit writes away from all other units.

    That holds where each kernel walks an array in as many equal parts as there are units. No kernel leaves its
    array in the first unit or the last, so it cannot leave its part in any.
    """
    users: dict[Node, list[tuple[Launch, int]]] = defaultdict(list)
    for launch in launches:
        for operand, view in enumerate(launch.views):
            users[view.base].append((launch, operand))
    moves = {launch: piece_of(launch.kernel, grid).moves for launch in launches}
    for node in {launch.views[store.operand].base for launch in launches for store in launch.kernel.stores}:
        for launch, operand in users[node] if len(users[node]) > 1 else ():
            whole = elements_held(node, launch, storage)
            for at in range(len(grid)):
                if moves[launch][at][operand] * product(grid[: at + 1]) != whole:
                    grid = grid[:at]
                    break
    return grid
