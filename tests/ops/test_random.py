"""Random draws: their distributions, and when they are the same."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import fwdgraph as fg

LOGITS = np.float32([0, 1, -np.inf, 2])


@pytest.fixture(scope="module")
def draws():
    x = fg.input("x", ("batch", 4))
    outputs = [fg.random.uniform(x.shape), fg.random.uniform(x.shape), fg.random.normal(x.shape, "float64")]
    graph = fg.Graph([*outputs, fg.random.categorical(x), fg.random.normal(())], inputs=[x])
    return graph, graph.compile(threads=2)


def assert_same(found, expected):
    for array, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(array, wanted, rtol=1e-5, atol=1e-6, strict=True)


def test_draws_have_their_distributions_and_are_independent(draws):
    X = np.tile(LOGITS, (20000, 1))
    first, second, normal, picked, _ = draws[1](X, seed=0)
    assert 0 <= first.min() <= first.max() < 1
    assert stats.kstest(first.ravel(), "uniform").pvalue > 1e-3
    assert stats.kstest(normal.ravel(), "norm").pvalue > 1e-3
    counts = np.bincount(picked)
    assert counts[2] == 0
    assert stats.chisquare(counts[[0, 1, 3]], special.softmax([0, 1, 2]) * len(X)).pvalue > 1e-3
    columns = np.hstack([first, second, normal, np.roll(first, 1, 0), draws[1](X, seed=1)[0]])
    assert np.abs(np.corrcoef(columns.T) - np.eye(20)).max() < 0.03


def test_a_seed_gives_the_same_draws_everywhere(draws, tmp_path):
    graph, compiled = draws
    X = np.tile(LOGITS, (300, 1))
    expected = graph.forward(X, seed=7).outputs
    assert [node.name for node in graph.inputs] == ["x"]
    assert_same(compiled(X, seed=7), expected)
    assert_same(compiled({"x": X}, seed=7), expected)
    assert_same(compiled(X[:5], seed=7)[:4], [each[:5] for each in expected[:4]])
    assert_same(fg.load(graph.save(tmp_path / "m.safetensors"))(X, seed=7), expected)
    assert_same(pickle.loads(pickle.dumps(graph))(X, seed=7), expected)


def test_without_a_seed_each_call_draws_anew(draws):
    graph, compiled = draws
    found = [call(LOGITS)[2].tobytes() for call in (graph, graph, compiled, compiled)]
    assert len(set(found)) == 4


def test_an_exported_graph_draws_in_onnx_runtime(draws, need, tmp_path):
    path, X = draws[0].save(tmp_path / "m.onnx"), np.tile(LOGITS, (2000, 1))
    session = need("onnxruntime").InferenceSession(path)
    first, second = (session.run(None, {"x": X})[2] for _ in range(2))
    assert stats.kstest((first - second).ravel() / 2**0.5, "norm").pvalue > 1e-8
    assert_same(fg.load(path)(X, seed=1), draws[0](X, seed=1))


def test_each_step_of_a_loop_and_each_use_of_a_graph_draws_anew():
    x = fg.input("x", ())
    noisy, outside = fg.Graph(x + fg.random.uniform((), "float64")), fg.random.uniform(())

    def row(total, _):
        cells = fg.scan(lambda _, __: (None, noisy(x)), None, length=4)[1]
        return total + fg.sum(cells), (cells, outside)

    total, (table, repeated) = fg.scan(row, 0.0, length=3)
    tries = fg.while_loop(lambda n: fg.random.uniform(()) < 0.9, lambda n: n + 1, 0)
    graph = fg.Graph([table, noisy(x), noisy(x), repeated, total, fg.grad(total, x), tries])
    found = graph(0, seed=3)
    assert len({*found[0].ravel(), found[1].item(), found[2].item()}) == 14
    assert len(set(found[3])) == 1
    assert (found[4], found[5]) == (pytest.approx(found[0].sum()), 12)
    assert_same(graph.compile()(0, seed=3), found)


def test_each_training_step_and_each_call_of_a_stream_draws_anew():
    x, w = fg.input("x", ("batch", 1)), fg.parameter(np.float32([0]), "w")
    graph = fg.Graph(fg.mean(w * (x + fg.random.normal(x.shape))))
    trainer, X = fg.Trainer(graph, fg.SGD(1.0)), np.zeros((1, 1))
    weights = [0.0]
    for train in (trainer.step, trainer.step, *[lambda X: trainer.fit(X, progress=False)] * 2):
        train(X)
        weights.append(trainer.parameters["w"][0])
    assert len(set(np.diff(weights).round(5))) == 4

    moved = x + fg.random.uniform(x.shape)
    walk = fg.Graph([moved, moved]).stream({x: moved}, {x: X})
    steps = np.diff([0, *(walk(**seed).item() for seed in ({}, {}, {"seed": 1}, {"seed": 1}))])
    assert steps[0] != pytest.approx(steps[1], abs=1e-6)
    assert steps[2] == pytest.approx(steps[3], abs=1e-6)


def test_mistakes_are_named(draws):
    with pytest.raises(fg.FeedError, match="seed"):
        draws[1](LOGITS, seed=1.5)
    with pytest.raises(fg.DTypeError, match="float32 or float64"):
        fg.random.normal(3, "int64")
    with pytest.raises(fg.GraphError, match="no input can be named 'seed'"):
        fg.Graph(fg.input("seed", ()) + fg.random.normal(()))
