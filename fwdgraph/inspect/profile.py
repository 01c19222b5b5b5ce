"""What each node costs in the NumPy executor, and each kernel in compiled code."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property
from textwrap import shorten
from typing import TYPE_CHECKING

from fwdgraph.eager.prepared import PreparedPass
from fwdgraph.eager.run import Run
from fwdgraph.errors import CompileError
from fwdgraph.graph.graph import Graph
from fwdgraph.inspect.cost import flops
from fwdgraph.inspect.numbers import counted, number
from fwdgraph.inspect.queries import values_of
from fwdgraph.inspect.text import table

if TYPE_CHECKING:
    from fwdgraph.inspect.kernel_times import KernelTime

_MOST_PASSES = 20
_ENOUGH_SECONDS = 0.2
_SLOWEST_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """Three figures for every node, by name, and the compiled kernels. Its text lists the slowest of both."""

    graph: Graph
    seconds: dict[str, float]  # the best of several passes; 0 for a feed, a weight or a constant
    flops: dict[str, int]
    bytes: dict[str, int]  # the size of the node's value

    _run: Run

    @cached_property
    def kernels(self) -> list[KernelTime]:
        """The compiled kernels, in the order in which they run. The first use compiles the graph."""
        from fwdgraph.inspect.kernel_times import kernel_times

        return kernel_times(self._run)

    def __repr__(self) -> str:
        try:
            return f"{self._node_table()}\n\n{_kernel_table(self.kernels)}"
        except CompileError as error:
            return f"{self._node_table()}\n\nThere are no compiled kernels: {error}"

    def _node_table(self) -> str:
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


def _kernel_table(kernels: list[KernelTime]) -> str:
    total = sum(kernel.seconds for kernel in kernels)

    def row(kind: str, nodes: str, members: list[KernelTime]) -> list[str]:
        seconds = sum(each.seconds for each in members)
        of_peak = sum(each.share_of_peak * each.seconds for each in members) / (seconds or 1)
        return [kind, nodes, _duration(seconds), f"{seconds / (total or 1):.0%}", f"{of_peak:.0%}"]

    ranked = sorted(kernels, key=lambda kernel: kernel.seconds, reverse=True)
    rows = [
        row(f"{x.kind} {x.shape}", shorten(x.nodes, 50, placeholder=" ..."), [x])
        for x in ranked[:_SLOWEST_SHOWN]
    ]
    if others := ranked[_SLOWEST_SHOWN:]:
        rows.append(row(counted(len(others), "other"), "", others))
    rows.append(row("total", "", kernels))
    rows.append(row("not shared by threads", "", [kernel for kernel in kernels if not kernel.is_shared]))
    return table(["compiled kernel", "nodes", "time", "share", "of peak"], rows, text_columns=2)


def profile(run: Run) -> Profile:
    graph = run.graph
    names = {node: graph.name_of(node) for node in graph.nodes}
    return Profile(
        graph,
        seconds=dict.fromkeys(names.values(), 0.0) | _best_times(run),
        flops={names[node]: count for node, count in flops(graph.nodes, run.sizes).items()},
        bytes={name: run[node].nbytes for node, name in names.items()},
        _run=run,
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
