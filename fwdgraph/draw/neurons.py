"""The textbook drawing of a dense network: neurons as circles, and weights on the lines between them.

Every position is worked out here, in points with y downwards, and pinned for Graphviz.
"""

import math
from dataclasses import dataclass
from itertools import pairwise, product

import graphviz
import numpy as np

from fwdgraph.draw import markup, style
from fwdgraph.draw.dense import Layer, dense_layers
from fwdgraph.draw.markup import shortened, text
from fwdgraph.draw.scene import Scene, whole_number
from fwdgraph.draw.tensors import portrait, relative, written
from fwdgraph.errors import GraphError
from fwdgraph.inspect.numbers import counted, number
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ops import activations
from fwdgraph.ops.leaves import INPUT

WHOLE, FIRST, LAST = 10, 4, 2  # a layer wider than WHOLE shows only its first and last neurons
MOST_WRITTEN = 16  # with more lines than this between two layers, there is no room for their weights
MOST_LAYERS = 64


@dataclass(frozen=True)
class Column:
    """The neurons of one layer. Each array of `figures` has an element for each of them."""

    index: int
    node: Node
    role: str
    caption: str
    width: int
    figures: dict[str, Array]

    @property
    def places(self) -> dict[int | None, float]:
        """How many steps below the middle each neuron is. None stands for those that are left out."""
        elided = [*range(FIRST), None, *range(self.width - LAST, self.width)]
        shown = elided if self.width > WHOLE else range(self.width)
        return {neuron: place - (len(shown) - 1) / 2 for place, neuron in enumerate(shown)}


# The lines in a circle from the top: what each is, its sign, size and colour.
_LINES = [
    ("bias", "b ", style.SMALL, style.MUTED),
    ("weighted sum", "Σ ", style.SMALL + 1, style.INK),
    ("value", "", style.LARGE, style.INK),
    ("gradient", "∂ ", style.SMALL, style.PURPLE),
]


def draw_neurons(scene: Scene, *, row: int = 0) -> graphviz.Digraph:
    layers = dense_layers(scene)
    if len(layers) > MOST_LAYERS:
        raise GraphError(
            f"view='neurons' draws up to {MOST_LAYERS} layers, got {len(layers)}; use view='ops'"
        )
    source, row = layers[0].source, whole_number(row, "row", 0)
    rows = 1 if scene.run is None else scene.run[source].size // len(layers[0].weights)
    if row >= rows:
        raise GraphError(f"row={row} is not among the {counted(rows, 'row')} of {scene.name(source)!r}")
    columns = _columns(scene, layers, row)

    sheet = _Sheet(scene, columns)
    for column in columns:
        sheet.add_column(column)
    for layer, (left, right) in zip(layers, pairwise(columns)):
        sheet.add_weights(layer, left, right)
    pixels, image = columns[0].figures.get("value"), scene.images.get(source)
    if pixels is not None and image is not None and pixels.size == math.prod(image):
        sheet.write(-sheet.diameter / 2 - 80, 0, portrait(pixels, style.INK, image))
    key = _key(columns[-1], [f"row {row} of {rows:,}"] if rows > 1 else [])
    sheet.write(len(layers) * sheet.gap / 2, sheet.half_height + 16, key)
    return sheet.dot


def _columns(scene: Scene, layers: list[Layer], row: int) -> list[Column]:
    def figures(node: Node, width: int, total: Node | None = None) -> dict[str, Array]:
        arrays = {"value": scene.value(node), "gradient": scene.gradient(node)}
        if total is not None:
            arrays |= {"weighted sum": scene.value(total), "gradient at the sum": scene.gradient(total)}
        return {what: array.reshape(-1, width)[row] for what, array in arrays.items() if array is not None}

    source, width = layers[0].source, len(layers[0].weights)
    caption = counted(width, "input") + ("" if source.is_a(INPUT) else f", from {shortened(source.op, 16)}")
    columns = [Column(0, source, "input", caption, width, figures(source, width))]
    for index, layer in enumerate(layers, start=1):
        width = layer.weights.shape[1]
        ops = " · ".join(step.op for step in layer.after if not step.is_a(activations.identity)) or "linear"
        found = figures(layer.activation, width, layer.total)
        found |= {} if layer.biases is None else {"bias": layer.biases}
        role = "output" if layer is layers[-1] else "op"
        caption = f"{shortened(ops, 24)}, {counted(width, 'neuron')}"
        columns.append(Column(index, layer.activation, role, caption, width, found))
    return columns


def _fan(left: Column, right: Column) -> int:
    """The number of lines at each neuron of the fuller column, or 0 if they are too many to write on."""
    return min(left.width, right.width) if len(left.places) * len(right.places) <= MOST_WRITTEN else 0


