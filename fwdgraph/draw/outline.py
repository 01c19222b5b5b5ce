"""Which boxes and arrows a picture has: this is where a large graph is made small enough to read."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import networkx as nx

from fwdgraph.errors import GraphError
from fwdgraph.graph.graph import Graph
from fwdgraph.inspect.text import is_literal
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import downstream
from fwdgraph.ops.leaves import INPUT, PARAMETER

Scope = tuple[str, ...]

ROOMY = 40  # up to this many nodes, every parameter has a box of its own
COMFORTABLE = 50  # scopes are opened until there are about this many boxes
KEPT_AT_ENDS, STRETCHES = 8, 24  # what is left of a graph that is over its limit
ARROWS = 3000
BENDS = 1500  # layout time grows faster than the number of columns that arrows pass through


@dataclass(eq=False)
class Box:
    """One node, or a group: a closed scope with its name as the title, or a stretch with an empty one."""

    nodes: list[Node]
    scope: Scope
    title: str | None = None
    sources: list[Box] = field(default_factory=list)  # an arrow comes from each
    distant: list[Box] = field(default_factory=list)  # sources that are named in the box, with no arrow


def neighbourhood(graph: Graph, centre: Node, radius: int) -> list[Node]:
    """The nodes at most `radius` arrows from `centre`, with or against their direction."""
    links: nx.Graph[Node] = nx.Graph((node, operand) for node in graph.nodes for operand in node.inputs)
    links.add_node(centre)
    near = nx.single_source_shortest_path_length(links, centre, radius)
    return [node for node in graph.nodes if node in near]


def minor_leaves(nodes: list[Node], featured: Collection[Node]) -> set[Node]:
    """The leaves that are written inside the boxes that use them: plain numbers, and in a crowd, weights."""
    uses = Counter(operand for node in nodes for operand in set(node.inputs))
    used = [node for node in nodes if uses[node] and not node.inputs and node not in featured]
    numbers = {node for node in used if is_literal(node)}
    if len(nodes) - len(numbers) <= ROOMY:
        return numbers
    return {node for node in used if not node.is_a(INPUT) and (not node.is_a(PARAMETER) or uses[node] == 1)}


def weight_work(graph: Graph, nodes: list[Node]) -> set[Node]:
    """In a crowd, what comes of weights alone, such as an LSTM's reordered gates. It shares a box."""
    if len(nodes) <= COMFORTABLE or not graph.inputs:
        return set()
    fed = downstream(graph.nodes, graph.inputs)
    used_directly = {operand for node in fed for operand in node.inputs if not operand.inputs}
    unfed = [node for node in nodes if node not in fed and node not in used_directly]
    counts = Counter(node.scope for node in unfed if node.inputs)
    return {node for node in unfed if counts[node.scope] > 3}


def closed_scopes(nodes: list[Node], collapse: Any) -> set[Scope]:
    """The scopes that `collapse` asks to have drawn as one box each."""
    sizes = Counter(scope for node in nodes for scope in enclosing(node.scope))
    if collapse is None:
        return _too_full(nodes, sizes)
    if collapse is False:
        return set()
    if isinstance(collapse, int) and collapse > 0:
        return {scope for scope in sizes if len(scope) == collapse}
    if not isinstance(collapse, Iterable):
        raise GraphError(f"collapse= is True, False, a depth from 1, or names of scopes, got {collapse!r}")
    closed = set()
    for name in [collapse] if isinstance(collapse, str) else collapse:
        matches = {scope for scope in sizes if name in (scope, scope[-1], "/".join(scope))}
        if not matches:
            raise GraphError(f"there is no scope {name!r}; the first are {list(map('/'.join, sizes))[:20]}")
        closed |= matches
    return closed


def enclosing(scope: Scope) -> list[Scope]:
    return [scope[:depth] for depth in range(1, len(scope) + 1)]


