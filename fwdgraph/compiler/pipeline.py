"""The passes, in order: simplify, tile, fuse, lower, schedule, partition, allocate."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fwdgraph.compiler.cpu.packing import Packing
from fwdgraph.compiler.cpu.schedule_gemm import KnownFinite, schedule_gemm
from fwdgraph.compiler.cpu.schedule_loop import schedule_loop
from fwdgraph.compiler.cpu.schedule_pieces import LIKELY_ROWS, Sizing
from fwdgraph.compiler.cpu.schedule_tiles import rows_per_tile
from fwdgraph.compiler.kernels import Gemm, work_of
from fwdgraph.compiler.memory import Layout
from fwdgraph.compiler.passes.allocate import Allocation
from fwdgraph.compiler.passes.fuse import fuse
from fwdgraph.compiler.passes.kernel_builder import Launch, Storage
from fwdgraph.compiler.passes.layout import in_channels_last
from fwdgraph.compiler.passes.lower import lower
from fwdgraph.compiler.passes.lower_control import size_checks
from fwdgraph.compiler.passes.partition import Partition
from fwdgraph.compiler.passes.rewrite import Rule, rewritten
from fwdgraph.compiler.passes.rewrite_matmul import MatmulRules
from fwdgraph.compiler.passes.share_tiles import with_shared_tiles
from fwdgraph.compiler.passes.simplify import Simplifier
from fwdgraph.compiler.passes.tile import Tiling
from fwdgraph.compiler.passes.winograd import Winograd
from fwdgraph.compiler.plan import (
    TILE_ROWS,
    TILE_START,
    Address,
    Block,
    Buffer,
    Check,
    For,
    Parallel,
    Plan,
    Port,
    Role,
    Statement,
    While,
    leaves,
    walk,
)
from fwdgraph.compiler.schedules import Schedule
from fwdgraph.compiler.target import Target
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.rows import row_axes
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered, sources_of
from fwdgraph.ir.requirements import requirements_of
from fwdgraph.ir.sizes import Name, Size, substitute, total, upper_bound


class Stateful(NamedTuple):
    """What turns a graph into a training step."""

    loss: Node  # computed in place of the graph's output
    updates: Mapping[Node, Node]  # the next value of each parameter that changes


class Program(NamedTuple):
    plan: Plan
    weights: Array


class Compilation(NamedTuple):
    """A plan, with what it takes to pack its weights and to explain it."""

    plan: Plan
    packing: Packing
    launches: Sequence[Launch]  # one for each of the plan's calls
    simple: Mapping[Node, Node]  # the primitive that each node of the graph became


def make_program(
    graph: Graph, target: Target, stateful: Stateful | None = None, winograd: bool = False
) -> Program:
    """The plan and the packed weights. Graphs that differ only in their weights share the plan."""
    for finite_weights in (True, False):
        if stateful is None:
            plan, packing = graph.template.derived(_kept, target, finite_weights, winograd)
        else:
            plan, packing, *_ = run_passes(graph.template, target, finite_weights, stateful)
        if (weights := packing.filled(graph.weights())) is not None:
            return Program(plan, weights)
    raise AssertionError("only a plan that assumes finite weights can refuse them")


def compilation_of(graph: Graph, target: Target) -> tuple[Compilation, Array]:
    """What `graph.compile` makes, with its packed weights."""
    for finite_weights in (True, False):
        compilation = run_passes(graph.template, target, finite_weights, winograd=True)
        if (weights := compilation.packing.filled(graph.weights())) is not None:
            break
    assert weights is not None
    return compilation, weights


def _kept(graph: Graph, target: Target, finite_weights: bool, winograd: bool) -> tuple[Plan, Packing]:
    return run_passes(graph, target, finite_weights, winograd=winograd)[:2]


def run_passes(
    graph: Graph,
    target: Target,
    finite_weights: bool,
    stateful: Stateful | None = None,
    winograd: bool = False,
) -> Compilation:
    wanted, updates = (graph.outputs, {}) if stateful is None else ((stateful.loss,), stateful.updates)
    batch = graph.signature.batch if isinstance(graph.signature.batch, Name) else None

    primitives = ordered([*wanted, *updates.values()], sources_of)
    fed, seed = graph.signature.inputs, graph.signature.seed
    fewer_products = Winograd(target)
    rules: list[Rule] = [MatmulRules(batch, target, bool(updates)), in_channels_last, rewritten]
    simplifier = Simplifier({*fed, *updates}, [fewer_products, *rules] if winograd else rules)
    inputs, state = simplifier.simplified(fed), simplifier.simplified(list(updates))
    for key, offset in graph.signature.keys.items():
        (simplifier.simple[key],) = simplifier.simplified([seed + offset])
    results = simplifier.results([*wanted, *updates.values()])
    nodes, views = ordered(results), simplifier.views

    tiling = Tiling(nodes, batch)
    groups = fuse(nodes, results, views, tiling)
    storage = Storage(groups, results, views, tiling, simplifier.slots)
    tree = lower(groups, storage)

    finite = KnownFinite(views, set(state), finite_weights)
    schedules = {launch: _schedule(launch, target, finite) for launch in leaves(tree)}
    homes, packing = _homes(inputs, state, results), Packing()
    allocation = Allocation(tree, homes, storage, schedules, packing.place, {})
    tiled = [
        each for loop in tree if isinstance(loop, For) and loop.start == TILE_START for each in loop.body
    ]
    tile = rows_per_tile(tiled, allocation.scratch, packing.size, tiling.accumulated, target)

    # Where rows stay apart, threads share a large batch by its tiles, so pieces are made for one row.
    sizing = Sizing(target, batch, 1 if tiling.rows_stay_apart else min(tile, LIKELY_ROWS))
    partition = Partition(tree, storage, homes, schedules, sizing)
    if any(isinstance(each, Parallel) for each in walk(partition.tree)):
        tree, packing = partition.tree, Packing()
        schedules = {x: schedules.get(x) or _schedule(x, target, finite) for x in leaves(tree)}
        allocation = Allocation(tree, homes, storage, schedules, packing.place, partition.local)

    ports = [Port(node.dtype, node.shape, graph.batch_axes(node)) for node in (*fed, *graph.outputs)]
    input_ports, output_ports = tuple(ports[: len(inputs)]), tuple(ports[len(inputs) :])
    statements, scratch = with_shared_tiles(tree, allocation, storage, tile, target)
    body = (*size_checks(requirements_of(primitives)), *statements)
    plan = Plan(
        inputs=input_ports,
        outputs=output_ports,
        sizes=graph.signature.sizes,
        batch=batch,
        body=body,
        scratch=scratch,
        tile=tile,
        work=substitute(_work(tree, _work_or_writes), {TILE_ROWS: batch or 1}),
        shared_work=substitute(total(map(_shared_work, tree, statements)), {TILE_ROWS: batch or 1}),
        divisible=tiling.rows_stay_apart
        and _can_run_in_parts(body, batch or "")
        and _can_be_cut(input_ports, output_ports, batch or ""),
        stateful=bool(updates),
        uses_winograd=fewer_products.is_used,
        flushes_subnormals=target.is_x86 and any(isinstance(launch.kernel, Gemm) for launch in schedules),
    )
    return Compilation(plan, packing, list(schedules), simplifier.simple)


def _schedule(launch: Launch, target: Target, finite: KnownFinite) -> Schedule:
    if isinstance(launch.kernel, Gemm):
        return schedule_gemm(launch.kernel, launch.group.nodes[0], target, finite)
    return schedule_loop(launch.kernel, target)


def _homes(inputs: list[Node], state: list[Node], results: list[Node]) -> dict[Node, Address]:
    """The places that are fixed beforehand. The results are the outputs, and then the next state."""
    outputs, next_state = results[: len(results) - len(state)], results[len(results) - len(state) :]
    homes: dict[Node, Address] = {}
    for role, nodes in ((Role.INPUT, inputs), (Role.OUTPUT, outputs)):
        homes |= {node: Address(Buffer(role, number), 0) for number, node in enumerate(nodes)}
    for role, nodes in ((Role.STATE, state), (Role.NEXT_STATE, next_state)):
        offsets = Layout(state).offsets.values()
        homes |= {node: Address(Buffer(role), offset) for node, offset in zip(nodes, offsets)}
    return homes


def _can_run_in_parts(body: Sequence[Statement], batch: str) -> bool:
    """A part of the batch must pass the checks of the whole, and only the main thread sees Ctrl-C."""
    margins = (margin for each in walk(body) if isinstance(each, Check) for margin in each.margins)
    may_never_end = any(isinstance(each, While) for each in walk(body))
    return not may_never_end and all(len(row_axes((margin,), batch)) <= 1 for margin in margins)


def _can_be_cut(inputs: Sequence[Port], outputs: Sequence[Port], batch: str) -> bool:
    """Whether every output has rows, and the rows of every array are one whole axis."""
    has_plain_rows = (
        len(row_axes(port.shape, batch)) == len(port.batch_axes) <= 1 for port in (*inputs, *outputs)
    )
    return all(has_plain_rows) and all(port.batch_axes for port in outputs)


def _work(tree: Sequence[Any], measure: Callable[[Launch | Parallel], Size]) -> Size:
    def of(statement: Any) -> Size:
        if isinstance(statement, Launch | Parallel):
            return measure(statement)
        steps = statement.extent if isinstance(statement, For) and statement.start != TILE_START else 1
        return upper_bound(steps) * _work(statement.body, measure) if isinstance(statement, Block) else 0

    return total(map(of, tree))


def _shared_work(statement: Any, addressed: Statement) -> Size:
    if isinstance(addressed, For) and addressed.sharing:
        return _work([statement], _work_or_writes)
    return _work([statement], lambda each: upper_bound(each.work) if isinstance(each, Parallel) else 0)


def _work_or_writes(statement: Launch | Parallel) -> Size:
    """Writing counts too, so that a call whose sizes would overflow is refused even if it sums nothing."""
    written = (node.size for launch in leaves([statement]) for node in launch.written)
    work = statement.work if isinstance(statement, Parallel) else work_of(statement.kernel)
    return total(map(upper_bound, [work, *written]))
