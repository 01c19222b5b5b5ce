import numpy as np
import pytest
from scipy import special

import fwdgraph as fg


@pytest.mark.parametrize(
    ("output", "last"),
    [("softmax", lambda a: special.softmax(a, 1)), ("sigmoid", special.expit), ("linear", lambda a: a)],
)
def test_it_is_the_textbook_network(engine, output, last):
    biases = {"b1": np.linspace(-1, 1, 5), "b2": [0.5, 0, -2]}
    graph = fg.mlp([4, 5, 3], output=output).with_parameters(biases)
    assert list(graph.parameters) == ["W1", "b1", "W2", "b2"]
    W1, b1, W2, b2 = graph.parameters.values()
    x = np.random.default_rng(0).normal(size=(6, 4))
    hidden = special.expit(x @ W1 + b1)
    np.testing.assert_allclose(engine(graph)(x=x), last(hidden @ W2 + b2), atol=1e-6)
    run = graph.forward(x)
    for name, value in {"A1": x @ W1 + b1, "Z1": hidden, "A2": hidden @ W2 + b2, "Z2": run.output}.items():
        np.testing.assert_allclose(run[name], value, atol=1e-6)


@pytest.mark.parametrize(
    ("activation", "variance"), [("tanh", 2 / 500), ("relu", 2 / 100), ("gelu", 2 / 100)]
)
def test_weights_have_xaviers_or_hes_variance(activation, variance):
    weights = fg.mlp([100, 400, 2], activation).parameters
    assert weights["W1"].var() == pytest.approx(variance, rel=0.03)
    assert (weights["W1"].dtype, weights["b1"].any()) == ("float32", False)


def test_the_seed_alone_decides_the_weights():
    first, again, other = (fg.mlp([3, 2], seed=seed).parameters["W1"].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"sizes": sizes}, "sizes") for sizes in ([3], [3, 0], [3, 2.0], [3, [2, 2]], 3, "32")),
        ({"activation": "Relu"}, "'Relu'.*'relu'"),
        ({"output": ["sigmoid"]}, "unknown activation"),
        ({"dtype": "int32"}, "float32 or float64"),
    ],
)
def test_bad_options_are_clear_errors(options, message):
    with pytest.raises(fg.GraphError, match=message):
        fg.mlp(**{"sizes": [3, 2]} | options)
