"""If and Loop, where the path that they take is known at import. A loop is unrolled."""

from __future__ import annotations

import numpy as np
import onnx

from fwdgraph.errors import ShapeError
from fwdgraph.interop.onnx.limits import MAX_STEPS
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import Value, as_node, require
from fwdgraph.ir.arrays import INT64, Array
from fwdgraph.ops.slices import stack


@rule("If")
def branch(
    condition: Array, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto, context: Context
) -> list[Value]:
    return context.run(then_branch if condition.item() else else_branch, [])


@rule("Loop")
def loop(
    trips: Array | None, condition: Array | None, *initial: Value, body: onnx.GraphProto, context: Context
) -> list[Value]:
    """The last value of each carried tensor, then the body's other results, stacked over the steps."""
    carried = list(initial)
    history: list[list[Value]] = []
    going = np.asarray(True) if condition is None else condition
    while going.item() and (trips is None or len(history) < trips.item()):
        require(len(history) < MAX_STEPS, f"a loop has at most {MAX_STEPS} steps")
        again, *results = context.run(body, [np.asarray(len(history), INT64), going, *carried])
        carried = results[: len(carried)]
        history.append(results[len(carried) :])
        if condition is not None:
            if not isinstance(again, np.ndarray):
                raise ShapeError("the number of its steps must be known at import")
            going = again
    require(history or context.outputs == len(carried), "it takes no step, so its results have no shape")
    return [*carried, *(stack([as_node(each) for each in steps]) for steps in zip(*history))]
