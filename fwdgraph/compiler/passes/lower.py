"""Lowering: from groups of nodes to a tree of loops and kernel launches."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from fwdgraph.compiler.kernels import POSITION, Instruction, Store
from fwdgraph.compiler.passes.fuse import FusionGroup
from fwdgraph.compiler.passes.kernel_builder import KernelBuilder, Launch, Storage
from fwdgraph.compiler.passes.lower_control import lower_control
from fwdgraph.compiler.passes.lower_gemm import lower_gemm
from fwdgraph.compiler.passes.parts import APPEND, UNSLICES, fill_of, gaps_in, part_views, parts_overlap
from fwdgraph.compiler.passes.views import View
from fwdgraph.compiler.plan import FULL_TILE, TILE_ROWS, TILE_START, For
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS, Op
from fwdgraph.ir.shapes import replace_axis

Tree = Sequence[Any]  # statements as in a plan, but with launches for calls and with views for flags


def lower(groups: Sequence[FusionGroup], storage: Storage) -> Tree:
    staged = [
        (statement.stage if isinstance(statement, Launch) else group.stage, statement)
        for group in groups
        for statement in _statements([group], storage)
    ]
    tree: list[Any] = []
    for stage, pairs in groupby(sorted(staged, key=itemgetter(0)), key=itemgetter(0)):
        members = tuple(statement for _, statement in pairs)
        if stage.tiled and storage.tiling.batch:
            tree.append(For(storage.tiling.batch, FULL_TILE, TILE_START, TILE_ROWS, members))
        else:
            tree += members
    return tree


def _statements(groups: Sequence[FusionGroup], storage: Storage) -> tuple[Any, ...]:
    found: list[Any] = []
    for group in groups:
        if group.inside:
            found += lower_control(group, storage, lambda inside: _statements(inside, storage))
        else:
            found += _launches(group, storage)
    return tuple(each for each in found if not isinstance(each, Launch) or _writes_anything(each))


def _writes_anything(launch: Launch) -> bool:
    return any(0 not in node.shape for node in launch.written)


def _launches(group: FusionGroup, storage: Storage) -> Iterator[Launch]:
    for node in group.nodes:
        # A loop or a GEMM adds its terms in registers. A scatter, and tiles, add them in memory.
        if node.is_a(OPS["scatter_add"]) or node in storage.tiling.accumulated:
            yield _fill(View.of_whole(node), node.operation.neutral(node.dtype), group, storage)
    yield from _LOWERINGS.get(group.nodes[0].operation, _fused_loop)(group, storage)


def _fill(view: View, number: float, group: FusionGroup, storage: Storage) -> Launch:
    """What tiles accumulate is filled before the first of them."""
    stage = group.stage._replace(tiled=False) if view.base in storage.tiling.accumulated else group.stage
    builder = KernelBuilder(group, view.shape, storage, stage)
    builder.store(view, builder.literal(number, view.base.dtype))
    return builder.loop(only_fills=True)


def _fused_loop(group: FusionGroup, storage: Storage) -> Iterator[Launch]:
    builder = KernelBuilder.of_group(group, storage)
    builder.compute_group()
    yield builder.loop(group.reduced_axes)


def _arange(group: FusionGroup, storage: Storage) -> Iterator[Launch]:
    (node,), builder = group.nodes, KernelBuilder(group, group.shape, storage)
    builder.store(View.of_whole(node), builder.add(Instruction(POSITION, node.dtype)))
    yield builder.loop()


def _from_parts(group: FusionGroup, storage: Storage) -> Iterator[Launch]:
    (node,) = group.nodes
    gaps, overlap = gaps_in(node), parts_overlap(node)
    for gap in [View.of_whole(node)] if gaps is None else gaps:
        yield _fill(gap, fill_of(node), group, storage)
    for at, (part, view) in enumerate(zip(node.inputs, part_views(node))):
        if (node, at) not in storage.placement.placed:
            builder = KernelBuilder(group, part.shape, storage)
            builder.store(view, builder.value_of(part), adds=overlap and at > 0)
            yield builder.loop()


def _take(group: FusionGroup, storage: Storage) -> Iterator[Launch]:
    (node,), builder = group.nodes, KernelBuilder(group, group.shape, storage)
    picked = _entries_of(storage.views[node.inputs[0]], node, builder)
    builder.store(View.of_whole(node), builder.load(picked, node.dtype))
    yield builder.loop()


def _scatter_add(group: FusionGroup, storage: Storage) -> Iterator[Launch]:
    (node,) = group.nodes
    updates = node.inputs[0]
    builder = KernelBuilder(group, updates.shape, storage)
    picked = _entries_of(View.of_whole(node), node, builder)
    builder.stores.append(Store(picked, builder.value_of(updates), accumulates=True))
    yield builder.loop()


def _entries_of(table: View, node: Node, builder: KernelBuilder) -> int:
    """The operand for the entries of `table` that the node's indices pick, in a loop over those entries."""
    indices, axis = builder.storage.views[node.inputs[1]], node.attrs["axis"]
    later_axes = -axis - 1
    aligned = indices._replace(
        shape=indices.shape + (1,) * later_axes, strides=indices.strides + (0,) * later_axes
    )
    index = builder.operand(aligned)
    # Along the axes of the indices, only the index moves the address.
    strides = replace_axis(table.strides, axis, *(0,) * len(indices.shape))
    return builder.indexed_operand(
        View(table.base, builder.shape, strides, table.offset), index, table.strides[axis]
    )


_LOWERINGS: dict[Op, Callable[[FusionGroup, Storage], Iterator[Launch]]] = {
    OPS["matmul"]: lower_gemm,
    OPS["arange"]: _arange,
    **dict.fromkeys([OPS["concatenate"], OPS["unslice"], UNSLICES, APPEND], _from_parts),
    OPS["take"]: _take,
    OPS["scatter_add"]: _scatter_add,
}
