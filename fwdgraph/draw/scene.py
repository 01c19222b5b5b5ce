"""What a picture is of: a graph, and perhaps the values and gradients of a pass through it."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, takewhile
from typing import Any

import numpy as np

from fwdgraph.eager.backward import Gradients
from fwdgraph.eager.run import Run
from fwdgraph.errors import DTypeError, GraphError, ShapeError
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, show
from fwdgraph.ops.leaves import CONSTANT

type Subject = Node | Graph | Run | Gradients


@dataclass(frozen=True)
class Scene:
    graph: Graph
    run: Run | None = None
    gradients: Gradients | None = None
    images: dict[Node, tuple[int, ...]] = field(default_factory=dict)

    def name(self, node: Node) -> str:
        return self.graph.name_of(node)

    def value(self, node: Node) -> Array | None:
        """Of a node in a branch, only the values of the steps in which it ran."""
        value = None if self.run is None else self.run[node]
        if isinstance(value, np.ma.MaskedArray):
            node_shape = value.shape[value.ndim - node.ndim :]
            return value.compressed().reshape(-1, *node_shape) if value.count() else None
        return value

    def gradient(self, node: Node) -> Array | None:
        if self.gradients is None or node not in self.gradients or node.is_a(CONSTANT):
            return None
        return self.gradients[node]

    def shape(self, node: Node) -> Shape:
        value = self.value(node)
        return node.shape if value is None else value.shape


def scene_of(subject: Subject, gradients: Gradients | None, images: Mapping[Any, Any] | None) -> Scene:
    if isinstance(subject, Gradients):
        scene = Scene(subject.run.graph, subject.run, subject)
    elif isinstance(subject, Run):
        scene = Scene(subject.graph, subject)
    elif isinstance(subject, Graph | Node):
        scene = Scene(subject if isinstance(subject, Graph) else Graph(subject))
    else:
        raise DTypeError(f"can draw a node, a graph, a run or its gradients, got {type(subject).__name__}")
    if gradients is not None:
        if not isinstance(gradients, Gradients) or gradients.run is not scene.run:
            raise GraphError("gradients= takes the result of backward() on the run that is drawn")
        scene = replace(scene, gradients=gradients)
    if images is not None:
        if not isinstance(images, Mapping):
            raise DTypeError(f"images= maps nodes to shapes, as in {{'x': (28, 28)}}, got {images!r}")
        shapes = {scene.graph[key]: _image_shape(scene, scene.graph[key], images[key]) for key in images}
        scene = replace(scene, images=shapes)
    return scene


def whole_number(value: Any, option: str, smallest: int) -> int:
    if not hasattr(value, "__index__") or value < smallest:
        raise GraphError(f"{option}= is a whole number, {smallest} or more, got {value!r}")
    return operator.index(value)


def _image_shape(scene: Scene, node: Node, given: Any) -> tuple[int, ...]:
    listed = given if isinstance(given, tuple | list) else ()
    sizes = tuple(whole_number(size, "a size in images", 1) for size in listed)
    if not (len(sizes) == 2 or (len(sizes) == 3 and {1, 3} & {sizes[0], sizes[2]})):
        raise ShapeError(f"an image is (height, width), with 1 or 3 channels first or last, got {given!r}")
    shape = scene.shape(node)
    fixed = takewhile(lambda size: isinstance(size, int), reversed(shape))
    counts = accumulate(fixed, operator.mul)  # an image fills the last axis, or the last few
    if node.dtype.kind == "U" or math.prod(sizes) not in counts:
        raise ShapeError(
            f"{scene.name(node)!r} of shape {show(shape)} holds no images of shape {show(sizes)}"
        )
    return sizes
