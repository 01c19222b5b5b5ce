"""The layer that a node belongs to, as far as its exporter tells."""

import re

import onnx

_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"  # such as ['', 'layers.0', 'layers.0.linear1', 'linear']


def scope_of(node: onnx.NodeProto) -> list[str]:
    for entry in node.metadata_props:
        if entry.key == _TORCH_SCOPES:
            modules = re.findall(r"'([^']*)'", entry.value)[:-1]  # the last is the call itself
            return _shortened([module for module in modules if module])
    path = node.name or "".join(node.output[:1])  # such as /layers.0/linear1/Gemm
    return [part for part in path.split("/")[:-1] if part]


def _shortened(modules: list[str]) -> list[str]:
    return [module.removeprefix(f"{parent}.") or module for parent, module in zip(["", *modules], modules)]
