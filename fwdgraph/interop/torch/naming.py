"""The names, scopes and lines of nodes, from the submodule and the call that each comes from."""

import os
import re
import traceback
from collections.abc import Iterable
from itertools import count
from typing import Any

import torch

import fwdgraph
from fwdgraph.ir.provenance import Origin

_LIBRARIES = tuple(os.path.dirname(each.__file__ or "") + os.sep for each in (torch, fwdgraph))


def own_name(path: str) -> str:
    """A name in the exported module as it is in the user's, which the former holds as `_imported`."""
    return path.removeprefix("_imported").removeprefix(".")


def modules_of(call: Any) -> list[str]:
    """The submodules around a call, from the outside in, as in ["layers.0", "layers.0.linear1"]."""
    paths = (own_name(path) for path, _ in call.meta.get("nn_module_stack", {}).values())
    return list(dict.fromkeys(filter(None, paths)))


def scope_of(call: Any) -> tuple[str, ...]:
    modules = modules_of(call)
    return tuple(module.removeprefix(f"{parent}.") for parent, module in zip(["", *modules], modules))


def origin_of(call: Any) -> Origin | None:
    lines = re.findall(r'File "(.+)", line (\d+)', call.meta.get("stack_trace") or "")
    return _innermost(Origin(file, int(line)) for file, line in lines)


def line_of_error(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    origin = _innermost(Origin(each.filename, each.lineno or 0) for each in frames if each.name == "forward")
    return f" at {origin}" if origin else ""


def line_of_guard(guard: Any) -> Origin | None:
    """None if it was PyTorch's own code that asked about a size."""
    frame = guard.sloc.framework_loc
    return _innermost([Origin(frame.filename, frame.lineno)]) if hasattr(frame, "filename") else None


def _innermost(lines: Iterable[Origin]) -> Origin | None:
    own = [line for line in lines if not line.file.startswith((*_LIBRARIES, "<eval_with_key"))]
    return own[-1] if own else None


class Namer:
    """A submodule's result has its name, such as "fc1". A step on the way has one such as "block.add"."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)

    def name(self, call: Any, op: str, is_last: bool = True) -> str | None:
        modules = modules_of(call)
        if not modules:
            return None
        innermost = list(call.meta["nn_module_stack"])[-1]  # which tells two calls of one module apart
        is_result = is_last and not any(
            innermost in user.meta.get("nn_module_stack", ()) for user in _users(call)
        )
        stem = modules[-1] if is_result else f"{modules[-1]}.{op}"
        candidates = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        name = next(each for each in candidates if each not in self._taken)
        self._taken.add(name)
        return name


def _users(call: Any) -> list[Any]:
    """Those that compute something, and do not only hand the value on or check it."""
    return [
        each
        for user in call.users
        for each in (_users(user) if user.name.startswith(("getitem", "_assert", "sym_size")) else [user])
    ]
