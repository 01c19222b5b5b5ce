"""Putting one kernel together: its operands, its instructions and its stores."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fwdgraph.compiler.kernels import LITERAL, LOAD, PRODUCT, Access, Instruction, Kernel, Loop, Store
from fwdgraph.compiler.passes.fuse import FusionGroup, with_inner_groups
from fwdgraph.compiler.passes.placement import Placement
from fwdgraph.compiler.passes.rewrite import number_in
from fwdgraph.compiler.passes.simplify_control import Slot
from fwdgraph.compiler.passes.tile import Stage, Tiling
from fwdgraph.compiler.passes.views import View, Views, merged_axes
from fwdgraph.compiler.plan import TILE_ROWS
from fwdgraph.ir.arrays import DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS, Kind, Op
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Size, product, substitute
from fwdgraph.ops.reductions import reduced_shape


@dataclass(frozen=True, eq=False)
class Launch:
    """A call of a kernel, before its operands have addresses."""

    kernel: Kernel
    views: Sequence[View]  # one for each operand, in the shape of the kernel's axes before they were merged
    stage: Stage
    group: FusionGroup
    only_fills: bool = False  # it writes what the group's result starts from
    shifts: Shape = ()  # in a piece, the elements by which each operand has moved on

    @cached_property
    def written(self) -> Collection[Node]:
        return dict.fromkeys(self.views[store.operand].base for store in self.kernel.stores)


class Storage:
    """Which nodes go to memory, and which of those are held for only one tile at a time."""

    def __init__(
        self,
        groups: Sequence[FusionGroup],
        results: list[Node],
        views: Views,
        tiling: Tiling,
        slots: Mapping[Node, Slot],
    ) -> None:
        self.views, self.tiling, self.slots = views, tiling, slots
        self.placement = Placement(groups, views)
        group_of = {node: group for group in with_inner_groups(groups) for node in group.nodes}
        arrays = {slot.array for slot in slots.values() if slot.array.inputs[0] in group_of}
        group_of |= {array: group_of[array.inputs[0]] for array in arrays}
        self.stored, whole = {*results, *arrays, *slots}, {*results, *tiling.accumulated}
        for node, group in group_of.items():
            read = (x for at, x in enumerate(node.inputs) if (node, at) not in self.placement.placed)
            for base in (views[operand].base for operand in read if node not in arrays):
                source = group_of.get(base, group)
                if source is not group:
                    self.stored.add(base)
                if source.stage != group.stage:
                    whole.add(base)
        held = self.stored - whole - slots.keys()
        self.tile_local = {node for node in held if group_of[node].stage.tiled}
        self.tile_local |= {node for node in slots if self.holder(node) in self.tile_local}

    def homes_of(self, node: Node) -> list[View]:
        return [*([View.of_whole(node)] if node in self.stored else []), *self.placement.places.get(node, ())]

    def holder(self, node: Node) -> Node:
        """The node that has the memory: itself, or the array that it has a slot in."""
        return self.holder(self.slots[node].array) if node in self.slots else node

    def as_held(self, node: Node, size: Size, rows: Size = TILE_ROWS) -> Size:
        """A size or stride of the node's array, which for a tile has only so many `rows`."""
        batch = self.tiling.batch
        return substitute(size, {batch: rows}) if batch and node in self.tile_local else size


