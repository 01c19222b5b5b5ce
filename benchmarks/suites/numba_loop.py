"""A Numba loop that calls a network on one row in each step. A microsecond here is a nanosecond a step."""

import ctypes
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import fwdgraph as fg
from benchmarks.cases import BARE, COMPILED, Call, Case, Entry, Job
from benchmarks.networks import POLICY, SURROGATE, TINY, Network, workload
from benchmarks.peers import in_numba
from fwdgraph.compiler.pipeline import make_program
from fwdgraph.compiler.runtime.cache import c_library_for
from fwdgraph.compiler.target import host_targets

STEPS = 1000


def _loop(network: Network, step: Call) -> Call:
    from numba import njit

    width = network.sizes[-1]

    @njit
    def loop(x: np.ndarray) -> np.ndarray:
        y = np.empty((len(x), width), np.float32)
        for row in range(len(x)):
            result = step(x[row : row + 1])
            for column in range(width):  # Numba is slow to assign a whole slice
                y[row, column] = result[0, column]
        return y

    return loop


def _through_objmode(network: Network) -> Call:
    from numba import njit, objmode

    predict = network.graph().compile(threads=1)

    @njit
    def step(x: np.ndarray) -> np.ndarray:
        with objmode(y="float32[:, ::1]"):
            y = predict(x)
        return y

    return _loop(network, step)


def _bare(network: Network) -> Call:
    """The network's own time: its C function on float32 rows, with nothing checked or allocated in a step."""
    from numba import njit

    target, width = host_targets()["host"], network.sizes[-1]
    program = make_program(network.graph(), target)
    library = c_library_for(program.plan, target, program.weights)
    predict = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)(library.addresses["graph_predict"])
    scratch = np.empty(2**24, np.uint8)

    @njit
    def loop(x: np.ndarray, scratch: np.ndarray) -> np.ndarray:
        y = np.empty((len(x), width), np.float32)
        for row in range(len(x)):
            given, result = x.ctypes.data + row * x.strides[0], y.ctypes.data + row * y.strides[0]
            predict(1, given, result, scratch.ctypes.data, scratch.size)
        return y

    return lambda x, kept=(library, program): loop(x.astype(np.float32, copy=False), scratch)


def _job(name: str, dtype: str, data: Path | None) -> Job:
    network, feeds = workload(name, STEPS, data)
    ways = {
        COMPILED: lambda: _loop(network, fg.to_numba(network.graph())),
        BARE: partial(_bare, network),
        "Numba (loops)": lambda: _loop(network, in_numba.forward(network, blas=False)),
        "fwdgraph through objmode": partial(_through_objmode, network),
    }
    return Job(
        [Entry(way, prepare, ("numba",)) for way, prepare in ways.items()],
        [x.astype(dtype) for x in feeds[:4]],
        [network.values(x)[-1] for x in feeds[:2]],
        network.flops(STEPS),
    )


def cases(threads: int, data: Path | None) -> Iterator[Case]:
    for name in (TINY, SURROGATE, POLICY):
        for dtype in ("float32", "float64"):
            title = f"{name}, {STEPS:,} steps on {dtype} rows"
            yield Case(title, partial(_job, name, dtype, data), overhead_limit=STEPS * 1e-7)
