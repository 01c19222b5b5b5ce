"""A module with its example, as a function from a list of tensors to a list of tensors."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from fwdgraph.errors import DTypeError, ModelError


class Source:
    def __init__(self, module: Any, call: inspect.BoundArguments) -> None:
        self.module, self.name, self._signature = module, type(module).__name__, call.signature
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
        with self.borrowed():
            return [each.detach() for each in self.run(tensors)]

    @cached_property
    def keeps_stops(self) -> bool:
        """A module that stops every gradient is only saving time, and its graph may as well have them."""
        tracked = {name: x.detach().requires_grad_(x.is_floating_point()) for name, x in self.example.items()}
        with self.borrowed(), suppress(ModelError):  # some arguments, such as a loss's weights, allow none
            return any(each.requires_grad for each in self.run(tracked))
        return True

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """The module in evaluation mode, with copies of what it holds. Afterwards it is as it was."""
        saved = [(part, part.training, vars(part).copy()) for part in self.module.modules()]
        copies: dict[int, Any] = {}
        scripted = [(x, x.clone()) for part, _, _ in saved if _is_script(part) for x in part.buffers(False)]
        try:
            for part, _, attributes in saved:
                if not _is_script(part):
                    vars(part).update(_copied(attributes, copies))
            with suppress(NotImplementedError):  # an exported module stays in the mode of its export
                self.module.eval()
            yield
        finally:
            for part, training, attributes in saved:
                vars(part).clear()
                vars(part).update(attributes)
                part.training = training
            for buffer, value in scripted:
                buffer.detach().copy_(value)


def _is_script(module: Any) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    """Containers and tensors anew, since `forward` may write to them. A shared tensor stays shared."""
    if torch.is_tensor(value) and not torch.nn.parameter.is_lazy(value):
        if id(value) not in copies:
            clone, is_weight = value.detach().clone(), isinstance(value, torch.nn.Parameter)
            copies[id(value)] = torch.nn.Parameter(clone, clone.is_floating_point()) if is_weight else clone
        return copies[id(value)]
    if type(value) is dict:
        return {key: _copied(each, copies) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copied(each, copies) for each in value)
    return value.copy() if isinstance(value, deque | np.ndarray) else value


def _signature_of(module: Any) -> inspect.Signature:
    if not _is_script(module):
        return inspect.signature(module.forward)
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(each.name, kind, default=each.default_value if each.has_default_value() else empty)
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
