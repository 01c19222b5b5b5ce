"""Machine code by plan: kept in memory and on disk, so that the same structure is compiled once."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import llvmlite
import platformdirs
from llvmlite import ir

import fwdgraph
from fwdgraph.compiler.cpu.emit.c_function import emit_allocating_function, emit_c_functions
from fwdgraph.compiler.cpu.emit.program import emit_program
from fwdgraph.compiler.plan import Plan
from fwdgraph.compiler.runtime import cpython, engine
from fwdgraph.compiler.runtime.entry import ENTRY_POINTS, Carried, emit_entry_points
from fwdgraph.compiler.target import Target
from fwdgraph.ir.arrays import Array

MOST_ENTRIES = 1000


def source_of(target: Target, plan: Plan, carried: Carried = (), tables: tuple[int, ...] = ()) -> str:
    module = ir.Module()
    emit_program(module, plan, target)
    emit_entry_points(module, plan, carried, tables)
    return str(module)


def _c_source_of(target: Target, plan: Plan, timed: bool) -> str:
    module = ir.Module()
    emit_program(module, plan, target, timed)
    emit_c_functions(module, plan, "graph")
    emit_allocating_function(module, plan, "graph")
    return str(module)


@functools.lru_cache(maxsize=64)
def library_for(
    plan: Plan, target: Target, carried: Carried = (), tables: tuple[int, ...] = ()
) -> engine.Library:
    symbols = cpython.symbols()
    return engine.Library(machine_code(source_of, target, plan, carried, tables), symbols, ENTRY_POINTS)


def c_library_for(plan: Plan, target: Target, weights: Array, timings: Array | None = None) -> engine.Library:
    """The plan's C functions, tied to weights and timings that the caller keeps alive."""
    symbols = {**cpython.symbols(), "weights": weights.ctypes.data}
    symbols |= {} if timings is None else {"timings": timings.ctypes.data}
    code = machine_code(_c_source_of, target, plan, timings is not None)
    return engine.Library(code, symbols, ["graph_call", "graph_predict"])


def machine_code(write: Callable[..., str], target: Target, *options: object) -> bytes:
    key = hashlib.sha256(repr((_compiler_version(), write.__name__, target, options)).encode()).digest()
    folder = Path(os.environ.get("FWDGRAPH_CACHE_DIR") or platformdirs.user_cache_dir("fwdgraph"))
    path = folder / f"{key.hex()}.code"
    code = _read(path, key)
    if code is None:
        code = engine.object_code(write(target, *options), engine.loadable(target))
        with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
            _write(path, _seal(key, code) + code)
    return code


@functools.cache
def _compiler_version() -> tuple[str, str]:
    """The whole package counts, since any of it may bear on the machine code."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(fwdgraph.__file__).parent.rglob("*.py")))
    return llvmlite.__version__, hashlib.sha256(sources).hexdigest()


def _seal(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


def _read(path: Path, key: bytes) -> bytes | None:
    """The entry, if it is whole and was made for this key. LLVM would crash on a damaged one."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    return entry[32:] if entry[:32] == _seal(key, entry[32:]) else None


def _write(path: Path, entry: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".code", delete=False) as file:
        file.write(entry)
    os.replace(file.name, path)
    entries = list(path.parent.glob("*.code"))
    if len(entries) > MOST_ENTRIES:
        for old in sorted(entries, key=os.path.getmtime)[: MOST_ENTRIES // 4]:
            old.unlink()
