"""Finding kernels that can run in pieces, which threads share.

Where several kernels in a row allow it, each piece goes through them all. What lies between them is then
only as large as a piece, and stays in cache: attention never stores its square of scores.
"""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from fwdgraph.compiler.cpu.schedule_pieces import Pieces, Sizing
from fwdgraph.compiler.kernels import COLUMNS, Gemm, work_of
from fwdgraph.compiler.passes.kernel_builder import Launch, Storage
from fwdgraph.compiler.passes.lower import Tree
from fwdgraph.compiler.passes.pieces import (
    common_grid,
    elements_held,
    finest_grid,
    independent_grid,
    piece_of,
)
from fwdgraph.compiler.plan import Block, Cut, If, Parallel, While, leaves, walk
from fwdgraph.compiler.schedules import Schedule
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Name, Size, product, quotient, total

_MOST_KERNELS = 32  # that one piece goes through
_LARGE_ARRAY = 65536  # elements
_FIRST_COLUMN, _COLUMN_COUNT = Name("\0first column"), Name("\0columns")


class Partition:
    """`tree` has `Parallel` statements. `local` gives the elements of each array that only a piece holds."""

    def __init__(
        self,
        tree: Tree,
        storage: Storage,
        homes: Container[Node],
        schedules: Mapping[Launch, Schedule],
        sizing: Sizing,
    ) -> None:
        self._storage, self._homes, self._schedules, self._sizing = storage, homes, schedules, sizing
        self._uses = _uses_in(list(leaves(tree)))
        self._uses.update(each.flag.base for each in walk(tree) if isinstance(each, If | While))
        self.local: dict[Node, Size] = {}
        self.tree = tuple(self._statements(tree))

    def _statements(self, tree: Tree) -> Iterator[Any]:
        # The copies of a loop's carries reach its slots under another name, so they stay apart.
        for are_launches, run in groupby(tree, lambda x: isinstance(x, Launch) and not x.group.inside):
            if are_launches:
                yield from self._runs(self._small_ones_first(list(run)))
                continue
            for each in run:
                yield (
                    replace(each, body=tuple(self._statements(each.body)))
                    if isinstance(each, Block)
                    else each
                )

    def _small_ones_first(self, launches: list[Launch]) -> list[Launch]:
        """One that stands between the kernels of a large array, and needs none, goes before them."""
        order: list[Launch] = []
        largest = {x: max(self._sizing.likely(view.base.size) for view in x.views) for x in launches}
        for launch in launches:
            own, place = max(self._sizing.likely(node.size) for node in launch.written), len(order)
            for at in reversed(range(len(order))[-_MOST_KERNELS:]):
                if _depend(order[at], launch):
                    break
                place = at if largest[order[at]] >= max(2 * own, _LARGE_ARRAY) else place
            order.insert(place, launch)
        return order

    def _runs(self, launches: list[Launch]) -> Iterator[Any]:
        works, start = [self._sizing.work([launch.kernel]) for launch in launches], 0
        while start < len(launches):
            count, pieces = 1, None
            if self._sizing.is_worth_cutting(sum(works[start : start + _MOST_KERNELS])):
                count, pieces = self._longest_run(launches[start : start + _MOST_KERNELS])
            run = launches[start : start + count]
            has_several = pieces and (pieces.columns or self._sizing.count(pieces) > 1)
            is_worthwhile = has_several and self._sizing.is_worth_cutting(sum(works[start : start + count]))
            yield from (
                [self._parallel(run, pieces)]
                if pieces and is_worthwhile
                else map(self._if_rows_are_many, run)
            )
            start += count

    def _if_rows_are_many(self, launch: Launch) -> Any:
        """A GEMM that is small for one row may still be worth sharing for a tile of them."""
        pieces = self._sizing.by_columns(launch.kernel, self._schedules[launch])
        return self._parallel([launch], pieces) if pieces else launch

    def _longest_run(self, launches: list[Launch]) -> tuple[int, Pieces]:
        first = launches[0]
        best, grid = (1, self._sizing.alone(first.kernel, self._schedules[first])), finest_grid(first.kernel)
        for count in range(2, len(launches) + 1):
            run = launches[:count]
            grid = independent_grid(run, common_grid(grid, finest_grid(run[-1].kernel)), self._storage)
            if not grid or not (pieces := self._sizing.together([each.kernel for each in run], grid)):
                break
            best = count, pieces
        return best

    def _parallel(self, launches: list[Launch], pieces: Pieces) -> Parallel:
        grid, step, columns = pieces
        cuts = [_cut(at, size, step if at == len(grid) - 1 else 1) for at, size in enumerate(grid)]
        local = self._local_to(launches, pieces)
        body = []
        for launch in launches:
            kernel, moves = piece_of(launch.kernel, grid, cuts[-1].length if cuts else 1)
            shifts = tuple(
                0 if view.base in local else total(cut.start * move[at] for cut, move in zip(cuts, moves))
                for at, view in enumerate(launch.views)
            )
            if columns and isinstance(kernel, Gemm):
                cuts.insert(0, Cut(kernel.extents[COLUMNS], columns, _FIRST_COLUMN, _COLUMN_COUNT))
                kernel = kernel._replace(columns=(_FIRST_COLUMN, _COLUMN_COUNT))
            body.append(replace(launch, kernel=kernel, shifts=shifts))
        self.local |= local
        work = total(work_of(launch.kernel) for launch in launches)
        return Parallel(tuple(cuts), work, tuple(body), can_stay_whole=not grid)

    def _local_to(self, launches: Sequence[Launch], pieces: Pieces) -> dict[Node, Size]:
        storage, uses, local = self._storage, _uses_in(launches), {}
        for launch in launches:
            for node in launch.written:
                is_temporary = node not in self._homes and node not in storage.slots
                if is_temporary and uses[node] == self._uses[node] > 1 and not launch.group.inside:
                    unit = quotient(elements_held(node, launch, storage), product(pieces.grid))
                    assert unit is not None
                    local[node] = pieces.step * unit
        return local


def _depend(first: Launch, second: Launch) -> bool:
    return any(view.base in a.written for a, b in ((first, second), (second, first)) for view in b.views)


def _uses_in(launches: Sequence[Launch]) -> Counter[Node]:
    return Counter(view.base for launch in launches for view in launch.views)


def _cut(number: int, extent: Size, step: int) -> Cut:
    step = min(step, extent) if isinstance(extent, int) else step
    is_even = quotient(extent, step) is not None
    return Cut(extent, step, Name(f"\0start {number}"), step if is_even else Name(f"\0length {number}"))
