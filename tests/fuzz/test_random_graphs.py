"""A quick, seeded share of the random graphs. `random_graphs.py` runs as many as there is time for."""

import random
import sys
import textwrap
from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from oracle import Bounded, Oracle
from processes import more_in_ci, slow
from random_graph_builder import Example
from random_graph_checks import CHECKS, check, check_gradients, compare
from random_graphs import campaign

import fwdgraph as fg
from fwdgraph.ir.op import OPS
from fwdgraph.ir.order import ordered

examples = st.randoms(use_true_random=False).map(Example)


def seeded(count):
    return (Example(random.Random(number)) for number in range(count))


@pytest.mark.parametrize("name", CHECKS)
def test_random_graphs_agree_with_the_oracle(name, need):
    if name == "onnx":
        need("onnx")

    @settings(
        max_examples=more_in_ci(5, 15), deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @seed(name)
    @given(examples)
    def agrees(example):
        check(example, name, Counter())

    agrees()


@slow
def test_a_short_campaign_finds_nothing_and_compares_much(need):
    need("onnx")
    tally, failed = campaign(range(170), processes=1)
    assert failed == []
    assert all(tally[name] for name in CHECKS)
    assert tally["outputs with a bound"] > 0.8 * tally["outputs"]
    assert tally["finite differences"] >= 5


def test_a_campaign_outlives_a_worker_that_dies():
    worker = textwrap.dedent("""
        import sys
        for seed in range(int(sys.argv[2]), 5):
            sys.exit(1) if seed == 2 else print('[{"ran": 1}, null]')
    """)
    assert campaign(range(5), 1, [sys.executable, "-c", worker]) == ({"ran": 4}, [2])


@slow
def test_every_op_turns_up():
    roots = [node for example in seeded(1500) for node in example.graph.outputs]
    found = {node.op for node in ordered(roots, lambda node: (*node.inputs, *node.sources))}
    assert OPS.keys() - found == {"carry", "element", "argument"}  # which lie inside loops


def test_the_bound_allows_rounding_and_little_more():
    x, values = fg.input("x", (4, 20)), np.random.default_rng(0).normal(size=(4, 20)).astype("float32")
    y = fg.softmax(x @ x.T)
    expected = Oracle([y], {x: Bounded(values, 0)}, {})[y]
    found = fg.Graph(y).forward(values).output
    assert expected.allows(found).all()
    assert not expected.allows(found * 1.001).any()
    assert not expected.allows(found * np.nan).any()


def test_an_engine_that_loses_a_row_is_caught():
    x = fg.input("x", ("batch", 3))
    example = example_of(fg.sum(x, 0))
    with pytest.raises(AssertionError, match="is wrong"):
        compare(example, example.graph, {"careless": lambda x: x[1:].sum(0)}, Counter())


def test_a_wrong_gradient_rule_is_caught():
    square = fg.define_op("square", lambda x: x * x, lambda g, y, x: g * x * 2.01)
    with pytest.raises(AssertionError, match="slope"):
        check_gradients(example_of(square(fg.input("x", ("batch", 3)))), "host", Counter())


def example_of(output):
    (example,) = seeded(1)
    example.graph, example.style, example.sizes = fg.Graph(output), "real", [{"batch": 300}, {"batch": 2}]
    example.inputs = example.graph.inputs
    return example
