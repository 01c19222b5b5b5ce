"""Each suite is a module with `cases(threads, data)`."""

from benchmarks.suites import (
    avx2,
    decoding,
    forward,
    imported,
    medium,
    minilm,
    numba_loop,
    sequences,
    startup,
    sweep,
    training,
)

_MODULES = (
    forward,
    training,
    medium,
    imported,
    sequences,
    sweep,
    startup,
    avx2,
    minilm,
    decoding,
    numba_loop,
)
SUITES = {suite.__name__.rpartition(".")[2]: suite for suite in _MODULES}
