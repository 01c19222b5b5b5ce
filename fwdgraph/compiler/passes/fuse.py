"""Which nodes share a kernel, so that the values between them stay in registers."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from fwdgraph.compiler.passes.rewrite import COPY
from fwdgraph.compiler.passes.tile import Stage, Tiling
from fwdgraph.compiler.passes.views import Views
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.subgraph import subgraphs_of
from fwdgraph.ops.control_primitives import RESULT
from fwdgraph.ops.counts import free_size

_LARGEST_GROUP = 64
_LARGEST_EPILOGUE = 8  # a matmul repeats its epilogue for each of its accumulators


@dataclass(eq=False)
class FusionGroup:
    stage: Stage
    serial: int
    shape: Shape
    nodes: list[Node] = field(default_factory=list)
    reduced_axes: tuple[int, ...] = ()
    has_epilogue: bool = False  # its last nodes take the result of its matmul or its sum
    inside: list[list[FusionGroup]] = field(default_factory=list)  # for each subgraph of a loop or branch

    @property
    def order(self) -> tuple[Stage, int]:
        return self.stage, self.serial


def with_inner_groups(groups: Sequence[FusionGroup]) -> Iterator[FusionGroup]:
    for group in groups:
        yield group
        for inside in group.inside:
            yield from with_inner_groups(inside)


def is_fusible(node: Node) -> bool:
    return node.kind in (Kind.ELEMENTWISE, Kind.REDUCE) or node.is_a(free_size)


def _loop_shape(node: Node) -> Shape:
    return node.inputs[0].shape if node.kind is Kind.REDUCE else node.shape


def _sum_and_epilogue(group: FusionGroup) -> list[Node]:
    """A matmul or a depthwise convolution's sum, and the nodes after it. Others take no epilogue."""
    if group.nodes[0].kind is Kind.MATMUL:
        return [] if group.nodes[0].attrs.get("is_bare") else group.nodes
    is_depthwise = [node.op for node in group.nodes[:2]] == [
        "multiply",
        "sum",
    ] and -1 not in group.reduced_axes
    return group.nodes[1:] if is_depthwise and (group.has_epilogue or len(group.nodes) == 2) else []


def fuse(nodes: Sequence[Node], results: Collection[Node], views: Views, tiling: Tiling) -> list[FusionGroup]:
    """Groups in the order in which they run. Views and given values belong to none."""
    fusion = _Fusion(nodes, results, views, tiling)
    for node in nodes:
        if node.operation is RESULT:
            fusion.group_of[node] = fusion.group_of[node.inputs[0]]
        elif not node.operation.is_view and (node.kind is not Kind.LEAF or node.operation.compute):
            fusion.place(node)
    return sorted(fusion.groups, key=lambda group: group.order)


class _Fusion:
    def __init__(
        self, nodes: Sequence[Node], results: Collection[Node], views: Views, tiling: Tiling
    ) -> None:
        self.results, self.views, self.tiling = set(results), views, tiling
        self.users: dict[Node, set[Node]] = defaultdict(set)
        for node in nodes:
            for operand in node.inputs:
                self.users[operand].add(node)
        self.groups: list[FusionGroup] = []
        self.group_of: dict[Node, FusionGroup] = {}
        self.latest_loop: dict[tuple[Stage, Shape], FusionGroup] = {}
        self.waiting: dict[Node, list[Node]] = {}  # expressions that will join their only user

    def place(self, node: Node) -> None:
        expression = [each for operand in node.inputs for each in self.waiting.pop(operand, ())] + [node]
        stage, shape = self.tiling.stage[node], _loop_shape(node)
        shares = self._may_share_a_loop(node)
        group = self._epilogue_to_join(expression) if node.kind is Kind.ELEMENTWISE else None
        if group is None and shares and self._can_wait(node, expression):
            self.waiting[node] = expression
            return
        if group is None and shares:
            group = self._loop_to_join(expression, self.latest_loop.get((stage, shape)))
        if group is None:
            group = FusionGroup(stage, len(self.groups), shape)
            group.inside = [fuse(x.computed, x.results, self.views, self.tiling) for x in subgraphs_of(node)]
            self.groups.append(group)
            if shares:
                self.latest_loop[stage, shape] = group
        if node.kind is Kind.REDUCE:
            group.reduced_axes = node.attrs["axis"]
        group.nodes += expression
        self.group_of.update(dict.fromkeys(expression, group))

    def _may_share_a_loop(self, node: Node) -> bool:
        """A copy that transposes is fastest in a kernel of its own."""
        return is_fusible(node) and not (node.is_a(COPY) and self.views[node.inputs[0]].is_transposed)

    def _can_wait(self, node: Node, expression: list[Node]) -> bool:
        if node.kind is not Kind.ELEMENTWISE or node in self.results or len(self.users[node]) != 1:
            return False
        (user,) = self.users[node]
        return is_fusible(user) and _loop_shape(user) == node.shape and len(expression) < _LARGEST_GROUP

    def _epilogue_to_join(self, expression: list[Node]) -> FusionGroup | None:
        last = expression[-1]
        if last.op == "negative" and all(user.operation.cost > 1 for user in self.users[last]):
            return None  # the minus in a sigmoid would only be one more array to store
        if any(node.operation.cost > 1 or node.operation.can_fail(node) for node in expression):
            return None
        if any(
            self.views[x].strides[-1:] not in ((), (0,), (1,)) for node in expression for x in node.inputs
        ):
            return None
        for group in (self.group_of.get(operand) for operand in last.inputs):
            tail = _sum_and_epilogue(group) if group else []
            if not (group and tail and len(tail) + len(expression) <= _LARGEST_EPILOGUE):
                continue
            fits = (group.stage, tail[0].shape) == (self.tiling.stage[last], last.shape)
            if fits and self._ready(expression, group, tail[0]):
                group.has_epilogue = True
                return group
        return None

    def _loop_to_join(self, expression: list[Node], group: FusionGroup | None) -> FusionGroup | None:
        if group is None or group.has_epilogue or len(group.nodes) + len(expression) > _LARGEST_GROUP:
            return None
        last = expression[-1]
        if last.kind is Kind.REDUCE and group.reduced_axes not in ((), last.attrs["axis"]):
            return None
        return group if self._ready(expression, group) else None

    def _ready(self, expression: list[Node], group: FusionGroup, total: Node | None = None) -> bool:
        """Whether each operand is finished before `group` runs, or is in one of its registers."""
        for operand in (operand for node in expression for operand in node.inputs):
            source = self.group_of.get(self.views[operand].base)
            if (
                source is group
                and operand is not total
                and (operand.operation.is_view or operand.kind is Kind.REDUCE)
            ):
                return False
            if source is not None and source.order > group.order:
                return False
        return True
