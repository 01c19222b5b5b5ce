"""A module with its example, as a function from a list of tensors to a list of tensors."""

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from fwdgraph.errors import DTypeError, ModelError
from fwdgraph.interop.torch.borrowing import borrowed, is_script


class Source:
    def __init__(self, module: Any, call: inspect.BoundArguments) -> None:
        self.module, self.name, self._signature = module, type(module).__name__, call.signature
        if any(torch.nn.parameter.is_lazy(x) or x.is_meta for x in module.parameters()):
            raise ModelError(f"this {self.name} has no weights yet; run it once, or load its weights")
        precision = next((x.dtype for x in module.parameters() if x.is_floating_point()), torch.float32)
        found, self._tree = pytree.tree_flatten_with_path(dict(call.arguments))
        self._leaves = [_as_tensor(leaf, precision) for _, leaf in found]
        # The tensors are named after their arguments: x, or state_0 and state_1 for a pair.
        names = ["_".join(re.findall(r"\w+", pytree.keystr(path))) for path, _ in found]
        self.example = {name: x for name, x in zip(names, self._leaves) if torch.is_tensor(x)}
        if not self.example:
            raise DTypeError("the example holds no tensor or NumPy array")
        if len(self.example) < sum(map(torch.is_tensor, self._leaves)):
            raise ModelError(f"two tensors of the example would have the same name, among {names}")

    @staticmethod
    def of_module(module: Any, example: Any) -> Source:
        signature = _signature_of(module)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        if isinstance(example, Mapping):
            example = dict(example)
            if example.keys() & signature.parameters.keys() or (takes_any and len(signature.parameters) == 1):
                return Source(module, _bound(module, (), example))
        return Source(module, _bound(module, example if isinstance(example, tuple) else (example,), {}))

    @staticmethod
    def of_program(program: Any, example: Any) -> Source:
        module = program.module()
        if example is None and program.example_inputs is not None:
            return Source(module, _bound(module, *program.example_inputs))
        return Source.of_module(module, example)

    def call(self, tensors: Sequence[Any]) -> list[Any]:
        """The tensors that the module gives, with these in place of the example's."""
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self._leaves]
        call = inspect.BoundArguments(self._signature, pytree.tree_unflatten(leaves, self._tree))
        return _tensors_in(self.module(*call.args, **call.kwargs))

    def run(self, tensors: Mapping[str, Any]) -> list[Any]:
        """As `call`, on copies, and with the same random numbers each time."""
        torch.default_generator.manual_seed(0)
        copies = [x.clone() for x in tensors.values()]
        try:
            return [each.clone() for each in self.call(copies)]
        except Exception as error:  # it is the user's code, which may raise anything
            raise ModelError(f"this {self.name} fails on the example: {error}") from error

    def results(self, tensors: Mapping[str, Any]) -> list[Any]:
        """What a first call gives."""
        with borrowed(self.module):
            return [each.detach() for each in self.run(tensors)]

    @cached_property
    def keeps_stops(self) -> bool:
        """A module that stops every gradient is only saving time, and its graph may as well have them."""
        tracked = {name: x.detach().requires_grad_(x.is_floating_point()) for name, x in self.example.items()}
        with (
            borrowed(self.module),
            suppress(ModelError),
        ):  # a loss's weights, say, allow none
            return any(each.requires_grad for each in self.run(tracked))
        return True


def _signature_of(module: Any) -> inspect.Signature:
    if not is_script(module):
        return inspect.signature(module.forward)
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(
                each.name, kind, default=each.default_value if each.has_default_value() else empty
            )
            for each in module.forward.schema.arguments[1:]
        ]
    )


def _bound(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
    signature = _signature_of(module)
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as error:
        raise DTypeError(
            f"the example does not fit {type(module).__name__}.forward{signature}: {error}"
        ) from None


def _as_tensor(value: Any, precision: torch.dtype) -> Any:
    if isinstance(value, np.ndarray):
        return torch.tensor(value.copy(), dtype=precision if value.dtype.kind == "f" else None)
    return value.detach().clone(memory_format=torch.contiguous_format) if torch.is_tensor(value) else value


def _tensors_in(result: Any) -> list[Any]:
    found = []
    for leaf in pytree.tree_leaves(result):
        if dataclasses.is_dataclass(leaf):
            found += _tensors_in([getattr(leaf, field.name) for field in dataclasses.fields(leaf)])
        elif torch.is_tensor(leaf):
            found.append(leaf)
    return found
