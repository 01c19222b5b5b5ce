"""What the figures were measured on, and the most arithmetic that one of its cores can do."""

import ctypes
import importlib.metadata
import os
import platform
import timeit
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from llvmlite import binding
from threadpoolctl import threadpool_limits

PACKAGES = [
    "fwdgraph",
    "llvmlite",
    "numpy",
    "onnxruntime",
    "openvino",
    "torch",
    "jax",
    "numba",
    "scikit-learn",
]
SETTINGS = ("OPENBLAS_", "OMP_", "MKL_", "NUMBA_", "NPY_", "XLA_", "ATEN_", "ONEDNN_", "MALLOC_")


def describe() -> dict[str, Any]:
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    return {
        "cpu": f"{binding.get_host_cpu_name()} ({platform.machine()})",
        "cores": os.cpu_count(),
        "system": platform.system(),
        "python": platform.python_version(),
        "versions": {name: installed[name] for name in PACKAGES if name in installed},
        "environment": {name: value for name, value in os.environ.items() if name.startswith(SETTINGS)},
        "peak_gflops": peak_gflops(),
    }


def memory_bandwidth(size: int) -> float:
    """The bytes a second at which one core reads an array of this size, in the faster of two ways."""
    matrix = np.ones((size // 16384, 4096), "float32")
    with threadpool_limits(1):
        reads = (matrix.max, partial(matrix.dot, matrix[0]))
        return matrix.nbytes / min(min(timeit.repeat(read, number=1, repeat=10)) for read in reads)


def peak_gflops() -> float:
    """One core's float32 peak. Which vector width and how many registers reach it is found by trial."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return max(_gflops(lanes, chains) for lanes, chains in product((4, 8, 16), (12, 24)))


def _gflops(lanes: int, chains: int, steps: int = 100_000) -> float:
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    with binding.create_mcjit_compiler(binding.parse_assembly(_fma_loop(lanes, chains)), machine) as engine:
        engine.finalize_object()
        loop = ctypes.CFUNCTYPE(None, ctypes.c_int64)(engine.get_function_address("loop"))
        seconds = min(timeit.repeat(partial(loop, steps), number=1, repeat=50))
    return 2 * lanes * chains * steps / seconds / 1e9


def _fma_loop(lanes: int, chains: int) -> str:
    """LLVM IR that takes independent vectors through `steps` multiply-adds each, all in registers."""
    vector, half = f"<{lanes} x float>", f"<{lanes} x float> splat (float 0.5)"
    fma = f"{vector} @llvm.fmuladd.v{lanes}f32"

    def for_each_chain(line: str) -> str:
        return "\n".join(line.replace("#", str(chain)) for chain in range(chains))

    return f"""
        declare {fma}({vector}, {vector}, {vector})
        define void @loop(i64 %steps) {{
        entry:
            %sink = alloca {vector}
            br label %again
        again:
            %left = phi i64 [%steps, %entry], [%fewer, %again]
            {for_each_chain(f"%old# = phi {vector} [splat (float #.0), %entry], [%new#, %again]")}
            {for_each_chain(f"%new# = call {fma}({vector} %old#, {half}, {half})")}
            %fewer = sub i64 %left, 1
            %more = icmp sgt i64 %fewer, 0
            br i1 %more, label %again, label %end
        end:
            {for_each_chain(f"store volatile {vector} %new#, ptr %sink")}
            ret void
        }}"""
