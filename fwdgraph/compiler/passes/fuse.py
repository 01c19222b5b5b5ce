"""Which nodes share a kernel, so that the values between them stay in registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from fwdgraph.compiler.passes.tile import Tiling
from fwdgraph.compiler.passes.views import VIEW_OPS, Views
from fwdgraph.compiler.plan import cost
from fwdgraph.ir.node import Kind, Node
from fwdgraph.ir.sizes import Shape

_LARGEST_GROUP = 64
_LARGEST_EPILOGUE = 8  # a matmul repeats its epilogue for each of its accumulators


@dataclass(eq=False)
class Group:
    phase: int
    serial: int
    shape: Shape
    nodes: list[Node] = field(default_factory=list)
    reduced_axes: tuple[int, ...] = ()

    @property
    def turn(self) -> tuple[int, int]:
        return self.phase, self.serial


def is_fusible(node: Node) -> bool:
    return node.kind in (Kind.ELEMENTWISE, Kind.REDUCE) or node.op == "size"


def _loop_shape(node: Node) -> Shape:
    return node.inputs[0].shape if node.kind is Kind.REDUCE else node.shape


def fuse(nodes: Sequence[Node], results: Collection[Node], views: Views, tiling: Tiling) -> list[Group]:
    """Groups in the order in which they run. Views and given values belong to none."""
    fusion = _Fusion(nodes, results, views, tiling)
    for node in nodes:
        if node.op not in VIEW_OPS and (node.kind is not Kind.LEAF or node.operation.compute):
            fusion.place(node)
    return sorted(fusion.groups, key=lambda group: group.turn)


class _Fusion:
    def __init__(
        self, nodes: Sequence[Node], results: Collection[Node], views: Views, tiling: Tiling
    ) -> None:
        self.results, self.views, self.tiling = set(results), views, tiling
        self.users: dict[Node, set[Node]] = defaultdict(set)
        for node in nodes:
            for operand in node.inputs:
                self.users[operand].add(node)
        self.groups: list[Group] = []
        self.group_of: dict[Node, Group] = {}
        self.latest_loop: dict[tuple[int, Shape], Group] = {}
        self.waiting: dict[Node, list[Node]] = {}  # expressions that will join their only user

    def place(self, node: Node) -> None:
        expression = [each for operand in node.inputs for each in self.waiting.pop(operand, ())] + [node]
        phase, shape = self.tiling.phase[node], _loop_shape(node)
        joins = self._joins(node)
        group = self._matmul_to_join(expression) if node.kind is Kind.ELEMENTWISE else None
        if group is None and joins and self._can_wait(node, expression):
            self.waiting[node] = expression
            return
        if group is None and joins:
            group = self._loop_to_join(expression, self.latest_loop.get((phase, shape)))
        if group is None:
            group = Group(phase, len(self.groups), shape)
            self.groups.append(group)
            if joins:
                self.latest_loop[phase, shape] = group
        if node.kind is Kind.REDUCE:
            group.reduced_axes = node.attrs["axis"]
        group.nodes += expression
        self.group_of.update(dict.fromkeys(expression, group))

    def _joins(self, node: Node) -> bool:
        """A copy that transposes is fastest in a kernel of its own."""
        return is_fusible(node) and not (node.op == "copy" and self.views[node.inputs[0]].is_transposed)

    def _can_wait(self, node: Node, expression: list[Node]) -> bool:
        if node.kind is not Kind.ELEMENTWISE or node in self.results or len(self.users[node]) != 1:
            return False
        (user,) = self.users[node]
        return is_fusible(user) and _loop_shape(user) == node.shape and len(expression) < _LARGEST_GROUP

    def _matmul_to_join(self, expression: list[Node]) -> Group | None:
        last = expression[-1]
        if any(cost(node.op) > 1 or node.op == "require" for node in expression):
            return None
        if any(
            self.views[x].strides[-1:] not in ((), (0,), (1,)) for node in expression for x in node.inputs
        ):
            return None
        for group in (self.group_of.get(operand) for operand in last.inputs):
            if group is None or group.nodes[0].kind is not Kind.MATMUL:
                continue
            fits = (group.phase, group.shape) == (self.tiling.phase[last], last.shape)
            if (
                fits
                and len(group.nodes) + len(expression) <= _LARGEST_EPILOGUE
                and self._ready(expression, group)
            ):
                return group
        return None

    def _loop_to_join(self, expression: list[Node], group: Group | None) -> Group | None:
        if group is None or len(group.nodes) + len(expression) > _LARGEST_GROUP:
            return None
        last = expression[-1]
        if last.kind is Kind.REDUCE and group.reduced_axes not in ((), last.attrs["axis"]):
            return None
        return group if self._ready(expression, group) else None

    def _ready(self, expression: list[Node], group: Group) -> bool:
        """Whether each operand is finished before `group` runs, or is in one of its registers."""
        for operand in (operand for node in expression for operand in node.inputs):
            source = self.group_of.get(self.views[operand].base)
            if source is group and (operand.op in VIEW_OPS or operand.kind is Kind.REDUCE):
                return False
            if source is not None and source.turn > group.turn:
                return False
        return True
