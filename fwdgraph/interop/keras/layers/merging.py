"""Layers that combine a list of tensors, and their masks."""

from collections.abc import Callable
from functools import reduce

from fwdgraph.interop.keras.layers.normalization import unit_length
from fwdgraph.interop.keras.rules import Masked, Use, rule
from fwdgraph.ir.arrays import BOOL
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import from_end
from fwdgraph.ops.einsum import Term, contract
from fwdgraph.ops.elementwise import add, maximum, minimum, multiply, subtract, to_dtype, where
from fwdgraph.ops.formulas import logical_and, logical_or
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, to_shape
from fwdgraph.ops.slices import concatenate

_MERGERS: dict[str, Callable[..., Node]] = {
    "Add": add,
    "Average": add,
    "Subtract": subtract,
    "Multiply": multiply,
    "Maximum": maximum,
    "Minimum": minimum,
}


def _in_one_dtype(layer: Use, nodes: list[Node]) -> list[Node]:
    return [to_dtype(x, layer.dtype) for x in nodes] if any(x.dtype.kind == "f" for x in nodes) else nodes


@rule(" ".join(_MERGERS), takes_integers=True)
def _merge(layer: Use, inputs: list[Node]) -> Masked:
    rank = max(x.ndim for x in inputs)
    nodes = [
        to_shape(x, (x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:])) for x in _in_one_dtype(layer, inputs)
    ]
    masks = [mask for mask in layer.mask if mask is not None and layer.release.merges_see_masks]
    if layer.is_keras_2:
        mask = reduce(logical_and, masks) if masks else None
    else:
        mask = reduce(logical_or, masks) if len(masks) == len(nodes) else None
        if masks and layer.kind in ("Multiply", "Maximum", "Minimum"):
            return Masked(_without_masked(layer, nodes, mask), mask)
    y = reduce(_MERGERS[layer.kind], nodes)
    return Masked(to_dtype(y, layer.dtype) / len(nodes) if layer.kind == "Average" else y, mask)


def _without_masked(layer: Use, nodes: list[Node], any_unmasked: Node | None) -> Node:
    """Each operand takes part only at the steps where it is not masked."""
    masks = [True if mask is None else mask[..., None] for mask in layer.mask]
    if layer.kind == "Multiply":
        y = reduce(multiply, [where(mask, x, 1) for x, mask in zip(nodes, masks)])
        return y if any_unmasked is None else where(any_unmasked[..., None], y, 0)
    y, seen = nodes[0], masks[0]
    for x, mask in zip(nodes[1:], masks[1:]):
        x = where(mask, x, y)
        y, seen = _MERGERS[layer.kind](where(seen, y, x), x), logical_or(seen, mask)
    return y


@rule("Concatenate", takes_integers=True)
def _concatenate(layer: Use, inputs: list[Node]) -> Masked:
    y = concatenate(_in_one_dtype(layer, inputs), layer["axis"])
    if all(mask is None for mask in layer.mask) or not layer.release.merges_see_masks:
        return Masked(y, None)
    masks = [
        broadcast_to(scalar(True, BOOL) if mask is None else mask[..., None], (*x.shape[:-1], 1))
        for x, mask in zip(inputs, layer.mask)
    ]
    joined = concatenate(masks, layer["axis"])
    return Masked(y, joined.all(-1) if layer.is_keras_2 else joined.any(-1))


@rule("Dot")
def _dot(layer: Use, inputs: list[Node]) -> Node:
    axes = layer["axes"] if isinstance(layer["axes"], list) else [layer["axes"]] * 2
    terms = []
    for side, x, axis in zip("ab", inputs, axes, strict=True):
        labels = ["batch", *(f"{side}{at}" for at in range(1, x.ndim))]
        labels[from_end(axis, x.ndim)] = "summed"
        smallest = 1e-6 if layer.is_keras_2 else 1e-7
        terms.append(Term(unit_length(x, axis, smallest) if layer["normalize"] else x, labels))
    y = contract(
        terms, ["batch", *(label for term in terms for label in term.labels[1:] if label != "summed")]
    )
    return y[:, None] if y.ndim == 1 else y
