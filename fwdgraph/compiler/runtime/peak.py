"""The most arithmetic that one core can do, by measurement."""

import ctypes
import functools
import timeit
from itertools import product

from llvmlite import ir

from fwdgraph.compiler.cpu.emit.values import POINTER, Code, Variable
from fwdgraph.compiler.runtime import engine
from fwdgraph.compiler.runtime.cache import machine_code
from fwdgraph.compiler.target import Target, host_targets
from fwdgraph.ir.arrays import FLOAT32

_STEPS = 100_000


@functools.cache
def peak_gflops() -> float:
    """In float32. Which vector width and how many registers reach it is found by trial."""
    return max(_gflops(lanes, chains) for lanes, chains in product((4, 8, 16), (12, 24)))


def _gflops(lanes: int, chains: int) -> float:
    library = engine.Library(
        machine_code(_source_of_loop, host_targets()["host"], lanes, chains), {}, ["loop"]
    )
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.addresses["loop"])
    sums = (ctypes.c_float * (lanes * chains))()
    return 2 * lanes * chains * _STEPS / min(timeit.repeat(lambda: loop(sums), number=1, repeat=30)) / 1e9


def _source_of_loop(target: Target, lanes: int, chains: int) -> str:
    """Independent vectors go through one multiply-add after another, all in registers."""
    code = Code(ir.Module(), "loop", None, [POINTER])
    places = [code.arguments[0].at(chain * lanes, FLOAT32) for chain in range(chains)]
    sums = [Variable(place.load(FLOAT32, lanes)) for place in places]
    for _ in code.range(0, _STEPS):
        for total in sums:
            total.set(total.get().times_plus(0.5, 0.5))
    for place, total in zip(places, sums):
        place.store(total.get())
    code.finish()
    return str(code.module)
