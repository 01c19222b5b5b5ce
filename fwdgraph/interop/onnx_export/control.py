"""Branches as If, and loops as Loop, which unlike Scan may have no sequences and no steps."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx

from fwdgraph.interop.onnx_export.writer import OnnxWriter, tensor_type
from fwdgraph.ir.arrays import BOOL, INT64, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.subgraph import subgraphs_of
from fwdgraph.ops.control_primitives import COND, EVERY, WHILE

Write = Callable[[Sequence[Node], Mapping[Node, str]], list[str]]  # the values of nodes, from the given ones
Declared = tuple[str, DType, Shape]


def write_control(
    model: OnnxWriter, control: Node, operands: Sequence[str], picks: Sequence[Node], write: Write
) -> list[str]:
    """The value of each pick."""
    if control.operation is not COND:
        return _loop(model, control, operands, picks, write)
    branches = {}
    for key, subgraph in zip(("then_branch", "else_branch"), subgraphs_of(control)):
        results = [subgraph.results[pick.attrs["index"]] for pick in picks]
        with model.subgraph() as nodes:
            values = write(results, dict(zip(subgraph.arguments, operands[1:])))
            branches[key] = _graph(model, nodes, [], [(x, y.dtype, y.shape) for x, y in zip(values, results)])
    return model.op_with_results(len(picks), "If", operands[0], **branches)


def _loop(
    model: OnnxWriter, loop: Node, operands: Sequence[str], picks: Sequence[Node], write: Write
) -> list[str]:
    (step,), count, length = subgraphs_of(loop), loop.attrs["carries"], loop.attrs.get("length")
    stacked = [pick for pick in picks if pick.is_a(EVERY)]
    results = [*step.results[:count], *(pick.attrs["of"] for pick in stacked)]
    fed = [(model.unused_name("carry"), x.dtype, x.shape) for x in step.arguments[:count]]
    number, going = model.unused_name("step"), model.unused_name("going")
    reverse, sequences = loop.attrs.get("reverse"), operands[count:][: loop.attrs.get("sequences", 0)]
    with model.subgraph() as nodes:
        time = model.op("Sub", model.scalar_size(length - 1), number) if length and reverse else number
        arguments = [*(name for name, _, _ in fed), *(model.op("Gather", x, time) for x in sequences)]
        values = write(results, dict(zip(step.arguments, [*arguments, *operands[len(arguments) :]])))
        again = values[0] if loop.operation is WHILE else going
        returned = [(again, BOOL, ()), *((x, y.dtype, y.shape) for x, y in zip(values, results))]
        body = _graph(model, nodes, [(number, INT64, ()), (going, BOOL, ()), *fed], returned)
    start = (None, operands[0]) if length is None else (model.scalar_size(length), np.True_)
    made = model.op_with_results(len(results), "Loop", *start, *operands[:count], body=body)
    stacks = {}
    for pick, value in zip(stacked, made[count:]):
        value = model.op("Reshape", value, model.sizes(pick.shape), allowzero=1)  # after no steps it has none
        backward = (model.sizes([each]) for each in (-1, int(np.iinfo(INT64).min), 0, -1))
        stacks[pick] = model.op("Slice", value, *backward) if reverse else value
    return [stacks[pick] if pick in stacks else made[pick.attrs["index"]] for pick in picks]


def _graph(
    model: OnnxWriter, nodes: list[onnx.NodeProto], inputs: Sequence[Declared], outputs: Sequence[Declared]
) -> onnx.GraphProto:
    def declared(name: str, dtype: DType, shape: Shape) -> onnx.ValueInfoProto:
        sizes = [size if isinstance(size, int) else None for size in shape]
        return onnx.helper.make_tensor_value_info(name, tensor_type(dtype), sizes)

    own = [declared(model.op("Identity", name), *rest) for name, *rest in outputs]  # type: ignore[arg-type]
    return onnx.helper.make_graph(nodes, model.unused_name("body"), [declared(*each) for each in inputs], own)
