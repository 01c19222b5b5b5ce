"""Tables of a graph's nodes: what each costs, and what each held in a run."""

from fwdgraph.eager.run import Run
from fwdgraph.graph.graph import Graph
from fwdgraph.inspect.cost import flops
from fwdgraph.inspect.health import diagnosis
from fwdgraph.inspect.nonfinite import first_nonfinite
from fwdgraph.inspect.numbers import number, statistics
from fwdgraph.inspect.text import abridged, listed_nodes, table
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered, sources_of
from fwdgraph.ir.requirements import requirements_of
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import Name, resolve
from fwdgraph.ops.leaves import PARAMETER


def graph_summary(graph: Graph, limit: int | None) -> str:
    sizes = _smallest_sizes(graph)
    weights = {node: node.attrs["value"].size for node in graph.nodes if node.is_a(PARAMETER)}
    costs = flops(graph.nodes, sizes)

    def row(node: Node) -> list[str]:
        figures = (f"{count:,}" if count else "" for count in (weights.get(node), costs[node]))
        return [graph.name_of(node), node.op, show(node.shape), str(node.dtype), *figures]

    unit = "FLOPs" if graph.signature.batch is None else "FLOPs per row"
    rows = abridged(listed_nodes(graph), limit, row)
    total = ["total", "", "", "", f"{sum(weights.values()):,}", f"{sum(costs.values()):,}"]
    lines = [table(["node", "op", "shape", "dtype", "parameters", unit], [*rows, total], text_columns=4), ""]
    for title, nodes in (("Inputs", graph.inputs), ("Outputs", graph.outputs)):
        lines.append(f"{title}: {', '.join(map(graph.name_of, nodes)) or 'none'}")
    if others := [f"{name} = {size}" for name, size in sizes.items() if name != graph.signature.batch]:
        lines.append(f"FLOPs are counted for {', '.join(others)}.")
    return "\n".join(lines)


def _smallest_sizes(graph: Graph) -> dict[Name, int]:
    """1 for the batch, and for the other free sizes the least power of two that the graph can take."""
    requirements = requirements_of(ordered(graph.outputs, sources_of))
    tries = [{x: 1 if x == graph.signature.batch else 2**n for x in graph.signature.sizes} for n in range(17)]
    margins = [margin for each in requirements for margin in each.margins]
    return next((sizes for sizes in tries if all(resolve(x, sizes) >= 0 for x in margins)), tries[0])


def run_summary(run: Run, limit: int | None) -> str:
    graph = run.graph

    def row(node: Node) -> list[str]:
        found = statistics(run[node])
        figures = ("" if x is None else number(x) for x in (found.min, found.max, found.mean, found.std))
        zeros = f"{number(100 * found.zeros / found.size, digits=3)}%" if found.zeros else ""
        nonfinite = f"{found.nans + found.infinities:,}" if found.nans or found.infinities else ""
        return [graph.name_of(node), node.op, show(run[node].shape), *figures, zeros, nonfinite]

    header = ["node", "op", "shape", "min", "max", "mean", "std", "zeros", "not finite"]
    values = table(header, abridged(listed_nodes(graph), limit, row), text_columns=3)
    found = [first_nonfinite(run), *(diagnosis(run, node) for node in graph.nodes)]
    findings = abridged(list(filter(None, found)), limit, lambda finding: [str(finding)])
    return "\n\n".join([values, *(text for (text,) in findings)])
