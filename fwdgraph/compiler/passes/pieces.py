"""Cutting kernels into pieces that can run in any order.

A grid is a tuple of sizes, outermost first, into which the outer axes of some kernels factor. Each place in
it is a unit. A piece is some neighbouring units along the last axis.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fwdgraph.compiler.kernels import COLUMNS, POSITION, Kernel, Loop
from fwdgraph.compiler.passes.kernel_builder import Launch, Storage
from fwdgraph.compiler.plan import TILE_ROWS
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Size, product, quotient, substitute


class Piece(NamedTuple):
    kernel: Kernel
    moves: list[Shape]  # for each axis of the grid, the elements by which a step moves each operand


def _axes_to_cut(kernel: Kernel) -> list[int]:
    """A loop's kept axes, or a GEMM's up to its columns, unless a store comes back to the same place."""
    count = kernel.first_reduced if isinstance(kernel, Loop) else len(kernel.extents) + COLUMNS
    stored = [kernel.operands[store.operand].strides for store in kernel.stores]
    return [at for at in range(count) if kernel.extents[at] != 1 and all(each[at] != 0 for each in stored)]


def finest_grid(kernel: Kernel) -> Shape:
    if 0 in kernel.extents or any(instruction.op is POSITION for instruction in kernel.body):
        return ()
    return tuple(kernel.extents[at] for at in _axes_to_cut(kernel))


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
    axes, extents, moves = _axes_to_cut(kernel), list(kernel.extents), []
    for number, size in enumerate(grid, 1):
        at = next(at for at in axes if extents[at] != 1)
        left = quotient(extents[at], size)
        assert left is not None
        moves.append(tuple(left * operand.strides[at] for operand in kernel.operands))
        extents[at] = left * length if number == len(grid) else left
    return Piece(kernel._replace(extents=tuple(extents)), moves)


def elements_held(node: Node, launch: Launch, storage: Storage) -> Size:
    batch = storage.tiling.batch
    return substitute(node.size, {batch: TILE_ROWS}) if batch and launch.stage.tiled else node.size


def independent_grid(launches: Sequence[Launch], grid: Shape, storage: Storage) -> Shape:
    """As much of the grid as keeps what a unit writes away from all other units.

    That holds where each kernel walks an array in as many equal parts as there are units. No kernel leaves
    its array in the first unit or the last, so it cannot leave its part in any.
    """
    users: dict[Node, list[tuple[Launch, int]]] = defaultdict(list)
    for launch in launches:
        for operand, view in enumerate(launch.views):
            users[view.base].append((launch, operand))
    moves = {launch: piece_of(launch.kernel, grid).moves for launch in launches}
    for node in {node for launch in launches for node in launch.written}:
        for launch, operand in users[node] if len(users[node]) > 1 else ():
            whole = elements_held(node, launch, storage)
            for at in range(len(grid)):
                if moves[launch][at][operand] * product(grid[: at + 1]) != whole:
                    grid = grid[:at]
                    break
    return grid
