"""Each suite is a module with `cases(threads, data)`."""

from benchmarks.suites import forward, imported, sweep, training

SUITES = {"forward": forward, "training": training, "imported": imported, "sweep": sweep}
