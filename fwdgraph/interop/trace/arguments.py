"""The arguments of a traced function: which become inputs and parameters, and what each is called."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError
from fwdgraph.interop.trace.tracer import Trace, Tracer
from fwdgraph.ir.arrays import as_numbers
from fwdgraph.ir.node import Node
from fwdgraph.ops.leaves import INPUT, input, parameter


class Arguments:
    """A function and the arguments given for it, to be called on tracers or on other examples."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> None:
        try:
            # A ufunc has no signature in older NumPy.
            signature = inspect.signature((lambda *x: x) if isinstance(function, np.ufunc) else function)
            signature.bind(*args, **options)
        except (TypeError, ValueError) as error:
            raise DTypeError(f"trace cannot call {function!r} with these arguments: {error}") from None
        named = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
        names = [*named, *(f"x{position}" for position in range(len(named), len(args)))]
        self.function, self._args, self._options = function, list(zip(names, args)), options
        given = [*self._args, *options.items()]
        self._dicts = sum(isinstance(value, Mapping) for _, value in given)
        self._inputs = {name: value for name, value in given if _is_array(value) or _is_input(value)}
        if not self._inputs:
            raise DTypeError("trace needs at least one argument that is a NumPy array, to become an input")

        self.examples = {
            name: value if hasattr(value, "iloc") else as_numbers(value, f"argument {name!r}")
            for name, value in self._inputs.items()
            if _is_array(value)
        }
        self.has_only_examples = not any(isinstance(value, Node) for _, value in given)
        self.free_sizes: dict[int, str] = {}  # by length: an array of another length cannot share the batch
        for name, example in self.examples.items():
            if example.ndim:
                self.free_sizes.setdefault(len(example), f"{name}_rows" if self.free_sizes else "batch")

    def inputs(self, fixed: Mapping[str, str | None]) -> dict[str, Node]:
        """An input for each array. The sizes in `fixed` stay the example's, each with its reason."""
        inputs = dict(self._inputs)
        for name, example in self.examples.items():
            array = as_numbers(example, f"argument {name!r}")
            free = self.free_sizes[len(array)] if array.ndim else ""
            shape = (free, *array.shape[1:]) if free and free not in fixed else array.shape
            labels = list(getattr(example, "columns", ()))
            columns = None if labels == list(range(len(labels))) else labels
            inputs[name] = input(name, shape, array.dtype, columns=columns, note=fixed.get(free))
        return inputs

    def call_on_tracers(self, trace: Trace, inputs: Mapping[str, Node]) -> Any:
        def traced(value: Any, name: str) -> Tracer:
            return Tracer(trace, value if isinstance(value, Node) else parameter(value, name))

        return self._call({name: Tracer(trace, node) for name, node in inputs.items()}, traced)

    def call_on_arrays(self, examples: Mapping[str, Any]) -> Any:
        """The plain function. It gets copies, since it may write to its arguments."""
        return self._call({name: each.copy() for name, each in examples.items()}, lambda x, _: x.copy())

    def _call(self, inputs: Mapping[str, Any], weight: Callable[[Any, str], Any]) -> Any:
        def argument(name: str, value: Any) -> Any:
            path = () if isinstance(value, Mapping) and self._dicts == 1 else (name,)
            return inputs[name] if name in inputs else _with_weights(value, path, weight)

        options = {name: argument(name, value) for name, value in self._options.items()}
        return self.function(*(argument(name, value) for name, value in self._args), **options)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, Node | np.generic)


def is_from_jax(module: str) -> bool:
    return module.partition(".")[0] in ("jax", "jaxlib")


def _is_input(value: Any) -> bool:
    return isinstance(value, Node) and value.operation is INPUT


def _with_weights(value: Any, path: tuple[Any, ...], weight: Callable[[Any, str], Any]) -> Any:
    """`value` with `weight(array, name)` for each array in it, named by the keys to it: layers.0.W."""
    if is_from_jax(type(value).__module__) and _is_array(value):
        value = np.asarray(value)
    if isinstance(value, Node) or (isinstance(value, np.ndarray) and value.dtype.kind in "fiub"):
        return weight(value, ".".join(map(str, path)))
    if isinstance(value, Mapping):
        return {key: _with_weights(item, (*path, key), weight) for key, item in value.items()}
    if isinstance(value, list | tuple):
        fields = getattr(value, "_fields", range(len(value)))
        items = [_with_weights(item, (*path, field), weight) for field, item in zip(fields, value)]
        return getattr(value, "_make", type(value))(items)
    return value


def results_of(returned: Any) -> list[Any]:
    """What a function returned, as a list."""
    values = list(returned.values()) if isinstance(returned, Mapping) else returned
    return list(values) if isinstance(values, list | tuple) else [values]
