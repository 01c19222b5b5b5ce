"""Dask scores an array chunk by chunk, so memory holds a few chunks however many rows there are.

    python examples/dask_scoring.py [ROWS]

The compiled function travels as its graph, and each worker compiles it once, for its own processor.
"""

import sys

import dask.array as da
from dask.distributed import Client

import fwdgraph as fg

FEATURES, CLASSES, CHUNK_ROWS = 48, 12, 50_000


def score(graph: fg.Graph, features: da.Array) -> da.Array:
    """The graph's output for each row, not yet computed."""
    predict = graph.compile(threads=1)  # Dask already runs a task on each core
    (output,) = graph.outputs
    rows = features.rechunk({1: -1})  # a chunk must hold whole rows
    return rows.map_blocks(predict, chunks=(rows.chunks[0], output.shape[1]), dtype=output.dtype)


def local_cluster() -> Client:
    """Two processes on this machine. For many machines, give `Client` the address of their scheduler."""
    return Client(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="500MB",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health endpoints take any free port
    )


def main(rows: int = 10_000_000) -> None:
    graph = fg.mlp([FEATURES, 64, CLASSES], activation="relu")
    features = da.random.default_rng(0).standard_normal(
        (rows, FEATURES), dtype="float32", chunks=(CHUNK_ROWS, FEATURES)
    )
    with local_cluster():
        counts = da.bincount(score(graph, features).argmax(axis=1), minlength=CLASSES).compute()
    print(f"Scored {counts.sum():,} rows ({features.nbytes / 1e6:,.0f} MB). By class: {counts.tolist()}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
