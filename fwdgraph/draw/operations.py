"""The op graph: a box for each node, and an arrow for each operand."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import graphviz

from fwdgraph.draw import markup, style
from fwdgraph.draw.cards import Cards
from fwdgraph.draw.coloring import Figures, Scale, figures_of
from fwdgraph.draw.loops import with_loops_opened
from fwdgraph.draw.outline import (
    Box,
    Scope,
    closed_scopes,
    columns,
    enclosing,
    minor_leaves,
    neighbourhood,
    outline,
    weight_work,
)
from fwdgraph.draw.scene import Scene, whole_number
from fwdgraph.errors import GraphError
from fwdgraph.inspect.numbers import counted
from fwdgraph.ir.node import Node
from fwdgraph.ops.leaves import PARAMETER

WIDEST = 8  # columns; a longer graph runs down the page
DEEPEST = 12  # scopes inside scopes
CROWD = 120  # boxes; more are drawn briefly, and laid out with less care
_HASTY = {"splines": "line", "nslimit": "1", "nslimit1": "1", "mclimit": "0.1", "remincross": "false"}


def draw_operations(
    scene: Scene,
    *,
    color: Any = None,
    collapse: Any = None,
    around: str | Node | None = None,
    radius: int = 2,
    direction: str | None = None,
    limit: int | None = None,
) -> graphviz.Digraph:
    if direction not in (None, "LR", "TB"):
        raise GraphError(f"direction= is 'LR' (left to right) or 'TB' (top to bottom), got {direction!r}")
    figures = None if color is None else figures_of(scene, color)
    scene, handed_on = with_loops_opened(scene)
    graph = scene.graph
    if figures:
        figures = replace(figures, by_node={graph[node]: figure for node, figure in figures.by_node.items()})
    centre = [] if around is None else [graph[around]]
    nodes = (
        neighbourhood(graph, centre[0], whole_number(radius, "radius", 0)) if centre else list(graph.nodes)
    )
    featured = {*graph.inputs, *graph.outputs, *scene.images, *centre}
    # Whoever colours by gradient, or by a figure of their own, is looking at the weights too.
    weights = {node for node in nodes if node.is_a(PARAMETER) and figures and figures.by_node.get(node)}
    minor = minor_leaves(nodes, featured | weights)
    major = [node for node in nodes if node not in minor]
    limit = None if limit is None else whole_number(limit, "limit", 3)
    aside = weight_work(graph, major) if collapse is None else set()
    boxes = outline(major, closed_scopes(major, collapse), aside, featured, limit)

    crowded = len(boxes) > CROWD or sum(len(box.sources) for box in boxes) > 3 * CROWD
    widest = WIDEST if scene.gradients is None else WIDEST // 2
    direction = direction or ("LR" if len(set(columns(boxes).values())) <= widest else "TB")
    dot = style.canvas(
        rankdir=direction,
        ranksep="0.3",
        nodesep="0.2",
        newrank="true",
        **(_HASTY if crowded else {}),
    )
    ids = {box: f"n{index}" for index, box in enumerate(boxes)}
    scale = Scale(x for box in boxes if figures and (x := figures.of(box.nodes)) is not None)
    cards = Cards(scene, minor, brief=crowded, flat=direction == "TB")
    _add_boxes(dot, {box: (ids[box], _attributes(box, cards, figures, scale)) for box in boxes})
    _add_arrows(dot, ids, cards)
    _add_carries(dot, ids, handed_on)
    if centre:
        _mark_cuts(dot, scene, set(nodes), ids)

    caption = [scale.legend(figures)] if figures else []
    if len(nodes) < len(graph.nodes):
        words = f"{len(nodes):,} of {counted(len(graph.nodes), 'node')}, around {scene.name(centre[0])}"
        caption.append(markup.text(markup.shortened(words, 80), style.SMALL, style.MUTED))
    if caption:
        dot.attr(label=markup.label(markup.stack([markup.text(" ", style.SMALL), *caption])))
    return dot


def _attributes(box: Box, cards: Cards, figures: Figures | None, scale: Scale) -> dict[str, str]:
    look, parts = style.LOOKS[cards.role(box)], cards.parts(box, tinted=figures is not None)
    if figures:
        figure = figures.of(box.nodes)
        look = look._replace(fill=style.PAPER if figure is None else scale.color(figure))
        if figure is not None:
            parts += ["", markup.text(figures.spell(figure), bold=True)]
    if cards.is_faulty(box):
        look = look._replace(border=style.ALARM, pen=2.6)
    return {
        "label": markup.label(markup.stack(parts)),
        "tooltip": markup.tooltip(cards.tooltip(box)),
        "style": look.style,
        "fillcolor": look.fill,
        "color": look.border,
        "penwidth": str(look.pen),
    }


def _add_boxes(dot: graphviz.Digraph, boxes: dict[Box, tuple[str, dict[str, str]]]) -> None:
    """Put each box in the cluster of its scope, and then each cluster in its parent."""
    clusters: dict[Scope, graphviz.Digraph] = {(): dot}
    with_weights = {box.scope for box in boxes if box.nodes[-1].is_a(PARAMETER)}
    for box, (name, attributes) in boxes.items():
        scope = box.scope[:DEEPEST]
        for each in enclosing(scope):
            if each not in clusters:
                clusters[each] = _cluster(len(clusters), each, each in with_weights)
        clusters[scope].node(name, **attributes)
    for scope in sorted(filter(None, clusters), key=len, reverse=True):
        clusters[scope[:-1]].subgraph(clusters[scope])


def _cluster(index: int, scope: Scope, has_weights: bool) -> graphviz.Digraph:
    attributes = {
        "label": markup.label(markup.text(markup.shortened(scope[-1]), color=style.MUTED, bold=True)),
        "tooltip": markup.tooltip(["/".join(scope)]),
        "labeljust": "r" if has_weights else "l",  # the data passes to the left of the weights
        "style": "rounded,filled",
        "color": style.FAINT,
        "fillcolor": style.PANELS[(len(scope) - 1) % 2],
        "margin": "10",
    }
    return graphviz.Digraph(f"cluster_{index}", graph_attr=attributes)


def _add_arrows(dot: graphviz.Digraph, ids: dict[Box, str], cards: Cards) -> None:
    column = columns(list(ids))
    top: dict[Scope, int] = {}
    for box in sorted(ids, key=column.__getitem__):
        for scope in enclosing(box.scope):
            top.setdefault(scope, column[box])
    for box, name in ids.items():
        for source in box.sources:
            # An arrow into a frame reaches past the weights at its top, or frames would form a staircase.
            entered = [scope for scope in enclosing(box.scope) if source.scope[: len(scope)] != scope]
            depth = column[box] - top[entered[0]] if entered and not cards.brief else 0
            # With its heavier arrows, the path of the data runs straight and the weights join from the side.
            weight = 1 if cards.role(source) in ("parameter", "constant") else 4
            dot.edge(ids[source], name, weight=str(weight), minlen=str(1 + depth if depth <= 2 else 1))


def _add_carries(dot: graphviz.Digraph, ids: dict[Box, str], handed_on: list[tuple[Node, Node]]) -> None:
    """A dashed arrow back from what a step hands on."""
    home = {node: name for box, name in ids.items() for node in box.nodes}
    for after, carry in handed_on:
        if after in home and carry in home and home[after] != home[carry]:
            dot.edge(home[after], home[carry], style="dashed", constraint="false", tooltip="next step")


def _mark_cuts(dot: graphviz.Digraph, scene: Scene, shown: set[Node], ids: dict[Box, str]) -> None:
    """A dashed arrow wherever the graph goes on beyond the picture."""
    home = {node: name for box, name in ids.items() for node in box.nodes}
    beyond: dict[tuple[str, str], set[Node]] = defaultdict(set)
    for node in scene.graph.nodes:
        for operand in node.inputs:
            if node in home and operand not in shown:
                beyond[home[node], "before"].add(operand)
            elif operand in home and node not in shown:
                beyond[home[operand], "after"].add(node)
    for (name, side), nodes in beyond.items():
        stub = f"{name}_{side}"
        words = markup.text(f"{len(nodes):,} more", style.SMALL, style.MUTED)
        names = sorted(map(scene.name, nodes))[:10]
        dot.node(stub, markup.label(words), shape="none", margin="0.04", tooltip=markup.tooltip(names))
        dot.edge(*((stub, name) if side == "before" else (name, stub)), style="dashed")
