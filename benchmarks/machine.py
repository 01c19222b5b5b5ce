"""What the figures were measured on, and the most arithmetic that one of its cores can do."""

import importlib.metadata
import os
import platform
import timeit
from functools import partial
from typing import Any

import numpy as np
from llvmlite import binding
from threadpoolctl import threadpool_limits

from fwdgraph.compiler.runtime.peak import peak_gflops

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
