"""`fg.trace`: call a plain NumPy function on tracers, and keep the graph that it builds."""

import linecache
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fwdgraph.errors import DTypeError, FwdGraphError, ModelError, ShapeError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.trace.arguments import Arguments, is_from_jax, results_of
from fwdgraph.interop.trace.checking import Check, resized
from fwdgraph.interop.trace.idioms import recognise
from fwdgraph.interop.trace.tracer import Trace, Tracer
from fwdgraph.interop.trace.writes import refuse_stale_reads
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import with_bodies
from fwdgraph.ir.provenance import Origin
from fwdgraph.ir.sizes import is_plain_product
from fwdgraph.ops.activations import identity
from fwdgraph.ops.slices import strided_slice

Fixed = Mapping[str, str | None]  # the sizes that stay the example's, and the reason for each

_THROUGH_ONNX = (
    "JAX's functions cannot be traced; write this with NumPy's, or go through ONNX: "
    "fg.from_onnx(jax2onnx.to_onnx(function, [('batch', features)]))"
)


def trace(function: Callable[..., Any], /, *args: Any, **options: Any) -> Graph:
    """The graph of `function(*args, **options)`, checked against the function itself.

    An array argument becomes an input, whose axis 0 is the batch. Arrays in a dict, list or tuple
    become named parameters. Any other argument is passed as it is, `fg.input(...)` included.
    """
    arguments = Arguments(function, args, options)
    try:
        graph = _checked_graph(arguments, {})
    except ShapeError as error:
        ranks = [node.ndim for node in arguments.inputs({}).values()]
        if max(ranks) > 1 and len(ranks) > 1:
            hint = "Each array argument is an input, and its axis 0 is free; pass weights in a dict."
            raise ShapeError(f"{error}\n{hint}") from error
        if max(ranks) > 1:
            raise
        graph = _checked_graph(arguments, dict.fromkeys(arguments.free_sizes.values()))  # a vector is one row
    return Graph(recognise(graph.outputs), graph.inputs)


def _checked_graph(arguments: Arguments, fixed: Fixed) -> Graph:
    """The graph as the function spells it, with as few sizes fixed as the function allows."""
    record, inputs = Trace(), arguments.inputs(fixed)
    free = {length: name for length, name in arguments.free_sizes.items() if name not in fixed}
    failure: Exception | None = None
    try:
        outputs = _outputs(arguments.call_on_tracers(record, inputs))
    except (FwdGraphError, TypeError, ValueError, AttributeError, IndexError) as error:
        failure = error
    # NumPy, or the function, may have caught the error of a size that was needed as a number.
    if needed := {name: at for name, at in record.needed_as_numbers.items() if name in free.values()}:
        reasons = {name: _reason("uses that size as a plain number", at) for name, at in needed.items()}
        return _checked_graph(arguments, {**fixed, **reasons})
    if failure is not None:
        raise _at_users_line(failure) from failure
    refuse_stale_reads(outputs, record.writes)
    graph = Graph(outputs, inputs.values())

    if not arguments.has_only_examples:
        return graph
    on_example = Check(graph, record.calls, arguments.examples)
    on_other_rows = Check(graph, record.calls, resized(arguments.examples, [*free]))
    are_vectors = all(x.ndim <= 1 for x in graph.inputs)
    if free and (not (on_example.fits() and on_other_rows.fits()) or (are_vectors and _takes_apart(graph))):
        reason = (
            None if are_vectors else _reason("slices or joins that axis in a way that needs its length", None)
        )
        return _checked_graph(arguments, {**fixed, **dict.fromkeys(free.values(), reason)})
    parting = (
        on_example.differing_call()
        or on_other_rows.differing_call()
        or on_example.differing_result(arguments)
    )
    if parting:
        raise ModelError(_with_line(f"on rows of the example, {parting.message}", parting.origin))
    if free and (parting := on_other_rows.differing_result(arguments)):
        reason = _reason("computes something else for another number of rows", parting.origin)
        return _checked_graph(arguments, {**fixed, **dict.fromkeys(free.values(), reason)})
    return graph


def _takes_apart(graph: Graph) -> bool:
    """Whether a free axis is cut or lengthened. A vector that is treated so is one row, and no batch."""
    for node in with_bodies(graph.nodes):
        if not all(map(is_plain_product, node.shape)):
            return True
        if node.is_a(strided_slice):
            whole, part = (x.shape[node.attrs["axis"]] for x in (node.inputs[0], node))
            if not isinstance(whole, int) and part not in (1, whole):
                return True
    return False


def _reason(what: str, origin: Origin | None) -> str:
    place = "" if origin is None else f", at {Path(origin.file).name}:{origin.line}"
    return f"axis 0 is fixed, because the traced function {what}{place}"


def _outputs(returned: Any) -> list[Node]:
    outputs = [each.node if isinstance(each, Tracer) else each for each in results_of(returned)]
    for output in outputs:
        if not isinstance(output, Node):
            raise ModelError(f"the function returned a {type(output).__name__} that no argument went into")
    if isinstance(returned, Mapping):
        return [x if x.given_name == key else identity(x, name=str(key)) for key, x in zip(returned, outputs)]
    return outputs


def _with_line(message: str, origin: Origin | None) -> str:
    return (
        message
        if origin is None
        else f"{origin}: {message}\n    {linecache.getline(*origin).strip()}".rstrip()
    )


def _at_users_line(error: Exception) -> FwdGraphError:
    """The error again, headed by the innermost line of the traced code, and with that line's text."""
    kind = DTypeError if isinstance(error, TypeError) else ModelError
    message, frames = str(error), list(traceback.walk_tb(error.__traceback__))
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    own = [at for at, package in enumerate(packages) if package not in ("fwdgraph", "numpy", "scipy")]
    if own and packages[own[-1] + 1 :][:1] == ["scipy"]:
        message = f"SciPy's {frames[own[-1] + 1][0].f_code.co_name} cannot be traced: {message}"
    if "JAX" in message or any(map(is_from_jax, packages)):  # JAX takes its own frames out of most errors
        own, message = [at for at in own if not is_from_jax(packages[at])], _THROUGH_ONNX
    for frame, line in (frames[at] for at in own[-1:]):
        message = _with_line(message, Origin(frame.f_code.co_filename, line))
    return type(error)(message) if isinstance(error, FwdGraphError) else kind(message)
