"""Running a module without leaving a trace on it."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch


@contextmanager
def borrowed(module: Any) -> Iterator[None]:
    """The module in evaluation mode, with copies of what it holds. Afterwards it is as it was."""
    copies: dict[int, Any] = {}
    with ExitStack() as undo:
        for part in module.modules():
            undo.callback(vars(part).update, vars(part).copy())
            undo.callback(vars(part).clear)
            if is_script(part):
                _borrow_script(part, copies, undo)
            else:
                vars(part).update(_copied(vars(part), copies))
        with suppress(NotImplementedError):  # an exported module stays in the mode of its export
            module.eval()
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            yield


def is_script(module: Any) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


def attributes_of(part: Any) -> dict[str, Any]:
    """What a module holds, besides other modules."""
    if is_script(part):
        held = torch._C._jit_debug_module_iterators(part._c)["named_attributes"]  # type: ignore[attr-defined]
        return {name: value for name, value in held if not isinstance(value, torch._C.ScriptModule)}
    plain = {name: value for name, value in vars(part).items() if name not in _OF_PYTORCH}
    return {**plain, **part._parameters, **part._buffers}


_OF_PYTORCH = {*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs"}


def _borrow_script(part: Any, copies: dict[int, Any], undo: ExitStack) -> None:
    """TorchScript keeps its attributes in C++. The exporter needs its weights to be `Parameter`s."""
    weights = dict(part.named_parameters(recurse=False))
    for name, value in attributes_of(part).items():
        undo.callback(part._c.setattr, name, value)
        part._c.setattr(name, _copied(value, copies, name in weights))
    if part._c._has_method("forward"):  # the exporter would call the Python method behind the usual one
        vars(part)["forward"] = part._c._get_method("forward")


def _copied(value: Any, copies: dict[int, Any], is_weight: bool = False) -> Any:
    """Containers and tensors anew, since `forward` may write to them. A shared tensor stays shared."""
    if torch.is_tensor(value):
        if id(value) not in copies:
            clone, is_weight = value.detach().clone(), is_weight or isinstance(value, torch.nn.Parameter)
            copies[id(value)] = torch.nn.Parameter(clone, clone.is_floating_point()) if is_weight else clone
        return copies[id(value)]
    if type(value) is dict:
        return {key: _copied(each, copies) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copied(each, copies) for each in value)
    return value.copy() if isinstance(value, deque | np.ndarray) else value
