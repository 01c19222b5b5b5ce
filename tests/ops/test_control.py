"""Loops and branches, against the same functions as plain Python on NumPy arrays."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdgraph as fg
from fwdgraph.ops.trees import leaves, like, mapped

random = np.random.default_rng(0)
W, B, TABLE = random.normal(size=(4, 4)) / 2, random.normal(size=4), random.normal(size=(5, 4))


def python_scan(step, carry, xs=None, length=None, reverse=False):
    steps, ys = range(len(leaves(xs)[0]) if length is None else length), {}
    for at in reversed(steps) if reverse else steps:
        carry, ys[at] = step(carry, mapped(lambda x, at=at: x[at], xs))
    return carry, like(ys[0], map(np.stack, zip(*(leaves(ys[at]) for at in steps))))


def python_while(going, step, carry):
    while going(carry):
        carry = step(carry)
    return carry


PYTHON = SimpleNamespace(
    scan=python_scan, while_loop=python_while, cond=lambda flag, a, b, *xs: a(*xs) if flag else b(*xs)
)


def recurrent(f, x, w, b):
    return f.scan(lambda h, x: (np.tanh(x + h @ w + b),) * 2, np.zeros_like(x[0]), x)


def backwards(f, x, w, b):
    return f.scan(lambda h, x: (np.sin(x + h @ w.T), h * b), x[0], x, reverse=True)


def only_the_last(f, x, w, b):
    return f.scan(lambda h, x: (np.tanh(h @ w) * x, None), x[0], x, reverse=True)[0]


def swapping(f, x, w, b):
    return f.scan(lambda c, x: ((c[1], c[0] * x, c[2]), c), (x[0], x[0] * b, x[0] @ w), x)


def in_dicts(f, x, w, b):
    def step(carry, given):
        total = carry["total"] + given["a"] * given["b"]
        return {"total": total, "time": carry["time"] + 0.5}, {"y": total * carry["time"], "w": w}

    return f.scan(step, {"total": 0.0, "time": 1.0}, {"a": x, "b": x @ w + b})


def rollout(f, x, w, b):
    return f.scan(lambda s, _: (s + 0.1 * np.tanh(s @ w + b), s.sum(1)), x[0], length=7)


def one_step(f, x, w, b):
    return f.scan(lambda s, _: (s @ w, s + b), x[0], length=1)


def rows_mix(f, x, w, b):
    return f.scan(lambda h, x: (np.tanh((h - x.mean(0)) @ w), (h * b).sum()), x[0], x)


def nested(f, x, w, b):
    def outer(h, x):
        last, all_ = f.scan(lambda k, row: (np.tanh(k * row + x),) * 2, h, w)
        return last + b, all_

    return f.scan(outer, x[0], x)


def looks_up(f, x, w, b):
    return f.scan(lambda h, at: (np.tanh(h + np.take(w, at, axis=0)) * b, None), x[0], np.array([2, 0, 2]))[0]


def branches(f, x, w, b):
    return f.cond(x.sum() > 0, lambda x: (np.tanh(x @ w), b), lambda x: (x * b, b * 2 + w[0]), x)


def branch_in_loop(f, x, w, b):
    return f.scan(lambda h, x: (f.cond(x.sum() > 0, lambda: np.tanh(h @ w.T), lambda: h + x * b), h), x[0], x)


def branch_by_step(f, x, w, b):
    def step(h, flag):
        return f.cond(flag, lambda: np.tanh(h @ w), lambda: h * b), h

    return f.scan(step, x[0], np.array([True, False, False, True]))


def loop_in_branch(f, x, w, b):
    return f.cond(x.sum() > 0, lambda: recurrent(f, x, w, b), lambda: backwards(f, x, w, b))


def halving(f, x, w, b):
    return f.while_loop(lambda c: abs(c[0]).max() > 0.1, lambda c: (c[0] / 2, c[1] + 1), (x @ w + b, 0))


def while_in_scan(f, x, w, b):
    return f.scan(
        lambda h, x: (f.while_loop(lambda v: abs(v).sum() > 1, lambda v: v * 0.6, h + x @ w * b), h), x[0], x
    )


SMOOTH = [recurrent, backwards, only_the_last, swapping, in_dicts, rollout, one_step, rows_mix, nested]
SMOOTH += [looks_up, branches, branch_in_loop, branch_by_step, loop_in_branch]
ALL = [*SMOOTH, halving, while_in_scan]


def graph_of(function, shape=("length", "batch", 4)):
    x = fg.input("x", shape, "float64")
    return fg.Graph(leaves(function(fg, x, fg.parameter(W, "w"), fg.parameter(B, "b"))), inputs=[x])


def feeds():
    """Of either sign, for both branches. The last has more rows than a tile."""
    for sign, shape in ((1, (5, 3, 4)), (-1, (2, 1, 4)), (-1, (1, 2, 4)), (1, (4, 1600, 4))):
        x = np.random.default_rng(1).normal(size=shape)
        yield x * sign * np.sign(x.sum())


def assert_all_close(found, expected):
    found = found if isinstance(found, tuple) else [found]
    assert len(found) == len(expected)
    for a, b in zip(found, expected):
        assert a.shape == np.shape(b)
        assert_allclose(a, b, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("function", ALL)
def test_values_are_those_of_a_python_loop(function):
    graph = graph_of(function)
    predict, copy = graph.compile(), pickle.loads(pickle.dumps(graph))
    for x in feeds():
        expected = leaves(function(PYTHON, x, W, B))
        for found in (graph.forward(x).outputs, graph(x), predict(x), copy(x)):
            assert_all_close(found, expected)


@pytest.mark.parametrize("function", SMOOTH)
def test_first_and_second_gradients_match_finite_differences_on_both_engines(function):
    graph = graph_of(function)
    targets = [graph[name] for name in ("x", "w", "b") if name in graph]
    first = fg.grad(sum(fg.sum(fg.sin(y)) for y in graph.outputs), targets)
    second = fg.grad(sum(fg.sum(g * g) for g in first), targets)
    x = next(feeds())[:3, :2]
    fg.check_gradients(graph, x)
    fg.check_gradients(fg.Graph(first), x)
    both = fg.Graph([*first, *second])
    predict = both.compile()
    for x in feeds():
        assert_all_close(predict(x), both(x))


@pytest.mark.parametrize("function", ALL)
def test_files_keep_loops_and_their_gradients(function, tmp_path, need):
    runtime = need("onnxruntime")
    graph = graph_of(function)
    if function in SMOOTH:
        graph = fg.Graph(
            [*graph.outputs, *fg.grad(fg.sum(fg.sin(graph.outputs[0])), [graph["x"], graph["w"]])]
        )
    loaded = fg.load(graph.save(tmp_path / "m.safetensors"))
    assert [loaded.name_of(node) for node in loaded.nodes] == [graph.name_of(node) for node in graph.nodes]
    session = runtime.InferenceSession(graph.save(tmp_path / "m.onnx"))
    imported = fg.load(tmp_path / "m.onnx", shapes={"x": ("steps", "batch", 4)})
    for x in list(feeds())[:3]:
        for found in (loaded(x), tuple(session.run(None, {"x": x})), imported(x)):
            assert_all_close(found, graph(x))
