"""If, Loop and Scan become branches and loops. What is known at import is decided there."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from fwdgraph.errors import FwdGraphError, ModelError, ShapeError
from fwdgraph.interop.onnx.conflicts import require_equal
from fwdgraph.interop.onnx.limits import MAX_STEPS
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import Ints, Value, as_node, as_sizes, require
from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import Size
from fwdgraph.ops.control import cond, scan, while_loop
from fwdgraph.ops.counts import arange, free_size
from fwdgraph.ops.elementwise import cast, equal, where
from fwdgraph.ops.indexing import check_indices
from fwdgraph.ops.leaves import CONSTANT
from fwdgraph.ops.movement import reshape, to_shape
from fwdgraph.ops.reductions import sum
from fwdgraph.ops.size_checks import check_shape, matched_to, with_size
from fwdgraph.ops.slices import concatenate, stack

_TRUE = np.asarray(True)
_ENDLESS = 2**31 - 1  # exporters write this or more for "no limit"


@rule("If")
def branch(
    condition: Value, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto, context: Context
) -> list[Value]:
    if isinstance(condition, np.ndarray):
        return context.run(then_branch if condition.item() else else_branch, [])

    def results(graph: onnx.GraphProto) -> list[Node]:
        return list(map(as_node, context.run(graph, [])))

    def misfit(graph: onnx.GraphProto) -> str:
        try:
            results(graph)
        except ModelError as error:
            if not _is_about_shapes(error):
                raise
            return str(error)
        return ""

    flag = as_node(condition)
    try:
        return list(cond(flag, lambda: _filled(results(then_branch)), lambda: _filled(results(else_branch))))
    except FwdGraphError:
        # PyTorch writes squeeze(axis) as "if the size is 1". Only that case goes on, and each call checks it.
        if (test := _equality_of_sizes(flag)) is not None:
            a, b, holds = test
            require_equal(a, b)
            return [check_shape(x, x.shape, (a, b)) for x in results(then_branch if holds else else_branch)]
        # The sizes may suit one branch alone, as a chunk of sound suits one sample rate.
        if_true, if_false = misfit(then_branch), misfit(else_branch)
        if bool(if_true) == bool(if_false):
            raise
        cause = f"its inputs choose a branch that these shapes do not fit: {if_true or if_false}"
        return _unless(flag if if_true else ~flag, cause, results(else_branch if if_true else then_branch))


def _is_about_shapes(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, ShapeError) or _is_about_shapes(error.__cause__))


def _unless(faults: Node, cause: str, nodes: Sequence[Node]) -> list[Value]:
    """The nodes, in a run where none of the booleans `faults` holds. Any other run is an error."""
    is_sound = equal(check_indices(sum(faults), 1, wrap=False, cause=cause), 0)
    return [where(is_sound, each, each.dtype.type(0)) for each in nodes]


def _filled(nodes: list[Node]) -> list[Node]:
    """So that `cond` does not spread a constant over the shape of the other branch."""
    return [reshape(node, node.shape) if not node.shape else node for node in nodes]


def _plain(node: Node) -> Node:
    while node.body is not None or (node.is_a(reshape, cast, concatenate) and len(node.inputs) == 1):
        node = node.sources[0]
    return node


def _equality_of_sizes(flag: Node) -> tuple[Size, Size, bool] | None:
    """The two sizes that the flag compares, and its value when they are equal."""
    test = _plain(flag)
    if not test.is_a(equal):
        return None
    a, b = map(_plain, test.inputs)
    if b.is_a(CONSTANT) and b.dtype.kind == "b" and (inner := _equality_of_sizes(a)):
        return inner[0], inner[1], inner[2] == b.attrs["value"].item()
    if not all(x.is_a(free_size) or (x.is_a(CONSTANT) and x.dtype.kind == "i") for x in (a, b)):
        return None
    left, right = (x.attrs["size"] if x.is_a(free_size) else x.attrs["value"].item() for x in (a, b))
    return left, right, True


@rule("Scan", since=9)
def scan_of(
    *operands: Node,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
    context: Context,
) -> list[Node]:
    require(0 < num_scan_inputs <= len(operands), "num_scan_inputs does not fit its inputs")
    first, xs = list(operands[:-num_scan_inputs]), list[Any](operands[-num_scan_inputs:])
    for at, axis in enumerate(scan_input_axes or ()):
        xs[at] = np.moveaxis(xs[at], axis, 0)
    for x in xs:
        require_equal(x.shape[0], xs[0].shape[0])
    xs = _flipped([with_size(x, 0, xs[0].shape[0]) for x in xs], scan_input_directions)
    last, ys = scan(lambda carried, x: _split(context.run(body, [*carried, *x]), carried), first, xs)
    ys = _flipped(ys, scan_output_directions)
    for at, axis in enumerate(scan_output_axes or ()):
        ys[at] = np.moveaxis(ys[at], 0, axis)
    return [*last, *ys]


def _flipped(sequences: Sequence[Node], directions: Ints | None) -> list[Any]:
    return [
        x[::-1] if backward else x
        for x, backward in zip(sequences, directions or [0] * len(sequences), strict=True)
    ]


def _split(results: Sequence[Value], carried: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """A body's next carried tensors, and its other results."""
    nodes = list(map(as_node, results))
    following = [matched_to(new, old.shape) for new, old in zip(nodes, carried)]
    for new, old in zip(following, carried, strict=True):
        if new.shape != old.shape:
            raise ShapeError(
                f"a tensor that it carries changes shape, from {show(old.shape)} to {show(new.shape)}"
            )
    return following, nodes[len(carried) :]


