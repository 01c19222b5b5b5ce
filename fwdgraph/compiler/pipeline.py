"""The passes, in order: simplify, tile, fuse, make kernels, place memory."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from fwdgraph.compiler.cpu.packing import Packing, Panels
from fwdgraph.compiler.memory import Layout, bytes_of, share_blocks
from fwdgraph.compiler.passes.fuse import Group, fuse
from fwdgraph.compiler.passes.lower import Context, Step, steps_of
from fwdgraph.compiler.passes.rewrite import is_known
from fwdgraph.compiler.passes.simplify import Simplifier
from fwdgraph.compiler.passes.tile import Tiling, is_tiled, rows_per_tile
from fwdgraph.compiler.passes.views import Views
from fwdgraph.compiler.plan import ROWS, Address, Call, Matmul, Phase, Plan, Port, Region, added, cost, guess
from fwdgraph.compiler.target import CACHE_BYTES, Target
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.rows import row_axis
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Kind, Node
from fwdgraph.ir.order import ordered
from fwdgraph.ir.sizes import Size, free_names, product, substitute


class Stateful(NamedTuple):
    """What turns a graph into a training step."""

    loss: Node  # computed in place of the graph's output
    updates: Mapping[Node, Node]  # the next value of each parameter that changes


class Program(NamedTuple):
    plan: Plan
    weights: Array


class Lowered(NamedTuple):
    plan: Plan
    packing: Packing
    groups: list[Group]
    simple: Mapping[Node, Node]  # the primitive that each node of the graph became


def make_program(graph: Graph, target: Target, stateful: Stateful | None = None) -> Program:
    """The plan and the packed weights. Graphs that differ only in their weights share the plan."""
    for finite_weights in (True, False):
        if stateful is None:
            plan, packing = graph.template.derived(_kept, target, finite_weights)
        else:
            plan, packing, *_ = lowered(graph.template, target, finite_weights, stateful)
        if (weights := packing.filled(graph.weights())) is not None:
            return Program(plan, weights)
    raise AssertionError("only a plan that assumes finite weights can refuse them")


def _kept(graph: Graph, target: Target, finite_weights: bool) -> tuple[Plan, Packing]:
    return lowered(graph, target, finite_weights)[:2]


def lowered(graph: Graph, target: Target, finite_weights: bool, stateful: Stateful | None = None) -> Lowered:
    wanted, updates = (graph.outputs, {}) if stateful is None else ((stateful.loss,), stateful.updates)
    simplifier = Simplifier({*graph.inputs, *updates})
    views, signature = simplifier.views, graph.signature
    inputs, state = simplifier.simplified(graph.inputs), simplifier.simplified(list(updates))
    results = simplifier.results([*wanted, *updates.values()])
    outputs, next_state = results[: len(graph.outputs)], results[len(graph.outputs) :]
    nodes = ordered(results)
    batch = signature.batch if isinstance(signature.batch, str) else None
    tiling = Tiling(nodes, batch)
    groups = fuse(nodes, results, views, tiling)

    homes = {node: (len(Region) + at, 0) for at, node in enumerate([*inputs, *outputs])}
    for now, then, offset in zip(state, next_state, Layout(updates).offsets.values()):
        homes[now], homes[then] = (Region.STATE, offset), (Region.NEXT_STATE, offset)
    stored, tile_local = _stored_nodes(groups, results, views, tiling)
    context = Context(views, tiling, target, stored, tile_local, set(state), finite_weights)
    steps = sorted(
        (step for group in groups for step in steps_of(group, context)), key=lambda step: step.phase
    )
    steps = [step for step in steps if _writes_anything(step)]
    memory = _Memory(steps, homes, len(Region) + len(inputs) + len(outputs), context)
    phases = tuple(
        Phase(is_tiled(phase), tuple(map(memory.call, members)))
        for phase, members in groupby(steps, key=lambda step: step.phase)
    )

    tile = _tile(phases, memory, tiling)
    ports = [Port(node.dtype, node.shape, graph.batch_axes(node)) for node in (*graph.inputs, *graph.outputs)]
    plan = Plan(
        inputs=tuple(ports[: len(inputs)]),
        outputs=tuple(ports[len(inputs) :]),
        sizes=signature.sizes,
        batch=batch,
        tile=tile,
        phases=phases,
        scratch=tuple(memory.blocks),
        nonempty=_nonempty_sizes(nodes),
        work=added(substitute(term, {ROWS: batch or 1}) for step in steps for term in _work(step)),
        divisible=tiling.rows_stay_apart
        and all(port.batch_axes for port in ports[len(inputs) :])
        and all(free_names(port.shape).count(batch or "") == len(port.batch_axes) <= 1 for port in ports),
        stateful=bool(updates),
        flushes_subnormals=target.triple.startswith("x86_64")
        and any(node.kind is Kind.MATMUL for node in simplifier.simple),
    )
    return Lowered(plan, memory.packing, groups, simplifier.simple)


def _stored_nodes(
    groups: list[Group], results: list[Node], views: Views, tiling: Tiling
) -> tuple[set[Node], set[Node]]:
    """The nodes that go to memory, and those of them that are needed only within their own tile."""
    group_of = {node: group for group in groups for node in group.nodes}
    stored, whole = set(results), {*results, *tiling.accumulated}
    for node, group in group_of.items():
        for base in (views[operand].base for operand in node.inputs):
            source = group_of.get(base, group)
            if source is not group:
                stored.add(base)
            if source.phase != group.phase:
                whole.add(base)
    return stored, {node for node in stored - whole if is_tiled(group_of[node].phase)}


def _writes_anything(step: Step) -> bool:
    return any(0 not in step.operands[store.operand].base.shape for store in step.kernel.stores)


def _nonempty_sizes(nodes: list[Node]) -> tuple[Size, ...]:
    extremes = (node for node in nodes if node.kind is Kind.REDUCE and node.op != "sum")
    return tuple(
        sorted(set(free_names(node.inputs[0].shape[at] for node in extremes for at in node.attrs["axis"])))
    )


def _work(step: Step) -> list[Size]:
    """Writing counts too, so that a call whose sizes would overflow is refused even if it sums nothing."""
    kernel = step.kernel
    each = 1 if isinstance(kernel, Matmul) else 4 + sum(cost(instruction.op) for instruction in kernel.body)
    written = (product(step.operands[store.operand].base.shape) for store in kernel.stores)
    return [product([each, *kernel.extents]), *written]


def _tile(phases: tuple[Phase, ...], memory: _Memory, tiling: Tiling) -> int:
    per_row = sum(guess(substitute(size, {ROWS: 1})) for size in memory.blocks if ROWS in free_names([size]))
    # Each tile reads and writes what a matmul accumulates, so such tiles should be long too.
    accumulated = any(node.kind is Kind.MATMUL for node in tiling.accumulated) * 2 * CACHE_BYTES
    kernels = (call.kernel for phase in phases if phase.tiled for call in phase.calls)
    walked = sum(_bytes_walked(kernel) for kernel in kernels if isinstance(kernel, Matmul))
    return rows_per_tile(per_row, memory.packing.size + accumulated, walked + accumulated)


def _bytes_walked(kernel: Matmul) -> int:
    """Of weights. They count for less where one row of the batch is many rows of the matmul."""
    rows, columns, depth = (guess(substitute(size, {ROWS: 1})) for size in kernel.extents[-3:])
    return kernel.operands[1].dtype.itemsize * columns * depth // max(rows, 1)


class _Memory:
    """Gives each operand of each step its address."""

    def __init__(
        self, steps: list[Step], homes: dict[Node, tuple[int, int]], first_block: int, context: Context
    ):
        self.context = context
        self.packing = Packing()
        moments: list[list[Node]] = []
        for phase, members in groupby(steps, key=lambda step: step.phase):
            used = [[view.base for view in step.operands] for step in members]
            # A whole array that tiles use must last from before the first tile until after the last.
            lasting = [node for nodes in used for node in nodes if node not in context.tile_local]
            moments += [lasting, *used, lasting] if is_tiled(phase) else used
        scratch = (node for nodes in moments for node in nodes if node not in homes and not is_known(node))
        block_of, self.blocks = share_blocks(
            {node: self._held(node, bytes_of(node)) for node in scratch}, moments
        )
        self.homes = homes | {node: (first_block + block, 0) for node, block in block_of.items()}

    def _held(self, node: Node, size: Size) -> Size:
        batch = self.context.tiling.batch
        return substitute(size, {batch: ROWS}) if batch and node in self.context.tile_local else size

    def call(self, step: Step) -> Call:
        return Call(step.kernel, tuple(self._address(step, at) for at in range(len(step.operands))))

    def _address(self, step: Step, operand: int) -> Address:
        view, batch = step.operands[operand], self.context.tiling.batch
        base = view.base
        region, start = (Region.WEIGHTS, self._weight(step, operand)) if is_known(base) else self.homes[base]
        offset = (self._held(base, product([base.dtype.itemsize, term])) for term in view.offset)
        row_stride: Size = 0
        if is_tiled(step.phase) and batch and base not in self.context.tile_local:
            axis = row_axis(view.shape, batch)
            if isinstance(axis, int):
                per_row = substitute(view.shape[axis], {batch: 1})
                row_stride = product([base.dtype.itemsize, per_row, view.strides[axis]])
        return Address(int(region), added([start, *offset]), row_stride)

    def _weight(self, step: Step, operand: int) -> int:
        kernel, node = step.kernel, step.operands[operand].base
        if not (isinstance(kernel, Matmul) and operand == 1):
            return self.packing.place(node, None, finite=False)
        panels = Panels(kernel.panel, self.context.target.lanes(node.dtype)) if kernel.packed else None
        return self.packing.place(node, panels, finite=kernel.skips_zeros)
