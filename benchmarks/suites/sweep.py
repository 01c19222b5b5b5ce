"""Many widths, batch sizes, dtypes, inputs and ways of calling. At none should a peer be ahead."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.cases import BEST_PEER, Call, Case, Entry, Job, Target, count_rows
from benchmarks.networks import MNIST, POLICY, SURROGATE, TINY, WIDE, random_feeds, random_network, workload
from benchmarks.suites.forward import forward_job

ONE_THREAD = "fwdgraph on one thread"
_SCALES = Target(1.8, ONE_THREAD)

TARGETS = {  # by thread count
    (TINY, 1): {1: [Target(40), Target(4, "Numba")]},
    (MNIST, 2): {1: [Target(10), Target(5, "Numba")]},
    (SURROGATE, 1): {1: [Target(20), Target(8, "Numba")]},
    (POLICY, 1): {1: [Target(8), Target(3, "Numba")]},
    (MNIST, 100): {1: [Target(2)]},
    (MNIST, 10_000): {1: [Target(2)], 2: [Target(2), _SCALES]},
    (SURROGATE, 100_000): {1: [Target(2)], 2: [Target(1.7), _SCALES]},
    (POLICY, 4096): {1: [Target(1.5)], 2: [_SCALES]},
    (WIDE, 1): {1: [Target(1.3)]},
    (WIDE, 256): {1: [Target(1.1)], 2: [Target(1.1), _SCALES]},
}
WIDTHS = [1, 2, 3, 7, 16, 17, 33, 64, 100, 127, 257, 512, 1000, 2048]
ROWS = [1, 2, 3, 5, 13, 49, 100, 1000, 10_000, 100_000, 1_000_000]


def _standard_job(name: str, rows: int, threads: int, data: Path | None) -> Job:
    network, feeds = workload(name, rows, data)
    job = forward_job(network, feeds, threads)
    alone = [Entry(ONE_THREAD, lambda: network.graph().compile(threads=1))] if threads > 1 else []
    return replace(job, entries=[*job.entries, *alone])


def _random_job(sizes: list[int], activation: str, rows: int, dtype: str, zeros: float, threads: int) -> Job:
    network = random_network(sizes, activation, dtype=dtype)
    return forward_job(network, random_feeds(network, rows, zeros), threads)


def _subnormal_job(threads: int) -> Job:
    network = random_network([64, 64], "linear")
    W, b = network.weights
    network = network.with_weights([np.full_like(W, 1e-40), b])
    return forward_job(network, random_feeds(network, 256), threads)


def _points() -> Iterator[tuple[list[int], str, int, str, float]]:
    """Layer sizes, activation, rows, dtype, and the share of the inputs that are 0."""
    for rows in (1, 256):
        yield from (([width] * 3, "relu", rows, "float32", 0) for width in WIDTHS)
        yield from (([width] * 3, "tanh", rows, "float64", 0) for width in (3, 17, 64, 257, 1000))
        yield from (([width, 64, 10], "relu", rows, "float32", 0.9) for width in (100, 2048))
        yield [500, 64, 10], "relu", rows, "float64", 0.9
    yield from (([10, 30, 20, 3], "tanh", rows, "float32", 0) for rows in ROWS)
    yield from (([3, 4, 1], "sigmoid", 1_000_000, dtype, 0) for dtype in ("float32", "float64"))


def _wrapped(entry: Entry, wrap: Callable[[Call], Call]) -> Entry:
    return replace(entry, prepare=lambda: wrap(entry.prepare()))


def _by_name(job: Job) -> Job:
    ours, *peers = job.entries
    return replace(job, entries=[_wrapped(ours, lambda predict: lambda x: predict(x=x)), *peers])


def _into_out(job: Job) -> Job:
    ours, *peers = job.entries
    out = np.empty(job.expected[0].shape, job.dtype)
    ours = _wrapped(replace(ours, fresh=False), lambda predict: lambda x: predict(x, out=out))
    return replace(job, entries=[ours, *peers])


def _fed(make_feed: Call, adapt: Callable[[Call], Call], job: Job) -> Job:
    """All get the same unusual feeds. fwdgraph takes them as they are, and `adapt` helps the peers to."""
    ours, *peers = job.entries
    entries = [ours, *(_wrapped(peer, adapt) for peer in peers)]
    return replace(job, entries=entries, feeds=list(map(make_feed, job.feeds)))


def _as_vector(job: Job) -> Job:
    job = _fed(lambda x: x[0], lambda predict: lambda x: predict(x[np.newaxis])[0], job)
    return replace(job, expected=[y[0] for y in job.expected])


def _as_dtype(dtype: str, job: Job) -> Job:
    return _fed(lambda x: x.astype(dtype), lambda predict: lambda x: predict(x.astype(np.float32)), job)


def _as_frame(job: Job) -> Job:
    from pandas import DataFrame

    return _fed(DataFrame, lambda predict: lambda x: predict(np.array(x.to_numpy(), order="C")), job)


def _ways() -> Iterator[tuple[str, Callable[[Job], Job], str, int]]:
    """Each way of calling but the usual one, with a network and a number of rows."""
    yield "as a vector", _as_vector, SURROGATE, 1
    for rows in (1, 1000):
        yield "by name", _by_name, SURROGATE, rows
        yield "with out=", _into_out, SURROGATE, rows
        yield "as float64", partial(_as_dtype, "float64"), SURROGATE, rows
        yield "as uint8", partial(_as_dtype, "uint8"), MNIST, rows
        if find_spec("pandas"):
            yield "as a DataFrame", _as_frame, SURROGATE, rows


def _way_job(way: Callable[[Job], Job], name: str, rows: int, threads: int, data: Path | None) -> Job:
    return way(forward_job(*workload(name, rows, data), threads))


def cases(threads: int, data: Path | None) -> Iterator[Case]:
    ahead = [Target(1, BEST_PEER)]
    for (name, rows), targets in TARGETS.items():
        make_job = partial(_standard_job, name, rows, threads, data)
        yield Case(f"{name}, {count_rows(rows)}", make_job, targets.get(threads, []) + ahead)
    for sizes, activation, rows, dtype, zeros in _points():
        name = f"{'-'.join(map(str, sizes))} {activation} {dtype}, {count_rows(rows)}"
        make_job = partial(_random_job, sizes, activation, rows, dtype, zeros, threads)
        yield Case(f"{name}, {zeros:.0%} zeros" if zeros else name, make_job, ahead)
    yield Case("64-64 with subnormal weights, 256 rows", partial(_subnormal_job, threads), ahead)
    for how, way, name, rows in _ways():
        yield Case(
            f"{name}, {count_rows(rows)} {how}", partial(_way_job, way, name, rows, threads, data), ahead
        )
