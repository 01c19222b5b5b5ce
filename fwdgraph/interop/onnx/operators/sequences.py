"""Lists of tensors, which exporters use for split and unbind. They exist only during import."""

import math

import numpy as np

from fwdgraph.interop.onnx.limits import MAX_STEPS
from fwdgraph.interop.onnx.operators import shaping
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import Ints, Tensors, Value, as_node, as_sizes, require
from fwdgraph.ir.node import Node
from fwdgraph.ops.checks import fixed, listed


@rule("SplitToSequence")
def split_to_sequence(
    x: Node, split: Value | None = None, *, axis: int = 0, keepdims: int = 1, context: Context
) -> Tensors:
    lengths = (1,) if split is None else as_sizes(split)
    if split is None or not split.shape:
        size, each = fixed(x.shape[axis]), fixed(lengths[0])
        lengths = tuple(
            min(each, size - at * each) for at in range(listed(math.ceil(size / each), MAX_STEPS))
        )
    parts = shaping.split(x, lengths, axis=axis, context=context)
    return Tensors(
        tuple(shaping.squeeze(part, [axis]) if split is None and not keepdims else part for part in parts)
    )


@rule("SequenceConstruct")
def sequence_construct(*tensors: Node) -> Tensors:
    return Tensors(tensors)


@rule("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Tensors:
    return Tensors(())


@rule("SequenceInsert")
def sequence_insert(sequence: Tensors, tensor: Node, position: Ints | None = None) -> Tensors:
    at = len(sequence.items) if position is None else position[0]
    require(abs(at) <= listed(len(sequence.items), MAX_STEPS), f"the list has no place {at}")
    return Tensors((*sequence.items[:at], tensor, *sequence.items[at:]))


@rule("SequenceLength")
def sequence_length(sequence: Tensors) -> Value:
    return np.asarray(len(sequence.items), np.int64)


@rule("SequenceAt")
def sequence_at(sequence: Tensors, position: Ints) -> Value:
    return sequence.items[position[0]]


@rule("ConcatFromSequence")
def concat_from_sequence(sequence: Tensors, *, axis: int, new_axis: int = 0, context: Context) -> Node:
    parts = [
        shaping.unsqueeze(as_node(each), [axis]) if new_axis else as_node(each) for each in sequence.items
    ]
    return shaping.concatenate(*parts, axis=axis, context=context)
