"""Which array is which weight. Keras stores them by position, in another order in each of three places."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.interop.keras.description import MODELS, Layer
from fwdgraph.interop.keras.rules import RULES
from fwdgraph.ir.arrays import Array

_STATISTICS = re.compile(r"moving_.*|renorm_.*|mean|variance|count")
_TOO_FEW = "If nested models share it, the file has lost that; use fg.from_keras(model)"
_CELLS = ("SimpleRNN", "GRU", "LSTM")


class Weight(NamedTuple):
    value: Array
    trains: bool


Slot = tuple[Layer, str]
Weights = dict[Slot, Weight]
Tree = dict[str, Any]  # folders by name, each with its own path in the file under _PATH
_PATH = "/"


def _names(layer: Layer) -> list[str]:
    return RULES[layer.kind].weight_names(layer.options) if layer.kind in RULES else []


def _slots(layer: Layer) -> list[Slot]:
    return [(part, name) for part in layer.walk() for name in _names(part)]


def _trainable(layer: Layer) -> list[Slot]:
    """As `layer.trainable_weights`. In Keras 3, a frozen model inside it does not overrule its own layers."""
    if not layer.is_trainable:
        return []
    if layer.parts and layer.release.major == 2:
        return list(dict.fromkeys(slot for part in layer.parts.values() for slot in _trainable(part)))
    return [
        (part, name) for part, name in _slots(layer) if part.is_trainable and not _STATISTICS.fullmatch(name)
    ]


def _require_count(layer: Layer, expected: int, found: int) -> None:
    if expected != found:
        raise ModelError(
            f"the layer {layer.name!r} ({layer.kind}) needs {expected} weights, but has {found}. "
            + (
                _TOO_FEW
                if found < expected
                else "Quantisation, LoRA and weights of your own are not supported"
            )
        )


def _marked(root: Layer, arrays: Mapping[Slot, Array]) -> Weights:
    trainable = set(_trainable(root))
    return {slot: Weight(array, slot in trainable) for slot, array in arrays.items()}


def weights_in_memory(root: Layer, model: Any) -> Weights:
    trainable = set(map(id, model.trainable_weights))
    weights: Weights = {}
    by_object: dict[int, Layer] = {}

    def visit(layer: Layer, source: Any) -> Layer:
        if by_object.setdefault(id(source), layer) is not layer:  # it is shared, which JSON does not say
            return by_object[id(source)]
        if type(source).__module__.partition(".")[0] not in ("keras", "tf_keras"):
            raise ModelError(f"the layer {layer.name!r} is a class of your own, and not Keras's {layer.kind}")
        for key, part in layer.parts.items():
            if not part.is_op and part.kind != "InputLayer":
                layer.parts[key] = visit(
                    part, source.get_layer(key) if layer.kind in MODELS else getattr(source, key)
                )
        if getattr(source, "output_padding", None):  # some releases leave it out of the JSON
            layer.options["output_padding"] = source.output_padding
        if not layer.parts:
            _require_count(layer, len(_names(layer)), len(source.weights))
            for slot, variable in zip(_slots(layer), source.weights):
                weights[slot] = Weight(np.array(variable.numpy()), id(variable) in trainable)
        return layer

    visit(root, model)
    return weights


def weights_in_h5(root: Layer, stored: Callable[[str], Sequence[tuple[str, Array]]]) -> Weights:
    """Each of the model's own layers has one list of named arrays, with the trainable ones first."""
    arrays: dict[Slot, Array] = {}
    for key, layer in root.parts.items():
        slots = list(dict.fromkeys([*_trainable(layer), *_slots(layer)]))
        found = stored(key)
        _require_count(layer, len(slots), len(found))
        for (part, name), (path, array) in zip(slots, found):
            stored_name = path.rpartition("/")[2].partition(":")[0]
            if stored_name != name and stored_name in _names(part):
                raise ModelError(
                    f"the weights of the layer {part.name!r} are out of order; save it as .keras"
                )
            arrays[part, name] = array
    return _marked(root, arrays)


def weights_in_archive(root: Layer, paths: Iterable[str], read: Callable[[str], Array]) -> Weights:
    """A weight has a path such as layers/dense_1/vars/0, where dense_1 is the second layer of that class."""
    tree: Tree = {}
    for path in paths:
        folder = tree
        for part in re.split(r"[/\\]", path):  # some releases write backslashes on Windows
            folder = folder.setdefault(
                part.lstrip("_").replace("layer_checkpoint_dependencies", "layers"), {}
            )
        folder[_PATH] = path
    arrays: dict[Slot, Array] = {}
    for layer, folder in _folders(root, tree, set()):
        names = _names(layer)
        inner = dict.fromkeys(["", *(_inner_layer(layer, name) for name in names)])
        lists = [(folder.get(key, {}) if key else folder).get("vars", {}) for key in inner]
        found = [each[key][_PATH] for each in lists for key in sorted(each.keys() - {_PATH}, key=int)]
        _require_count(layer, len(names), len(found))
        arrays |= {(layer, name): read(path) for name, path in zip(names, found)}
    return _marked(root, arrays)


def _inner_layer(layer: Layer, name: str) -> str:
    """The attribute that holds the weight, if the layer itself does not."""
    projection = name.rpartition("/")[0].removeprefix("attention_")
    return f"{projection}_dense" if projection else "cell" if layer.kind in _CELLS else ""


def _folders(layer: Layer, folder: Tree, seen: set[Layer]) -> Iterator[tuple[Layer, Tree]]:
    """A shared layer is stored where it is first met. The numbers within a class rise, but may have gaps."""
    seen.add(layer)
    yield layer, folder
    by_class = defaultdict(list)
    for key in sorted(folder.get("layers", {}), key=lambda key: (len(key), key), reverse=True):
        by_class[re.sub(r"_\d+$|_", "", key)].append(folder["layers"][key])
    for key, part in layer.parts.items():
        if part not in seen:
            left = by_class[part.kind.lower()] if layer.kind in MODELS else [folder.get(key, {})]
            yield from _folders(part, left.pop() if left else {}, seen)
