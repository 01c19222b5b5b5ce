"""From the tree of layers to nodes: a call of a layer is a call of its rule, in a scope of its name."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fwdgraph.errors import ModelError, ShapeError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.keras.description import MODELS, Layer, flattened, linked, mapped, number_type
from fwdgraph.interop.keras.inputs import Inputs, input_layers
from fwdgraph.interop.keras.rules import RULES, Masked, Use
from fwdgraph.interop.keras.weights import Slot, Weights
from fwdgraph.interop.keras.wiring import run_functional
from fwdgraph.interop.storage import node_owning
from fwdgraph.ir.node import Node
from fwdgraph.ir.provenance import current_scope, scope
from fwdgraph.ir.shapes import show
from fwdgraph.ops.activations import identity
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.ops.formulas import truth
from fwdgraph.ops.leaves import CONSTANT, PARAMETER

_MOST_CALLS = 20_000  # models that each call the next one twice ask for any number in a few bytes


class _Misfit(ModelError):
    """The shapes of a layer's operands do not fit."""

    def __init__(self, message: str, operands: list[Node] | None = None) -> None:
        super().__init__(message)
        self.operands = operands or []


def graph_of(root: Layer, weights: Weights, shapes: Mapping[str, Any] | None) -> Graph:
    inputs, importer = Inputs(root, shapes), Importer(weights)
    while True:
        try:
            return importer.graph(root, inputs.nodes())
        except _Misfit as misfit:  # Keras does not say which of its free sizes are the same
            if not inputs.equate(misfit.operands):
                raise ModelError(f"{misfit}{inputs.hint()}") from misfit.__cause__


def _trains_by_default(layer: Layer) -> bool:
    """Keras 3 records training=True for its layers on images, and overrules that when it predicts."""
    return layer.release.major == 3 and layer.kind.startswith(("Random", "Resizing"))


class Importer:
    def __init__(self, weights: Weights) -> None:
        self._weights, self._calls = weights, 0

    def graph(self, root: Layer, inputs: list[Node]) -> Graph:
        self.masks: dict[Node, Node] = {}
        self._leaves: dict[Slot, Node] = {}
        self._names = Counter(node.name for node in inputs)
        outputs = self._model(root, inputs)
        keys = linked(root.options.get("output_layers"))
        if isinstance(keys, dict) and len(keys) == len(outputs):
            outputs = [
                x if key in self._names else identity(x, name=key) for key, x in zip(sorted(keys), outputs)
            ]
        return Graph(outputs, inputs)

    def weight(self, layer: Layer, name: str) -> Node | None:
        if (layer, name) in self._weights and (layer, name) not in self._leaves:
            value, trains = self._weights[layer, name]
            value = value if value.dtype == "float64" else value.astype("float32", copy=False)
            full_name = self._unique("/".join([*current_scope.get(), name]))
            self._leaves[layer, name] = node_owning(PARAMETER if trains else CONSTANT, value, full_name)
        return self._leaves.get((layer, name))

    def apply(self, layer: Layer, label: str, /, *arguments: Any, **named: Any) -> list[Node]:
        """The results of one call, named after the layer."""
        self._calls += 1
        if self._calls > _MOST_CALLS:
            raise ModelError(f"a model may call its layers at most {_MOST_CALLS:,} times")
        with scope(label):
            path = "/".join(current_scope.get())
            try:
                if named.pop("training", None) and not _trains_by_default(layer):
                    raise ModelError("it is called with training=True, and only prediction is imported")
                if layer.kind in MODELS:
                    results = self._nested(layer, *arguments, **named)
                else:
                    results = self._by_rule(layer, list(arguments), named)
            except (ValueError, TypeError, LookupError) as error:
                if error.__dict__.get("is_placed"):
                    raise
                raise self._placed(
                    error, f"the layer {path!r} ({layer.kind})", [*arguments, named]
                ) from error
            name = self._unique(path)
            return [
                self._named(x, self._unique(f"{name}.{at}") if at else name) for at, x in enumerate(results)
            ]

    def _placed(self, error: Exception, place: str, arguments: list[Any]) -> ModelError:
        operands = [x for x in flattened(arguments) if isinstance(x, Node)]
        cause = f"{error} is no known choice" if isinstance(error, KeyError) else error
        message = f"{place} of {' and '.join(show(x.shape) for x in operands)}: {cause}"
        placed = _Misfit(message, operands) if isinstance(error, ShapeError) else ModelError(message)
        placed.__dict__["is_placed"] = True
        return placed

    def _model(self, model: Layer, inputs: list[Node]) -> list[Node]:
        if model.kind == "Functional":
            return run_functional(model, inputs, self.apply)
        for name, layer in model.parts.items():
            if layer.kind != "InputLayer":
                inputs = self.apply(layer, name, inputs[0] if len(inputs) == 1 else inputs)
        return inputs

    def _nested(self, model: Layer, inputs: Any, mask: Any = None) -> list[Masked]:
        nodes = flattened(inputs)
        for at, (x, given) in enumerate(zip(nodes, flattened(mask))):
            if given is not None:
                nodes[at] = identity(x)
                self.masks[nodes[at]] = given
        for at, layer in enumerate(input_layers(model)):
            if layer.kind == "InputLayer":
                nodes[at] = self._converted(nodes[at], number_type(layer.options.get("dtype")))
        return [Masked(x, self.masks.get(x)) for x in self._model(model, nodes)]

    def _by_rule(self, layer: Layer, arguments: list[Any], named: dict[str, Any]) -> list[Masked]:
        rule, mask = RULES[layer.kind], named.pop("mask", None)
        if all(each is None for each in flattened(mask)):
            first = [*arguments, *named.values()][0]
            mask = mapped(lambda x: self.masks.get(x) if isinstance(x, Node) else None, first)
        use = Use(layer, self, mapped(lambda x: x if x is None else truth(x), mask), rule.conditions)

        def operand(x: Any) -> Any:
            if not isinstance(x, Node) or layer.is_op or (rule.takes_integers and x.dtype.kind != "f"):
                return x
            return self._converted(x, use.dtype)

        named = {key: x if key.endswith("mask") else mapped(operand, x) for key, x in named.items()}
        results = rule.build(use, *mapped(operand, arguments), **named)
        use.require_all_read()
        mask = use.mask if rule.keeps_mask else None
        return [x if isinstance(x, Masked) else Masked(x, mask) for x in flattened(results)]

    def _converted(self, x: Node, dtype: Any) -> Node:
        converted = to_dtype(x, dtype)
        if x in self.masks:
            self.masks[converted] = self.masks[x]
        return converted

    def _unique(self, name: str) -> str:
        """A second call of "dense" is "dense:1"."""
        self._names[name] += 1
        return name if self._names[name] == 1 else self._unique(f"{name}:{self._names[name] - 1}")

    def _named(self, result: Masked, name: str) -> Node:
        x, mask = result
        is_fresh = type(x) is Node and x.inputs and not x.given_name and x.scope == current_scope.get()
        x = replace(x, given_name=name) if is_fresh else identity(x, name=name)
        if mask is not None:
            self.masks[x] = mask
        return x
