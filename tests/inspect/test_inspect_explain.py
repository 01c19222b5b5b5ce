"""The text of explain: its wording, its length, and whether its arithmetic adds up."""

import re

import numpy as np
import pytest
from op_cases import CASES, example
from scipy import special

import fwdgraph as fg
from fwdgraph.inspect import arithmetic, explain

FUNCTIONS = {
    **{name: getattr(np, name) for name in dir(np) if isinstance(getattr(np, name), np.ufunc)},
    "where": np.where,
    "cast": int,
    "erf": special.erf,
    "erfc": special.erfc,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "relu": lambda x: max(x, 0),
    "max": lambda *xs: max(xs),
    "min": lambda *xs: min(xs),
    "argmax": lambda *xs: np.argmax(xs),
    "inf": np.inf,
}


def equations(text):
    """The left and right side of each line that works an element out in full."""
    lines = [line.split(" = ") for line in text.splitlines() if line.startswith("  ")]
    return [sides[1:] for sides in lines if len(sides) == 3 and not re.search("more|values", sides[1])]


def students():
    x = fg.input("x", ("batch", 3))
    W1 = fg.parameter(np.float32([[0.01], [0.02], [0.03]]), name="W1")
    z1 = fg.add_bias(x @ W1, fg.parameter(np.float32([0.001]), name="b1"), name="z1")
    return fg.Graph(fg.sigmoid(z1, name="a1"))


def test_a_neuron_is_worked_as_by_hand():
    text = students().forward([95, 4, 4]).explain()
    assert "z1: x @ W1 + b1\n  z1 = 95 x 0.01 + 4 x 0.02 + 4 x 0.03 + 0.001 = 1.151\n" in text
    assert "a1 = 1 / (1 + exp(-1.151)) = 0.7597" in text


def test_the_backward_pass_is_worked_too():
    run = students().forward([95, 4, 4])
    gradients = run.backward()
    text = gradients.explain()
    assert "grad z1 = 1 x (0.7597 x (1 - 0.7597)) = 0.1826" in text
    assert "grad W1: through z1 = x @ W1 + b1, shape (3, 1)\n  grad W1[0, 0] = 95 x 0.1826 = 17.34" in text
    assert run.explain(gradients=gradients) == f"{run.explain()}\n\n{text}"


def test_a_node_used_twice_sums_its_shares():
    x = fg.input("x", ())
    y = fg.add(fg.multiply(x, 5, name="u"), fg.sin(x, name="v"))
    text = fg.Graph(y).forward(0).backward().explain()
    assert "through u = x * 5 and v = sin(x)\n  grad x = 1 x 5 + 1 x cos(0) = 6" in text


def test_an_output_that_is_also_used_gets_no_sum_that_is_wrong():
    u = fg.exp(fg.input("x", ()), name="u")
    text = fg.Graph([u, u * 3]).forward(0).backward([10, 1]).explain()
    assert "  grad u = 13\n" in text


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_the_arithmetic_of_every_op_adds_up(case, need, monkeypatch):
    if case.needs:
        need(case.needs)
    for module in (arithmetic, explain):  # all digits, so that Python can check each line
        monkeypatch.setattr(module, "number", lambda value: str(np.asarray(value).item()))
    monkeypatch.setattr(arithmetic, "_WIDTH", 400)
    graph, feeds, _ = example(case, "float64", rows=2)
    run = graph.forward(feeds)
    upstream = np.arange(1, run.output.size + 1).reshape(run.output.shape)
    text = run.explain(run.backward(upstream) if run.output.dtype.kind == "f" else None, row=-1)
    assert f"\n{graph.outputs[0].name}: " in text
    for left, right in equations(text):
        found = eval(left.replace(" x ", " * ").replace("^", "**"), dict(FUNCTIONS))
        wanted = eval(right, dict(FUNCTIONS))
        assert type(wanted)(found) == pytest.approx(wanted, rel=1e-5, abs=1e-6), left


def test_a_users_own_op_shows_its_body_and_its_own_gradient():
    swish = fg.define_op("swish", lambda x, beta: x * fg.sigmoid(beta * x), lambda g, y, x, beta: g * 7)
    run = fg.Graph(swish(fg.input("x", ()), beta=2, name="y")).forward(0.5)
    assert "y: swish(x, beta=2)\n  y = 0.5 x sigmoid(2 x 0.5) = 0.3655" in run.explain()
    assert "grad x = 1 x 7 = 7" in run.backward().explain()


def test_a_row_and_nodes_can_be_chosen():
    run = students().forward([[95, 4, 4], [100, 0, 0]])
    assert run.explain(row=1, nodes="z1").splitlines() == [
        "Forward pass, row 1 of 2",
        "",
        "z1: x @ W1 + b1",
        "  z1 = 100 x 0.01 + 0 x 0.02 + 0 x 0.03 + 0.001 = 1.001",
    ]


def test_a_long_sum_shows_its_largest_terms():
    row = np.ones(100)
    row[[5, 50, 99]] = 7, -9, 8
    text = fg.Graph(fg.sum(fg.input("x", (100,)), name="s")).forward(row).explain()
    assert "min -9, max 8" in text
    assert "s = 7 + (-9) + 8 + ... 97 more = 103" in text


def test_large_tensors_are_summarised():
    run = fg.mlp([784, 50, 100, 10]).forward(np.random.default_rng(0).random((64, 784)))
    lines = run.explain(run.backward(run.output)).splitlines()
    assert len(lines) < 90 and max(map(len, lines)) < 160


def test_an_overridden_node_is_not_worked_out():
    run = students().forward([95, 4, 4]).update({"z1": [0]})
    assert "z1: set by update\n  z1 = 0\n" in run.explain()
    assert "grad b1: no gradient reaches it\n  grad b1 = 0\n" in run.backward().explain()


def test_an_empty_batch():
    run = students().forward(np.zeros((0, 3)))
    assert "a1: sigmoid(z1), shape (0, 1)\n  0 values" in run.explain(run.backward(np.zeros((0, 1))))


def test_bad_options_are_named():
    run = students().forward([95, 4, 4])
    with pytest.raises(fg.OutOfRangeError, match="row < 1, got 1"):
        run.explain(row=1)
    with pytest.raises(fg.UnknownNodeError, match="z2"):
        run.explain(nodes=["z2"])
    with pytest.raises(fg.GraphError, match="limit"):
        run.explain(limit=0)
    with pytest.raises(fg.GraphError, match="same run"):
        run.explain(gradients=students().forward([1, 2, 3]).backward())
