"""How the time of each job grows from 1,000 to 10,000 nodes: `python -m benchmarks.growth`.

It exits with 1 if a job costs more than 12 times as much. Python's garbage collector makes its first full
pass somewhere between these sizes, so `--no-gc` turns it off to show the growth of fwdgraph's own work.
"""

import gc
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tabulate import tabulate

import fwdgraph as fg
from benchmarks.timing import empty_code_cache

SIZES, MOST_GROWTH, REPEATS = (1000, 10_000), 12, 3


def chain(nodes: int) -> fg.Graph:
    y = fg.input("x", ("batch", 4))
    for _ in range(nodes // 3):
        y = fg.tanh(y + 1)
    return fg.Graph(fg.sum(y))


def residual(nodes: int) -> fg.Graph:
    y, random = fg.input("x", ("batch", 4)), np.random.default_rng(0)
    for _ in range(nodes // 4):
        y = y + fg.tanh(y @ fg.parameter(random.normal(0, 0.01, (4, 4)).astype("float32")))
    return fg.Graph(fg.sum(y))


def fan(nodes: int) -> fg.Graph:
    x = fg.input("x", ("batch", 4))
    return fg.Graph(fg.sum(sum(fg.relu(x * (at + 2)) for at in range(nodes // 4))))


def seconds_of_jobs(build: Callable[[int], fg.Graph], nodes: int, folder: Path) -> dict[str, float]:
    seconds = {}

    def timed(name, job, *args):
        gc.collect()
        start = time.perf_counter()
        result = job(*args)
        seconds[name] = time.perf_counter() - start
        return result

    graph, x = timed("build", build, nodes), np.ones((2, 4), "float32")
    timed("backward", timed("run", graph.forward, x).backward)
    timed("grad", fg.grad, graph.outputs[0], graph.inputs)
    with empty_code_cache():
        timed("compile", graph.compile)
    timed("load", fg.load, timed("save", graph.save, folder / "graph.safetensors"))
    timed("draw", graph.render, folder / "graph.svg")
    return seconds


def main() -> bool:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        seconds_of_jobs(chain, 10, Path(folder))  # pays for the imports
        for build in (chain, residual, fan):
            turns = [[seconds_of_jobs(build, size, Path(folder)) for size in SIZES] for _ in range(REPEATS)]
            for job in turns[0][0]:
                small, large = np.min([[seconds[job] for seconds in turn] for turn in turns], axis=0)
                rows.append([build.__name__, job, small, large, large / small])
    headers = ["graph", "job", *(f"{size:,} nodes, s" for size in SIZES), "growth"]
    print(tabulate(rows, headers, "github", floatfmt=".3g"))
    return any(row[-1] > MOST_GROWTH for row in rows)


if __name__ == "__main__":
    if "--no-gc" in sys.argv:
        gc.disable()
    sys.exit(main())
