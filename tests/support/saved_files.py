"""Saving a graph and loading it again, and taking a saved file apart."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

import fwdgraph as fg
from fwdgraph.interop.saved import checksum

VERSION_1 = Path(__file__).parents[1] / "files" / "version_1.safetensors"


def outline(graph):
    def name(nodes):
        return [graph.name_of(node) for node in nodes]

    rows = [(x.op, x.given_name, x.shape, x.dtype, x.scope, name(x.inputs)) for x in graph.nodes]
    return rows, name(graph.nodes), name(graph.inputs), name(graph.outputs)


def reloaded(graph, path, *feeds):
    """The graph from its file, which must have the same nodes and give the same bits."""
    loaded = fg.load(graph.save(path))
    assert outline(loaded) == outline(graph)
    for found, expected in zip(loaded.forward(*feeds).outputs, graph.forward(*feeds).outputs):
        np.testing.assert_array_equal(found, expected, strict=True)
    return loaded


def with_gradients(graph):
    outputs = [y for y in graph.outputs if y.dtype.kind == "f"]
    targets = [x for x in graph.inputs if x.dtype.kind == "f"]
    gradients = fg.grad(sum(fg.sum(y * y) for y in outputs), targets) if outputs and targets else ()
    return graph.with_outputs([*graph.outputs, *gradients], graph.inputs)


def contents(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["fwdgraph"]), safetensors.numpy.load_file(path)


def write(path, description, tensors):
    text = json.dumps({**description, "crc32": "00000000"})
    text = json.dumps({**description, "crc32": checksum(text, tensors)})
    safetensors.numpy.save_file(tensors, path, {"fwdgraph": text})
    return path


def slots(value):
    """Every (container, key) in some JSON."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])
