"""What is written in a box of the op graph, and in its tooltip."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fwdgraph.draw import style
from fwdgraph.draw.markup import cell, shortened, table, text
from fwdgraph.draw.outline import Box
from fwdgraph.draw.scene import Scene
from fwdgraph.draw.tensors import paired, portrait
from fwdgraph.inspect.numbers import counted, is_finite, number, statistics
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import show
from fwdgraph.ops.leaves import CONSTANT, INPUT, PARAMETER

MOST_NOTES = 5
# Arrows do not tell which operand is which, so these ops spell out their call.
_ORDERED = {"subtract", "divide", "floor_divide", "power", "where"}
_ORDERED |= {"less", "less_equal", "greater", "greater_equal"}


@dataclass(frozen=True)
class Cards:
    scene: Scene
    minor: set[Node]  # leaves with no box of their own
    brief: bool
    flat: bool  # in a picture that runs down the page, boxes are better wide than tall

    def role(self, box: Box) -> str:
        node = box.nodes[-1]
        if box.title is not None:
            return "group"
        if node in self.scene.graph.outputs:
            return "output"
        return node.op if node.is_a(INPUT, PARAMETER, CONSTANT) else "op"

    def parts(self, box: Box, tinted: bool) -> list[str]:
        """The lines of a box from the top. A group shows the value of its last node."""
        node = box.nodes[-1]
        details = self._about_node(box) if box.title is None else self._about_group(box)
        if self.flat and len("".join(details[-2:])) <= 36:
            details[-2:] = ["  ".join(details[-2:])]
        notes = [f"← {self._title(source)}" for source in box.distant]
        if box.title is None:
            notes += [self._note(leaf) for leaf in dict.fromkeys(node.inputs) if self._is_noted(leaf)]
        if len(notes) > MOST_NOTES:
            notes[MOST_NOTES - 1 :] = [f"and {len(notes) - MOST_NOTES + 1:,} more"]
        lines = [text(line, style.SMALL, style.INK if tinted else style.MUTED) for line in (*details, *notes)]
        numbers = self._numbers(node)
        if numbers and tinted:  # on a strong fill, the colours of numbers and heat maps would be lost
            numbers = table([[cell(numbers, cellpadding=4)]], bgcolor=style.PAPER)
        return [
            text(self._title(box), bold=True),
            *lines,
            *(["", numbers] if numbers else []),
        ]

    def is_faulty(self, box: Box) -> bool:
        weights = [x for node in box.nodes for x in node.inputs if x in self.minor and x.is_a(PARAMETER)]
        arrays = (
            each
            for node in (*box.nodes, *weights)
            for each in (self.scene.value(node), self.scene.gradient(node))
        )
        return any(x is not None and not is_finite(x) for x in arrays)

    def tooltip(self, box: Box) -> Iterator[str]:
        node, name = box.nodes[-1], self.scene.name
        if box.title is not None:
            yield "/".join((*box.scope, box.title)) or counted(len(box.nodes), "node")
            yield f"from {name(box.nodes[0])} to {name(node)}"
            yield _census(box.nodes, 12)
            return
        options = (f"{key}={value!r}" for key, value in node.attrs.items() if key != "value")
        yield f"{name(node)} = {node.op}({', '.join([*map(name, node.inputs), *options])})"
        yield f"{node.dtype.name} {show(node.shape)}"
        for each in [node, *(leaf for leaf in node.inputs if leaf in self.minor)][: MOST_NOTES + 1]:
            for what, array in (("", self._value(each)), ("gradient at ", self.scene.gradient(each))):
                if array is not None:
                    yield f"{what}{name(each)}: {_in_words(array)}"

    def _title(self, box: Box) -> str:
        if box.title == "":
            return " to ".join(shortened(self._short_name(box.nodes[end]), 20) for end in (0, -1))
        return self._short_name(box.nodes[0]) if box.title is None else shortened(box.title)

    def _short_name(self, node: Node) -> str:
        """The name without the path that the boxes around it already show."""
        name, path = self.scene.name(node), "/".join(node.scope)
        return shortened((name.removeprefix(f"/{path}/").removeprefix(f"{path}/") if path else name) or name)

    def _about_node(self, box: Box) -> list[str]:
        node = box.nodes[0]
        what = self._call(node) if node.op in _ORDERED or any(map(self._is_number, node.inputs)) else node.op
        what = shortened(what, 48)
        return [f"output: {what}" if self.role(box) == "output" else what, self._type(node)]

    def _about_group(self, box: Box) -> list[str]:
        return [_census(box.nodes, 3), counted(len(box.nodes), "node"), f"→ {self._type(box.nodes[-1])}"]

    def _type(self, node: Node) -> str:
        """The shape, and the dtype if that is not a float."""
        shape = self.scene.shape(node)
        dtype = {"f": "", "U": "text "}.get(node.dtype.kind, f"{node.dtype} ")
        return shortened(dtype + (show(shape) if shape else "scalar"), 48)

    def _call(self, node: Node) -> str:
        others = [x for x in node.inputs if not self._is_number(x)]

        def operand(x: Node) -> str:
            if self._is_number(x):
                return number(self._value(x))
            return "·" if len(others) == 1 else shortened(self._short_name(x), 16)

        return f"{node.op}({', '.join(map(operand, node.inputs))})"

    def _value(self, node: Node) -> Array | None:
        """A constant of a few numbers is shown even without a run."""
        if self.scene.run is None and node.is_a(CONSTANT) and node.attrs["value"].size <= 6:
            return np.asarray(node.attrs["value"])
        return self.scene.value(node)

    def _is_number(self, node: Node) -> bool:
        return node in self.minor and node.is_a(CONSTANT) and not node.shape

    def _is_noted(self, node: Node) -> bool:
        return node in self.minor and not self._is_number(node)

    def _note(self, leaf: Node) -> str:
        gradient = self.scene.gradient(leaf)
        size = "" if gradient is None else f", |∂| ≤ {number(np.abs(gradient).max(initial=0), 2)}"
        return f"• {shortened(self._short_name(leaf), 28)} {show(leaf.shape)}{size}"

    def _numbers(self, node: Node) -> str:
        value, gradient, image = self._value(node), self.scene.gradient(node), self.scene.images.get(node)
        if value is None:
            return ""
        if gradient is None:
            return portrait(value, style.INK, image, self.brief)
        return paired(value, gradient, image, self.brief)


def _census(nodes: list[Node], most: int) -> str:
    ops = Counter(node.op for node in nodes if node.inputs).most_common()
    listed = [shortened(op, 20) if count == 1 else f"{count} {shortened(op, 20)}" for op, count in ops[:most]]
    return ", ".join(listed + ["…"] * (len(ops) > most))


def _in_words(array: Array) -> str:
    return ", ".join(number(x, 7) for x in array.flat) if 0 < array.size <= 10 else str(statistics(array))
