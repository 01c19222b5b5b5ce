"""A graph has no memory, so a module whose results depend on its earlier calls is refused."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.agreement import varied
from fwdgraph.interop.torch.borrowing import attributes_of, borrowed
from fwdgraph.interop.torch.source import Source
from fwdgraph.interop.torch.table import array_of


def state_error(source: Source, names: Iterable[str]) -> ModelError:
    return ModelError(
        f"this {source.name} keeps state from call to call in {', '.join(map(repr, names))}, and a graph has "
        "no memory. Make the state an argument of forward and return its new value, as in "
        "`def forward(self, x, state): ...; return y, new_state`. "
        'Then graph.stream({"state": "output_1"}) carries it from call to call'
    )


def require_no_state(source: Source) -> None:
    """An attribute that `forward` sets is state only if a later result depends on it."""
    with borrowed(source.module):
        first = source.run(source.example)
        if not first:
            raise ModelError(f"this {source.name} returns no tensor, nor a tuple, list or dict of tensors")
        with suppress(ModelError):  # an example of zeros may leave the state as it was
            source.run(varied(source.example, shift=1))
        for _ in range(2):
            again = source.run(source.example)
            if len(again) != len(first) or not all(map(_are_equal, first, again)):
                break
        else:
            return
        after = _attributes(source.module)
    before = _attributes(source.module)  # it is as it was again
    changed = [
        name for name in after if name.rpartition(".")[2] != "training" and before.get(name) != after[name]
    ]
    raise state_error(source, changed or ["an object outside its attributes"])


def _attributes(module: Any) -> dict[str, list[Any]]:
    """A fingerprint of each attribute, by name."""
    return {
        f"{path}.{name}".lstrip("."): list(map(_fingerprint, tree_leaves(value)))
        for path, part in module.named_modules()
        for name, value in attributes_of(part).items()
    }


def _fingerprint(value: Any) -> Any:
    if torch.is_tensor(value):
        value = array_of(value)
    return (value.shape, zlib.crc32(value.tobytes())) if isinstance(value, np.ndarray) else repr(value)


def _are_equal(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and ((a == b) | ((a != a) & (b != b))).all())
