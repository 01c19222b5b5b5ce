"""A readable account of what the compiler makes of a graph, in the names of the graph's own nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from llvmlite.ir import Module

from fwdgraph.compiler.cpu.emit.c_function import emit_c_functions
from fwdgraph.compiler.cpu.emit.program import emit_program
from fwdgraph.compiler.passes.fuse import Group, is_fusible
from fwdgraph.compiler.passes.rewrite import is_known
from fwdgraph.compiler.passes.tile import is_tiled
from fwdgraph.compiler.pipeline import Lowered, lowered
from fwdgraph.compiler.plan import ROWS, added
from fwdgraph.compiler.runtime import engine
from fwdgraph.compiler.target import all_targets, choose
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.node import Kind, Node
from fwdgraph.ir.order import inputs_of, ordered
from fwdgraph.ir.sizes import factors, show, substitute


def compile_report(graph: Graph, *, ir: bool = False, assembly: bool = False, target: str = "host") -> str:
    """The kernels in order, the nodes fused in each, and the memory; then the code, if asked."""
    processor = choose(target, all_targets())
    weights, graph = graph.weights(), graph.template
    program = lowered(graph, processor, finite_weights=True)
    if program.packing.filled(weights) is None:
        program = lowered(graph, processor, finite_weights=False)
    most = added(substitute(size, {ROWS: program.plan.tile}) for size in program.plan.scratch_bytes)
    scratch = (" * ".join([f"{term.factor:,}", *term.names]) for term in map(factors, most))
    owners = _owners(graph, program)
    sections = [
        f"Target: {processor.cpu} ({processor.triple}), vectors of {processor.vector_bytes} bytes\n"
        f"Weights: {program.packing.size:,} bytes\n"
        f"Scratch: up to {' + '.join(scratch)} bytes",
        *_phases(graph, program, owners),
        *_without_kernels(graph, program, owners),
    ]
    if ir or assembly:
        module = Module()
        emit_program(module, program.plan, processor)
        emit_c_functions(module, program.plan, "model")
        sections += [f"LLVM IR:\n{module}"] if ir else []
        sections += [f"Assembly:\n{engine.assembly(str(module), processor)}"] if assembly else []
    return "\n\n".join(sections)


def _owners(graph: Graph, program: Lowered) -> dict[Node, Node]:
    """For each primitive, the first node of the graph that needs it."""
    simple = program.simple
    owners: dict[Node, Node] = {}
    for node in filter(simple.__contains__, graph.nodes):
        for primitive in ordered([simple[node]], lambda each: () if each in owners else inputs_of(each)):
            owners.setdefault(primitive, node)
    # An output that is a view, an input or a weight has a copy made of it, which no node asked for.
    for copy in (node for group in program.groups for node in group.nodes if node not in owners):
        owners[copy] = owners[copy.inputs[0]]
    return owners


def _phases(graph: Graph, program: Lowered, owners: Mapping[Node, Node]) -> Iterator[str]:
    for number, (phase, groups) in enumerate(groupby(program.groups, lambda group: group.phase), 1):
        rows = [
            (_kind(group), show(group.shape), _names(graph, (owners[node] for node in group.nodes)))
            for group in groups
        ]
        kinds, shapes = (max(len(row[column]) for row in rows) for column in (0, 1))
        when = f"for each tile of {program.plan.tile:,} rows" if is_tiled(phase) else "once"
        lines = (f"  {kind:{kinds}}  {shape:{shapes}}  {members}" for kind, shape, members in rows)
        yield "\n".join([f"Phase {number}, {when}:", *lines])


def _kind(group: Group) -> str:
    first = group.nodes[0]
    return "reduce" if group.reduced_axes else "loop" if is_fusible(first) else first.op


def _without_kernels(graph: Graph, program: Lowered, owners: Mapping[Node, Node]) -> Iterator[str]:
    running = {owners[node] for group in program.groups for node in group.nodes}
    idle = [node for node in graph.nodes if node.kind is not Kind.LEAF and node not in running]
    folded = {node: None for node in idle if node in program.simple and is_known(program.simple[node])}
    if folded:
        yield f"Computed while compiling: {_names(graph, folded)}"
    if free := [node for node in idle if node not in folded]:
        yield f"Free, as views, repeats or unused values: {_names(graph, free)}"


def _names(graph: Graph, nodes: Iterable[Node]) -> str:
    return ", ".join(map(graph.name_of, dict.fromkeys(nodes)))
