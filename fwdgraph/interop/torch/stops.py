"""Where a module stops its gradients. ONNX has no word for that, so these places are marked while it runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from fwdgraph.interop.onnx.marks import STOPS_GRADIENT

_DETACHING = (torch.detach, torch.Tensor.detach, torch.Tensor.data.__get__)  # type: ignore[attr-defined]


def _stopped(x: torch.Tensor) -> torch.Tensor:
    if not x.is_floating_point():
        return x
    mark = {STOPS_GRADIENT: ""}
    return torch.onnx.ops.symbolic("::Identity", [x], dtype=x.dtype, shape=x.shape, metadata_props=mark)


class _Marking(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DETACHING and args[0].is_floating_point():
            return _stopped(args[0])
        result = func(*args, **(kwargs or {}))
        if not torch.is_grad_enabled():
            return tree_map_only(torch.Tensor, _stopped, result)
        if func is torch.nn.functional.embedding and kwargs.get("padding_idx") is not None:
            indices, table = args
            is_padding = indices.unsqueeze(-1) == kwargs["padding_idx"] % len(table)
            return torch.where(is_padding, _stopped(result), result)
        return result


@contextmanager
def marking_stops(module: Any) -> Iterator[None]:
    """Only within `forward`, since the exporter detaches tensors for reasons of its own."""
    mode = _Marking()

    def enter(*_: Any) -> None:
        mode.__enter__()  # type: ignore[no-untyped-call]

    def leave(*_: Any) -> None:
        mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]

    with module.register_forward_pre_hook(enter), module.register_forward_hook(leave, always_call=True):
        yield