class KernelBuilder:
    """Builds a kernel that loops over `shape`."""

    def __init__(
        self, group: FusionGroup, shape: Shape, storage: Storage, stage: Stage | None = None
    ) -> None:
        self.group, self.shape, self.storage = group, shape, storage
        self.stage = group.stage if stage is None else stage
        self.views: list[View] = []
        self.body: list[Instruction] = []
        self.stores: list[Store] = []
        self.values: dict[Node, int] = {}  # the instruction that gives each node
        self._indexed_by: dict[int, tuple[int, Size]] = {}
        self._shapes = shape, shape  # that of the nodes, and the same as the kernel's axes have it

    @staticmethod
    def of_group(group: FusionGroup, storage: Storage) -> KernelBuilder:
        builder = KernelBuilder(group, storage.placement.loop_shape(group), storage)
        builder._shapes = group.shape, builder.shape
        return builder

    def add(self, instruction: Instruction) -> int:
        self.body.append(instruction)
        return len(self.body) - 1

    def literal(self, number: float, dtype: DType) -> int:
        return self.add(Instruction(LITERAL, dtype, literal=np.array(number, dtype).tobytes()))

    def load(self, operand: int, dtype: DType) -> int:
        return self.add(Instruction(LOAD, dtype, operand=operand))

    def operand(self, view: View) -> int:
        if view.shape != self.shape:
            view = view.broadcast(self._shapes[0]).split(self._shapes[1])
        self.views.append(view.broadcast(self.shape))
        return len(self.views) - 1

    def indexed_operand(self, view: View, index: int, stride: Size) -> int:
        """An operand whose address moves on by `stride` times the value of the operand `index`."""
        self._indexed_by[len(self.views)] = (index, self.storage.as_held(view.base, stride))
        return self.operand(view)

    def store(self, view: View, instruction: int, reduction: Op | None = None, adds: bool = False) -> None:
        accumulates = adds or (self.stage.tiled and view.base in self.storage.tiling.accumulated)
        self.stores.append(Store(self.operand(view), instruction, reduction, accumulates))

    def value_of(self, node: Node) -> int:
        if node not in self.values:
            view = self.storage.views[node]
            number = number_in(view.base)
            if number is None:
                self.values[node] = self.load(self.operand(view), node.dtype)
            else:
                self.values[node] = self.literal(number, node.dtype)
        return self.values[node]

    def compute_group(self) -> None:
        """Add the instructions of the group's nodes, and a store for each that is needed elsewhere."""
        for node in self.group.nodes:
            if node.kind is Kind.REDUCE:
                term, outer = self._term_of(node), self._shapes
                self._shapes = node.shape, reduced_shape(self.shape, node.attrs["axis"])
                if not self.group.has_epilogue:
                    for view in self.storage.homes_of(node):
                        self.store(view, term, node.operation)
                    self._shapes = outer
                    continue
                self.values = {node: self.add(Instruction(PRODUCT, node.dtype, (term,)))}
            if node not in self.values:
                op, arguments = node.operation, tuple(map(self.value_of, node.inputs))
                size = node.attrs.get("size", 0)
                self.values[node] = self.add(
                    Instruction(op, node.dtype, arguments, size=size, can_fail=op.can_fail(node))
                )
            for view in self.storage.homes_of(node):
                self.store(view, self.values[node])

    def _term_of(self, reduction: Node) -> int:
        """A long float32 sum is taken in float64. Within one tile, a sum over the rows is not long."""
        (x,) = reduction.inputs
        terms = self.extent_of(product(x.shape[axis] for axis in reduction.attrs["axis"]))
        if terms == TILE_ROWS or x.dtype == reduction.dtype:
            return self.value_of(x)
        return self.add(Instruction(OPS["cast"], reduction.dtype, (self.value_of(x),)))

    def extent_of(self, size: Size) -> Size:
        """How much of an axis of this size one call of the kernel covers."""
        batch = self.storage.tiling.batch
        return substitute(size, {batch: TILE_ROWS}) if batch and self.stage.tiled else size

    def strides_of(self, view: View) -> Shape:
        return tuple(self.storage.as_held(view.base, stride) for stride in view.strides)

    def accesses(self, views: Sequence[View], strides: Sequence[Shape]) -> tuple[Access, ...]:
        return tuple(
            Access(view.base.dtype, strides[at], self._indexed_by.get(at)) for at, view in enumerate(views)
        )

    def loop(self, reduced_axes: tuple[int, ...] = (), *, only_fills: bool = False) -> Launch:
        """The finished kernel, with its axes merged where every operand allows that."""
        extents = tuple(map(self.extent_of, self.shape))
        strides = list(map(self.strides_of, self.views))

        def merged(axes: Sequence[int]) -> tuple[list[Size], list[list[Size]]]:
            picked = [tuple(each[axis] for axis in axes) for each in strides]
            return merged_axes(tuple(extents[axis] for axis in axes), picked)

        kept, kept_strides = merged([axis for axis in range(-len(extents), 0) if axis not in reduced_axes])
        reduced, reduced_strides = merged(reduced_axes)
        # The axis of 1 is there for a kernel that has no other axis to vectorise.
        all_strides = [(*outer, 0, *inner) for outer, inner in zip(kept_strides, reduced_strides)]
        operands = self.accesses(self.views, all_strides)
        kernel = Loop((*kept, 1, *reduced), operands, tuple(self.body), tuple(self.stores), len(reduced))
        return Launch(kernel, self.views, self.stage, self.group, only_fills)
