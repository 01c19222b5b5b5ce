"""Tables of a graph's nodes: what each costs, and what each held in a run."""

from __future__ import annotations

from fwdgraph.graph import Graph
from fwdgraph.inspect.inside import flops
from fwdgraph.inspect.text import abridged, listed_nodes, table
from fwdgraph.node import Node
from fwdgraph.shapes import free_names, show


def graph_summary(graph: Graph, *, limit: int | None = 200) -> str:
    """A table of at most `limit` nodes, with their shapes, parameters and FLOPs, and totals over all."""
    sizes = dict.fromkeys(free_names(size for node in graph.inputs for size in node.shape), 1)
    weights = {node: value.size for node, value in graph.parameter_values().items()}
    costs = {node: flops(node, sizes) for node in graph.nodes}

    def row(node: Node) -> list[str]:
        figures = (f"{count:,}" if count else "" for count in (weights.get(node), costs[node]))
        return [graph.name_of(node), node.op, show(node.shape), str(node.dtype), *figures]

    unit = "FLOPs" if graph.signature.batch is None else "FLOPs per row"
    rows = abridged(listed_nodes(graph), limit, row)
    total = ["total", "", "", "", f"{sum(weights.values()):,}", f"{sum(costs.values()):,}"]
    lines = [table(["node", "op", "shape", "dtype", "parameters", unit], [*rows, total], text_columns=4), ""]
    for title, nodes in (("Inputs", graph.inputs), ("Outputs", graph.outputs)):
        lines.append(f"{title}: {', '.join(map(graph.name_of, nodes)) or 'none'}")
    if others := [f"{name} = 1" for name in sizes if name != graph.signature.batch]:
        lines.append(f"FLOPs are counted for {', '.join(others)}.")
    return "\n".join(lines)
