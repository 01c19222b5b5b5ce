"""The inputs of a model: as it declares them, as the user asks, and as its layers demand."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from fwdgraph.errors import DTypeError, ModelError, ShapeError
from fwdgraph.interop.keras.description import Layer, flattened, linked, number_type
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, as_shape, show
from fwdgraph.ir.sizes import free_names
from fwdgraph.ops.leaves import input


def input_layers(model: Layer) -> list[Layer]:
    """A Sequential model without an InputLayer gives its first layer."""
    if model.kind == "Sequential":
        return list(model.parts.values())[:1]
    return [model.parts[link.layer] for link in flattened(linked(model.options["input_layers"]))]


class Inputs:
    def __init__(self, model: Layer, asked: Mapping[str, Any] | None) -> None:
        layers, keys = input_layers(model), model.options.get("input_layers")
        names = [x.name if x.kind == "InputLayer" else f"{x.name}_input" for x in layers]
        if isinstance(keys, dict) and len(keys) == len(layers):
            names = sorted(keys)
        if not isinstance(asked, Mapping | None):
            raise DTypeError(f"shapes= maps names to shapes; the inputs are {names}")
        self._dtypes = {name: number_type(x.options.get("dtype")) for name, x in zip(names, layers)}
        self._shapes = {name: _declared(model, layer, name) for name, layer in zip(names, layers)}
        self._unchosen = free_names(size for shape in self._shapes.values() for size in shape[1:])
        for name, given in (asked or {}).items():
            if name not in names:
                raise ModelError(f"shapes= names {name!r}, but the inputs are {names}")
            declared, shape = self._shapes[name], as_shape(given)
            if declared and len(shape) != len(declared):
                raise ShapeError(
                    f"input {name!r} has shape {show(declared)}, but shapes= gives {show(shape)}"
                )
            for other, sizes in self._shapes.items():  # the inputs share their batch
                if other not in (asked or {}) and sizes[:1] == declared[:1]:
                    self._shapes[other] = (*shape[:1], *sizes[1:])
            self._shapes[name] = shape
        if unknown := [name for name, shape in self._shapes.items() if not shape]:
            raise ModelError(f"the model gives no shape for the inputs {unknown}; pass shapes=")

    def nodes(self) -> list[Node]:
        return [input(name, shape, self._dtypes[name]) for name, shape in self._shapes.items()]

    def equate(self, operands: list[Node]) -> bool:
        """Give one name to two free sizes that the operands of a layer have on the same axis, if any."""
        for a, b in combinations(operands, 2):
            for pair in reversed(list(zip(a.shape[1:], b.shape[1:]))):
                names = free_names(pair)
                if len(names) == 2 and (unchosen := [name for name in self._unchosen if name in names]):
                    old = unchosen[-1]  # the name of the earlier input, or the user's, stays
                    new = next(name for name in names if name != old)
                    for name, shape in self._shapes.items():
                        self._shapes[name] = tuple(new if size == old else size for size in shape)
                    self._unchosen.remove(old)
                    return True
        return False

    def hint(self) -> str:
        free = {name: shape for name, shape in self._shapes.items() if free_names(shape[1:])}
        return f". To pin free sizes, pass shapes={free} with ints for them" if free else ""


def _declared(model: Layer, layer: Layer, name: str) -> Shape:
    options = layer.options
    sizes = (
        options.get("batch_shape") or options.get("batch_input_shape") or model.options["build_input_shape"]
    )
    return as_shape(
        [
            (f"{name}_{axis}" if axis else "batch") if size is None else size
            for axis, size in enumerate(sizes or ())
        ]
    )
