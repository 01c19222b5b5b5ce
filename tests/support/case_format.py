"""The format of a row in the table of op cases, and how rows become a graph with feeds and right answers."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import fwdgraph as fg

B = "batch"  # in a shape: a free size, fed with `rows` rows
W = "width"  # in a shape: a fixed size, which tests vary to reach the edges of vector loops
WIDTHS = (1, 3, 7, 8, 9, 15, 16, 17, 127, 128)
FLOATS = ("float32", "float64")


class Operand(NamedTuple):
    shape: tuple
    low: float
    high: float | str
    dtype: str | None  # None is the float type under test


def real(*shape, low=-2.0, high=2.0):
    return Operand(shape, low, high, None)


def positive(*shape):
    return real(*shape, low=0.3, high=3.0)


def whole(*shape, low=0, high=W, dtype="int64"):
    """Integers with low <= n < high."""
    return Operand(shape, low, high, dtype)


def flags(*shape):
    return whole(*shape, high=2, dtype="bool")


class Case(NamedTuple):
    id: str  # "op" or "op-variant". The op must be in the graph that `build` makes, or in its gradient
    build: Callable  # one node for each operand -> one node
    oracle: Callable  # one array for each operand, floats as float64 -> one array; must not use fwdgraph
    operands: Sequence[Operand]
    gradients: bool = True  # whether finite differences should agree with the gradients
    needs: str | None = None  # an optional package that the oracle imports when it is called

    @property
    def op(self):
        return self.id.partition("-")[0]

    @property
    def has_width(self):
        return any(W in operand.shape for operand in self.operands)


class Example(NamedTuple):
    graph: fg.Graph
    feeds: dict  # by input name, in the order of graph.inputs
    expected: list  # for each output


def example(cases, dtype="float32", widths=(3,), rows=5):
    """One graph for a case or a list of cases, with an output for each case at each width."""
    outputs, inputs, feeds, expected = [], [], {}, []
    for case in [cases] if isinstance(cases, Case) else cases:
        for width in widths if case.has_width else widths[:1]:
            label = f"{case.id}_{width}".replace("-", "_")
            random = np.random.default_rng(zlib.crc32(label.encode()))
            nodes, arrays = [], []
            for position, operand in enumerate(case.operands):
                shape = [width if size == W else size for size in operand.shape]
                nodes.append(fg.input(f"{label}_in{position}", shape, operand.dtype or dtype))
                arrays.append(_draw(operand, [rows if size == B else size for size in shape], width, random))
                arrays[-1] = feeds[nodes[-1].name] = arrays[-1].astype(nodes[-1].dtype)
            inputs += nodes
            output = case.build(*nodes)
            outputs.append(output if output in nodes else replace(output, given_name=label))
            wide = [array.astype("float64") if array.dtype.kind == "f" else array for array in arrays]
            expected.append(np.asarray(case.oracle(*wide)))
    return Example(fg.Graph(outputs, inputs), feeds, expected)


def _draw(operand, shape, width, random):
    if operand.dtype is None:
        return random.uniform(operand.low, operand.high, shape)
    return random.integers(operand.low, width if operand.high == W else operand.high, shape)


def unaligned(array):
    """A copy that starts at an odd address."""
    memory = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    memory[...] = array
    return memory


def assert_outputs(graph, found, expected):
    """`found`, an array or a tuple as an engine gives it, agrees with `expected` to its precision."""
    arrays = found if isinstance(found, tuple | list) else [found]
    assert len(arrays) == len(expected) == len(graph.outputs)
    single = any(node.dtype == "float32" for node in graph.nodes)
    for node, array, wanted in zip(graph.outputs, arrays, expected):
        assert (array.dtype, array.shape) == (node.dtype, wanted.shape), node.name
        if node.dtype.kind != "f":
            np.testing.assert_array_equal(array, wanted, err_msg=node.name)
            continue
        tolerance = 1e-5 if single else 1e-12
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)  # sums lose digits against their terms
        np.testing.assert_allclose(array, wanted, rtol=tolerance, atol=tolerance * scale, err_msg=node.name)
