"""Pictures of graphs and of passes through them. docs/drawing.md lists the options."""

import inspect
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import graphviz

from fwdgraph.draw.layout import FORMATS, encode
from fwdgraph.draw.neurons import draw_neurons
from fwdgraph.draw.operations import draw_operations
from fwdgraph.draw.scene import Subject, scene_of
from fwdgraph.eager.backward import Gradients
from fwdgraph.errors import GraphError
from fwdgraph.files import replacing

__all__ = ["mimebundle", "render", "to_dot"]

_VIEWS: dict[str, Callable[..., graphviz.Digraph]] = {"ops": draw_operations, "neurons": draw_neurons}
_FILE_LIMIT, _NOTEBOOK_LIMIT = 1500, 200  # boxes


def to_dot(
    subject: Subject,
    *,
    view: str = "ops",
    gradients: Gradients | None = None,
    images: Mapping[Any, Any] | None = None,
    **options: Any,
) -> graphviz.Digraph:
    """The picture of a graph, a run, its gradients or a node, before it is laid out."""
    if not isinstance(view, str) or view not in _VIEWS:
        raise GraphError(f"view= is one of {list(_VIEWS)}, got {view!r}")
    known = ["view", "gradients", "images", *list(inspect.signature(_VIEWS[view]).parameters)[1:]]
    for option in options:
        if option not in known:
            raise GraphError(f"the {view} view has no option {option!r}; its options are {known}")
    return _VIEWS[view](scene_of(subject, gradients, images), **options)


def render(subject: Subject, path: str | PathLike[str], **options: Any) -> Path:
    """Write the picture as SVG, PNG, PDF or DOT, as the suffix of `path` says."""
    file = Path(path)
    format = file.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise GraphError(f"cannot tell the format of {file.name!r}; end the name in .{', .'.join(FORMATS)}")
    if format != "dot" and options.get("view", "ops") == "ops":
        options.setdefault("limit", _FILE_LIMIT)
    content = encode(to_dot(subject, **options), format)
    with replacing(file) as new:
        new.write(content)
    return file


def mimebundle(subject: Subject) -> dict[str, str]:
    """What Jupyter shows."""
    svg = encode(to_dot(subject, limit=_NOTEBOOK_LIMIT), "svg").decode()
    return {"image/svg+xml": svg, "text/plain": repr(subject)}
