"""`np.dot`, `np.einsum` and their relatives, as matmuls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fwdgraph.errors import ShapeError
from fwdgraph.interop.trace.ufuncs import Function
from fwdgraph.node import Node
from fwdgraph.ops import core, elementwise, movement, reductions
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.shapes import product, show

Labels = list[Any]


def _contract(operands: Sequence[Node], labels: Sequence[Labels], result: Labels | None = None) -> Node:
    """Multiply the operands, matching axes by label, and sum over the labels that `result` lacks."""
    every = [label for each in labels for label in each]
    if result is None:
        result = [label for label in every if every.count(label) == 1]
    for operand, each in zip(operands, labels, strict=True):
        if not len(each) == len(set(each)) == operand.ndim:
            raise ShapeError(f"each axis of shape {show(operand.shape)} needs a subscript of its own")
    x, axes = operands[0], labels[0]
    for position in range(1, len(operands)):
        needed = {*result, *(label for each in labels[position + 1 :] for label in each)}
        x, axes = _pair(x, axes, operands[position], labels[position], needed)
    return _arranged(x, axes, [[label] for label in result])


def _pair(a: Node, left: Labels, b: Node, right: Labels, needed: set[Any]) -> tuple[Node, Labels]:
    """The product of two operands as one matmul, and the labels of its axes."""
    stacks = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows = [label for label in left if label not in right and label in needed]
    columns = [label for label in right if label not in left and label in needed]
    if any(a.shape[left.index(label)] != b.shape[right.index(label)] for label in inner):
        raise ShapeError(f"the summed axes of {show(a.shape)} and {show(b.shape)} differ in size")
    each = [[label] for label in stacks]
    result = _arranged(a, left, [*each, rows, inner]) @ _arranged(b, right, [*each, inner, columns])
    sizes = dict(zip([*left, *right], [*a.shape, *b.shape]))
    shape = (*result.shape[:-2], *(sizes[label] for label in rows + columns))
    return movement.to_shape(result, shape), stacks + rows + columns


def _arranged(x: Node, axes: Labels, groups: Sequence[Labels]) -> Node:
    """`x` with one axis for each group of labels, summed over the labels that are in no group."""
    wanted = [label for group in groups for label in group]
    if summed := [axis for axis, label in enumerate(axes) if label not in wanted]:
        x, axes = to_dtype(reductions.sum(x, summed), x.dtype), [label for label in axes if label in wanted]
    sizes = dict(zip(axes, x.shape))
    x = x if axes == wanted else movement.transpose(x, [axes.index(label) for label in wanted])
    return movement.to_shape(x, tuple(product(sizes[label] for label in group) for group in groups))


def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Node:
    nodes = elementwise.promoted(as_nodes(operands, weak=False))
    terms, arrow, result = subscripts.replace(" ", "").partition("->")

    def labels_of(term: str, rank: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]

    labels = [labels_of(term, node.ndim) for term, node in zip(terms.split(","), nodes, strict=True)]
    if not arrow:
        result = "..." + "".join(sorted(each for each in terms if each.isalpha() and terms.count(each) == 1))
    unnamed = {label for each in labels for label in each if isinstance(label, int)}
    return _contract(nodes, labels, labels_of(result, len(result.replace("...", "")) + len(unnamed)))


def _dot(a: Any, b: Any) -> Node:
    a, b = as_nodes([a, b], weak=False)
    if not (a.ndim and b.ndim):
        return elementwise.multiply(a, b)
    return core.matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, ([-1], [-2]))


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Node:
    a, b = as_nodes([a, b], weak=False)
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    first, second = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for one, other in zip(left, right, strict=True):
        second[other] = first[one]
    return _contract([a, b], [first, second])


FUNCTIONS: dict[Any, Function] = {
    np.dot: _dot,
    np.inner: lambda a, b: _tensordot(a, b, ([-1], [-1])),
    np.outer: lambda a, b: movement.reshape(a, (-1, 1)) * movement.reshape(b, -1),
    np.tensordot: _tensordot,
    np.einsum: _einsum,
}
