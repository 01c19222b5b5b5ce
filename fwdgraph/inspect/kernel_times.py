"""What each kernel costs in compiled code. A copy of that code reads the clock around every kernel."""

import ctypes
import time
from typing import NamedTuple

import numpy as np

from fwdgraph.compiler.memory import aligned_bytes
from fwdgraph.compiler.pipeline import compilation_of
from fwdgraph.compiler.plan import FULL_TILE
from fwdgraph.compiler.report import label, owners_in
from fwdgraph.compiler.runtime.cache import c_library_for
from fwdgraph.compiler.runtime.peak import peak_gflops
from fwdgraph.compiler.target import host_targets
from fwdgraph.eager.run import Run
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.sizes import resolve

_MOST_PASSES, _ENOUGH_SECONDS = 50, 0.5


class KernelTime(NamedTuple):
    kind: str  # as in `compile_report`
    shape: str
    nodes: str
    seconds: float  # on one thread: the best of several passes
    flops: int
    share_of_peak: float
    is_shared: bool  # whether it is cut into pieces for threads


def kernel_times(run: Run) -> list[KernelTime]:
    graph, target = run.graph, host_targets()["host"]
    compilation, weights = compilation_of(graph, target)
    plan, owners = compilation.plan, owners_in(graph.template, compilation)
    timings = np.zeros((len(compilation.launches), 2), np.int64)
    library = c_library_for(plan, target, weights, timings)

    sizes = [run.sizes[name] for name in plan.sizes]
    outputs = [
        np.empty([resolve(size, run.sizes) for size in port.shape], port.dtype) for port in plan.outputs
    ]
    scratch = aligned_bytes(resolve(plan.scratch_bytes, {**run.sizes, FULL_TILE: plan.tile_for(run.sizes)}))
    arrays = [*(np.ascontiguousarray(run[node]) for node in graph.signature.inputs), *outputs, scratch]
    words = [*sizes, *(array.ctypes.data for array in arrays), scratch.size]
    call = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * len(words))(
        library.addresses["graph_predict"]
    )

    passes: list[Array] = []
    deadline = time.perf_counter() + _ENOUGH_SECONDS
    while len(passes) < 2 or (len(passes) < _MOST_PASSES and time.perf_counter() < deadline):
        timings[...] = 0
        call(*words)
        passes.append(timings.copy())

    times = []
    for launch, (nanoseconds, flops) in zip(compilation.launches, np.min(passes, axis=0).tolist()):
        peak = peak_gflops() * 4 / max(4, launch.kernel.body[0].dtype.itemsize)
        figures = nanoseconds / 1e9, flops, flops / max(nanoseconds, 1) / peak, bool(launch.shifts)
        times.append(KernelTime(*label(launch, graph.template, owners), *figures))
    return times
