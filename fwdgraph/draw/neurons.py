"""The textbook drawing of a dense network: neurons as circles, and weights on the lines between them.

Every position is worked out here, in points with y downwards, and pinned for Graphviz.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise, product

import graphviz
import numpy as np

from fwdgraph.arrays import Array
from fwdgraph.draw import markup, style
from fwdgraph.draw.dense import Layer, dense_layers
from fwdgraph.draw.markup import shortened, text
from fwdgraph.draw.scene import Scene, whole_number
from fwdgraph.draw.tensors import portrait, signed, written
from fwdgraph.errors import GraphError
from fwdgraph.inspect.numbers import counted, number, statistics
from fwdgraph.node import Node

WHOLE, FIRST, LAST = 10, 4, 2  # a layer wider than WHOLE shows only its first and last neurons
MOST_WRITTEN = 12  # with more lines than this between two layers, there is no room for their weights
MOST_LAYERS = 64


@dataclass(frozen=True)
class Column:
    """The neurons of one layer. Each array has an element for each neuron."""

    node: Node
    role: str
    captions: list[str]
    width: int
    biases: Array | None
    sums: Array | None
    values: Array | None
    gradients: Array | None

    @property
    def shown(self) -> list[int | None]:
        """The neurons from the top, with None for those left out."""
        if self.width <= WHOLE:
            return list(range(self.width))
        return [*range(FIRST), None, *range(self.width - LAST, self.width)]


def draw_neurons(scene: Scene, *, row: int = 0) -> graphviz.Digraph:
    layers = dense_layers(scene)
    if len(layers) > MOST_LAYERS:
        raise GraphError(
            f"view='neurons' draws up to {MOST_LAYERS} layers, got {len(layers)}; use view='ops'"
        )
    source, row = layers[0].source, whole_number(row, "row", 0)
    rows = 1 if scene.run is None else scene.run[source].size // max(len(layers[0].weights), 1)
    if row >= rows:
        raise GraphError(f"row={row} is not among the {counted(rows, 'row')} of {scene.name(source)!r}")
    columns = [_column(scene, row, source, len(layers[0].weights), None)]
    columns += [
        _column(scene, row, each.activation, each.weights.shape[1], each, each is layers[-1])
        for each in layers
    ]

    sheet = _Sheet(diameter=58 if scene.run is None else 80 if scene.gradients is None else 96)
    top = -sheet.pitch * max(len(column.shown) for column in columns) / 2
    gap = sheet.diameter + max(130, -top / 2.2)
    for index, column in enumerate(columns):
        sheet.write(index * gap, top - 24, _heading(scene, column))
        _add_neurons(sheet, scene, index, index * gap, column)
    for index, (layer, pair) in enumerate(zip(layers, pairwise(columns))):
        _add_weights(sheet, scene, index, gap, layer, *pair)
    if source in scene.images and columns[0].values is not None:
        sheet.write(-sheet.diameter / 2 - 80, 0, portrait(columns[0].values, style.INK, scene.images[source]))
    sheet.write(len(layers) * gap / 2, 14 - top, _key(scene, f"row {row} of {rows:,}" if rows > 1 else ""))
    return sheet.dot


class _Sheet:
    def __init__(self, diameter: int) -> None:
        self.dot = style.canvas(layout="neato", inputscale="72", splines="false")
        self.dot.engine = "neato"
        self.diameter, self.pitch = diameter, diameter + 12

    def place(self, name: str, x: float, y: float, content: str, **attributes: str) -> None:
        self.dot.node(name, markup.label(content), pos=f"{x:.1f},{-y:.1f}!", **attributes)

    def write(self, x: float, y: float, content: str, **attributes: str) -> None:
        self.place(f"t{len(self.dot.body)}", x, y, content, **{"shape": "plain", **attributes})

    def heights(self, column: Column) -> dict[int | None, float]:
        middle = (len(column.shown) - 1) / 2
        return {neuron: (place - middle) * self.pitch for place, neuron in enumerate(column.shown)}


def _column(
    scene: Scene, row: int, node: Node, width: int, layer: Layer | None, last: bool = False
) -> Column:
    def of_row(array: Array | None) -> Array | None:
        return None if array is None else array.ravel()[row * width : (row + 1) * width]

    values, gradients = of_row(scene.value(node)), of_row(scene.gradient(node))
    if layer is None:
        return Column(node, "input", [f"{node.op}, {width:,}"], width, None, None, values, gradients)
    ops = " · ".join(step.op for step in layer.after if step.op != "identity") or "linear"
    captions = [shortened(ops, 28), counted(width, "neuron")]
    sums = of_row(scene.value(layer.total))
    return Column(node, "output" if last else "op", captions, width, layer.biases, sums, values, gradients)


def _heading(scene: Scene, column: Column) -> str:
    name = text(shortened(scene.name(column.node), 22), style.LARGE, bold=True)
    return markup.stack([name, text(", ".join(column.captions), style.SMALL, style.MUTED)])


def _add_neurons(sheet: _Sheet, scene: Scene, index: int, x: float, column: Column) -> None:
    look = style.LOOKS[column.role]
    names = column.node.attrs.get("columns")
    for neuron, y in sheet.heights(column).items():
        if neuron is None:
            rest = text(f"{column.width - FIRST - LAST:,} more", style.SMALL, style.MUTED)
            sheet.write(x, y, markup.stack([text("⋮", 18, style.MUTED), rest]))
            continue
        lines = [
            ("bias", "b ", column.biases, style.SMALL, style.MUTED),
            ("sum", "Σ ", column.sums, style.SMALL + 1, style.INK),
            ("value", "", column.values, style.LARGE, style.INK),
            ("gradient", "∂ ", column.gradients, style.SMALL, style.PURPLE),
        ]
        parts, tips = [], [f"{scene.name(column.node)}[{neuron}]"]
        for what, sign, array, size, color in lines:
            if array is not None:
                figure = _fitted(array[neuron])
                parts.append(
                    text(sign + figure, size, color if np.isfinite(array[neuron]) else style.ALARM, not sign)
                )
                tips.append(f"{what} {number(array[neuron], 7)}")
        if names or not parts:
            parts.insert(
                0, text(shortened(names[neuron], 10) if names else str(neuron), style.SMALL, style.MUTED)
            )
        sheet.place(
            f"n{index}_{neuron}",
            x,
            y,
            markup.stack(parts, gap=0),
            shape="circle",
            fixedsize="shape",
            width=f"{sheet.diameter / 72:.3f}",
            margin="0",
            style="filled",
            fillcolor=look.fill,
            color=look.border,
            penwidth=str(max(look.pen, 1.4)),
            tooltip=markup.tooltip(tips),
        )


def _fitted(value: float) -> str:
    """As many digits as there is room for in a circle."""
    return signed(
        next((words for digits in (4, 3) if len(words := number(value, digits)) <= 7), number(value, 2))
    )


def _add_weights(
    sheet: _Sheet, scene: Scene, index: int, gap: float, layer: Layer, left: Column, right: Column
) -> None:
    starts, ends = ({n: y for n, y in sheet.heights(side).items() if n is not None} for side in (left, right))
    lines = {(i, j): (starts[i], ends[j]) for i, j in product(starts, ends)}
    found = statistics(np.array([layer.weights[line] for line in lines]))
    largest = max(abs(found.min or 0), abs(found.max or 0)) or 1.0
    few, name = len(lines) <= MOST_WRITTEN, scene.name(layer.weight)
    for i, j in lines:
        weight = float(layer.weights[i, j])
        strength = abs(weight) / largest if math.isfinite(weight) else 1.0
        hue = style.ALARM if not math.isfinite(weight) else style.ORANGE if weight < 0 else style.BLUE
        sheet.dot.edge(
            f"n{index}_{i}",
            f"n{index + 1}_{j}",
            color=style.shade((style.PAPER, hue), (0.65 if few else 0.2) + 0.7 * strength),
            penwidth=f"{(1 if few else 0.5) + 1.4 * strength:.2f}",
            style="dashed" if weight < 0 and few else "solid",
            arrowhead="normal" if few else "none",
            tooltip=markup.tooltip([f"{name}: {number(weight, 7)}, from neuron {i} to neuron {j}"]),
        )
    if few:
        for line, (x, y) in zip(lines, _clear_spots(list(lines.values()), gap, sheet.diameter / 2)):
            content = written(layer.weights[line], style.INK)
            sheet.write(
                index * gap + x,
                y,
                content,
                shape="box",
                margin="0.04,0.02",
                style="filled",
                color=style.PAPER,
            )


def _clear_spots(lines: list[tuple[float, float]], gap: float, radius: float) -> list[tuple[float, float]]:
    """For each line from (0, start) to (gap, end), a point on it that is far from the rest."""
    xs = np.linspace(radius + 32, gap - radius - 36, 15)
    heights = np.array([start + (end - start) * xs / gap for start, end in lines])
    spots: list[tuple[float, float]] = []
    for index, ys in enumerate(heights):
        from_lines = np.abs(np.delete(heights, index, axis=0) - ys).min(axis=0, initial=24)
        overlaps = sum((abs(xs - x) < 58) & (abs(ys - y) < 20) for x, y in spots)
        best = np.argmax(from_lines - 100 * overlaps - abs(xs - gap / 2) / 100)
        spots.append((xs[best], ys[best]))
    return spots


def _key(scene: Scene, note: str) -> str:
    entries = [("b  bias", style.MUTED)]
    if scene.run is not None:
        entries += [("Σ  weighted sum with bias", style.MUTED), ("bold: activation", style.MUTED)]
    if scene.gradients is not None:
        entries.append(("∂  gradient", style.PURPLE))
    parts = [text(words, style.SMALL, color) for words, color in entries]
    for words, hue in (("weight > 0", style.BLUE), ("weight < 0", style.ORANGE)):
        parts.append(
            markup.beside([markup.mosaic([[hue]], 14, 2), text(words, style.SMALL, style.MUTED)], gap=4)
        )
    return markup.beside([*parts, *([text(note, style.SMALL, style.MUTED)] if note else [])], gap=14)
