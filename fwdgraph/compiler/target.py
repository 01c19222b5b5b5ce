"""The processor that code is made for."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from fwdgraph.errors import GraphError
from fwdgraph.ir.arrays import DType

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    l1_kib: int = 48  # a core's own caches for data, as recent x86 processors have them
    l2_kib: int = 1024

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def usable_l1(self) -> int:
        """The bytes that a kernel may expect to stay in the first-level cache: about half."""
        return 500 * self.l1_kib

    @property
    def usable_l2(self) -> int:
        return 512 * self.l2_kib

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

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
    targets = {name: replace(TARGETS[name], triple=triple, **_cache_sizes()) for name in names}
    host = replace(targets[names[0]], cpu=llvm.get_host_cpu_name(), features=features.flatten())
    return {"host": host if features else targets[names[0]], **targets}


def _cache_sizes() -> dict[str, Any]:
    """Linux lists them, each as a text such as "48K". Elsewhere a target keeps the usual ones."""
    sizes = {}
    for file in _CACHES.glob("index*/size"):
        level, kind, size = (file.with_name(name).read_text().strip() for name in ("level", "type", "size"))
        if level in ("1", "2") and kind != "Instruction":
            sizes[f"l{level}_kib"] = int(size.removesuffix("K"))
    return sizes


def all_targets() -> dict[str, Target]:
    """The targets that code can be made for, whether or not it runs here."""
    return {"host": host_targets()["host"], **TARGETS}


def choose(name: str, among: dict[str, Target]) -> Target:
    if name not in among:
        raise GraphError(f"target must be one of {list(among)}, got {name!r}")
    return among[name]
