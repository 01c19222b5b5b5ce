"""The calls of a functional model, in an order in which each has its arguments."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import networkx as nx

from fwdgraph.errors import ModelError
from fwdgraph.interop.keras.description import MODELS, Layer, Link, flattened, linked, mapped
from fwdgraph.ir.node import Node


def run_functional(model: Layer, inputs: list[Node], apply: Callable[..., list[Node]]) -> list[Node]:
    calls = {(name, at): call for name, each in model.calls.items() for at, call in enumerate(each)}
    needs = {key: [x for x in flattened(list(call)) if isinstance(x, Link)] for key, call in calls.items()}
    outputs = [_as_argument(model, link) for link in flattened(linked(model.options["output_layers"]))]
    source = _sources(model, [*outputs, *(link for links in needs.values() for link in links)])
    entries = flattened(linked(model.options["input_layers"]))
    results = {source(link): [x] for link, x in zip(entries, inputs, strict=True)}

    def value(x: Any) -> Any:
        return results[source(x)][x.result] if isinstance(x, Link) else x

    order: nx.DiGraph[tuple[str, int]] = nx.DiGraph()
    order.add_nodes_from([*calls, *map(source, outputs)])
    order.add_edges_from((source(link), key) for key, links in needs.items() for link in links)
    if not nx.is_directed_acyclic_graph(order) or set(order) - set(calls) - set(results):
        raise ModelError(f"the layers of {model.name!r} do not lead from its inputs to its outputs")
    places = {key: at for at, key in enumerate(order)}
    for key in nx.lexicographical_topological_sort(order, places.__getitem__):
        if key in calls:
            positional, named = mapped(value, list(calls[key]))
            results[key] = apply(model.parts[key[0]], key[0], *positional, **named)
    return list(map(value, outputs))


def _as_argument(model: Layer, output: Link) -> Link:
    """Keras 3 counts the calls of a nested functional model from 1 in outputs, and from 0 elsewhere."""
    is_shifted = model.release.major == 3 and model.parts[output.layer].kind == "Functional"
    return replace(output, call=output.call - is_shifted)


def _sources(model: Layer, links: list[Link]) -> Callable[[Link], tuple[str, int]]:
    """The layer and call that a link means. Keras 2 may count the making of a nested model as a call."""
    first: dict[str, int] = {}
    for link in links:
        if link.layer in model.parts and model.parts[link.layer].kind in MODELS:
            first[link.layer] = max(first.get(link.layer, 0), link.call + 1 - len(model.calls[link.layer]))
    return lambda link: (link.layer, link.call - first.get(link.layer, 0))
