"""The table of layers. A rule is `rule(layer, *arguments)`, with the arguments of that layer's `call`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from fwdgraph.errors import ModelError
from fwdgraph.interop.keras.description import Layer, number_type
from fwdgraph.interop.keras.releases import Release
from fwdgraph.ir.arrays import DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, show
from fwdgraph.ops.elementwise import to_dtype

_REQUIRED = object()
# Options that cannot change a prediction. Any other that is set must be read by the rule.
_IDLE_OPTIONS = re.compile(
    r".*_(initializer|regularizer|constraint)|.*dropout|name|trainable|dtype|seed|batch_input_shape|input_dim"
)


class Masked(NamedTuple):
    """A result, and the mask that later layers see: True at the steps that are not padding."""

    node: Node
    mask: Node | None


class Rule(NamedTuple):
    build: Callable[..., Any]
    weights: str
    keeps_mask: bool
    takes_integers: bool

    @property
    def conditions(self) -> set[str]:
        """The options that say which weights there are."""
        return set(re.findall(r"[?&]!?(\w+)", self.weights))

    def weight_names(self, options: Mapping[str, Any]) -> list[str]:
        pairs = [each.partition("?")[::2] for each in self.weights.split()]
        return [
            name for name, condition in pairs if all(_holds(each, options) for each in condition.split("&"))
        ]


def _holds(condition: str, options: Mapping[str, Any]) -> bool:
    option, _, wanted = condition.lstrip("!").partition("=")
    value = options.get(option)
    is_met = value == wanted if wanted else value is not None and value is not False
    return not condition or is_met != condition.startswith("!")


RULES: dict[str, Rule] = {}


def rule[F: Callable[..., Any]](
    kinds: str, weights: str = "", keeps_mask: bool = False, takes_integers: bool = False
) -> Callable[[F], F]:
    """Enter a function for these classes, where "Conv#D" stands for Conv1D, Conv2D and Conv3D.

    `weights` names them in Keras's order. "bias?use_bias" exists if that option is set, and a condition may
    also be "!option", "option=value", or several joined by "&". With `keeps_mask` the result has the mask of
    the input. Without `takes_integers`, inputs are converted to the layer's floats.
    """

    def enter(build: F) -> F:
        for kind in kinds.split():
            for rank in "123":
                RULES[kind.replace("#", rank)] = Rule(build, weights, keeps_mask, takes_integers)
        return build

    return enter


class Context(Protocol):
    masks: dict[Node, Node]

    def weight(self, layer: Layer, name: str) -> Node | None: ...

    def apply(self, layer: Layer, label: str, /, *arguments: Any, **named: Any) -> list[Node]: ...


@dataclass
class Use:
    """One call of a layer, as its rule sees it. It notes which options are read, to miss none."""

    layer: Layer
    context: Context
    mask: Any  # of the first argument, or a list if that is one
    read: set[str]

    def __getitem__(self, option: str) -> Any:
        return self.get(option, _REQUIRED)

    def get(self, option: str, default: Any = None) -> Any:
        self.read.add(option)
        if default is _REQUIRED and option not in self.layer.options:
            raise ModelError(f"it lacks the option {option!r}, so it may be a custom layer of the same name")
        return self.layer.options.get(option, default)

    def ignore(self, options: str) -> None:
        self.read.update(options.split())

    def require_all_read(self) -> None:
        for option, value in self.layer.options.items():
            is_set = value is not None and value is not False
            if is_set and option not in self.read and not _IDLE_OPTIONS.fullmatch(option):
                raise ModelError(f"the option {option}={value!r} is not supported")

    @property
    def kind(self) -> str:
        return self.layer.kind

    @property
    def is_keras_2(self) -> bool:
        return self.layer.release.major == 2

    @property
    def release(self) -> Release:
        return self.layer.release

    @property
    def dtype(self) -> DType:
        dtype = number_type(self.get("dtype"))
        return dtype if dtype.kind == "f" else number_type("float32")

    @property
    def channels_are_last(self) -> bool:
        return {"channels_last": True, "channels_first": False}[self.get("data_format") or "channels_last"]

    def spatial_axes(self, x: Node) -> range:
        rank = 2 if self.kind == "Resizing" else int(self.kind.removesuffix("Transpose")[-2])
        if x.ndim != rank + 2:
            raise ModelError(f"its input must have {rank + 2} axes, but has the shape {show(x.shape)}")
        return range(1, rank + 1) if self.channels_are_last else range(2, rank + 2)

    def optional_weight(self, name: str, shape: Shape | None = None) -> Node | None:
        weight = self.context.weight(self.layer, name)
        if weight is not None and shape is not None and weight.shape != shape:
            raise ModelError(f"its {name} has the shape {show(weight.shape)}, but {show(shape)} is needed")
        return None if weight is None else to_dtype(weight, self.dtype)

    def weight(self, name: str, shape: Shape | None = None) -> Node:
        weight = self.optional_weight(name, shape)
        if weight is None:
            raise ModelError(f"it has no {name}")
        return weight
