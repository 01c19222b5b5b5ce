"""From a group of nodes to kernels: their instructions, their operands and the order of their loops."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from itertools import repeat
from typing import NamedTuple

import numpy as np

from fwdgraph.compiler.passes.fuse import Group, is_fusible
from fwdgraph.compiler.passes.rewrite import is_known, number_in, places_in
from fwdgraph.compiler.passes.tile import Tiling, is_tiled
from fwdgraph.compiler.passes.views import AS_MATRIX, View, Views, merged_axes
from fwdgraph.compiler.plan import (
    ROWS,
    SPAN,
    Access,
    Instruction,
    Kernel,
    Loop,
    Matmul,
    Store,
    Windows,
    cost,
    guess,
)
from fwdgraph.compiler.target import Target
from fwdgraph.ir.arrays import DType
from fwdgraph.ir.node import Kind, Node
from fwdgraph.ir.sizes import Shape, Size, product, replace_axis, substitute
from fwdgraph.ops.movement import starts
from fwdgraph.ops.reductions import reduced_shape

_DEEPEST_SPARSE = 16384  # a sparse sum is taken in one run, so its rounding error grows with its depth
_OFTEN_ZERO = ("input", "maximum", "where")
_KEEPING_ZEROS = ("copy", "max", "minimum")


class Context(NamedTuple):
    views: Views
    tiling: Tiling
    target: Target
    stored: Container[Node]  # needed outside the group that computes it
    tile_local: Container[Node]  # held for one tile at a time
    state: Container[Node]  # a trainer's weights: if they are not finite, the step fails anyway
    finite_weights: bool  # assumed of the others, and checked when they are packed


class Step(NamedTuple):
    phase: int
    kernel: Kernel
    operands: list[View]  # each in the shape of the kernel's axes before they were merged


def neutral(reduction: str, dtype: DType) -> float:
    """What a reduction starts from."""
    if reduction == "sum" or dtype.kind == "b":
        return reduction == "min"
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if reduction == "max" else high


def steps_of(group: Group, context: Context) -> Iterator[Step]:
    first = group.nodes[0]
    for node in group.nodes:
        accumulated = node in context.tiling.accumulated
        if accumulated or node.op in ("unslice", "scatter_add"):
            fill = _Draft(group.phase - accumulated, node.shape, context)
            value = neutral(node.op if node.kind is Kind.REDUCE else "sum", node.dtype)
            fill.store(View.of_whole(node), fill.constant(value, node.dtype))
            yield fill.loop()
    if first.kind is Kind.MATMUL:
        yield _matmul(group, context)
    elif is_fusible(first):
        draft = _Draft(group.phase, group.shape, context)
        draft.compute(group.nodes)
        yield draft.loop(group.reduced_axes)
    elif first.op == "arange":
        draft = _Draft(group.phase, group.shape, context)
        draft.store(View.of_whole(first), draft.add(Instruction("position", first.dtype)))
        yield draft.loop()
    elif first.kind is Kind.INDEXING:
        yield _indexed_copy(first, group.phase, context)
    else:
        yield from _placed_copies(first, group.phase, context)


def _placed_copies(node: Node, phase: int, context: Context) -> Iterator[Step]:
    """`concatenate` writes its operands side by side. Those of `unslice` may overlap, and add up."""
    axis, adds = node.attrs["axis"], node.op == "unslice"
    places = places_in(node) if adds else zip(starts(node.inputs, axis), repeat(1))
    for at, (part, (start, step)) in enumerate(zip(node.inputs, places)):
        draft = _Draft(phase, part.shape, context)
        window = View.of_whole(node).window(axis, start, step, part.shape[axis])
        draft.store(window, draft.value_of(part), adds=adds and at > 0)
        yield draft.loop()


def _indexed_copy(node: Node, phase: int, context: Context) -> Step:
    """`take` reads at an index and `scatter_add` writes at one. Both loop over the entries picked."""
    (source, indices), axis = (context.views[each] for each in node.inputs), node.attrs["axis"]
    table, entries = (source, View.of_whole(node)) if node.op == "take" else (View.of_whole(node), source)
    draft = _Draft(phase, entries.shape, context)
    after = -axis - 1
    index = draft.operand(
        indices._replace(shape=indices.shape + (1,) * after, strides=indices.strides + (0,) * after)
    )
    still = replace_axis(table.strides, axis, *(0,) * len(indices.shape))
    picked = draft.operand(View(table.base, entries.shape, still, table.offset), (index, table.strides[axis]))
    if node.op == "take":
        draft.store(entries, draft.add(Instruction("load", node.dtype, detail=picked)))
    else:
        draft.stores.append(Store(picked, draft.value_of(node.inputs[0]), accumulates=True))
    return draft.loop()


def _matmul(group: Group, context: Context) -> Step:
    node = group.nodes[0]
    left, right = node.inputs
    a, b = context.views[left], context.views[right]
    draft = _Draft(group.phase, node.shape, context)
    windows = draft.windows(a, left.attrs["row_axes"]) if left.operation is AS_MATRIX else None
    if windows:
        a = a._replace(shape=left.shape, strides=(0, 1))
    draft.views = [a, b]  # placeholders, so that these are operands 0 and 1
    draft.values[node] = draft.add(Instruction("product", node.dtype))
    draft.compute(group.nodes)

    draft.shape = (*node.shape, a.shape[-1])
    b = b._replace(shape=(*b.shape[:-2], *b.shape[:-3:-1]), strides=(*b.strides[:-2], *b.strides[:-3:-1]))
    with_new_axis = [(a, -1), (b, -2), *((view, 0) for view in draft.views[2:])]
    draft.views = [_with_new_axis(view, at).broadcast(draft.shape) for view, at in with_new_axis]
    extents, strides = draft.walk()
    outer, walks = merged_axes(extents[:-2], [each[:-2] for each in strides])
    # The rows are the longest axis along which the same matrix serves.
    shared = [axis for axis in range(len(outer)) if walks[1][axis] == 0]
    rows = max(shared, key=lambda axis: guess(outer[axis]), default=len(outer))
    order = [*(axis for axis in range(len(outer)) if axis != rows), rows]
    extents = (*([*outer, 1][axis] for axis in order), *extents[-2:])
    strides = [(*([*walk, 0][axis] for axis in order), *each[-2:]) for walk, each in zip(walks, strides)]

    target = context.target
    lanes = target.lanes(node.dtype)
    packed = is_known(right) and product(right.shape[:-2]) == 1 and 0 not in right.shape
    panel = lanes * (4 if target.registers > 16 else 2)
    skips = not windows and _skips_zeros(node, context)
    operands, (body, stores) = draft.accesses(strides), draft.instructions()
    kernel = Matmul(
        extents, operands, body, stores, panel, packed, skips, skips and a.base.op == "input", windows
    )
    return Step(group.phase, kernel, [context.views[left], *draft.views[1:]] if windows else draft.views)


def _with_new_axis(view: View, at: int) -> View:
    at += len(view.shape)
    return view._replace(
        shape=(*view.shape[:at], 1, *view.shape[at:]), strides=(*view.strides[:at], 0, *view.strides[at:])
    )


def _skips_zeros(node: Node, context: Context) -> bool:
    """Zeros are likely in inputs, and after a ReLU or its gradient. Skipping them is exact only against
    finite weights, since 0 times infinity is NaN."""
    a, b = (context.views[each] for each in node.inputs)
    depth, columns = b.shape[-2:]
    if not (isinstance(depth, int) and isinstance(columns, int) and node.dtype.kind == "f"):
        return False
    large = SPAN <= depth <= _DEEPEST_SPARSE and columns > 2 * context.target.lanes(node.dtype)
    if not (large and depth * columns >= 8192 and a.strides[-1] == 1):
        return False
    source = a.base
    while source.op in _KEEPING_ZEROS:
        source = context.views[source.inputs[0]].base
    if source.op not in _OFTEN_ZERO:
        return False
    if is_known(b.base):
        return context.finite_weights
    if columns * node.dtype.itemsize % 2048 == 0:  # unpacked, such rows would all want the same cache sets
        return False
    return (context.views[b.base.inputs[0]].base if b.base.op == "copy" else b.base) in context.state


class _Draft:
    """A kernel while it is put together."""

    def __init__(self, phase: int, shape: Shape, context: Context) -> None:
        self.phase, self.shape, self.context = phase, shape, context
        self.views: list[View] = []
        self.indexed_by: dict[int, tuple[int, Size]] = {}
        self.body: list[Instruction] = []
        self.stores: list[Store] = []
        self.values: dict[Node, int] = {}

    def add(self, instruction: Instruction) -> int:
        self.body.append(instruction)
        return len(self.body) - 1

    def constant(self, number: float, dtype: DType) -> int:
        return self.add(Instruction("constant", dtype, detail=np.array(number, dtype).tobytes()))

    def operand(self, view: View, indexed_by: tuple[int, Size] | None = None) -> int:
        if indexed_by:
            self.indexed_by[len(self.views)] = (indexed_by[0], self._as_held(view, indexed_by[1]))
        self.views.append(view.broadcast(self.shape))
        return len(self.views) - 1

    def store(self, view: View, instruction: int, reduction: str | None = None, adds: bool = False) -> None:
        accumulates = adds or (view.base in self.context.tiling.accumulated and is_tiled(self.phase))
        self.stores.append(Store(self.operand(view), instruction, reduction, accumulates))

    def value_of(self, node: Node) -> int:
        if node not in self.values:
            view = self.context.views[node]
            number = number_in(view.base)
            if number is None:
                self.values[node] = self.add(Instruction("load", node.dtype, detail=self.operand(view)))
            else:
                self.values[node] = self.constant(number, node.dtype)
        return self.values[node]

    def compute(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.kind is Kind.REDUCE:
                kept = View.of_whole(node).reshaped(reduced_shape(self.shape, node.attrs["axis"]))
                assert kept is not None
                self.store(kept, self._term_of(node), node.op)
                continue
            if node not in self.values:
                size = node.attrs["shape"][0] if node.op == "size" else 0
                arguments = tuple(map(self.value_of, node.inputs))
                self.values[node] = self.add(Instruction(node.op, node.dtype, arguments, size))
            if node in self.context.stored:
                self.store(View.of_whole(node), self.values[node])

    def _term_of(self, reduction: Node) -> int:
        """A long float32 sum is taken in float64. Within one tile, a sum over the rows is not long."""
        (x,) = reduction.inputs
        short = self._in_tile(product(x.shape[axis] for axis in reduction.attrs["axis"])) == ROWS
        if short or x.dtype == reduction.dtype:
            return self.value_of(x)
        return self.add(Instruction("cast", reduction.dtype, (self.value_of(x),)))

    def _in_tile(self, size: Size) -> Size:
        batch = self.context.tiling.batch
        return substitute(size, {batch: ROWS}) if batch and is_tiled(self.phase) else size

    def _as_held(self, view: View, stride: Size) -> Size:
        return self._in_tile(stride) if view.base in self.context.tile_local else stride

    def walk(self) -> tuple[Shape, list[Shape]]:
        strides = [tuple(self._as_held(view, stride) for stride in view.strides) for view in self.views]
        return tuple(map(self._in_tile, self.shape)), strides

    def windows(self, view: View, row_axes: int) -> Windows:
        extents = tuple(map(self._in_tile, view.shape))
        strides = tuple(self._as_held(view, stride) for stride in view.strides)
        parts = (slice(row_axes), slice(row_axes, None))
        walks = (merged_axes(extents[part], [strides[part]]) for part in parts)
        return Windows(*(tuple(zip(merged, steps)) for merged, (steps,) in walks))

    def accesses(self, strides: list[Shape]) -> tuple[Access, ...]:
        dtypes = (view.base.dtype for view in self.views)
        return tuple(Access(dtype, strides[at], self.indexed_by.get(at)) for at, dtype in enumerate(dtypes))

    def instructions(self) -> tuple[tuple[Instruction, ...], tuple[Store, ...]]:
        return tuple(self.body), tuple(self.stores)

    def loop(self, reduced_axes: tuple[int, ...] = ()) -> Step:
        extents, strides = self.walk()

        def merged(axes: list[int]) -> tuple[list[Size], list[list[Size]]]:
            return merged_axes(
                tuple(extents[at] for at in axes), [tuple(s[at] for at in axes) for s in strides]
            )

        kept, kept_walks = merged([axis for axis in range(-len(extents), 0) if axis not in reduced_axes])
        reduced, reduced_walks = merged(list(reduced_axes))
        # The axis of 1 is there for a kernel that has no other axis to vectorise.
        walks = [(*outer, 0, *inner) for outer, inner in zip(kept_walks, reduced_walks)]
        loop = Loop((*kept, 1, *reduced), self.accesses(walks), *self.instructions(), len(reduced), 0)
        axis = min(
            reversed(range(len(loop.extents))), key=lambda axis: _price(loop, axis, self.context.target)
        )
        return Step(self.phase, loop._replace(vector_axis=axis), self.views)


def _price(loop: Loop, axis: int, target: Target) -> float:
    """Roughly, the instructions per element if vectors run along `axis`."""
    indices = [loop.operands[each.indexed_by[0]] for each in loop.operands if each.indexed_by]
    stored = [loop.operands[store.operand] for store in loop.stores if not store.reduction]
    # All lanes must share one index, and no two may write to one place.
    clash = any(each.strides[axis] != 0 for each in indices) or any(
        each.strides[axis] == 0 for each in stored
    )
    if clash and loop.extents[axis] != 1:
        return math.inf
    extent = max(guess(loop.extents[axis]), 1)
    vectors = math.ceil(extent / min(target.lanes(instruction.dtype) for instruction in loop.body))
    price = (2 + sum(cost(instruction.op) for instruction in loop.body)) * vectors / extent
    price += 3 * sum(operand.strides[axis] not in (0, 1) for operand in loop.operands)
    if axis >= len(loop.extents) - loop.reduced:  # the lanes must be combined in the end
        price += 2 * math.log2(min(extent, 16)) / max(guess(product(loop.extents[-loop.reduced :])), 1)
    return price
