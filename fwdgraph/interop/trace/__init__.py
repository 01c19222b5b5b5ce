"""`fg.trace`: call a plain NumPy function on nodes, and keep the graph that it builds."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fwdgraph.arrays import as_numbers
from fwdgraph.errors import DTypeError, FwdGraphError, ModelError, ShapeError
from fwdgraph.graph import Graph
from fwdgraph.interop.trace.idioms import recognise
from fwdgraph.interop.trace.writes import Writes, current_writes, latest, refuse_stale_reads
from fwdgraph.node import Node
from fwdgraph.ops.activations import identity
from fwdgraph.ops.leaves import INPUT, input, parameter
from fwdgraph.shapes import Shape


def trace(function: Callable[..., Any], /, *args: Any, **options: Any) -> Graph:
    """The graph of `function(*args, **options)`.

    An array argument becomes an input, whose axis 0 is the batch. Arrays in a dict, list or tuple
    become named parameters. Any other argument is passed as it is, `fg.input(...)` included.
    """
    arguments = _Arguments(function, args, options, batched=True)
    try:
        return _graph(function, arguments)
    except ShapeError as error:
        if any(node.ndim > 1 for node in arguments.inputs):
            if len(arguments.inputs) == 1:
                raise
            hint = "Each array argument is an input, and its axis 0 is free; pass weights in a dict."
            raise ShapeError(f"{error}\n{hint}") from error
    return _graph(function, _Arguments(function, args, options, batched=False))  # a vector may be one row


class _Arguments:
    """A call's arguments, with nodes in the place of arrays."""

    def __init__(self, function: Callable[..., Any], args: Any, options: Any, batched: bool) -> None:
        self.inputs: list[Node] = []
        self._batched = batched
        self._free_sizes: dict[int, str] = {}
        try:
            # A ufunc has no signature in older NumPy.
            signature = inspect.signature((lambda *x: x) if isinstance(function, np.ufunc) else function)
            signature.bind(*args, **options)
        except (TypeError, ValueError) as error:
            raise DTypeError(f"trace cannot call {function!r} with these arguments: {error}") from None
        named = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
        names = [*named, *(f"x{position}" for position in range(len(named), len(args)))]
        self._dicts = sum(isinstance(value, Mapping) for value in (*args, *options.values()))
        self.args = [self._argument(name, value) for name, value in zip(names, args)]
        self.options = {name: self._argument(name, value) for name, value in options.items()}
        if not self.inputs:
            raise DTypeError("trace needs at least one argument that is a NumPy array, to become an input")

    def _argument(self, name: str, value: Any) -> Any:
        if hasattr(value, "__array__") and not isinstance(value, Node | np.generic):
            array = as_numbers(value, f"argument {name!r}")
            shape: Shape = array.shape
            if array.ndim and self._batched:  # an array of another length cannot share the batch size
                free = self._free_sizes.setdefault(
                    len(array), f"{name}_rows" if self._free_sizes else "batch"
                )
                shape = (free, *shape[1:])
            columns = list(getattr(value, "columns", ()))
            by_name = columns and all(isinstance(column, str) for column in columns)
            value = input(name, shape, array.dtype, columns=columns if by_name else None)
        if isinstance(value, Node) and value.operation is INPUT:
            self.inputs.append(value)
        return _parameters(value, () if isinstance(value, Mapping) and self._dicts == 1 else (name,))


def _parameters(value: Any, path: tuple[Any, ...]) -> Any:
    """`value` with a parameter for each array in it, named by the keys that lead there: layers.0.W."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return parameter(value, name=".".join(map(str, path)))
    if isinstance(value, Mapping):
        return {key: _parameters(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        fields = getattr(value, "_fields", range(len(value)))
        items = [_parameters(item, (*path, field)) for field, item in zip(fields, value)]
        return getattr(value, "_make", type(value))(items)
    return value


def _graph(function: Callable[..., Any], arguments: _Arguments) -> Graph:
    writes: Writes = {}
    token = current_writes.set(writes)
    try:
        outputs = _outputs(function(*arguments.args, **arguments.options), writes)
    except (FwdGraphError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise _at_users_line(error) from error
    finally:
        current_writes.reset(token)
    refuse_stale_reads(outputs, writes)
    return Graph(recognise(outputs), arguments.inputs)


def _outputs(result: Any, writes: Writes) -> list[Node]:
    values = list(result.values()) if isinstance(result, Mapping) else result
    outputs = latest(list(values) if isinstance(values, list | tuple) else [values], writes)
    for output in outputs:
        if not isinstance(output, Node):
            raise ModelError(f"the function returned a {type(output).__name__} that no argument went into")
    if isinstance(result, Mapping):
        return [x if x.given_name == key else identity(x, name=str(key)) for key, x in zip(result, outputs)]
    return list(outputs)


def _at_users_line(error: Exception) -> FwdGraphError:
    """The error again, headed by the innermost line of the traced code, and with that line's text."""
    kind = DTypeError if isinstance(error, TypeError) else ModelError
    message, frames = str(error), list(traceback.walk_tb(error.__traceback__))
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    own = [at for at, package in enumerate(packages) if package not in ("fwdgraph", "numpy", "scipy")]
    if own and packages[own[-1] + 1 :][:1] == ["scipy"]:
        message = f"SciPy's {frames[own[-1] + 1][0].f_code.co_name} cannot be traced: {message}"
    for place in traceback.StackSummary.extract(frames[at] for at in own[-1:]):
        if ".shape" in (place.line or "") and not isinstance(error, FwdGraphError):
            message += ". The number of rows is free, so shape[0] is a name and not a number"
        message = f"{place.filename}:{place.lineno}: {message}\n    {place.line}".rstrip()
    return type(error)(message) if isinstance(error, FwdGraphError) else kind(message)
