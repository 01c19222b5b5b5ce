"""Runs: each node is computed once, its value is kept, and an update computes only what has changed."""

import pickle
import sys
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fwdgraph as fg
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, Op

ROWS = np.array([[1, 2, 3], [4, 5, 6]], "float32")


class Spy(Counter):
    """`spy(node, name)` is `node` again, and counts how often it is computed."""

    def __call__(self, x, name):
        def compute(value):
            self[name] += 1
            return value.copy()

        op = Op("spy", Kind.ELEMENTWISE, compute, lambda g, y, x: g)
        return Node(op, (x,), x.shape, x.dtype, given_name=name)


@pytest.fixture
def spy():
    return Spy()


@pytest.fixture
def forked(spy):
    """y = (a * w + b) ** 2, with a spy on each branch and one inside a composite."""
    a, b = fg.input("a", ("batch", 3)), fg.input("b", ("batch", 3))
    left = spy(a * fg.parameter(np.float32(2), name="w"), "left")
    right = fg.define_op("wrapped", lambda x: spy(x, "inner") * 1)(b, name="right")
    joined = spy(left + right, "joined")
    return fg.Graph(fg.multiply(joined, joined, name="y"))


def test_each_node_is_computed_once_and_kept(forked, spy):
    run = forked.forward(ROWS, ROWS)
    for name, factor in {"a": 1, "left": 2, "right": 1, "joined": 3}.items():
        assert_array_equal(run[name], ROWS * factor)
        assert_array_equal(run[forked[name]], ROWS * factor)
    assert_array_equal(run.output, 9 * ROWS**2)
    assert spy == {"left": 1, "inner": 1, "joined": 1}
    assert (run.graph, run.sizes, repr(run)) == (forked, {"batch": 2}, "<Run of 9 nodes: y (2, 3)>")


@pytest.mark.parametrize(
    ("changes", "computed", "joined"),
    [
        ({}, [], ROWS * 3),
        ({"a": ROWS * 0}, ["left", "joined"], ROWS),
        ({"b": ROWS * 0}, ["inner", "joined"], ROWS * 2),
        ({"w": 5}, ["left", "joined"], ROWS * 6),
        ({"right": -ROWS}, ["joined"], ROWS),
        ({"joined": ROWS, "a": ROWS * 0}, ["left"], ROWS),
    ],
)
def test_update_computes_only_what_depends_on_the_change(forked, spy, changes, computed, joined):
    before = forked.forward(ROWS, ROWS)
    spy.clear()
    assert_array_equal(before.update(changes).output, joined**2)
    assert spy == Counter(computed)
    assert_array_equal(before.output, 9 * ROWS**2)


def test_backward_computes_no_forward_node(forked, spy):
    run = forked.forward(ROWS, ROWS)
    spy.clear()
    grads = run.backward(np.ones((2, 3)))
    assert not spy
    assert_array_equal(grads["b"], 6 * ROWS)


def test_an_overridden_node_stays_so_and_passes_no_gradient_on(forked):
    run = forked.forward(ROWS, ROWS).update({"left": ROWS}).update({"a": ROWS * 7})
    assert run.overridden == {forked["left"]}
    assert_array_equal(run["joined"], 2 * ROWS)
    grads = run.backward(np.ones((2, 3)))
    assert_array_equal(grads["left"], 4 * ROWS)
    assert not grads["a"].any()


def test_update_may_change_the_number_of_rows():
    x = fg.input("x", ("batch", 3))
    run = fg.Graph([fg.mean(x, 0), x[::-1], fg.broadcast_to(1.0, ("batch",))]).forward(ROWS)
    for feed in (np.arange(15).reshape(5, 3), ROWS[0], ROWS[:1]):
        for found, wanted in zip(run.update({x: feed}).outputs, run.graph.forward(feed).outputs):
            assert_array_equal(found, wanted, strict=True)