def _too_full(nodes: list[Node], sizes: Counter[Scope]) -> set[Scope]:
    """Open scopes from the outside in while there is room. One with most of the graph always opens."""
    contents = Counter(node.scope for node in nodes) + Counter(scope[:-1] for scope in sizes)
    count, room = contents[()], max(COMFORTABLE, 1.25 * contents[()])
    closed: set[Scope] = set()
    for scope in sorted(sizes, key=len):
        if scope[:-1] in closed:
            closed.add(scope)
        elif count + contents[scope] - 1 <= room or sizes[scope] == 1 or sizes[scope] > 0.6 * len(nodes):
            count += contents[scope] - 1
        else:
            closed.add(scope)
    return closed


def outline(
    nodes: list[Node], closed: set[Scope], aside: set[Node], featured: Collection[Node], limit: int | None
) -> list[Box]:
    """Boxes for `nodes`, joined by arrows. Featured nodes stay outside a closed scope."""
    boxes: dict[Node | Scope, Box] = {}
    for node in nodes:
        scope = next((scope for scope in enclosing(node.scope) if scope in closed), None)
        if scope is None and node in aside:
            scope = (*node.scope, "from the weights")
        if scope is None or node in featured:
            boxes[node] = Box([node], node.scope if scope is None else scope[:-1])
        else:  # a group takes the place of its last node, which is after all that feeds it
            boxes[scope] = boxes.pop(scope, Box([], scope[:-1], scope[-1]))
            boxes[scope].nodes.append(node)
    result = list(boxes.values())
    if limit is not None and len(result) > limit:
        result = _in_stretches(result, limit)
    _join(result)
    _drop_costly_arrows(result)
    return result


def _in_stretches(boxes: list[Box], limit: int) -> list[Box]:
    """The first boxes and the last, and between them a few groups of boxes that follow one another."""
    ends = min(KEPT_AT_ENDS, limit // 3)
    middle = boxes[ends : len(boxes) - ends]
    length = math.ceil(len(middle) / min(STRETCHES, limit - 2 * ends))
    stretches = (middle[start : start + length] for start in range(0, len(middle), length))
    groups = [Box([node for box in stretch for node in box.nodes], (), "") for stretch in stretches]
    return [*boxes[:ends], *groups, *boxes[len(boxes) - ends :]]


def _join(boxes: list[Box]) -> None:
    home = {node: box for box in boxes for node in box.nodes}
    for box in boxes:
        sources = [home[x] for node in box.nodes for x in node.inputs if home.get(x, box) is not box]
        # The two arrows of x * x both show, but those of a group would only be a thicket.
        between_nodes = box.title is None and all(source.title is None for source in sources)
        box.sources = sources if between_nodes else list(dict.fromkeys(sources))


def columns(boxes: list[Box]) -> dict[Box, int]:
    """Roughly the column that Graphviz will give each box: just before the first that uses it."""
    column: dict[Box, int] = {}
    for box in boxes:
        column[box] = 1 + max((column.get(source, 0) for source in box.sources), default=0)
    users: dict[Box, list[int]] = defaultdict(list)
    for box in reversed(boxes):
        column[box] = min(users[box], default=column[box] + 1) - 1
        for source in box.sources:
            users[source].append(column[box])
    return column


def _drop_costly_arrows(boxes: list[Box]) -> None:
    """Where arrows are too long or too many to lay out, a box names its sources instead."""
    column = columns(boxes)
    spans = Counter(abs(column[box] - column[source]) for box in boxes for source in box.sources)
    bends, longest = 0, 1
    for span in sorted(spans):
        bends += (span - 1) * spans[span]
        longest = max(longest, span) if bends <= BENDS else longest
    most = ARROWS // len(boxes) + 2 if spans.total() > ARROWS else None
    for box in boxes:
        near = [source for source in box.sources if abs(column[box] - column[source]) <= longest][:most]
        drawn = set(near)
        box.sources, box.distant = near, [each for each in dict.fromkeys(box.sources) if each not in drawn]
