"""A model's JSON as a tree of layers, with the differences between the notations of Keras 2 and 3 removed."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.interop.keras.releases import Release

MODELS = ("Sequential", "Functional")
_OWN_MODULE = re.compile(r"(tf_)?keras(\..*)?")


@dataclass(frozen=True)
class Link:
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int


class Arguments(NamedTuple):
    positional: list[Any]
    named: dict[str, Any]


@dataclass(eq=False)
class Layer:
    kind: str  # the name of its class. An op such as x + y is "ops.Add" in Keras 3, and "tf.math.add" in 2
    name: str
    options: dict[str, Any]
    release: Release
    is_custom: bool = False
    parts: dict[str, Layer] = field(default_factory=dict)  # a model's by name, a wrapper's by attribute
    calls: dict[str, list[Arguments]] = field(default_factory=dict)  # of a functional model's parts

    @property
    def is_op(self) -> bool:
        return self.kind.startswith(("ops.", "tf."))

    @property
    def is_trainable(self) -> bool:
        return bool(self.options.get("trainable", True))

    def walk(self) -> Iterator[Layer]:
        """This layer and all inside it, each once."""
        seen, waiting = set(), [self]
        while waiting:
            if (layer := waiting.pop()) not in seen:
                seen.add(layer)
                yield layer
                waiting += reversed(layer.parts.values())


def described(config: dict[str, Any], keras_version: str) -> Layer:
    release = Release(*map(int, re.findall(r"\d+", keras_version)[:3]))
    if release.major not in (2, 3):
        raise ModelError(f"it is from Keras {keras_version}, and only Keras 2 and 3 are read")
    return _layer(config, release, {})


def _layer(entry: dict[str, Any], release: Release, shared: dict[int, Layer]) -> Layer:
    if entry.get("shared_object_id") in shared:  # one layer in several nested models
        return shared[entry["shared_object_id"]]
    config = entry["config"]
    # The config of a Sequential was a list until Keras 2.2.
    options: dict[str, Any] = {"layers": config} if isinstance(config, list) else dict(config)
    inner = {key: options.pop(key) for key in ("layers", "layer", "backward_layer") if options.get(key)}
    kind = _kind(entry["class_name"], options, inner, release)
    layer = Layer(kind, str(options.get("name", "model")), _decoded(options), release)
    layer.is_custom = not _OWN_MODULE.fullmatch(entry.get("module", "keras") or "")
    if layer.is_custom:
        return layer

    if kind in MODELS:
        for each in inner.get("layers", []):
            part = _layer(each, release, shared)
            name = each.get("name", part.name)
            if layer.parts.setdefault(name, part) is not part:
                raise ModelError(f"two layers are named {name!r}")
            layer.calls[name] = [_arguments(call) for call in each.get("inbound_nodes", [])]
        layer.options.setdefault(
            "build_input_shape", _decoded(entry.get("build_config") or {}).get("input_shape")
        )
    elif kind == "Bidirectional":
        forward: dict[str, Any] = {**inner["layer"], "shared_object_id": None}
        turned = {**forward["config"], "go_backwards": not forward["config"].get("go_backwards")}
        layer.parts["forward_layer"] = _layer(forward, release, shared)
        backward = inner.get("backward_layer", {**forward, "config": turned})
        layer.parts["backward_layer"] = _layer(backward, release, shared)
    elif kind == "TimeDistributed":
        layer.parts["layer"] = _layer(inner["layer"], release, shared)
    if entry.get("shared_object_id") is not None:
        shared[entry["shared_object_id"]] = layer
    return layer


def _kind(class_name: str, options: dict[str, Any], inner: dict[str, Any], release: Release) -> str:
    if class_name in ("TFOpLambda", "SlicingOpLambda"):
        return f"tf.{options.pop('function')}"
    if class_name == "GroupQueryAttention":
        return "GroupedQueryAttention"
    if class_name == "Model" and "layers" in inner:
        return "Functional"
    # A layer and an op may share a class name. A layer says whether it trains, unless it is a dropout.
    is_layer = (
        release.major == 2 or {"trainable", "rate"} & options.keys() or class_name in ("InputLayer", *MODELS)
    )
    return str(class_name) if is_layer else f"ops.{class_name}"


def _decoded(value: Any) -> Any:
    """JSON with the objects that it stands for. Tuples become lists."""
    if isinstance(value, list):
        return list(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    config = value.get("config", value.get("items"))
    match value.get("class_name"):
        case "__keras_tensor__":
            return Link(*value["config"]["keras_history"])
        case "__tuple__" | "TensorShape":
            return _decoded(config["value"] if isinstance(config, dict) else config)
        case "__numpy__" | "__tensor__":
            return np.array(value["config"]["value"], number_type(value["config"]["dtype"]))
        case "__ellipsis__":
            return ...
        case "__slice__":
            value = config
    if value.keys() == {"start", "stop", "step"}:
        return slice(*(_decoded(value[key]) for key in ("start", "stop", "step")))
    return {key: _decoded(each) for key, each in value.items()}


def number_type(policy: Any) -> np.dtype[Any]:
    """The dtype to compute in, given a dtype's name or a policy. Half precision is widened."""
    name = policy["config"].get("name") if isinstance(policy, dict) else policy or "float32"
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(32|64)|(mixed_)?b?float16", str(name)):
        raise ModelError(f"the dtype {name!r} is not supported; save the model with floats, not quantised")
    return np.dtype("float32" if name.endswith("float16") else name)


def _arguments(call: Any) -> Arguments:
    call = _decoded(call)
    if isinstance(call, dict) and call.keys() == {"args", "kwargs"}:
        return Arguments(call["args"], call["kwargs"])
    named: dict[str, Any] = {}  # Keras 2 repeats them after each tensor of the first argument
    first = linked(call, named)
    return Arguments([first[0] if isinstance(first, list) and len(first) == 1 else first], linked(named))


def linked(value: Any, named: dict[str, Any] | None = None) -> Any:
    """`value` with a link in place of each list such as ["dense", 0, 0]."""
    match value:
        case [str(layer), int(call), result, *rest] if len(rest) <= 1:
            if named is not None:
                named.update(*rest)
            return result if layer == "_CONSTANT_VALUE" else Link(layer, call, result)
        case list():
            return [linked(each, named) for each in value]
        case dict():
            return {key: linked(each, named) for key, each in value.items()}
    return value


def flattened(value: Any) -> list[Any]:
    """The leaves of lists and dicts in Keras's order, which sorts the keys."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return [leaf for each in value for leaf in flattened(each)] if isinstance(value, list) else [value]


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mapped(function, each) for key, each in value.items()}
    return [mapped(function, each) for each in value] if isinstance(value, list) else function(value)
