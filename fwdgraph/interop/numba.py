"""A graph as a function that `@numba.njit` code can call.

Numba checks the feeds and makes the outputs, and the graph's C function does the rest. For each mix of
argument types, Numba gets a small function to compile. This one is for a batch of three columns:

    def call(feeds):
        (x0,) = feeds
        size0 = x0.shape[0]
        if x0.shape[0] != size0 or x0.shape[1] != 3:
            refuse_x0(x0.shape)
        x0 = np.ascontiguousarray(x0)
        y0 = np.empty((size0, 1), dtype_y0)
        check(native(size0, x0.ctypes, y0.ctypes))
        return y0
"""

import ctypes
import keyword
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fwdgraph.compiler.cpu.emit.c_function import Status
from fwdgraph.compiler.pipeline import make_program
from fwdgraph.compiler.plan import Plan, Port
from fwdgraph.compiler.runtime.cache import c_library_for
from fwdgraph.compiler.target import choose, host_targets
from fwdgraph.errors import CompileError, DTypeError, FeedError
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.requirements import TooShortError
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import Name, Size, is_nonnegative, substitute

# Numba writes bare addresses into its callers, and never frees them. So what they point to must stay too.
_KEPT: list[object] = []


def to_numba(graph: Graph, *, target: str = "host") -> Callable[..., Any]:
    """A Numba function from the graph's inputs to its outputs, for `@numba.njit` code to call."""
    try:
        import numba.extending
    except ImportError as error:
        raise CompileError(f"Numba cannot be loaded: {error}. Run `pip install numba`") from error
    if not isinstance(graph, Graph):
        raise DTypeError(f"to_numba expects a Graph, got {type(graph).__name__}")
    processor = choose(target, host_targets())
    program = make_program(graph, processor)
    plan, names = program.plan, graph.signature.names
    library = c_library_for(plan, processor, program.weights)
    _KEPT.append((library, program.weights))

    sizes, arrays = [ctypes.c_int64] * len(plan.sizes), [ctypes.c_void_p] * len(plan.inputs + plan.outputs)
    helpers = {
        "np": np,
        "FeedError": FeedError,
        "check": numba.njit(_check, inline="always"),
        "converted": numba.njit(_converted, inline="always"),
        "native": ctypes.CFUNCTYPE(ctypes.c_int32, *sizes, *arrays)(library.addresses["graph_call"]),
    }
    helpers |= {f"dtype_y{at}": port.dtype for at, port in enumerate(plan.outputs)}
    for at, (name, port) in enumerate(zip(names, plan.inputs)):
        shared = " with the sizes of the other inputs" if len(names) > 1 and plan.sizes else ""
        helpers[f"refuse_x{at}"] = numba.njit(
            _refusal(f"input {name!r} expects shape {show(port.shape)}{shared}")
        )

    def call(feeds):  # type: ignore[no-untyped-def]  # Python runs it only under NUMBA_DISABLE_JIT
        return call_for_types(numba.typeof(feeds))(feeds)

    @numba.extending.overload(call, inline="always")
    def call_for_types(feeds):  # type: ignore[no-untyped-def]
        return _defined("call(feeds)", list(_body(plan, names, feeds)), helpers)

    parameters = _parameters(names)
    as_arrays = show(f"_asarray({name})" for name in parameters)
    header, body = f"predict({', '.join(parameters)})", [f"return _call({as_arrays})"]
    # LLVM does this inlining. Numba's own would put a `raise` in the caller's prange, and make that serial.
    function: Callable[..., Any] = numba.njit(nogil=True, forceinline=True)(
        _defined(header, body, {"_call": call, "_asarray": np.asarray})
    )
    return function


class WrongShape(FeedError):
    """Words its message late, since Numba is slow to compile code that formats a string."""

    def __str__(self) -> str:
        expected, shape = self.args
        return f"{expected}, got {show(shape)}"


def _parameters(names: Sequence[str]) -> Sequence[str]:
    """The inputs' names, if Python allows them all."""
    allowed = all(name.isidentifier() and name[0] != "_" and not keyword.iskeyword(name) for name in names)
    return names if allowed else [f"input_{at}" for at in range(len(names))]


def _defined(header: str, body: list[str], helpers: dict[str, Any]) -> Any:
    made: dict[str, Any] = {}
    exec("\n    ".join([f"def {header}:", *body]), {"__name__": __name__, **helpers}, made)
    return made.popitem()[1]


