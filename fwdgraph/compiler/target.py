"""The processor that code is made for."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from fwdgraph.errors import GraphError
from fwdgraph.ir.arrays import DType

CACHE_BYTES = 512 * 1024
"""What a kernel may expect to stay in a core's second-level cache."""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def stalls_on_subnormals(self) -> bool:
        """Many x86 processors take a hundred times as long over them. A Zen 5 takes no longer."""
        return self.triple.startswith("x86_64") and self.cpu != "znver5"

    @property
    def has_mask_registers(self) -> bool:
        return self.vector_bytes == 64


_X86 = "x86_64-unknown-linux-gnu"
TARGETS = {
    "sse2": Target(_X86, "x86-64", "", 16, 16),
    "avx2": Target(_X86, "x86-64-v3", "", 32, 16),
    "avx512": Target(_X86, "x86-64-v4", "", 64, 32),
    "aarch64": Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32),
}
_FEATURES_NEEDED = {
    "avx512": ("avx512f", "avx512vl", "avx512bw", "avx512dq"),
    "avx2": ("avx2", "fma", "bmi2"),
    "sse2": ("sse2",),
}


@functools.cache
def host_targets() -> dict[str, Target]:
    """The targets whose code this machine can run, best first."""
    features, triple = llvm.get_host_cpu_features(), llvm.get_process_triple()
    names = [name for name, needed in _FEATURES_NEEDED.items() if all(map(features.get, needed))]
    names = names or ["sse2" if triple.startswith("x86_64") else "aarch64"]
    targets = {name: replace(TARGETS[name], triple=triple) for name in names}
    host = replace(targets[names[0]], cpu=llvm.get_host_cpu_name(), features=features.flatten())
    return {"host": host if features else targets[names[0]], **targets}


def all_targets() -> dict[str, Target]:
    """The targets that code can be made for, whether or not it runs here."""
    return {"host": host_targets()["host"], **TARGETS}


def choose(name: str, among: dict[str, Target]) -> Target:
    if name not in among:
        raise GraphError(f"target must be one of {list(among)}, got {name!r}")
    return among[name]
