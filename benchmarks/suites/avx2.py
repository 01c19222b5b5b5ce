"""The code for AVX2, beside the peers that can be held to it. docs/benchmarks.md has their settings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.cases import COMPILED, Case, Entry, Job, Target, count_rows
from benchmarks.networks import workload
from benchmarks.suites import sweep
from benchmarks.suites.forward import forward_job


def _job(name: str, rows: int, threads: int, data: Path | None) -> Job:
    network, feeds = workload(name, rows, data)
    job = forward_job(network, feeds, threads)
    ours = Entry(COMPILED, lambda: network.graph().compile(threads=threads, target="avx2"))
    return replace(job, entries=[ours, *(e for e in job.entries if e.name.startswith(("NumPy", "PyTorch")))])


def cases(threads: int, data: Path | None) -> Iterator[Case]:
    for name, rows in sweep.TARGETS:
        yield Case(f"{name}, {count_rows(rows)}", partial(_job, name, rows, threads, data), [Target(1)])
