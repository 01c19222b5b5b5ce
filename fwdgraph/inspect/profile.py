"""What each node costs in the NumPy executor: time, arithmetic and memory."""

import time
from dataclasses import dataclass

from fwdgraph.eager.prepared import PreparedPass
from fwdgraph.eager.run import Run
from fwdgraph.graph.graph import Graph
from fwdgraph.inspect.cost import flops
from fwdgraph.inspect.numbers import counted, number
from fwdgraph.inspect.queries import values_of
from fwdgraph.inspect.text import table

_MOST_PASSES = 20
_ENOUGH_SECONDS = 0.2
_SLOWEST_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """Three figures for every node, by name and in the graph's order. Its text lists the slowest nodes."""

    graph: Graph
    seconds: dict[str, float]  # the best of several passes; 0 for a feed, a weight or a constant
    flops: dict[str, int]
    bytes: dict[str, int]  # the size of the node's value

    def __repr__(self) -> str:
        total = sum(self.seconds.values())

        def row(label: str, op: str, names: list[str]) -> list[str]:
            seconds = sum(self.seconds[name] for name in names)
            counts = (f"{sum(column[name] for name in names):,}" for column in (self.flops, self.bytes))
            return [label, op, _duration(seconds), f"{seconds / (total or 1):.0%}", *counts]

        names = sorted(self.seconds, key=self.seconds.__getitem__, reverse=True)
        slowest = [name for name in names[:_SLOWEST_SHOWN] if self.graph[name].inputs]
        rows = [row(name, self.graph[name].op, [name]) for name in slowest]
        if others := [name for name in names if name not in slowest]:
            rows.append(row(counted(len(others), "other"), "", others))
        rows.append(row("total", "", names))
        return table(["node", "op", "time", "share", "FLOPs", "bytes"], rows, text_columns=2)


def profile(run: Run) -> Profile:
    graph = run.graph
    names = {node: graph.name_of(node) for node in graph.nodes}
    return Profile(
        graph,
        seconds=dict.fromkeys(names.values(), 0.0) | _best_times(run),
        flops={names[node]: count for node, count in flops(graph.nodes, run.sizes).items()},
        bytes={name: run[node].nbytes for node, name in names.items()},
    )


def _best_times(run: Run) -> dict[str, float]:
    jobs = {
        run.graph.name_of(node): (PreparedPass([node], set(node.inputs)), values_of(run, node.inputs))
        for node in run.graph.nodes
        if node.inputs
    }
    best, sizes = dict.fromkeys(jobs, float("inf")), run.sizes
    deadline = time.perf_counter() + _ENOUGH_SECONDS
    for _ in range(_MOST_PASSES):
        for name, (prepared, operands) in jobs.items():
            start = time.perf_counter()
            prepared.run(operands, sizes)
            best[name] = min(best[name], time.perf_counter() - start)
        if time.perf_counter() > deadline:
            break
    return best


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{number(seconds * scale, digits=3)} {unit}"
