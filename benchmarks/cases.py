"""What a race is made of. A suite lists cases; a case has targets, and a job that some entries all do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Call = Callable[[Any], Any]

COMPILED, EXECUTOR = "fwdgraph compiled", "fwdgraph executor"
BARE = "fwdgraph bare"  # the network's own code, without the cost of calling it
BEST_RUNTIME = "best runtime"  # the fastest contender that is neither fwdgraph nor Numba
BEST_PEER = "best peer"  # the same, but Numba counts too


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


@dataclass(frozen=True)
class Entry:
    """One way to set up a contender. A contender may enter several, and its fastest counts."""

    name: str  # "Contender" or "Contender (set-up)"
    prepare: Callable[[], Call]
    needs: tuple[str, ...] = ()  # modules; without them the entry is reported as not timed
    outputs: Callable[[Any], Sequence[Any]] = as_tuple  # from a result, for checking it; never timed
    fresh: bool = True  # whether each call must return new arrays


@dataclass(frozen=True)
class Job:
    entries: list[Entry]
    feeds: list[Any]  # calls take these in rotation
    expected: list[Any]  # the right results of the first calls
    flops: int | None = None  # of the matrix products in one call, with no credit for zeros
    dtype: str = "float32"
    least_scale: float = 0  # errors are measured against the largest result, or against this if it is more
    bytes_read: int | None = None  # of weights in one call, where they are too many for the caches


@dataclass(frozen=True)
class Target:
    """`subject` should be at least `ratio` times as fast as `rival`."""

    ratio: float
    rival: str = BEST_RUNTIME
    subject: str = COMPILED


@dataclass(frozen=True)
class Case:
    name: str
    make_job: Callable[[], Job]  # called only if the case is chosen
    targets: Sequence[Target] = ()
    compile_limit: float | None = None  # seconds, for COMPILED
    overhead_limit: float | None = None  # seconds that COMPILED may take beyond BARE


def count_rows(rows: int) -> str:
    return "1 row" if rows == 1 else f"{rows:,} rows"


def batches(data: np.ndarray, rows: int) -> list[np.ndarray]:
    return [data[start : start + rows] for start in range(0, len(data) - rows + 1, rows)]
