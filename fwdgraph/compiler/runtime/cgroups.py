"""The share of the processor that Linux's control groups allow this process, as in `docker run --cpus 2`."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

_PROCESS = Path("/proc/self")
# What holds a group's quota and then its period, in version 2 and in version 1.
_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])


@functools.cache  # reading the files takes longer than compiling a graph again with new weights
def cpu_quotas() -> tuple[int, ...]:
    """Each quota that binds this process, rounded up to whole cores."""
    quotas = []
    for group in _groups():
        for names in _FILES:
            match [word for name in names for word in _text(group / name).split()]:
                case [quota, period] if quota.isdecimal():  # without a limit, it is "max" or -1
                    quotas.append(math.ceil(int(quota) / int(period)))
    return tuple(quotas)


def _groups() -> Iterator[Path]:
    """The folder of this process's group, and those of the groups around it."""
    for membership in _text(_PROCESS / "cgroup").splitlines():
        _, controllers, group = membership.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):  # version 2 lists none
            continue
        for mount in _text(_PROCESS / "mountinfo").splitlines():
            # A container often mounts only its own branch of the tree.
            _, _, _, branch, folder, *_, kind, _, _ = mount.split(" ")
            if kind == ("cgroup" if controllers else "cgroup2") and Path(group).is_relative_to(branch):
                own = Path(group).relative_to(branch)
                yield from (folder / each for each in (own, *own.parents))


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
