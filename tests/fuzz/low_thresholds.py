"""With these thresholds, the compiler treats small arrays as it does large ones."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

THRESHOLDS = {
    "cpu.schedule_pieces": {
        "_LEAST_WORK": 4,
        "_ENOUGH_PIECES": 2,
        "_ROWS_FOR_NEAR_WEIGHTS": 1,
        "_ELEMENTS_IN_A_LINE": 1,
        "_ELEMENTS_IN_A_STEP": 3,
    },
    "cpu.emit.sharing": {"_WORK_WORTH_A_HANDOVER": 0},
    "passes.share_tiles": {"_LEAST_ROWS": 1, "_LEAST_WORK": 1, "_WORK_FOR_EACH_BYTE": 0},
    "cpu.schedule_tiles": {"_MOST_ROWS": 2, "_ROWS_FOR_NEAR_WEIGHTS": 1},
    "passes.layout": {"_FEWEST_CHANNELS": 2},
    "passes.partition": {"_LARGE_ARRAY": 0},
    "passes.parts": {"_FEWEST_WITH_BORDERS": 0},
    "passes.placement": {"_SHORTEST_RUN": 1},
    "passes.rewrite_matmul": {"_CLASHING_BYTES": 4, "_FEWEST_USES": 0},
    "runtime.entry": {"_WORK_WORTH_A_TEAM": 0},
}


@contextmanager
def low_thresholds():
    """Calls also take three threads by default."""
    with ExitStack() as stack:
        for module, values in THRESHOLDS.items():
            stack.enter_context(patch.multiple(f"fwdgraph.compiler.{module}", **values))
        stack.enter_context(
            patch("fwdgraph.compiler.runtime.function.thread_count", lambda given: given or 3)
        )
        yield
