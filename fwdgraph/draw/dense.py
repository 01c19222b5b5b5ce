"""Finding the layers of a dense network in a graph, however its ops were written."""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from fwdgraph.draw.scene import Scene
from fwdgraph.errors import GraphError
from fwdgraph.inspect.queries import users_of
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import downstream
from fwdgraph.ir.shapes import show
from fwdgraph.ops import core, elementwise

_IN_LOSSES = {"subtract", "multiply", "power", "negative", "abs", "log"}


@dataclass(frozen=True)
class Layer:
    """`after[-1]` is the activation, and `total` the weighted sum with its bias."""

    source: Node
    weight: Node
    weights: Array  # a row for each neuron of the layer before
    weight_gradients: Array | None
    biases: Array | None
    total: Node
    after: tuple[Node, ...]

    @property
    def activation(self) -> Node:
        return self.after[-1] if self.after else self.total


def dense_layers(scene: Scene) -> list[Layer]:
    """The layers in order. What comes before the first, such as scaling, or after the last is left out."""
    graph = scene.graph
    fed = downstream(graph.nodes, graph.inputs)
    products = [node for node in graph.nodes if node.is_a(core.matmul) and node in fed]
    if not products:
        raise _not_dense("the graph multiplies no input by a matrix")
    users = graph.derived(users_of)

    layers: list[Layer] = []
    for product, following in zip(products, [*products[1:], None]):
        source, weight = _operands(scene, product, fed)
        if layers and source is not layers[-1].activation:
            raise _not_dense(
                f"{scene.name(product)!r} does not simply follow {scene.name(layers[-1].total)!r}"
            )
        matrix, gradient = _as_matrix(_fixed_value(scene, weight), product, weight), scene.gradient(weight)
        gradient = None if gradient is None else _as_matrix(gradient, product, weight)
        if not matrix.size:
            raise _not_dense(f"{scene.name(weight)!r} is empty")
        steps = _steps(product, following, users, fed, set(graph.outputs))
        total, bias = product, None
        if steps and steps[0].is_a(elementwise.add, core.add_bias) and not fed.issuperset(steps[0].inputs):
            total = steps.pop(0)
            bias = next(operand for operand in total.inputs if operand not in fed)
        if bias is not None and _fixed_value(scene, bias).size not in (1, matrix.shape[1]):
            raise _not_dense(f"{scene.name(bias)!r} is not one bias for each neuron")
        biases = None if bias is None else np.broadcast_to(_fixed_value(scene, bias).ravel(), matrix.shape[1])
        layers.append(Layer(source, weight, matrix, gradient, biases, total, tuple(steps)))
    return layers


def _operands(scene: Scene, product: Node, fed: set[Node]) -> tuple[Node, Node]:
    """The data and the weights of `x @ W`, or of `W @ x` where x is one vector."""
    left, right = product.inputs
    if right not in fed and right.ndim <= 2:
        return left, right
    if left not in fed and left.ndim <= 2 and right.shape[1:] in ((), (1,)):
        return right, left
    shapes = f"{show(left.shape)} and {show(right.shape)}"
    raise _not_dense(f"{scene.name(product)!r}, of {shapes}, is not rows times a matrix of weights")


def _as_matrix(array: Array, product: Node, weight: Node) -> Array:
    return array.reshape(-1, 1) if array.ndim == 1 else array if weight is product.inputs[1] else array.T


def _steps(
    product: Node, following: Node | None, users: dict[Node, list[Node]], fed: set[Node], outputs: set[Node]
) -> list[Node]:
    """The nodes after `product` that keep its shape and take in no other data."""
    steps: list[Node] = []
    node = product
    while following not in users[node]:
        alike = [user for user in users[node] if (user.shape, user.dtype.kind) == (node.shape, "f")]
        own = {node} if following is None else {node, product, *steps}  # as in x * sigmoid(x)
        onward = [user for user in alike if own.issuperset(fed.intersection(user.inputs))]
        if not onward:
            break
        node = onward[0]
        steps.append(node)
    if following is not None:
        return steps
    ends = [place for place, step in enumerate([product, *steps]) if step in outputs]
    # Arithmetic that leads to no output of this shape is the start of a loss.
    return steps[: ends[0]] if ends else list(takewhile(lambda step: step.op not in _IN_LOSSES, steps))


def _fixed_value(scene: Scene, node: Node) -> Array:
    return scene.graph.with_outputs(node).forward().output if scene.run is None else scene.run[node]


def _not_dense(reason: str) -> GraphError:
    return GraphError(f"view='neurons' draws one chain of dense layers, but {reason}; use view='ops'")
