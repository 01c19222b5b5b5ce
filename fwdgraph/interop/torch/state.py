"""A graph has no memory, so a module whose results depend on its earlier calls is refused."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.agreement import Tensors, varied
from fwdgraph.interop.torch.borrowing import attributes_of, borrowed
from fwdgraph.interop.torch.source import Source
from fwdgraph.interop.torch.table import array_of

_FAR = 1_000_003


def state_error(source: Source, names: Iterable[str]) -> ModelError:
    return ModelError(
        f"this {source.name} keeps state from call to call in {', '.join(map(repr, names))}, and a graph has "
        "no memory. Make the state an argument of forward and return its new value, as in "
        "`def forward(self, x, state): ...; return y, new_state`. "
        'Then graph.stream({"state": "output_1"}) carries it from call to call'
    )


def require_no_state(source: Source) -> None:
    """An attribute that `forward` sets is state only if a later result depends on it."""
    probe: Tensors = source.example
    with suppress(ModelError):  # an example of zeros may hide the state, but other values may be refused
        source.results(shifted := varied(source.example, shift=1))
        probe = shifted
    with borrowed(source.module):
        before = _attributes(source.module)
        first = source.run(probe)
        if not first:
            raise ModelError(f"this {source.name} returns no tensor, nor a tuple, list or dict of tensors")
        once = _attributes(source.module)
        source.run(source.example)
        later = _attributes(source.module)
        moving = [name for name in later if later[name] != once.get(name)]  # unlike a cache
        if _gives(source, probe, first) and _gives(_upset(source, moving), probe, first):
            return
    if changed := [name for name in later if later[name] != before.get(name) or name in moving]:
        raise state_error(source, changed)
    raise ModelError(
        f"this {source.name} gives another result on each call, from state or random numbers outside "
        "PyTorch. Make those arguments of forward"
    )


def _gives(source: Source, tensors: Tensors, expected: list[Any]) -> bool:
    try:
        found = source.run(tensors)
    except ModelError:
        return False
    return len(found) == len(expected) and all(map(_are_equal, found, expected))


def _upset(source: Source, names: list[str]) -> Source:
    """A counter or a delay line may show only after many calls, so their numbers are moved far ahead."""

    def upset(value: Any) -> Any:
        if torch.is_tensor(value) and not isinstance(value, torch.nn.Parameter):
            return ~value if value.dtype == torch.bool else value.detach() + _FAR
        return value + _FAR if type(value) in (int, float, np.ndarray) else value

    parts = dict(source.module.named_modules())
    for path, _, name in (each.rpartition(".") for each in names):
        setattr(parts[path], name, tree_map(upset, getattr(parts[path], name)))
    return source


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
