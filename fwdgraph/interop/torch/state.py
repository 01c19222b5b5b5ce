"""A graph has no memory, so a module whose results depend on its earlier calls is refused."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.agreement import varied
from fwdgraph.interop.torch.source import Source


def state_error(source: Source, names: Iterable[str]) -> ModelError:
    return ModelError(
        f"this {source.name} keeps state from call to call in {', '.join(map(repr, names))}, and a graph has "
        "no memory. Make the state an argument of forward and return its new value, as in "
        "`def forward(self, x, state): ...; return y, new_state`. "
        'Then graph.stream({"state": "output_1"}) carries it from call to call'
    )


def require_no_state(source: Source) -> None:
    """An attribute that `forward` sets is state only if a later result depends on it."""
    with source.borrowed():
        before = _attributes(source.module)
        first = source.run(source.example)
        if not first:
            raise ModelError(f"this {source.name} returns no tensor, nor a tuple, list or dict of tensors")
        after = _attributes(source.module)
        changed = [name for name, held in after.items() if not _are_same(before.get(name), held)]
        with suppress(ModelError):  # an example of zeros may leave the state as it was
            source.run(varied(source.example, shift=1))
        for _ in range(2):
            again = source.run(source.example)
            if len(again) != len(first) or not all(map(_are_equal, first, again)):
                raise state_error(source, changed or ["an object outside its attributes"])


def _attributes(module: Any) -> dict[str, list[tuple[Any, Any]]]:
    """The objects in each attribute, and for a tensor a copy of its elements."""
    found = {}
    for path, part in module.named_modules():
        held = {name: value for name, value in vars(part).items() if name not in _OF_EVERY_MODULE}
        for name, value in (held | dict(part.named_buffers(recurse=False))).items():
            leaves = tree_leaves(value)
            found[f"{path}.{name}".lstrip(".")] = [(x, _contents(x)) for x in leaves]
    return found


_OF_EVERY_MODULE = {*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs"}


def _contents(value: Any) -> Any:
    if torch.is_tensor(value):
        return value._version, value.detach().clone()
    return None


def _are_same(before: list[tuple[Any, Any]] | None, after: list[tuple[Any, Any]]) -> bool:
    return (
        before is not None
        and len(before) == len(after)
        and all(
            old is new and (a is None or (a[0] == b[0] and _are_equal(a[1], b[1])))
            for (old, a), (new, b) in zip(before, after)
        )
    )


def _are_equal(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and ((a == b) | ((a != a) & (b != b))).all())
