"""For checks that could crash or hang, or that take long at their full size."""

import faulthandler
import mmap
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

FULL_SIZE = bool(os.environ.get("FWDGRAPH_FULL_SIZE"))

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's view of a process")


def scaled(small, full):
    return full if FULL_SIZE else small


def more_in_ci(short, thorough):
    """The README's tests must end within five minutes, while CI has longer."""
    return thorough if FULL_SIZE or os.environ.get("CI") else short


slow = pytest.mark.skipif(
    more_in_ci(True, False), reason="takes long; set CI or FWDGRAPH_FULL_SIZE to run it"
)


def _watched(function, *args):
    faulthandler.enable()
    faulthandler.dump_traceback_later(scaled(120, 3600), exit=True)
    return function(*args)


def in_new_process(function, *args):
    """What the function returns or raises there. A crash or a hang is an error, with its traceback."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_watched, function, *args).result()


def modules_loaded_by(code, *arguments):
    """The modules in a new interpreter that has imported `fg` and then run `code`."""
    script = f"import sys, fwdgraph as fg; {code}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).split())
    assert "fwdgraph" in loaded
    return loaded


def memory_in_use():
    """The bytes that this process has mapped, and those of them that are resident."""
    return [int(pages) * mmap.PAGESIZE for pages in Path("/proc/self/statm").read_text().split()[:2]]


def cap_memory(spare_bytes):
    import resource  # which Windows lacks

    resource.setrlimit(resource.RLIMIT_AS, (memory_in_use()[0] + spare_bytes, resource.RLIM_INFINITY))
