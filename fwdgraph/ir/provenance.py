"""Where a node comes from: the line of the user's code that built it, and the scope that it was built in."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

from fwdgraph.errors import DTypeError

current_scope: ContextVar[tuple[str, ...]] = ContextVar("scope", default=())


class Origin(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


_imported_line: ContextVar[Origin | None] = ContextVar("origin", default=None)


def user_line() -> Origin | None:
    """The innermost line on the call stack that is neither in this library nor in NumPy."""
    if line := _imported_line.get():
        return line
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith(("fwdgraph.", "dataclasses", "numpy.")):
            return Origin(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Nodes built inside this `with` block form a group, which is drawn as one box. Scopes nest."""
    if not (isinstance(name, str) and name):
        raise DTypeError(f"a scope's name is a non-empty string, got {name!r}")
    token = current_scope.set((*current_scope.get(), name))
    try:
        yield
    finally:
        current_scope.reset(token)


@contextmanager
def building_at(scopes: tuple[str, ...], origin: Origin | None) -> Iterator[None]:
    """For an importer: nodes built inside have these scopes, and the line of the model's own code."""
    scope_token, line_token = current_scope.set(scopes), _imported_line.set(origin)
    try:
        yield
    finally:
        current_scope.reset(scope_token)
        _imported_line.reset(line_token)
