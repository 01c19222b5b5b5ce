"""Every op, driven by the table in op_cases.py."""

import numpy as np
import pytest
from case_format import FLOATS, WIDTHS, assert_outputs, example
from op_cases import CASES, FAMILIES
from processes import more_in_ci

import fwdgraph as fg
from fwdgraph.eager.executor import execute
from fwdgraph.ir.op import OPS
from fwdgraph.ir.order import with_bodies


def floats(nodes):
    return [node for node in nodes if node.dtype.kind == "f"]


def is_differentiable(case):
    graph = example(case._replace(oracle=lambda *operands: 0)).graph
    return case.gradients and floats(graph.inputs) and floats(graph.outputs)


def differentiated(graph):
    """The gradients of a curved function of the outputs, so that no upstream gradient is a constant."""
    loss = sum(fg.sum(fg.sin(output)) for output in floats(graph.outputs))
    return fg.Graph(fg.grad(loss, floats(graph.inputs)), graph.inputs)


@pytest.fixture
def build(need):
    def checked_example(cases, *args, **options):
        for package in {case.needs for case in cases} - {None}:
            need(package)
        return example(cases, *args, **options)

    return checked_example


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.id)


DIFFERENTIABLE = list(filter(is_differentiable, CASES))
each_float = pytest.mark.parametrize("dtype", FLOATS)
each_family = pytest.mark.parametrize("family", FAMILIES)


def test_the_table_has_a_row_for_every_op():
    assert {case.op for case in CASES} == set(OPS) - {"result", "every", "carry", "element", "argument"}
    assert len({case.id for case in CASES}) == len(CASES)


@each(CASES)
def test_a_row_uses_the_op_that_it_names(case, build):
    graph = build([case]).graph
    nodes = (differentiated(graph) if case in DIFFERENTIABLE else graph).nodes
    assert case.op in {node.op for node in with_bodies([*graph.nodes, *nodes])}


@each(CASES)
@each_float
def test_executed_values_match_the_oracle(case, dtype, build):
    graph, feeds, expected = build([case], dtype, WIDTHS)
    assert_outputs(graph, graph.forward(feeds).outputs, expected)


@each_family
@pytest.mark.parametrize(  # compiling takes time, so each type gets the widths around its vector's length
    ("dtype", "widths"),
    [
        ("float32", more_in_ci((1, 17), (1, 15, 16, 17, 127))),
        ("float64", more_in_ci((7, 128), (3, 7, 8, 9, 128))),
    ],
    ids=FLOATS,
)
def test_compiled_values_match_the_oracle_for_any_number_of_rows(family, dtype, widths, build):
    compiled = None
    for rows in (5, 1, 53):
        graph, feeds, expected = build(FAMILIES[family], dtype, widths, rows)
        compiled = compiled or graph.compile()
        assert_outputs(graph, compiled(*feeds.values()), expected)


@each(DIFFERENTIABLE)
def test_first_and_second_gradients_match_finite_differences(case, build):
    graph, feeds, _ = build([case], "float64", rows=2)
    fg.check_gradients(graph, feeds, rtol=1e-6)
    fg.check_gradients(differentiated(graph), feeds, rtol=1e-6)


@each(DIFFERENTIABLE)
def test_backward_in_float32_matches_the_gradient_graph_in_float64(case, build):
    graph, feeds, _ = build([case], "float32")
    run = graph.forward(feeds)
    grads = run.backward(np.cos(run.output))
    expected = differentiated(build([case], "float64").graph).forward(feeds).outputs
    for node, wanted in zip(floats(graph.inputs), expected):
        assert grads[node].dtype == node.dtype
        np.testing.assert_allclose(grads[node], wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "text"])
@pytest.mark.parametrize(("dtype", "order", "widths"), [("float32", 1, (17,)), ("float64", 2, (3,))])
def test_compiled_gradients_match_executed_ones(family, dtype, order, widths, build):
    graph, feeds, _ = build([case for case in FAMILIES[family] if case in DIFFERENTIABLE], dtype, widths)
    for _ in range(order):
        graph = differentiated(graph)
    expected, found = graph.forward(feeds).outputs, graph.compile()(feeds)
    tolerance = 1e-3 if dtype == "float32" else 1e-9
    for node, array, wanted in zip(floats(graph.inputs), found, expected):
        atol = tolerance * np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(array, wanted, rtol=0, atol=atol, err_msg=node.name, strict=True)


@each(CASES)
def test_the_plain_executor_gives_the_bits_of_a_forward_pass(case, build):
    graph, feeds, _ = build([case])
    arrays, sizes, _ = graph.signature.bind([feeds], {}, copy=False)
    values = execute(graph.outputs, dict(zip(graph.inputs, arrays)), sizes)
    for node, expected in zip(graph.outputs, graph.forward(feeds).outputs):
        np.testing.assert_array_equal(values[node], expected)
