"""Every layer that cannot be imported, in one error."""

import fwdgraph.interop.keras.layers  # noqa: F401 (it fills the table)
from fwdgraph.errors import ModelError
from fwdgraph.interop.keras.description import MODELS, Layer
from fwdgraph.interop.keras.rules import RULES

_WAY_FORWARD = "or export the model with model.export('model.onnx', format='onnx') and load that"


def require_supported(root: Layer) -> None:
    if root.kind not in MODELS or root.is_custom:
        raise ModelError(
            f"{root.kind.removeprefix('ops.')} is a subclass of Model, whose code is not imported. "
            f"Build it as keras.Model(inputs, outputs), {_WAY_FORWARD}"
        )
    known = {*RULES, *MODELS, "InputLayer"}
    refused = [
        f"{layer.name!r} ({'a custom ' * layer.is_custom}{layer.kind})"
        for layer in root.walk()
        if layer.is_custom or layer.kind not in known
    ]
    if refused:
        raise ModelError(
            f"these layers are not supported: {', '.join(refused)}. Loading runs no code, such as that of a "
            f"Lambda or a custom layer. Replace them with the layers in docs/importing.md, {_WAY_FORWARD}"
        )
