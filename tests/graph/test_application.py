"""A graph as a function, of nodes and of arrays."""

from collections import UserDict

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdgraph as fg

X = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")


def network(*sizes, seed=0):
    return fg.mlp(sizes, activation="tanh", output="linear", seed=seed)


def test_each_use_shares_the_weights_and_is_one_scope(engine):
    model, x = network(3, 8, 3), fg.input("x", ("rows", 3))
    twice = fg.Graph(model(model(x * 2)))
    assert list(twice.parameters) == list(model.parameters)
    assert len({node.scope for node in twice.nodes if node.op == "matmul"}) == 2
    assert_allclose(engine(twice)(X), model.forward(model.forward(X * 2).output).output, atol=1e-6)
    fg.check_gradients(twice, X)


def test_a_trained_graph_brings_its_weights_and_a_part_can_be_taken_out_again():
    model, x = network(3, 1), fg.input("x", ("batch", 3))
    assert_allclose(fg.Graph(model.with_parameters({"b1": [7]})(x))(X), model(X) + 7, rtol=1e-6)
    trainer = fg.Trainer(fg.Graph(fg.mean(model(x))), fg.SGD(1.0))
    trainer.step(X)
    assert trainer.graph.with_outputs(model.outputs).parameters["b1"] == -1


def test_two_graphs_may_have_weights_of_one_name(tmp_path):
    encoder, decoder = network(3, 2), network(2, 3, seed=1)
    both = fg.Graph(decoder(encoder(fg.input("x", ("batch", 3)))))
    assert len(both.parameters) == 4 and "W1" not in both
    assert_allclose(both.with_parameters({decoder["b1"]: [1, 1, 1]})(X), decoder(encoder(X)) + 1, rtol=1e-6)
    assert list(fg.load(both.save(tmp_path / "m.safetensors")).parameters) == list(both.parameters)


def test_sizes_follow_the_operands_into_ops_and_loops(engine):
    x = fg.input("x", ("n", "width"))
    inner = fg.Graph(fg.scan(lambda total, row: (total + row / x.shape[0], total), 0.0, x[1:]))
    y = fg.input("y", ("m", 3))
    for operand, value in ((y[::2], X[::2]), (y[:4].T, X[:4].T)):
        found = engine(fg.Graph(inner(operand)))(X)
        assert_allclose(found[0], value[1:].sum(0) / len(value), rtol=1e-5)
        assert_allclose(found[1], inner(value)[1], rtol=1e-5)


def test_one_row_names_arrays_and_other_dtypes():
    a, b = fg.input("a", ("batch", 3)), fg.input("b", (3,))
    product = fg.Graph(a * b)
    row = product(b=X[1], a=fg.input("row", (3,), "float64"))
    assert (row.shape, row.dtype) == ((3,), "float32")
    assert_allclose(fg.Graph(row)(X[0]), product(X[0], X[1]))
    assert_allclose(fg.trace(lambda x: product(x + 1, X[1]), X)(X), (X + 1) * X[1])


def test_an_operand_that_does_not_fit_is_named():
    with pytest.raises(fg.ShapeError, match=r"input 'x' expects shape \(batch, 3\), .*got \(5, 4\)"):
        network(3, 2)(fg.input("y", (5, 4)))
    with pytest.raises(fg.DTypeError, match="input 'i' expects int64, got float32"):
        fg.Graph(fg.input("i", (), "int64") + 1)(fg.input("y", ()))
    with pytest.raises(fg.ShapeError, match="index 'index_1'"):
        fg.Graph(fg.input("x", ("n",))[:3])(fg.input("y", (2,)))


def priced():
    x = fg.input("x", ("batch", 2), columns=["size", "city"], categories={"city": ["Oslo", "Rome"]})
    return fg.Graph(x @ np.float32([1, 100]))


def test_a_table_keeps_its_meaning_in_an_outer_graph(engine):
    model, row = priced(), {"city": "Rome", "size": 3}
    assert engine(fg.Graph(2 * model(model.inputs[0])))(row) == 206
    assert engine(fg.Graph(model(fg.input("codes", ("batch", 2)))))([3, 1]) == 103


@pytest.mark.parametrize(
    ("columns", "cities", "cause"),
    [
        (["city", "size"], ["Oslo", "Rome"], "column 0 is 'size', and not 'city'"),
        (["size", "city"], ["Rome", "Oslo"], "column 'city' has other categories"),
    ],
)
def test_an_input_that_reads_a_table_otherwise_is_refused(columns, cities, cause):
    with pytest.raises(fg.GraphError, match=cause):
        priced()(fg.input("x", ("batch", 2), columns=columns, categories={"city": cities}))


def test_feeds_may_come_in_any_mapping(engine):
    assert_allclose(engine(network(3, 2))(UserDict(x=X)), network(3, 2)(X), atol=1e-6)