def _body(plan: Plan, names: Sequence[str], feeds: Sequence[Any]) -> Iterator[str]:
    """The lines of `call`, for feeds of these Numba array types."""
    variables = {name: f"size{at}" for at, name in enumerate(plan.sizes)}
    inputs, outputs = [f"x{at}" for at in range(len(feeds))], [f"y{at}" for at in range(len(plan.outputs))]
    labels = [f"input {name!r}" for name in names]
    shapes = list(map(_given_shape, inputs, feeds, plan.inputs, labels))

    def written(size: Size) -> str:
        return str(substitute(size, {name: Name(each) for name, each in variables.items()}))

    yield f"{show(inputs)} = feeds"
    pairs = [list(zip(shape, port.shape)) for shape, port in zip(shapes, plan.inputs)]
    for name, variable in variables.items():
        yield f"{variable} = {next(given for axes in pairs for given, size in axes if size == name)}"
    for x, feed, port, label, axes in zip(inputs, feeds, plan.inputs, labels, pairs):
        if axes:
            yield f"if {' or '.join(f'{given} != {written(size)}' for given, size in axes)}:"
            yield f"    refuse_{x}({x}.shape)"
        yield from _cleaning(x, feed, port, label)

    single_row = {feed.ndim < len(port.shape) for feed, port in zip(feeds, plan.inputs) if port.batch_axes}
    results = []
    for size in dict.fromkeys(
        size for port in plan.outputs for size in port.shape if not is_nonnegative(size)
    ):
        yield f"if {written(size)} < 0: check({Status.OUT_OF_RANGE.value})"
    for y, port in zip(outputs, plan.outputs):
        left_out = port.batch_axes if single_row == {True} else ()
        shape = [written(size) for axis, size in enumerate(port.shape) if axis not in left_out]
        yield f"{y} = np.empty({show(shape)}, dtype_{y})"
        results.append(y if shape else f"{y}[()]")  # Numba can do little with an array of no axes
    pointers = (f"{array}.ctypes" for array in [*inputs, *outputs])
    yield f"check(native({', '.join([*variables.values(), *pointers])}))"
    yield f"return {', '.join(results)}"


def _given_shape(x: str, feed: Any, port: Port, label: str) -> list[str]:
    """An expression for the length of each of the port's axes. A single row has a batch of 1."""
    shape = [f"{x}.shape[{axis}]" for axis in range(feed.ndim)]
    for axis in port.batch_axes if feed.ndim < len(port.shape) else ():
        shape.insert(axis, "1")
    if len(shape) != len(port.shape):
        raise FeedError(f"{label} expects shape {show(port.shape)}, got an array of {feed.ndim} axes")
    return shape


def _cleaning(x: str, feed: Any, port: Port, label: str) -> Iterator[str]:
    """The lines that put the feed's elements in order, and in the port's dtype."""
    given, real = feed.dtype.name, port.dtype.kind == "f"
    if given == port.dtype.name:
        if feed.layout != "C":
            yield f"{x} = np.ascontiguousarray({x})"
    elif given.startswith(("bool", "int", "uint")) or (real and given.startswith("float")):
        yield f"{x}, changed = converted({x}, np.{port.dtype.type.__name__}, {real})"
        message = f"{label} expects {port.dtype}, got a value that it cannot hold"
        yield f"if changed: raise FeedError({message!r})"
    else:
        raise FeedError(f"{label} expects {port.dtype}, got {given}")


def _refusal(expected: str) -> Callable[[Any], None]:
    """Numba 0.62 cannot inline this `raise`, and mixes up messages that are passed to it as arguments."""

    def refuse(shape: tuple[int, ...]) -> None:
        raise WrongShape(expected, shape)

    return refuse


def _check(status: int) -> None:
    if status == Status.SCRATCH_TOO_SMALL:
        raise MemoryError("there is no room for the graph's intermediate values")
    if status != Status.OK:
        raise TooShortError("an index or a size is out of range; graph.forward names the node")


def _converted(source: Array, dtype: Any, may_round: bool) -> tuple[Array, bool]:
    """The elements in that dtype, and whether any has changed by more than is allowed."""
    result, changed = np.empty(source.size, dtype), False
    for at, value in enumerate(source.flat):
        result[at] = value
        changed |= (result[at] != value) & (np.isinf(result[at]) | (not may_round))
    return result, changed
