"""Running `torch.export`, and what it takes for ordinary modules to get through it."""

import inspect
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any
from unittest.mock import patch

import torch

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.agreement import resized
from fwdgraph.interop.torch.borrowing import borrowed
from fwdgraph.interop.torch.layouts import Layout, example_sizes
from fwdgraph.interop.torch.naming import line_of_error
from fwdgraph.interop.torch.source import Source

_ADVICE_ON_VALUES = (
    "its control flow or a shape depends on the values of a tensor. "
    "Use torch.where or torch.cond in place of an `if`, and a mask in place of a selection"
)


class _Flat(torch.nn.Module):
    """Tensors in and tensors out, so that the exporter need not know the module's containers."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._imported, self.call = source.module, source.call

    def forward(self, tensors: list[Any]) -> list[Any]:
        with _DataAsDetach():
            return self.call(tensors)


class _DataAsDetach(torch.overrides.TorchFunctionMode):
    """The exporter loses track of `x.data`, which means the same as `x.detach()`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is not torch.Tensor.data:
            return func(*args, **(kwargs or {}))
        return args[0].detach() if func.__name__ == "__get__" else args[0].detach().copy_(args[1])


def exported(source: Source, layout: Layout) -> Any:
    # The exporter would take a size of 1 for granted.
    sizes = {name: max(size, 2) for name, size in example_sizes(layout, source).items()}
    tensors = list(resized(source.example, layout, sizes).values())
    free = [
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(shape) if isinstance(size, str)}
        for shape in layout.values()
    ]
    try:
        with (
            borrowed(source.module),
            _without_value_checks(),
            _with_whole_recurrent_layers(),
            _with_recorded_places(source.module),
            redirect_stderr(io.StringIO()),  # where the exporter prints half a graph if it fails
        ):
            return torch.export.export(_Flat(source), (tensors,), dynamic_shapes=(free,), strict=False)
    except Exception as error:  # from the user's code, or from any layer of the exporter
        cause = " ".join(str(error).strip().split("\n\n")[0].split())[:300]
        if "DataDependent" in type(error).__name__:
            cause = _ADVICE_ON_VALUES
        raise ModelError(
            f"PyTorch cannot export this {source.name}{line_of_error(error)}: {cause}"
        ) from error


@contextmanager
def _with_recorded_places(module: Any) -> Iterator[None]:
    """An exported module knows each call's submodule and line, which an interpreter passes on."""
    if not isinstance(module, torch.fx.GraphModule):
        yield
        return
    signature = inspect.signature(module.forward)

    def forward(*args: Any, **kwargs: Any) -> Any:
        with torch.fx.traceback.preserve_node_meta():
            return torch.fx.Interpreter(module).run(*signature.bind(*args, **kwargs).arguments.values())

    with patch.dict(vars(module), forward=forward):
        yield


@contextmanager
def _without_value_checks() -> Iterator[None]:
    """Distributions and the Gaussian loss check their arguments with an `if` on their values."""
    gaussian = torch.nn.functional.gaussian_nll_loss

    def unchecked(*args: Any, **kwargs: Any) -> Any:
        with patch.object(torch, "any", lambda is_negative: False):
            return gaussian(*args, **kwargs)

    with (
        patch.object(torch.distributions.Distribution, "_validate_args", False),
        patch.object(torch.nn.functional, "gaussian_nll_loss", unchecked),
    ):
        yield


@contextmanager
def _with_whole_recurrent_layers() -> Iterator[None]:
    """To learn the shapes that an RNN gives, the exporter would unroll it, which fixes its length."""

    def shapes_only(x: Any, state: Any, *options: Any) -> tuple[Any, ...]:
        states, is_bidirectional = state if isinstance(state, list | tuple) else [state], options[5]
        width = states[0].shape[-1] * (2 if is_bidirectional else 1)
        return x.new_empty(*x.shape[:2], width), *map(torch.empty_like, states)

    layers = [getattr(torch.ops.aten, name).input for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")]
    keys = torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Autograd
    with ExitStack() as stack:
        for layer in layers:
            stack.callback(layer._dispatch_cache.clear)
            stack.enter_context(patch.dict(layer.py_kernels, dict.fromkeys(keys, shapes_only)))
            layer._dispatch_cache.clear()
        yield


@contextmanager
def quietly() -> Iterator[None]:
    """PyTorch warns and logs about its own internals, which a caller can do nothing about."""
    level = logging.root.manager.disable
    try:
        logging.disable(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
