"""Losses. Each is a scalar: the mean over the batch."""

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import may_be_same, show
from fwdgraph.ops.activations import log_softmax, softplus
from fwdgraph.ops.counts import arange, count
from fwdgraph.ops.define import Indices, Operand, composite
from fwdgraph.ops.elementwise import equal, promoted, to_dtype, to_float, where
from fwdgraph.ops.indexing import check_indices
from fwdgraph.ops.movement import reshape
from fwdgraph.ops.reductions import mean, sum
from fwdgraph.ops.size_checks import with_shape

__all__ = ["binary_cross_entropy", "cross_entropy", "mse"]


def _paired(prediction: Node, target: Node) -> list[Node]:
    if not may_be_same(prediction.shape, target.shape):  # broadcasting would pair every row with every other
        raise ShapeError("the prediction and the target must have the same shape")
    prediction = to_float(prediction)
    return promoted([prediction, target if target.dtype.kind == "f" else to_dtype(target, prediction.dtype)])


def _weighted(weight: Node, cost: Node) -> Node:
    """`weight * cost`, in which an infinite cost that has no weight counts as 0."""
    return weight * where(equal(weight, 0) * equal(cost, float("inf")), 0, cost)


@composite()
def mse(pred: Operand, target: Operand, *, name: str | None = None) -> Node:
    """The mean of the squared differences."""
    pred, target = _paired(pred, target)
    error = pred - target
    return mean(error * error)


@composite()
def cross_entropy(logits: Operand, labels: Indices, *, name: str | None = None) -> Node:
    """The mean of `-log(softmax(logits))` at the true class. Classes lie along the last axis.

    `labels` holds one integer for each row, or float probabilities in the shape of `logits`.
    """
    log_probabilities = log_softmax(logits)
    rows, classes = logits.shape[:-1], logits.shape[-1]
    if labels.dtype.kind == "f" and may_be_same(labels.shape, logits.shape):
        costs = _weighted(labels, -log_probabilities)
    elif may_be_same(labels.shape, rows):
        true_class = reshape(check_indices(with_shape(labels, rows), classes, wrap=False), (*rows, 1))
        costs = where(equal(true_class, arange(classes)), -log_probabilities, 0)
    else:
        raise ShapeError(f"expected integer labels {show(rows)}, or float probabilities {show(logits.shape)}")
    return sum(costs) / count(*rows, dtype=costs.dtype)


@composite()
def binary_cross_entropy(logits: Operand, target: Operand, *, name: str | None = None) -> Node:
    """The mean cross entropy of `sigmoid(logits)` against targets from 0 to 1."""
    logits, target = _paired(logits, target)
    return mean(_weighted(target, softplus(-logits)) + _weighted(1 - target, softplus(logits)))
