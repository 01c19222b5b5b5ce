"""The forward pass of four networks, on a row or two and on a large batch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cases import COMPILED, EXECUTOR, Case, Entry, Job, Target, count_rows
from benchmarks.networks import MNIST, POLICY, SURROGATE, TINY, Network, workload
from benchmarks.peers import forward_entries

TARGETS = {  # on one thread
    (TINY, 1): [Target(25), Target(3, "Numba")],
    (MNIST, 2): [Target(5), Target(2, "Numba")],
    (SURROGATE, 1): [Target(15), Target(5, "Numba")],
    (POLICY, 1): [Target(5), Target(2, "Numba")],
    (MNIST, 100): [],
    (MNIST, 10_000): [Target(1.3)],
    (SURROGATE, 100_000): [Target(1.3)],
    (POLICY, 4096): [Target(1.2)],
}


def forward_job(network: Network, feeds: list[np.ndarray], threads: int) -> Job:
    """Compiled code, which is the first entry, against every peer."""
    ours = Entry(COMPILED, lambda: network.graph().compile(threads=threads))
    return Job(
        [ours, *forward_entries(network, feeds[0].shape, threads)],
        feeds,
        [network.values(x)[-1] for x in (feeds * 2)[:2]],
        network.flops(len(feeds[0])),
        network.dtype,
    )


def _with_executor(name: str, rows: int, threads: int, data: Path | None) -> Job:
    network, feeds = workload(name, rows, data)
    job, graph = forward_job(network, feeds, threads), network.graph()
    return replace(job, entries=[*job.entries, Entry(EXECUTOR, lambda: lambda x: graph.forward(x).output)])


def cases(threads: int, data: Path | None) -> Iterator[Case]:
    for (name, rows), targets in TARGETS.items():
        executor = Target(1 / 2 if rows >= 100 else 1 / 3, "NumPy (plain)", EXECUTOR)
        make_job = partial(_with_executor, name, rows, threads, data)
        targets = [*targets, executor] if threads == 1 else []
        yield Case(f"{name}, {count_rows(rows)}", make_job, targets, compile_limit=1)
