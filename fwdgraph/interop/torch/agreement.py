"""The graph against the module: on the example, at a second size, and where a free size is 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fwdgraph.errors import FwdGraphError, ModelError, ShapeError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.torch.layouts import Layout, example_sizes
from fwdgraph.interop.torch.sizes import FixedSizes, guarded
from fwdgraph.interop.torch.source import Source
from fwdgraph.ir.arrays import FLOAT32, Array
from fwdgraph.ir.order import downstream
from fwdgraph.ir.requirements import Requirement
from fwdgraph.ir.sizes import Name
from fwdgraph.ops.draw_keys import is_key

type Tensors = Mapping[str, Any]


def checked(graph: Graph, source: Source) -> Graph:
    """`graph`, which refuses a size of 1 if the module treats that as a special case."""
    layout = {each.name: each.shape for each in graph.inputs}
    sizes = example_sizes(layout, source)
    try:
        wrong = _disagreement(graph, source, source.example)
    except FwdGraphError as error:
        wrong = f"the graph fails: {error}"
    if wrong and (ones := [name for name, size in sizes.items() if size < 2]):
        raise FixedSizes(ones)  # they were exported as 2
    if wrong:
        raise ModelError(f"this {source.name} cannot be imported faithfully: on the example, {wrong}")

    def is_wrong_at(changed: dict[str, int]) -> bool | None:
        try:
            return bool(
                _disagreement(graph, source, varied(resized(source.example, layout, sizes | changed)))
            )
        except ModelError, ShapeError:  # the module or the graph refuses these sizes
            return None

    special = []
    for name, size in sizes.items():
        verdicts = (is_wrong_at({name: other}) for other in (size + 2, 2 * size, size - 1) if other > 1)
        if next((each for each in verdicts if each is not None), False):
            raise FixedSizes([name])
        if size > 1 and is_wrong_at({name: 1}):  # the exporter assumes, without a guard, that no size is 1
            special.append(Requirement(2, Name(name), "the module treats a size of 1 as a special case"))
    return Graph(guarded(graph.outputs, special), graph.inputs) if special else graph


def resized(tensors: Tensors, layout: Layout, sizes: Mapping[str, int]) -> Tensors:
    """The tensors, cut short or repeated along their free axes."""
    found = dict(tensors)
    for name, shape in layout.items():
        for axis, (size, own) in enumerate(zip(shape, tensors[name].shape)):
            if isinstance(size, str) and own:
                found[name] = found[name].index_select(axis, torch.arange(sizes[size]) % own)
    return found


def varied(tensors: Tensors, spread: float = 0.25, shift: float = 0) -> Tensors:
    """The tensors, with each float a little smaller."""
    random = torch.Generator().manual_seed(0)
    return {
        name: x * (1 - spread * torch.rand(x.shape, generator=random, dtype=x.dtype)) + shift
        if x.is_floating_point()
        else x
        for name, x in tensors.items()
    }


def _disagreement(graph: Graph, source: Source, tensors: Tensors) -> str | None:
    expected, found = source.results(tensors), graph(dict(tensors))
    if len(expected) != len(graph.outputs):
        return f"the module gives {len(expected)} tensors, and its export {len(graph.outputs)}"
    drawn = downstream(graph.nodes, filter(is_key, graph.nodes))  # the graph's random numbers are its own
    rounding = 2.0**-23 if any(node.dtype == FLOAT32 for node in graph.nodes) else 2.0**-44
    for at, (node, ours) in enumerate(zip(graph.outputs, found if isinstance(found, tuple) else [found])):
        ours, right = ours.squeeze(), expected[at].numpy().squeeze()  # as a module may do
        if ours.shape != right.shape:
            return f"{node.name!r} has shape {ours.shape}, and the module's {right.shape}"
        if node in drawn or _are_close(ours, right, rounding):
            continue
        # A result such as a tie or a small difference hangs on rounding, and so moves with its inputs.
        moved = source.results(varied(tensors, 8 * rounding))[at].numpy().squeeze()
        if not _are_close(ours, right, rounding, moved):
            return f"{node.name!r} is not the module's result"
    return None


def _are_close(found: Array, right: Array, rounding: float, moved: Array | None = None) -> bool:
    moved = right if moved is None else moved
    if right.dtype.kind != "f":
        return bool(((found == right) | (moved != right)).all())
    finite = np.isfinite(right) & np.isfinite(moved)
    largest, movement = (np.abs(x).max(initial=0) for x in (right[finite], moved[finite] - right[finite]))
    return np.allclose(found, right, 0, rounding * (1 + 500 * float(largest)) + 4 * movement, equal_nan=True)