class _Sheet:
    """The paper, with a spacing that leaves room for all that is written on it."""

    def __init__(self, scene: Scene, columns: list[Column]) -> None:
        self.scene = scene
        self.dot = style.canvas(layout="neato", inputscale="72", splines="false")
        self.dot.engine = "neato"
        self.diameter = 64 if scene.run is None else 80 if scene.gradients is None else 90
        fan = max(_fan(left, right) for left, right in pairwise(columns))
        self.pitch = max(self.diameter + 10, (fan + 1) * (24 if scene.gradients is None else 38))
        self.half_height = (
            self.pitch * (max(len(each.places) for each in columns) - 1) / 2 + self.diameter / 2
        )
        self.gap = max(self.diameter + 130, (fan + 1) * (self.diameter / 2 + 46), 0.9 * self.half_height)

    def write(self, x: float, y: float, content: str, name: str = "", **attributes: str) -> None:
        attributes = {"shape": "plain", "pos": f"{x:.1f},{-y:.1f}!", **attributes}
        self.dot.node(name or f"t{len(self.dot.body)}", markup.label(content), **attributes)

    def add_column(self, column: Column) -> None:
        x, name = column.index * self.gap, self.scene.name(column.node)
        heading = [
            text(shortened(name, 22), style.LARGE, bold=True),
            text(column.caption, style.SMALL, style.MUTED),
        ]
        self.write(x, -self.half_height - 28, markup.stack(heading))
        values = column.figures.get("value")
        glow = np.zeros(column.width) if values is None or column.width == 1 else abs(relative(values))
        for neuron, place in column.places.items():
            if neuron is None:
                rest = text(f"{column.width - FIRST - LAST:,} more", style.SMALL, style.MUTED)
                self.write(x, place * self.pitch, markup.stack([text("⋮", 18, style.MUTED), rest]))
            else:
                self._add_neuron(column, neuron, x, place * self.pitch, float(np.nan_to_num(glow[neuron])))

    def _add_neuron(self, column: Column, neuron: int, x: float, y: float, glow: float) -> None:
        look = style.LOOKS[column.role]
        figures = {what: each[neuron] for what, each in column.figures.items()}
        parts = [
            written(figures[what], color, size, bold=not sign, before=sign, room=8 if sign else 7)
            for what, sign, size, color in _LINES
            if what in figures
        ]
        names = column.node.attrs.get("columns")
        title = (names and names[neuron]) or f"[{neuron}]"
        if names or not parts:
            parts.insert(0, text(shortened(title, 9), style.SMALL, style.MUTED))
        if column.role == "output" and column.width > 1:
            self.write(x + self.diameter / 2 + 20, y, text(str(neuron), color=style.MUTED))
        tips = [
            f"{self.scene.name(column.node)} {title}",
            *(f"{k} {number(v, 7)}" for k, v in figures.items()),
        ]
        self.write(
            x,
            y,
            markup.stack(parts, gap=0),
            f"n{column.index}_{neuron}",
            shape="circle",
            fixedsize="shape",
            width=f"{self.diameter * (0.85 if column.role == 'input' else 1) / 72:.3f}",
            margin="0",
            style="filled",
            fillcolor=style.shade((look.fill, look.border), 0.2 * min(glow, 1)),
            color=look.border,
            penwidth=str(max(look.pen, 1.4)),
            tooltip=markup.tooltip(tips),
        )

    def add_weights(self, layer: Layer, left: Column, right: Column) -> None:
        lines = [(i, j) for i, j in product(left.places, right.places) if i is not None and j is not None]
        fan, name = _fan(left, right), self.scene.name(layer.weight)
        for (i, j), fraction in zip(lines, relative(np.array([layer.weights[line] for line in lines]))):
            hue = style.ALARM if not math.isfinite(fraction) else style.ORANGE if fraction < 0 else style.BLUE
            strength = abs(fraction) if math.isfinite(fraction) else 1.0
            self.dot.edge(
                f"n{left.index}_{i}",
                f"n{right.index}_{j}",
                color=style.shade((style.PAPER, hue), (0.65 if fan else 0.2) + 0.7 * strength),
                penwidth=f"{(1 if fan else 0.5) + 1.4 * strength:.2f}",
                arrowhead="normal" if fan else "none",
                tooltip=markup.tooltip([f"{name}: {number(layer.weights[i, j], 7)}, from neuron {i} to {j}"]),
            )
            if fan:
                self._write_weight(layer, left, right, i, j)

    def _write_weight(self, layer: Layer, left: Column, right: Column, i: int, j: int) -> None:
        # This far from the fuller column, the lines are evenly spaced and have not yet crossed.
        along = 1 / (_fan(left, right) + 1)
        along = along if left.width >= right.width else 1 - along
        parts = [written(layer.weights[i, j], style.INK, room=7)]
        if layer.weight_gradients is not None:
            parts.append(
                written(layer.weight_gradients[i, j], style.PURPLE, style.SMALL, before="∂ ", room=8)
            )
        x = (left.index + along) * self.gap
        y = ((1 - along) * left.places[i] + along * right.places[j]) * self.pitch
        self.write(
            x,
            y,
            markup.stack(parts, gap=0),
            shape="box",
            margin="0.04,0.01",
            style="filled",
            color=style.PAPER,
        )


def _key(last: Column, notes: list[str]) -> str:
    meanings = [
        f"{sign} {what}" if sign else "bold: activation" for what, sign, *_ in _LINES if what in last.figures
    ]
    parts = [text(words, style.SMALL, style.MUTED) for words in [*notes, *meanings]]
    for words, hue in (("weight > 0", style.BLUE), ("weight < 0", style.ORANGE)):
        parts.append(
            markup.beside([markup.mosaic([[hue]], 14, 2), text(words, style.SMALL, style.MUTED)], gap=4)
        )
    return markup.beside(parts, gap=16)
