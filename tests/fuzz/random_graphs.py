"""Check many random graphs, in subprocesses, so that a crash or a hang is reported like any other fault.

    python tests/fuzz/random_graphs.py --graphs 20000 --processes 2
    python tests/fuzz/random_graphs.py --seed 1234 --graphs 1        # one of them again

Each graph has a seed of its own, which also chooses its check: see `ROTATION`. Every other round is compiled
as if its arrays were large.
"""

import argparse
import faulthandler
import json
import os
import random
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from low_thresholds import low_thresholds
from random_graph_builder import Example
from random_graph_checks import CHECKS, check
from tqdm import tqdm

# Gradients take the longest to compile, so the other checks come round twice as often.
ROTATION = [*CHECKS, *(name for name in CHECKS if not name.startswith(("gradients", "training")))]
GRAPHS_PER_PROCESS = 500
SECONDS_PER_GRAPH = 60


def check_seed(seed, tally):
    with low_thresholds() if seed // len(ROTATION) % 2 else nullcontext():
        check(Example(random.Random(seed)), ROTATION[seed % len(ROTATION)], tally)


def work(seeds):
    """Print one line of JSON for each seed."""
    faulthandler.enable()
    for seed in seeds:
        faulthandler.dump_traceback_later(SECONDS_PER_GRAPH, exit=True)
        tally, fault = Counter(), None
        try:
            check_seed(seed, tally)
        except Exception:
            fault = traceback.format_exc(limit=-3)
        print(json.dumps([tally, fault], default=int), flush=True)


def reports(seeds, command):
    """Each seed with its tally and fault. When a worker dies, another goes on from the next seed."""
    while seeds:
        with (
            tempfile.TemporaryDirectory() as cache,
            subprocess.Popen(
                [*command, "--seed", str(seeds[0]), "--graphs", str(len(seeds))],
                env={**os.environ, "FWDGRAPH_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"},
                stdout=subprocess.PIPE,
            ) as worker,
        ):
            for line in worker.stdout:
                yield seeds[0], *json.loads(line)
                seeds = seeds[1:]
        if seeds:
            yield seeds[0], {}, f"the worker died with status {worker.returncode}"
            seeds = seeds[1:]


def campaign(seeds, processes, command=(sys.executable, __file__, "--worker")):
    """The tally over all seeds, and the seeds that failed."""

    def run(start):
        tally, failed = Counter(), []
        for seed, counts, fault in reports(seeds[start : start + share], command):
            tally.update(counts)
            progress.update()
            if fault:
                failed.append(seed)
                progress.write(f"FAILED --seed {seed} --graphs 1 ({ROTATION[seed % len(ROTATION)]})\n{fault}")
        return tally, failed

    share = min(GRAPHS_PER_PROCESS, len(seeds) // processes + 1)
    with (
        tqdm(total=len(seeds), unit="graph", mininterval=5) as progress,
        ThreadPoolExecutor(processes) as pool,
    ):
        results = list(pool.map(run, range(0, len(seeds), share)))
    return sum((tally for tally, _ in results), Counter()), [seed for _, failed in results for seed in failed]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="the first graph's; the others count on from it")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.graphs)
    if options.worker:
        return work(seeds)
    tally, failed = campaign(seeds, options.processes)
    for what, count in sorted(tally.items()):
        print(f"{count:8} {what}")
    print(f"{len(failed)} of {len(seeds)} graphs failed", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
