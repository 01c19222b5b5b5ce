"""Each suite is a module with `cases(threads, data)`."""

from benchmarks.suites import (
    avx2,
    decoding,
    forward,
    imported,
    minilm,
    numba_loop,
    sequences,
    startup,
    sweep,
    training,
)

SUITES = {
    suite.__name__.rpartition(".")[2]: suite
    for suite in (forward, training, imported, sequences, sweep, startup, avx2, minilm, decoding, numba_loop)
}
