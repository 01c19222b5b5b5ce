"""Where each value lives: among the weights, in a caller's array, or in a reused buffer of scratch."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from fwdgraph.compiler.memory import bytes_of
from fwdgraph.compiler.passes.kernel_builder import Launch, Storage
from fwdgraph.compiler.passes.lower import Tree
from fwdgraph.compiler.passes.rewrite import is_known
from fwdgraph.compiler.passes.views import View
from fwdgraph.compiler.plan import FULL_TILE, TILE_START, Address, Buffer, Call, For, Role, Statement, leaves
from fwdgraph.compiler.schedules import Schedule
from fwdgraph.graph.rows import row_axes
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Size, common_factor, substitute, upper_bound

PlaceWeight = Callable[[Node, int, Schedule], int]
"""Gives the offset of a known node, in the form that this operand of a kernel with this schedule needs."""

_BUFFERS_CONSIDERED = 8  # the ones freed last, which are likely to be still in cache


class Allocation:
    """The tree with an address for each operand, as `body`, and the size of each buffer of `scratch`."""

    def __init__(
        self,
        tree: Tree,
        homes: Mapping[Node, Address],
        storage: Storage,
        schedules: Mapping[Launch, Schedule],
        place_weight: PlaceWeight,
    ) -> None:
        self._storage, self._schedules, self._place_weight = storage, schedules, place_weight
        moments = list(_moments(tree, storage.tile_local))
        temporary = (node for nodes in moments for node in nodes if node not in homes and not is_known(node))
        sizes = {node: upper_bound(storage.as_held(node, bytes_of(node), FULL_TILE)) for node in temporary}
        numbers, self.scratch = share_buffers(sizes, moments)
        self._homes = {
            **homes,
            **{node: Address(Buffer(Role.SCRATCH, at), 0) for node, at in numbers.items()},
        }
        self.body = self._addressed(tree)

    def _addressed(self, tree: Tree) -> tuple[Statement, ...]:
        return tuple(
            For(each.extent, each.step, each.start, each.length, self._addressed(each.body))
            if isinstance(each, For)
            else self._call(each)
            for each in tree
        )

    def _call(self, launch: Launch) -> Call:
        schedule, addresses = self._schedules[launch], []
        for operand, view in enumerate(launch.views):
            if is_known(view.base):
                home = Address(Buffer(Role.WEIGHTS), self._place_weight(view.base, operand, schedule))
            else:
                home = self._homes[view.base]
            elements = self._storage.as_held(view.base, view.offset)
            elements += self._before_tile(view) if launch.stage.tiled else 0
            addresses.append(Address(home.buffer, home.offset + view.base.dtype.itemsize * elements))
        return Call(launch.kernel, schedule, tuple(addresses))

    def _before_tile(self, view: View) -> Size:
        """The elements by which a view of a whole array moves on, to reach the current tile."""
        batch = self._storage.tiling.batch
        if batch is None or view.base in self._storage.tile_local:
            return 0
        axes = row_axes(view.shape, batch)
        return sum(substitute(view.shape[axis], {batch: TILE_START}) * view.strides[axis] for axis in axes)


def _moments(tree: Tree, tile_local: Container[Node]) -> Iterator[list[Node]]:
    """The nodes in use at each moment. What a loop uses of whole arrays lasts from its start to its end."""
    for statement in tree:
        used = [view.base for launch in leaves([statement]) for view in launch.views]
        if isinstance(statement, For):
            lasting = [node for node in used if node not in tile_local]
            yield from (lasting, *_moments(statement.body, tile_local), lasting)
        else:
            yield used


def share_buffers(
    sizes: Mapping[Node, Size], moments: Sequence[Iterable[Node]]
) -> tuple[dict[Node, int], tuple[Size, ...]]:
    """A buffer for each node, from its first moment to its last, and the size of each buffer."""
    last_moment = {node: moment for moment, nodes in enumerate(moments) for node in nodes}
    number_of: dict[Node, int] = {}
    buffers: list[Size] = []
    free: dict[Size, list[int]] = defaultdict(list)  # by the free sizes that they are multiples of
    for moment, used in enumerate(moments):
        nodes = [node for node in dict.fromkeys(used) if node in sizes]
        for node in (node for node in nodes if node not in number_of):
            size, spare = common_factor(sizes[node]), free[_unit(sizes[node])]
            if not spare:
                spare.append(len(buffers))
                buffers.append(sizes[node])
            latest = reversed(spare[-_BUFFERS_CONSIDERED:])
            number = min(latest, key=lambda each: _misfit(common_factor(buffers[each]), size))
            spare.remove(number)
            buffers[number] = max(size, common_factor(buffers[number])) * _unit(sizes[node])
            number_of[node] = number
        for node in nodes:
            if last_moment[node] == moment:
                free[_unit(sizes[node])].append(number_of[node])
    return number_of, tuple(buffers)


def _unit(size: Size) -> Size:
    return 1 if isinstance(size, int) else size // common_factor(size)


def _misfit(room: int, size: int) -> float:
    return abs(math.log((room + 1) / (size + 1)))