def test_a_run_of_one_row_shows_and_takes_values_without_the_batch_axis():
    run = fg.mlp([3, 4, 2]).forward(ROWS[0])
    assert [run[name].shape for name in ("x", "W1", "Z1", "Z2")] == [(3,), (3, 4), (4,), (2,)]
    assert run.update({"A2": [0, 0]}).output.tolist() == [0.5, 0.5]
    assert run.backward([1, 0])["Z1"].shape == (4,)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"c": ROWS}, KeyError, "no node 'c'"),
        ({"a": ROWS[:1]}, fg.FeedError, "input 'a'.*batch = 2"),
        ({"left": ROWS.T}, fg.FeedError, r"'left' expects shape \(batch, 3\)"),
        ({"w": "two"}, fg.FeedError, "parameter 'w'.*text"),
        (ROWS, fg.DTypeError, "update takes a dict"),
    ],
)
def test_a_bad_update_is_a_clear_error(forked, changes, error, message):
    with pytest.raises(error, match=message):
        forked.forward(ROWS, ROWS).update(changes)


def test_output_is_only_for_a_graph_with_one():
    x = fg.input("x", ())
    with pytest.raises(fg.GraphError, match="2 outputs"):
        _ = fg.Graph([x, -x]).forward(1).output


def test_a_run_never_changes():
    feed, patch, upstream = ROWS.copy(), ROWS.copy(), ROWS.copy()
    x = fg.input("x", ("batch", 3))
    run = fg.Graph(fg.identity(x, name="y")).forward(feed)
    patched, grads = run.update({"y": patch}), run.backward(upstream)
    for array in (feed, patch, upstream, run.output, *patched.outputs):
        array[:] = 0
    for array in (run["x"], run["y"], patched["y"], grads["x"], pickle.loads(pickle.dumps(run))["x"]):
        assert_array_equal(array, ROWS)
        with pytest.raises(ValueError, match="read-only"):
            array[:] = 0
    with pytest.raises(AttributeError):
        run.graph = None


def test_a_temporary_is_not_overwritten_while_a_view_of_it_lives():
    def body(x):
        doubled = x * 2
        view, alias = doubled[:, ::-1], fg.identity(doubled)
        return (doubled + 1) * (view + 1) + alias

    op = fg.define_op("tangle", body, gradient=lambda g, y, x: None)  # so that nothing inside is kept
    run = fg.Graph(op(fg.input("x", (2, 3)))).forward(ROWS)
    assert_array_equal(run.output, (2 * ROWS + 1) * (2 * ROWS[:, ::-1] + 1) + 2 * ROWS)
    assert_array_equal(run["x"], ROWS)


@pytest.mark.parametrize("op", [fg.sigmoid, fg.softmax])
def test_the_steps_inside_an_activation_share_one_array(op):
    graph, feed = fg.Graph(op(fg.input("x", ("batch", 100)))), np.ones((2000, 100), "float32")
    tracemalloc.start()
    graph.forward(feed)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2.5 * feed.nbytes  # the run's copy of the feed, and the result


def test_a_forward_pass_makes_few_python_calls_beyond_one_for_each_step():
    graph, calls = fg.mlp([3, 1, 1], output="sigmoid"), []
    graph.forward(ROWS)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    _ = graph.forward(ROWS).output
    sys.setprofile(None)
    assert 16 < len(calls) <= 16 + 20, calls


def test_threads_share_a_graph():
    graph = fg.mlp([8, 32, 4])
    feeds = list(np.random.default_rng(0).normal(size=(200, 50, 8)))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda feed: graph.forward(feed).output, feeds))
    assert_allclose(found, [graph.forward(feed).output for feed in feeds], rtol=1e-6)


def test_the_callers_floating_point_settings_neither_matter_nor_change():
    graph = fg.Graph(fg.log(fg.input("x", (2,))))
    with np.errstate(all="raise"):
        assert_array_equal(graph.forward([1e-300, -1]).output, [-np.inf, np.nan])
        assert set(np.geterr().values()) == {"raise"}


def test_columns_with_numbers_for_names_are_read_by_name(need, engine):
    table = need("pandas").DataFrame({2020: [1.0], 2021: [2.0], 2022: ["text"]})
    predict = engine(fg.Graph(fg.input("x", ("batch", 2), columns=[2020, 2021]) @ np.float32([1, 100])))
    unlabelled, as_text = table[[2020, 2021]].set_axis([0, 1], axis=1), table.rename(columns=str)
    for feed in (table, table[[2021, 2020]], table[[2021, 2020]].iloc[0], unlabelled, as_text):
        assert predict(feed) == 201
    with pytest.raises(fg.FeedError, match=r"missing the columns \['2020', '2021'\]"):
        predict(unlabelled.set_axis([1999, 2000], axis=1))
