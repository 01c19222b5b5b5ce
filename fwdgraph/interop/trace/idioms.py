"""Finding the ops that NumPy code spells out, such as the sigmoid in `1 / (1 + np.exp(-x))`.

The op draws as one node, and its gradient stays finite where that of the spelling would not.
Each rule looks at one node, and gives a node of the same value or None.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS, Kind
from fwdgraph.ir.order import ordered, with_bodies
from fwdgraph.ops.activations import log_softmax, relu, silu, softplus
from fwdgraph.ops.core import add_bias, sigmoid, softmax
from fwdgraph.ops.cse import expression_key
from fwdgraph.ops.leaves import CONSTANT, PARAMETER
from fwdgraph.ops.reductions import reduced_shape


def _is(node: Node | None, op: str) -> bool:
    return node is not None and node.operation is OPS[op]


def _number(node: Node) -> Any:
    return node.attrs["value"].item() if node.operation is CONSTANT and not node.shape else None


def _inside(node: Node | None, op: str) -> Node | None:
    """x, if `node` is op(x)."""
    return node.inputs[0] if node is not None and _is(node, op) else None


def _beside(node: Node | None, op: str, number: float) -> Node | None:
    """x, if `node` is op(x, number) or op(number, x)."""
    if node is None or not _is(node, op):
        return None
    a, b = node.inputs
    return a if _number(b) == number else b if _number(a) == number else None


def _either(*found: Node | None) -> Node | None:
    return next((node for node in found if node is not None), None)


def _applied(op: Callable[[Node], Node], x: Node | None) -> Node | None:
    return None if x is None else op(x)


def _negated(x: Node) -> Node | None:
    inner = _either(_inside(x, "negative"), _beside(x, "multiply", -1))
    return -x if inner is None else inner


def _half(node: Node | None) -> Node | None:
    """x, if `node` is x / 2."""
    if node is not None and _is(node, "divide") and _number(node.inputs[1]) == 2:
        return node.inputs[0]
    return _beside(node, "multiply", 0.5)


def _logistic(top: Node | None, bottom: Node) -> Node | None:
    """`top / bottom`, if `bottom` is 1 + exp(u). A `top` of None stands for 1."""
    power = _beside(bottom, "add", 1)
    u = _inside(power, "exp")
    if u is None or u.dtype.kind != "f":
        return None
    if top is power:
        return sigmoid(u)
    x = _negated(u)
    if top is None or _number(top) == 1:
        return sigmoid(x)
    return silu(x) if top is x else top * sigmoid(x)


def _sigmoid(node: Node) -> Node | None:
    if _is(node, "divide") and (found := _logistic(*node.inputs)) is not None:
        return found
    if _is(node, "power") and _number(node.inputs[1]) == -1:
        return _logistic(None, node.inputs[0])
    if _is(node, "where") and node.inputs[1] is node.inputs[2]:  # one spelling for each sign of x
        return node.inputs[1]
    half_plus_half_tanh = _half(_beside(node, "add", 0.5))
    tanh = _either(_beside(_half(node), "add", 1), half_plus_half_tanh)
    return _applied(sigmoid, _half(_inside(tanh, "tanh")))


def _reduced(node: Node | None, op: str) -> tuple[Node, int] | None:
    """x and an axis, if `node` is op(x) along that axis, in a shape that lines up with x."""
    if node is None:
        return None
    reduction = node
    if _is(node, "reshape") or (_is(node, "index") and set(node.attrs["key"].split(", ")) <= _ADDS_AXES):
        reduction = node.inputs[0]
    if not _is(reduction, op) or reduction.body is not None or len(reduction.attrs["axis"]) != 1:
        return None
    (x,), axes = reduction.inputs, reduction.attrs["axis"]
    lines_up = (1,) * (x.ndim - node.ndim) + node.shape == reduced_shape(x.shape, axes)
    return (x, axes[0]) if lines_up else None


_ADDS_AXES = {":", "...", "None"}


def _unshifted(x: Node, axis: int) -> Node:
    """`x` without the usual `- max(x)`, which softmax does itself."""
    if not _is(x, "subtract"):
        return x
    scores, shift = x.inputs
    overall = _inside(shift, "max") is scores and not shift.shape
    return scores if overall or _reduced(shift, "max") == (scores, axis) else x


def _softmax(node: Node) -> Node | None:
    if _is(node, "divide") and (summed := _reduced(node.inputs[1], "sum")):
        powers, axis = summed
        if powers is node.inputs[0] and _is(powers, "exp"):
            return softmax(_unshifted(powers.inputs[0], axis), axis)
    if _is(node, "subtract") and (summed := _reduced(_inside(node.inputs[1], "log"), "sum")):
        powers, axis = summed
        if _inside(powers, "exp") is node.inputs[0]:
            return log_softmax(_unshifted(node.inputs[0], axis), axis)
    if _is(node, "log") and _is(inner := node.inputs[0], "softmax"):
        return log_softmax(inner.inputs[0], **inner.attrs)
    return None


def _transposed_softmax(node: Node) -> Node | None:
    """softmax(x.T, axis=0).T, as textbooks have it."""
    inner = _inside(node, "transpose")
    turned = _inside(inner, "softmax")
    x = _inside(turned, "transpose")
    if inner is None or turned is None or x is None:
        return None
    there, back = turned.attrs["axes"], node.attrs["axes"]
    returns = [there[axis] for axis in back] == list(range(x.ndim))
    return softmax(x, there[inner.attrs["axis"]] - x.ndim) if returns else None


def _softplus(node: Node) -> Node | None:
    power = _either(_inside(node, "log1p"), _beside(_inside(node, "log"), "add", 1))
    return _applied(softplus, _inside(power, "exp"))


def _relu(node: Node) -> Node | None:
    return _applied(relu, _beside(node, "maximum", 0))


def _bias(node: Node) -> Node | None:
    for x, bias in (node.inputs, node.inputs[::-1]) if _is(node, "add") else ():
        is_row = bias.operation in (PARAMETER, CONSTANT) and bias.shape[:-1] in ((), (1,))
        if _is(x, "matmul") and is_row and x.shape == node.shape:
            return add_bias(x, bias)
    return None


def _copy(node: Node) -> Node | None:
    return _inside(node, "identity")


_RULES = (_sigmoid, _softmax, _transposed_softmax, _softplus, _relu, _bias, _copy)


def _recognised(node: Node) -> Node:
    for rule in _RULES:
        found = rule(node)
        if found is None or (found.shape, found.dtype) != (node.shape, node.dtype):
            continue
        if found.serial > node.serial:
            return replace(found, given_name=node.given_name, scope=node.scope, origin=node.origin)
        return node if node.given_name else found
    return node


def _spelling(node: Node) -> Any:
    """What two nodes share if they repeat one expression, as `np.exp(x) / np.exp(x).sum()` does."""
    repeatable = node.kind in (Kind.ELEMENTWISE, Kind.REDUCE) or _is(node, "sigmoid")
    if not repeatable or node.given_name:
        return node
    return node.scope, expression_key(node)


def recognise(outputs: Sequence[Node]) -> list[Node]:
    """Nodes for the same values as `outputs`, in which each idiom has become its op."""
    visible = set(ordered(outputs))
    new: dict[Node, Node] = {}
    seen: dict[Any, Node] = {}
    for old in with_bodies(outputs):
        node = old
        if old.inputs:
            body = None if old.body is None else new[old.body]
            node = replace(old, inputs=tuple(new[x] for x in old.inputs), body=body)
        if old in visible:
            node = _recognised(node)
            node = seen.setdefault(_spelling(node), node)
        new[old] = node
    return [new[output] for output in outputs]