@rule("Loop")
def loop(
    trips: Value | None, condition: Value | None, *initial: Value, body: onnx.GraphProto, context: Context
) -> list[Value]:
    """The last value of each carried tensor, then the body's other results, stacked over the steps.

    It is a scan if its length is a size. One that carries a list or a tensor that grows is unrolled, as is
    one whose results are all known. Any other is a while_loop, unless it stacks results.
    """
    arguments = trips, condition, initial, body, context
    with suppress(ShapeError):
        return _unrolled(*arguments, only_if_known=True)
    for form in (_as_scan, _unrolled):
        with suppress(ShapeError, ModelError):
            return form(*arguments)
    if context.outputs > len(initial):
        return _as_scan(*arguments, may_stop=True)
    return _as_while_loop(*arguments)


def _is_true(condition: Value | None) -> bool:
    return condition is None or (isinstance(condition, np.ndarray) and bool(condition.item()))


def _as_scan(
    trips: Value | None,
    condition: Value | None,
    initial: Sequence[Value],
    body: onnx.GraphProto,
    context: Context,
    may_stop: bool = False,
) -> list[Value]:
    """If its condition `may_stop` it early, each call checks that it does not, as in TensorFlow's RNNs."""
    lengths = () if trips is None or isinstance(trips, Node) else as_sizes(trips)
    if not lengths or (isinstance(lengths[0], int) and lengths[0] >= _ENDLESS):
        raise ShapeError("it stacks results over a number of steps that depends on values")

    def flag(value: Value | None) -> Node:
        if condition is not None and not may_stop and not _is_true(value):
            raise ShapeError("it may stop early")
        return to_shape(as_node(_TRUE if condition is None or value is None else value), ())

    def step(state: tuple[Node, list[Node]], number: Node) -> tuple[Any, Any]:
        going, carried = state
        again, *results = context.run(body, [number, _TRUE, *carried])
        following, others = _split(results, carried)
        return (flag(again), following), (going, others)

    steps = arange(max(lengths[0], 0) if isinstance(lengths[0], int) else lengths[0])
    (_, last), (went_on, ys) = scan(step, (flag(condition), list(map(as_node, initial))), steps)
    if not may_stop:
        return [*last, *ys]
    cause = "the loop stops before its trip count, so its results have no fixed length"
    return _unless(~went_on, cause, [*last, *ys])


def _unrolled(
    trips: Value | None,
    condition: Value | None,
    initial: Sequence[Value],
    body: onnx.GraphProto,
    context: Context,
    only_if_known: bool = False,
) -> list[Value]:
    carried, going = list(initial), _TRUE if condition is None else condition
    history: list[list[Value]] = []
    while True:
        if (
            not isinstance(going, np.ndarray)
            or not isinstance(trips, np.ndarray | None)
            or len(history) > MAX_STEPS
        ):
            raise ShapeError("the number of its steps is not known at import, or is too large")
        if only_if_known and any(isinstance(x, Node) for values in (carried, *history[-1:]) for x in values):
            raise ShapeError("its results are computed in a run")
        if not going.item() or (trips is not None and len(history) >= trips.item()):
            break
        again, *results = context.run(body, [np.asarray(len(history), INT64), going, *carried])
        carried, going = results[: len(carried)], going if condition is None else again
        history.append(results[len(carried) :])
    if not history and context.outputs > len(carried):
        raise ShapeError("it takes no step, so its results have no shape")
    return [*carried, *(stack([as_node(each) for each in steps]) for steps in zip(*history))]


def _as_while_loop(
    trips: Value | None,
    condition: Value | None,
    initial: Sequence[Value],
    body: onnx.GraphProto,
    context: Context,
) -> list[Value]:
    require(trips is not None or condition is not None, "it never ends")
    limit = None if trips is None else to_shape(as_node(trips), ())

    def step(state: list[Node]) -> list[Node]:
        number, going, *carried = state
        again, *results = context.run(body, [number, _TRUE, *carried])
        require(trips is not None or not _is_true(again), "it never ends")
        following, _ = _split(results, carried)
        return [number + 1, going if condition is None else to_shape(as_node(again), ()), *following]

    first = [np.asarray(0, INT64), to_shape(as_node(_TRUE if condition is None else condition), ())]
    last = while_loop(
        lambda x: x[1] if limit is None else x[1] & (x[0] < limit), step, [*first, *map(as_node, initial)]
    )
    return list(last[2:])
