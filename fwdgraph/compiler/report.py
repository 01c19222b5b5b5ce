"""A readable account of what the compiler makes of a graph, in the names of the graph's own nodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from llvmlite.ir import Module

from fwdgraph.compiler.cpu.emit.c_function import emit_c_functions
from fwdgraph.compiler.cpu.emit.program import emit_program
from fwdgraph.compiler.kernels import Gemm, Kernel
from fwdgraph.compiler.passes.fuse import is_fusible
from fwdgraph.compiler.passes.kernel_builder import Launch
from fwdgraph.compiler.passes.rewrite import is_known
from fwdgraph.compiler.pipeline import Compilation, compilation_of
from fwdgraph.compiler.plan import TILE_ROWS, Block, Check, For, If, Parallel, Statement
from fwdgraph.compiler.runtime import engine
from fwdgraph.compiler.schedules import GemmSchedule, LoopSchedule, MicroKernel, Schedule
from fwdgraph.compiler.target import all_targets, choose
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.order import ordered
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import Name, Size, free_names, substitute, terms_of
from fwdgraph.ir.subgraph import control_of, subgraphs_of


def compile_report(graph: Graph, *, ir: bool, assembly: bool, target: str) -> str:
    processor = choose(target, all_targets())
    program, graph = compilation_of(graph, processor)[0], graph.template
    terms = terms_of(program.plan.most_scratch_bytes).items()
    scratch = " + ".join(" * ".join([f"{number:,}", *map(str, monomial)]) for monomial, number in terms)
    owners = owners_in(graph, program)
    labels = ("{:6}  {}  {}".format(*label(launch, graph, owners)) for launch in program.launches)
    sections = [
        f"Target: {processor.cpu} ({processor.triple}), vectors of {processor.vector_bytes} bytes, "
        f"caches of {processor.l1_kib:,} and {processor.l2_kib:,} KiB\n"
        f"Weights: {program.packing.size:,} bytes\n"
        f"Scratch: up to {scratch} bytes",
        "\n".join(_statements(program.plan.body, labels, program.plan.tile)),
        *_without_kernels(graph, program, owners),
    ]
    if ir or assembly:
        module = Module()
        emit_program(module, program.plan, processor)
        emit_c_functions(module, program.plan, "model")
        sections += [f"LLVM IR:\n{module}"] if ir else []
        sections += [f"Assembly:\n{engine.assembly(str(module), processor)}"] if assembly else []
    return "\n\n".join(sections)


def owners_in(graph: Graph, program: Compilation) -> dict[Node, Node]:
    """For each primitive, the first node of the graph that needs it."""

    def parents(node: Node) -> list[Node]:
        return [*node.inputs, *(result for subgraph in subgraphs_of(node) for result in subgraph.results)]

    simple = program.simple
    owners: dict[Node, Node] = {}
    for node in filter(simple.__contains__, _inside_first(graph.nodes)):
        for primitive in ordered([simple[node]], lambda each: () if each in owners else parents(each)):
            owners.setdefault(primitive, node)
    # An output that is a view, an input or a weight has a copy made of it, which no node asked for.
    for copy in (node for launch in program.launches for node in launch.group.nodes if node not in owners):
        owners[copy] = owners[copy.inputs[0]]
    return owners


def _inside_first(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        for subgraph in () if (control := control_of(node)) is None else subgraphs_of(control):
            yield from _inside_first(each for each in ordered(subgraph.results) if each.inputs)
        yield node


def _statements(statements: Sequence[Statement], labels: Iterator[str], tile: int) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, Block):
            yield f"{_heading(statement, tile)}:"
            yield from (f"  {line}" for line in _statements(statement.body, labels, tile))
        elif isinstance(statement, Check):
            yield f"check that none is negative: {', '.join(map(str, statement.margins))}"
        else:
            yield next(labels)
            yield f"        {_schedule(statement.kernel, statement.schedule)}"


def _heading(block: Block, tile: int) -> str:
    if isinstance(block, Parallel):
        cuts = (f"{_shown(cut.extent)} by {cut.step}" for cut in block.cuts if cut.step != cut.extent)
        return f"for each piece of {', '.join(cuts)}, on any thread"
    if isinstance(block, For):
        return (
            f"for each tile of {tile:,} rows in {block.extent}"
            if block.length
            else f"for each of {block.extent} steps"
        )
    return (
        f"if the flag is {str(block.expected).lower()}" if isinstance(block, If) else "while the flag is true"
    )


def label(launch: Launch, graph: Graph, owners: Mapping[Node, Node]) -> tuple[str, str, str]:
    """The kind of kernel, its shape, and the names of the nodes that it computes."""
    group = launch.group
    first, shape = group.nodes[0], group.shape
    if group.inside:
        return "carry", show(launch.views[-1].shape), _names(graph, [owners[first]])
    kind = "reduce" if group.reduced_axes else "loop" if is_fusible(first) else first.op
    nodes = group.nodes
    if launch.only_fills:
        kind, shape, nodes = "fill", launch.views[0].shape, [launch.views[0].base]
    return kind, show(shape), _names(graph, (owners[node] for node in nodes))


def _shown(size: Size) -> str:
    names = {
        name: Name("rows" if name == TILE_ROWS else "part") for name in free_names([size]) if name[0] == "\0"
    }
    return str(substitute(size, names))


def _schedule(kernel: Kernel, schedule: Schedule) -> str:
    extents = list(map(_shown, kernel.extents))
    if isinstance(schedule, GemmSchedule):
        im2col = ", by im2col" if isinstance(kernel, Gemm) and kernel.im2col else ""
        extents = [each for each in extents[:-3] if each != "1"] + extents[-3:]
        return f"GEMM {' x '.join(extents)}{im2col}; {_gemm_schedule(schedule)}"
    if isinstance(schedule, LoopSchedule):
        extents[schedule.vector_axis] += f" by {schedule.width}"
        if schedule.block:
            extents[schedule.block.axis] += f" by {schedule.block.places}"
        axes = [axis for axis in schedule.order if kernel.extents[axis] != 1] or [schedule.vector_axis]
        return f"loops over {', then '.join(extents[axis] for axis in axes)}"
    source, result, side, _ = schedule
    return f"transposes {extents[source]} x {extents[result]} in squares of {side}"


def _gemm_schedule(schedule: GemmSchedule) -> str:
    def shapes(micro_kernels: Iterable[MicroKernel]) -> str:
        return " ".join(
            f"{rows}x{vectors * schedule.lanes}" + (f"/{splits}" if splits > 1 else "")
            for rows, vectors, splits, _ in micro_kernels
        )

    parts = [f"micro-kernels {shapes(schedule.micro_kernels)}", f"nc {schedule.nc:,}"]
    parts += [f"kc {schedule.kc:,}"] if schedule.kc else []
    parts += ["packed"] if schedule.packed else []
    parts += [f"prefetch {schedule.prefetch:,} bytes"] if schedule.prefetch else []
    parts += [f"skips zeros with {shapes(schedule.sparse.micro_kernels)}"] if schedule.sparse else []
    return ", ".join(parts)


def _without_kernels(graph: Graph, program: Compilation, owners: Mapping[Node, Node]) -> Iterator[str]:
    running = {owners[node] for launch in program.launches for node in launch.group.nodes}
    idle = [node for node in graph.nodes if node.kind is not Kind.LEAF and node not in running]
    folded = {node: None for node in idle if node in program.simple and is_known(program.simple[node])}
    if folded:
        yield f"Computed while compiling: {_names(graph, folded)}"
    if free := [node for node in idle if node not in folded]:
        yield f"Free, as views, repeats or unused values: {_names(graph, free)}"


def _names(graph: Graph, nodes: Iterable[Node]) -> str:
    return ", ".join(map(graph.name_of, dict.fromkeys(nodes)))
