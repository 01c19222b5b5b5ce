"""Finding where two runs part."""

import numpy as np
import pytest

import fwdgraph as fg

X = np.random.default_rng(0).normal(size=(8, 4))
NET = fg.mlp([4, 16, 3], "tanh")


def run_of(build, feed, dtype="float32"):
    return fg.Graph(build(fg.input("x", np.shape(feed), dtype))).forward(feed)


def test_equal_runs_and_rounding_give_none():
    wide = fg.mlp([4, 16, 3], "tanh", dtype="float64")
    assert fg.compare(NET.forward(X), NET.forward(X), rtol=0, atol=0) is None
    assert fg.compare(NET.forward(X * 255), wide.forward(X * 255)) is None
    assert fg.compare(NET.forward(X), wide.forward(X), rtol=1e-12).node.name == "x"


def test_a_changed_weight_is_found():
    other = NET.with_parameters({"b2": [0, 0.5, 0.25]})
    report = fg.compare(NET.forward(X), other.forward(X))
    assert (report.node, report.index, report.a, report.b) == (NET["b2"], (1,), 0, 0.5)
    assert (
        str(report)
        == "The runs first differ at parameter 'b2', in 2 of 3 values, most at [1]: 0 against 0.5."
    )
    assert fg.compare(NET.forward(X), other.forward(X), atol=0.6) is None


def test_a_changed_op_is_found():
    assert fg.compare(NET.forward(X), fg.mlp([4, 16, 3], "sigmoid").forward(X)).node is NET["Z1"]


def test_a_small_feature_counts_beside_a_large_one():
    report = fg.compare(run_of(fg.tanh, [1e6, 0.1]), run_of(fg.tanh, [1e6, 0.2]))
    assert (report.node.name, report.index) == ("x", (1,))


def test_close_numbers_get_the_digits_that_tell_them_apart():
    report = fg.compare(run_of(fg.tanh, 1.00001), run_of(fg.tanh, 1.00002), rtol=0)
    assert str(report).endswith("'x': 1.00001 against 1.00002.")


def test_automatic_names_that_moved_are_not_matched():
    plain, longer = run_of(lambda x: x * 6, [1, 2]), run_of(lambda x: (x + 0) * 2 * 3, [1, 2])
    assert fg.compare(plain, run_of(lambda x: (x + 0) * 6, [1, 2])) is None
    assert fg.compare(longer, run_of(lambda x: (x + 0) * 2 * 4, [1, 2])).b == 4
    assert fg.compare(plain, longer) is None


def test_outputs_with_other_names_are_matched_by_position():
    assert fg.compare(run_of(fg.sin, [1]), run_of(fg.cos, [1])).other.op == "cos"


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_equals_only_itself(odd):
    run = run_of(fg.identity, [1, odd])
    assert fg.compare(run, run_of(fg.identity, [1, odd])) is None
    assert fg.compare(run, run_of(fg.identity, [2, 1e30])).index == (1,)


def test_integers_and_text_are_compared_exactly():
    assert fg.compare(run_of(fg.abs, 2**60, "int64"), run_of(fg.abs, 2**60 + 1, "int64")).b == 2**60 + 1
    a, b = (
        run_of(lambda x, last=last: fg.label(x, ["cat", last]), [0, 1], "int64") for last in ("dog", "ox")
    )
    assert str(fg.compare(a, b)).endswith("most at [1]: dog against ox.")


def test_shapes():
    assert fg.compare(NET.forward(X[0]), NET.forward(X[:1])) is None
    assert fg.compare(NET.forward(X[:0]), NET.forward(X[:0])) is None
    assert "'x', in shape: (8, 4) against (2, 4)" in str(fg.compare(NET.forward(X), NET.forward(X[:2])))


def test_bad_arguments_are_named():
    run = NET.forward(X)
    with pytest.raises(fg.DTypeError, match="got Graph"):
        fg.compare(run, NET)
    with pytest.raises(fg.GraphError, match="tolerance"):
        fg.compare(run, run, atol=-1)
    with pytest.raises(fg.GraphError, match="no computed node of the same name"):
        fg.compare(run, run_of(lambda x: [fg.sin(x), fg.cos(x)], X))
