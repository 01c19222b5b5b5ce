"""The one pool of threads in a process. Its workers start when a call first needs them."""

import ctypes
import os

import numpy as np

from fwdgraph.compiler.memory import aligned_bytes
from fwdgraph.compiler.runtime import cpython, engine
from fwdgraph.compiler.runtime.cache import machine_code
from fwdgraph.compiler.runtime.pool_code import POOL_WORDS, Pool, source_of_pool
from fwdgraph.compiler.target import host_targets

_words = aligned_bytes(8 * POOL_WORDS).view(np.uint64)


def pool_address() -> int:
    if not _words[Pool.SHARE]:
        code = machine_code(source_of_pool, host_targets()["host"])
        symbols = {**cpython.symbols(), "pool": _words.ctypes.data, "yield_core": _address_of_yield()}
        library = engine.Library(code, symbols, ["share"])
        for kept in (library, _words):  # workers outlive the interpreter, so these are never freed
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
        _words[Pool.SHARE] = library.addresses["share"]
    return _words.ctypes.data


def _address_of_yield() -> int:
    function = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
    return ctypes.c_void_p.from_buffer(function).value or 0


def _forget_workers() -> None:
    """A forked child has none of its parent's threads."""
    _words[Pool.SHARE + 1 :] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
