"""How many threads a call has, and Python's own threads, which convert a large feed as they compute it."""

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from fwdgraph.compiler.runtime.cgroups import cpu_quotas
from fwdgraph.errors import GraphError

WORK_WORTH_THREADS = 20_000_000
_MOST_WORK_AT_ONCE = 500_000_000  # some milliseconds, after which Python looks for Ctrl-C


def thread_count(threads: Any) -> int:
    """By default, the cores that this process may use, within its CPU quota and OMP_NUM_THREADS."""
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        cores = min([cores, *cpu_quotas()])
        asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
        return min(cores, int(asked) or cores) if asked.isdecimal() else cores
    if not hasattr(threads, "__index__") or threads < 1:
        raise GraphError(f"threads must be a positive int, or None for every core, got {threads!r}")
    return int(threads)


def most_work(threads: int) -> int:
    """The largest call that is made in one piece."""
    return threads * _MOST_WORK_AT_ONCE


def piece_count(work: int, threads: int, converts: bool) -> int:
    """As many pieces as it takes to keep them short. Feeds that are converted take some for each thread."""
    rounds = -(-work // most_work(threads))
    return threads * rounds if converts and work > WORK_WORTH_THREADS else rounds


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, so each process has a pool of its own."""
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="fwdgraph")


def share_rows(compute: Callable[[slice], bool], rows: int, tile: int, pieces: int, threads: int) -> bool:
    """Whether `compute` succeeded on every piece. Pieces are whole tiles, so they change no result."""
    tiles = -(-rows // tile)
    length = tile * -(-tiles // pieces)
    starts = iter(range(0, rows, length))

    def work_through() -> bool:
        return all(compute(slice(start, start + length)) for start in starts)

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # no thread starts while Python shuts down
            for _ in range(min(threads, tiles) - 1):
                helpers.append(_pool(os.getpid()).submit(work_through))
        succeeded = work_through()
    finally:
        for _ in starts:  # after a failure or Ctrl-C, leave the others nothing more to start
            pass
        wait(helpers)
    return all([succeeded, *(helper.result() for helper in helpers)])
