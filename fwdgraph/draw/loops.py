"""Loops and branches, opened for drawing: the nodes inside stand in a frame, with arrows in and out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fwdgraph.draw.scene import Scene
from fwdgraph.ir.identity import Identity
from fwdgraph.ir.node import Node, counterpart
from fwdgraph.ir.order import ordered
from fwdgraph.ir.subgraph import ARGUMENT, Subgraph, control_of, subgraphs_of
from fwdgraph.ops.control_primitives import COND, WHILE

Scope = tuple[str, ...]


def with_loops_opened(scene: Scene) -> tuple[Scene, list[tuple[Node, Node]]]:
    """The scene with the nodes inside in its graph, and each next carry with the carry that it becomes."""
    if not scene.graph.names.holders:
        return scene, []
    opener = _Opener()
    opener.add(scene.graph.nodes, {}, (), 0)
    graph = scene.graph.showing(opener.shown)
    return replace(
        scene, graph=graph, images={graph[x]: y for x, y in scene.images.items()}
    ), opener.handed_on


class _Opener:
    def __init__(self) -> None:
        self.shown: dict[Identity, Node] = {}
        self.handed_on: list[tuple[Node, Node]] = []
        self._results: dict[Node, list[dict[Node, Node]]] = {}
        self._frames: Counter[tuple[Scope, str]] = Counter()

    def add(
        self, nodes: Sequence[Node], fed: Mapping[Node, Node], frame: Scope, depth: int
    ) -> dict[Node, Node]:
        """What each node is drawn as. The first `depth` of its scopes give way to `frame`."""
        drawn: dict[Node, Node] = {}
        for node in nodes:
            scope, control = (*frame, *node.scope[depth:]), control_of(node)
            if node.is_a(ARGUMENT):
                drawn[node] = fed[node]
                continue
            if control is not None:
                inputs = self._sources(node, control, drawn, scope)
            else:
                inputs = (fed[node],) if node in fed else tuple(drawn[each] for each in node.inputs)
            drawn[node] = self.shown.setdefault(node.identity, counterpart(node, inputs=inputs, scope=scope))
        return drawn

    def _sources(
        self, node: Node, control: Node, drawn: Mapping[Node, Node], scope: Scope
    ) -> tuple[Node, ...]:
        operands = [drawn[each] for each in node.inputs]
        if control not in self._results:
            self._results[control] = [
                self._opened(control, subgraph, operands, (*scope, self._numbered(scope, title)))
                for subgraph, title in zip(subgraphs_of(control), _titles(control))
            ]
        assert node.body is not None
        pick, found = node.body.attrs, []
        for subgraph, inside in zip(subgraphs_of(control), self._results[control]):
            # A gradient may read a value from within a composite, which is not drawn.
            found.append(inside.get(pick["of"] if "of" in pick else subgraph.results[pick["index"]]))
        sources = [each for each in found if each is not None] or operands
        return (operands[0], *sources) if control.operation is COND else tuple(sources)

    def _opened(
        self, control: Node, subgraph: Subgraph, operands: list[Node], frame: Scope
    ) -> dict[Node, Node]:
        fed = dict(zip(subgraph.arguments, operands[-len(subgraph.arguments) :]))
        inside = self.add(ordered([*subgraph.arguments, *subgraph.results]), fed, frame, len(control.scope))
        carries = subgraph.arguments[: control.attrs.get("carries", 0)]
        self.handed_on += [(inside[after], inside[carry]) for carry, after in zip(carries, subgraph.results)]
        return inside

    def _numbered(self, scope: Scope, title: str) -> str:
        self._frames[scope, title] += 1
        return title if self._frames[scope, title] == 1 else f"{title} ({self._frames[scope, title]})"


def _titles(control: Node) -> list[str]:
    if control.operation is COND:
        return ["if true", "if false"]
    if control.operation is WHILE:
        return ["while"]
    return [f"scan: {control.attrs['length']} steps{', backward' * control.attrs['reverse']}"]
