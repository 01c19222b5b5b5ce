"""Checks the entries of a job, and then times them in turns.

Every entry is called from the same Python loop, whose cost (some 10 ns a call) is never subtracted.
Half of a turn times blocks of calls, so that reading the clock costs nothing: the median comes from these.
The other half times calls one by one, so that no slow call is averaged away: p99 comes from these, and
includes one reading of the clock (some 50 ns).
"""

import gc
import importlib
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.cases import Call, Entry, Job, as_tuple
from fwdgraph.compiler.runtime.cache import library_for

TURNS = 7
BLOCK_SECONDS = 2e-4
TOLERANCE = {"float32": 1e-4, "float64": 1e-10}


@dataclass(frozen=True)
class Timing:
    """Times are in seconds."""

    median: float
    p99: float | None  # None with fewer than 100 single calls
    compile_time: float  # setting up and the first call, without imports
    busy_cores: float  # CPU time over wall time, which shows whether the thread limit held


class Runner:
    """An entry that has been set up and has given the right results."""

    def __init__(self, entry: Entry, job: Job) -> None:
        for module in entry.needs:
            importlib.import_module(module)
        self.feeds: Iterator[Any] = cycle(job.feeds)
        start = time.perf_counter()
        self.call: Call = entry.prepare()
        results = [self.call(next(self.feeds))]
        self.compile_time = time.perf_counter() - start
        results += [self.call(next(self.feeds)) for _ in job.expected[1:]]
        check([entry.outputs(result) for result in results], job, entry.fresh)
        self.blocks: list[float] = []
        self.singles: list[float] = []
        self.cpu_time = self.wall_time = 0.0

    def seconds_per_call(self, calls: int) -> float:
        call, feeds = self.call, list(islice(self.feeds, calls))
        start = time.perf_counter()
        for feed in feeds:
            call(feed)
        return (time.perf_counter() - start) / calls

    def sample(self, calls: int, seconds: float) -> list[float]:
        end = time.perf_counter() + seconds
        samples = [self.seconds_per_call(calls)]
        while time.perf_counter() < end:
            samples.append(self.seconds_per_call(calls))
        return samples

    def take_turn(self, seconds: float) -> None:
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        warming_up = self.sample(1, seconds / 10)  # the entry before this one has taken over the caches
        block = max(1, int(BLOCK_SECONDS / min(warming_up)))
        singles = self.sample(1, seconds if block == 1 else seconds / 2)
        self.singles += singles
        self.blocks += singles if block == 1 else self.sample(block, seconds / 2)
        self.cpu_time += time.process_time() - cpu_start
        self.wall_time += time.perf_counter() - wall_start

    def timing(self) -> Timing:
        p99 = float(np.percentile(self.singles, 99)) if len(self.singles) >= 100 else None
        return Timing(float(np.median(self.blocks)), p99, self.compile_time, self.cpu_time / self.wall_time)


def check(results: list[Any], job: Job, fresh: bool) -> None:
    """Raise unless the outputs of the first calls are the expected ones."""
    if fresh and any(map(np.shares_memory, results[0], results[-1])):
        raise ValueError("two calls returned the same memory")
    pairs = list(zip(results, map(as_tuple, job.expected)))
    for outputs, expected in pairs if fresh else pairs[-1:]:
        for found, right in zip(map(np.asarray, outputs), map(np.asarray, expected), strict=True):
            if found.shape != right.shape:
                raise ValueError(f"the result has shape {found.shape}, not {right.shape}")
            scale = np.abs(right).max(initial=job.least_scale) if right.dtype.kind == "f" else None
            if scale is None:
                if found.tolist() != right.tolist():
                    raise ValueError("the labels are wrong")
            elif not (error := np.abs(found - right).max()) <= TOLERANCE[job.dtype] * scale:
                raise ValueError(f"the result is wrong by {error:.2g}")


@contextmanager
def empty_code_cache() -> Iterator[None]:
    """So that a compile time is that of a structure that fwdgraph has never seen."""
    library_for.cache_clear()
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, FWDGRAPH_CACHE_DIR=folder):
        yield


def wait_until_idle() -> None:
    """Thread pools spin for a while after their work, on cores that the next entry needs."""
    for _ in range(50):
        start = time.process_time()
        time.sleep(0.02)
        if time.process_time() - start < 0.002:
            return


def race(job: Job, seconds: float, threads: int) -> tuple[dict[str, Timing], dict[str, str]]:
    """By name: the timing of each entry, after about `seconds` of calls, or else why it failed."""
    runners, failures = {}, {}
    with np.errstate(over="ignore"):  # the textbook sigmoid overflows, harmlessly, on raw pixels
        for entry in job.entries:
            try:
                with empty_code_cache():
                    runners[entry.name] = Runner(entry, job)
            except Exception as error:  # one entry that cannot do this job must not end the whole run
                failures[entry.name] = f"{type(error).__name__}: {error}"
        with threadpool_limits(threads):  # BLAS and OpenMP, now that all their libraries are loaded
            wait_until_idle()
            gc.disable()
            try:
                for runner in TURNS * list(runners.values()):
                    if threads > 1:
                        wait_until_idle()
                    runner.take_turn(seconds / TURNS)
            finally:
                gc.enable()
    return {name: runner.timing() for name, runner in runners.items()}, failures
