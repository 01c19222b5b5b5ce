"""Reverse-mode differentiation, from nodes to nodes: a gradient is a graph like any other."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, overload

from fwdgraph.autodiff.control import control_shares
from fwdgraph.errors import GradientError
from fwdgraph.ir.identity import Identity
from fwdgraph.ir.node import Node, as_node_tuple
from fwdgraph.ir.op import Kind
from fwdgraph.ir.order import downstream, ordered
from fwdgraph.ir.shapes import broadcast, show
from fwdgraph.ops.control_primitives import EVERY, RESULT
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.elementwise import gradient, to_dtype
from fwdgraph.ops.movement import broadcast_to, full_like, to_shape
from fwdgraph.ops.reductions import sum
from fwdgraph.ops.traced import traceable


def _follows_body(node: Node) -> bool:
    return node.body is not None and (node.kind is not Kind.COMPOSITE or node.operation.gradient is None)


def gradient_parents(node: Node) -> tuple[Node, ...]:
    """The nodes that this one hands its gradient to."""
    return node.sources if _follows_body(node) else node.inputs


def backpropagate(
    seeds: Mapping[Node, Node], targets: Sequence[Node], stop: Container[Node] = ()
) -> list[Node]:
    """The gradient at each target, given the gradient at some outputs. Nothing flows past `stop`."""
    gradients = _reached(seeds, targets, stop)
    return [gradients[target] if target in gradients else _zero_at(target) for target in targets]


def _zero_at(target: Node) -> Node:
    return gradient(full_like(target, 0), target)


def _reached(
    seeds: Mapping[Node, Node], targets: Sequence[Node], stop: Container[Node] = ()
) -> dict[Node, Node]:
    order = ordered(seeds, lambda node: () if node in stop else gradient_parents(node))
    wanted = {target.identity: target for target in targets}
    versions = [node for node in order if node.identity in wanted]  # a counterpart stands for its target
    relevant = downstream(order, versions, gradient_parents)
    gradients = dict(seeds)
    picks: dict[Node, list[tuple[Node, Node]]] = {}  # the results of each loop or branch that have gradients
    for node in reversed(order):
        parents = gradient_parents(node)
        if (node not in gradients and node not in picks) or node in stop or relevant.isdisjoint(parents):
            continue
        if node.operation in (RESULT, EVERY):
            picks.setdefault(parents[0], []).append((node, gradients[node]))
            continue
        if node in picks:
            asked = [parent in relevant and parent.dtype.kind == "f" for parent in parents]
            shares: Sequence[Any] = control_shares(node, picks[node], asked, _reached)
        else:
            shares = shares_of(node, gradients[node])
        for parent, share in zip(parents, shares):
            if share is not None and parent in relevant and parent.dtype.kind == "f":
                share = _summed_to(share, parent, node)
                gradients[parent] = gradients[parent] + share if parent in gradients else share

    found: dict[Identity, Node] = {}
    for node in filter(gradients.__contains__, versions):
        share = gradients[node]
        found[node.identity] = found[node.identity] + share if node.identity in found else share
    return {target: found[target.identity] for target in targets if target.identity in found}


def shares_of(node: Node, upstream: Node) -> Sequence[Any]:
    """The chain rule at one node: what each of its parents gets."""
    rule = node.operation.gradient
    if _follows_body(node) or rule is None:
        return [upstream]
    result = rule(upstream, node, *node.inputs, **node.attrs)
    shares = result if isinstance(result, tuple | list) else [result]
    if len(shares) != len(node.inputs):
        raise GradientError(
            f"the gradient of {node.op} gave {len(shares)} values for {len(node.inputs)} inputs"
        )
    return shares


def _summed_to(share: Any, parent: Node, node: Node) -> Node:
    """Undo broadcasting: a value that was used many times gets the sum of the gradients."""
    total, _ = as_nodes([share, parent])
    try:
        shape = broadcast(total.shape, parent.shape)
    except ValueError:
        shapes = f"{show(total.shape)} for an input of shape {show(parent.shape)}"
        raise GradientError(f"the gradient of {node.op} has shape {shapes}") from None
    if total.shape != shape:
        total = broadcast_to(total, shape)
    padded = (1,) * (len(shape) - parent.ndim) + parent.shape
    if axes := [axis for axis in range(len(shape)) if shape[axis] != padded[axis]]:
        total = sum(total, axes, keepdims=len(shape) - len(axes) != parent.ndim)
    return to_dtype(to_shape(total, parent.shape), parent.dtype)


def _refuse_namesakes(output: Node, unreached: list[Node]) -> None:
    """Zeros would be wrong for a target from before the graph was loaded or built again."""
    identities = {node.given_name: node.identity for node in unreached if node.given_name}
    for node in ordered([output]) if identities else ():
        if identities.get(node.given_name or "", node.identity) is not node.identity:
            raise GradientError(f"the output depends on another node named {node.name!r}; use graph[name]")


def require_float(node: Node) -> Node:
    if node.dtype.kind != "f":
        raise GradientError(f"node {node.name!r} is {node.dtype}, and only float nodes have gradients")
    return node


def require_scalar(output: Node, shape: Sequence[Any]) -> None:
    if any(size != 1 for size in shape):
        raise GradientError(
            f"output {output.name!r} has shape {show(shape)} and is not a scalar; "
            "give an upstream gradient of that shape, or reduce it with fg.sum or fg.mean"
        )


@overload
def grad(output: Node, targets: Node, upstream: Any = None) -> Node: ...  # type: ignore[overload-overlap]
@overload
def grad(output: Node, targets: Iterable[Node], upstream: Any = None) -> tuple[Node, ...]: ...
@traceable
def grad(output: Node, targets: Node | Iterable[Node], upstream: Any = None) -> Node | tuple[Node, ...]:
    """The gradient of a scalar `output` at each target. Another output needs `upstream`, of its shape."""
    nodes = as_node_tuple(targets, "the targets of grad")
    for node in (*as_node_tuple([output], "the output of grad"), *nodes):
        require_float(node)
    if upstream is None:
        require_scalar(output, output.shape)
        seed = full_like(output, 1)
    else:
        seed = to_dtype(as_nodes([upstream, output])[0], output.dtype)
        if seed.shape != output.shape:
            raise GradientError(f"upstream has shape {show(seed.shape)}, but the output {show(output.shape)}")
    found = _reached({output: gradient(seed, output)}, nodes)
    _refuse_namesakes(output, [node for node in nodes if node not in found])
    gradients = [found[node] if node in found else gradient(_zero_at(node), output) for node in nodes]
    return gradients[0] if isinstance(targets, Node) else tuple(gradients)
