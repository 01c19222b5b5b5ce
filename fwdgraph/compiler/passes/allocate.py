"""Where each value lives: among the weights, in a caller's array, or in a reused buffer of scratch."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from fwdgraph.compiler.memory import bytes_of
from fwdgraph.compiler.passes.kernel_builder import Launch, Storage
from fwdgraph.compiler.passes.lower import Tree
from fwdgraph.compiler.passes.rewrite import is_known
from fwdgraph.compiler.passes.views import View
from fwdgraph.compiler.plan import (
    FULL_TILE,
    TILE_ROWS,
    TILE_START,
    Address,
    Block,
    Buffer,
    Call,
    For,
    If,
    Parallel,
    Role,
    Statement,
    While,
    leaves,
    walk,
)
from fwdgraph.compiler.schedules import Schedule
from fwdgraph.graph.rows import row_axes
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Size, common_factor, covering, substitute, upper_bound

PlaceWeight = Callable[[Node, int, Schedule | None], int]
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
        local: Mapping[Node, Size],
    ) -> None:
        self._storage, self._schedules, self._place_weight = storage, schedules, place_weight
        self._local = local
        moments = [[node for node in nodes if node not in local] for nodes in _moments(tree, storage)]
        temporary = (node for nodes in moments for node in nodes if node not in homes and not is_known(node))
        sizes = {node: upper_bound(storage.as_held(node, bytes_of(node), FULL_TILE)) for node in temporary}
        numbers, self.scratch = share_buffers(sizes, moments)
        self._homes = {
            **homes,
            **{node: Address(Buffer(Role.SCRATCH, at), 0) for node, at in numbers.items()},
        }
        self.body = tuple(map(self._addressed, tree))
        if needs := [each.local_bytes for each in walk(self.body) if isinstance(each, Parallel)]:
            self.scratch += (covering(substitute(size, {TILE_ROWS: FULL_TILE}) for size in needs),)

    def _addressed(self, statement: Any) -> Statement:
        if isinstance(statement, Launch):
            schedule, tiled = self._schedules[statement], statement.stage.tiled
            addresses = [self._address(view, tiled, at, schedule) for at, view in enumerate(statement.views)]
            for at, shift in enumerate(statement.shifts):
                buffer, offset = addresses[at]
                addresses[at] = Address(buffer, offset + shift * statement.views[at].base.dtype.itemsize)
            return Call(statement.kernel, schedule, tuple(addresses))
        if isinstance(statement, Parallel):
            memory = Buffer(Role.SCRATCH, len(self.scratch))
            statement = replace(statement, local=self._place_local(statement.body), memory=memory)
        if isinstance(statement, If | While):
            statement = replace(statement, flag=self._address(statement.flag, False, 0, None))
        if isinstance(statement, Block):
            statement = replace(statement, body=tuple(map(self._addressed, statement.body)))
        return cast(Statement, statement)

    def _place_local(self, launches: Sequence[Launch]) -> tuple[Size, ...]:
        moments = [[view.base for view in launch.views if view.base in self._local] for launch in launches]
        sizes = {x: upper_bound(x.dtype.itemsize * self._local[x]) for nodes in moments for x in nodes}
        numbers, buffers = share_buffers(sizes, moments)
        self._homes |= {node: Address(Buffer(Role.LOCAL, at), 0) for node, at in numbers.items()}
        return buffers

    def _address(self, view: View, tiled: bool, operand: int, schedule: Schedule | None) -> Address:
        if is_known(view.base):
            home = Address(Buffer(Role.WEIGHTS), self._place_weight(view.base, operand, schedule))
        else:
            home = self.home(view.base)
        elements = self._storage.as_held(view.base, view.offset) + (self._before_tile(view) if tiled else 0)
        return Address(home.buffer, home.offset + view.base.dtype.itemsize * elements)

    def home(self, node: Node) -> Address:
        if node not in self._storage.slots:
            return self._homes[node]
        array, index = self._storage.slots[node]
        buffer, offset = self.home(array)
        return Address(buffer, offset + index * self._storage.as_held(node, bytes_of(node)))

    def _before_tile(self, view: View) -> Size:
        """The elements by which a view of a whole array moves on, to reach the current tile."""
        batch = self._storage.tiling.batch
        if batch is None or view.base in self._storage.tile_local:
            return 0
        axes = row_axes(view.shape, batch)
        return sum(substitute(view.shape[axis], {batch: TILE_START}) * view.strides[axis] for axis in axes)


def _moments(tree: Tree, storage: Storage) -> Iterator[list[Node]]:
    """The nodes in use at each moment. What a block does not make for itself lasts until its end."""
    for statement in tree:
        views = [view for launch in leaves([statement]) for view in launch.views]
        views += [each.flag for each in walk([statement]) if isinstance(each, If | While)]
        used = [storage.holder(view.base) for view in views]
        if isinstance(statement, For | If | While):
            made = {node for launch in leaves(statement.body) for node in launch.group.nodes}
            own = storage.tile_local if isinstance(statement, For) and statement.start == TILE_START else made
            lasting = [node for node in used if node not in own]
            yield from (lasting, *_moments(statement.body, storage), lasting)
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
