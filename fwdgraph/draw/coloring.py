"""Colouring nodes by a figure: their time, the size of their gradient, or one of the user's own."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fwdgraph.draw import markup, style
from fwdgraph.draw.scene import Scene
from fwdgraph.errors import DTypeError, GraphError
from fwdgraph.inspect.numbers import number
from fwdgraph.ir.node import Node


@dataclass(frozen=True)
class Figures:
    """A number for some of the nodes."""

    title: str
    by_node: dict[Node, float]
    combine: Callable[[list[float]], float] = max
    spell: Callable[[float], str] = number

    def of(self, nodes: Iterable[Node]) -> float | None:
        found = [self.by_node[node] for node in nodes if node in self.by_node]
        return self.combine(found) if found else None


class Scale:
    """From a figure to a colour. It is logarithmic where the figures span more than a factor of 20."""

    def __init__(self, figures: Iterable[float]) -> None:
        finite = [figure for figure in figures if math.isfinite(figure)] or [0.0]
        self.low, self.high = min(finite), max(finite)
        smallest = min((figure for figure in finite if figure > 0), default=math.inf)
        self.logarithmic = self.low >= 0 and self.high > 20 * smallest
        if self.logarithmic:
            self.low = smallest

    def color(self, figure: float) -> str:
        if not math.isfinite(figure):
            return style.HEAT[0 if figure < 0 else -1]
        points = [max(figure, self.low), self.low, self.high]
        at, low, high = (math.log(point) if self.logarithmic else point / 2 for point in points)
        return style.shade(style.HEAT, (at - low) / (high - low) if high > low else 0.5)

    def legend(self, figures: Figures) -> str:
        ramp = markup.mosaic([[style.shade(style.HEAT, step / 23) for step in range(24)]], 4, 10)
        title = f"{figures.title}{' (log scale)' * self.logarithmic}"
        low, high = (markup.text(figures.spell(end), style.SMALL) for end in (self.low, self.high))
        return markup.beside([markup.text(title, style.SMALL, style.MUTED), low, ramp, high])


def figures_of(scene: Scene, color: Any) -> Figures:
    """Read the option `color`."""
    if isinstance(color, str):
        return _named(scene, color)
    if hasattr(color, "seconds"):
        return Figures("time", _by_node(scene, color.seconds), sum, _duration)
    if isinstance(color, Mapping):
        return Figures("", _by_node(scene, color))
    if callable(color):
        return Figures("", _by_node(scene, {node: color(node) for node in scene.graph.nodes}))
    raise DTypeError(f"color= is 'time', 'gradient', a profile, a dict or a function, got {color!r}")


def _named(scene: Scene, color: str) -> Figures:
    if color == "time":
        if scene.run is None:
            raise GraphError("color='time' needs a run; for a graph, give color=graph.profile(X)")
        return figures_of(scene, scene.graph.profile(*(scene.run[node] for node in scene.graph.inputs)))
    if color == "gradient":
        if scene.gradients is None:
            raise GraphError("color='gradient' needs gradients; draw the result of run.backward()")
        found = {node: scene.gradient(node) for node in scene.graph.nodes}
        sizes = {node: np.abs(each).max(initial=0) for node, each in found.items() if each is not None}
        return Figures("largest |gradient|", _by_node(scene, sizes), lambda each: float(np.max(each)))
    raise GraphError(f"color= knows the names 'time' and 'gradient', got {color!r}")


def _by_node(scene: Scene, figures: Mapping[Any, Any]) -> dict[Node, float]:
    result = {}
    for key, figure in figures.items():
        node = scene.graph[key]
        if figure is not None:
            if np.size(figure) != 1 or np.asarray(figure).dtype.kind not in "biuf":
                raise DTypeError(f"color= needs one number for {scene.name(node)!r}, got {figure!r}")
            result[node] = float(np.asarray(figure).item())
    return result


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.1f} {unit}"
