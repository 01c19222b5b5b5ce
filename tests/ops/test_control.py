"""Loops and branches, against the same functions as plain Python on NumPy arrays."""

import _thread
import pickle
import signal
import threading
from functools import partial

import numpy as np
import pytest
from c_programs import outputs_in_c
from loop_cases import (
    LOOPS,
    PYTHON,
    SMOOTH,
    B,
    W,
    branch_by_step,
    branch_in_loop,
    loop_graph,
    nested,
    recurrent,
    while_in_scan,
)
from numpy.testing import assert_allclose
from processes import in_new_process

import fwdgraph as fg
from fwdgraph.draw.scene import Scene
from fwdgraph.ops.trees import leaves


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


@pytest.mark.parametrize("function", LOOPS)
def test_values_are_those_of_a_python_loop(function):
    graph = loop_graph(function)
    predict, copy = graph.compile(), pickle.loads(pickle.dumps(graph))
    for x in feeds():
        expected = leaves(function(PYTHON, x, W, B))
        for found in (graph.forward(x).outputs, graph(x), predict(x), copy(x)):
            assert_all_close(found, expected)


@pytest.mark.parametrize("function", SMOOTH)
def test_first_and_second_gradients_match_finite_differences_on_both_engines(function):
    graph = loop_graph(function)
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


@pytest.mark.parametrize("function", LOOPS)
def test_files_keep_loops_and_their_gradients(function, tmp_path, need):
    runtime = need("onnxruntime")
    graph = loop_graph(function)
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


def test_a_gradient_matches_jax(need):
    jax = need("jax")
    x = next(feeds()).astype("float32")

    def loss(scan, tanh, x, w):
        last, ys = scan(lambda h, x: (tanh(x + h @ w), h * x), x[0], x, reverse=True)
        return (last * last).sum() + ys.sum()

    node, w = fg.input("x", ("length", "batch", 4)), fg.parameter(W.astype("float32"))
    found = fg.Graph(fg.grad(loss(fg.scan, fg.tanh, node, w), [node, w])).compile()(x)
    for ours, theirs in zip(found, jax.grad(partial(loss, jax.lax.scan, jax.numpy.tanh), (0, 1))(x, W)):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("function", [recurrent, nested, branch_by_step])
@pytest.mark.parametrize("rows", ["batch", 3])
def test_a_jacobian_passes_through(function, rows):
    graph, x = loop_graph(function, (5, rows, 4)), next(feeds())
    start = fg.input("start", (rows, 4), "float64")
    y = graph(start + x[:, :1])[0]
    found = fg.Graph(fg.jacobian(y, start)).compile()(x[0])
    expected = fg.Graph(y).forward(x[0]).backward(np.eye(4)[[2, 2, 2]])["start"]
    assert_allclose(found[:, 2], expected)


def test_a_jacobian_refuses_a_loop_that_mixes_rows():
    x = fg.input("x", (3, 4))
    with pytest.raises(fg.GradientError, match="other rows"):
        fg.jacobian(fg.scan(lambda h, _: (h - h.mean(0), None), x, length=2)[0], x)


def test_the_plan_is_the_same_for_any_number_of_steps():
    x = fg.input("x", ("batch", 4), "float64")
    reports = [
        fg.Graph(fg.scan(lambda h, _: (fg.tanh(h @ W), None), x, length=n)[0]).compile_report()
        for n in (8, 10**7)
    ]
    assert reports[0].replace("8 steps", "10000000 steps") == reports[1]


def test_no_steps_and_no_rows(engine):
    call = engine(loop_graph(lambda f, x, w, b: f.scan(lambda h, x: (h + x.sum(0), x @ w), b, x)))
    for shape in ((0, 3, 4), (2, 0, 4)):
        last, ys = call(np.ones(shape))
        assert (last.tolist(), ys.shape) == (B.tolist(), shape)


def test_only_the_chosen_branch_runs_or_needs_its_sizes(engine):
    x, at = fg.input("x", ("n",)), fg.input("at", (), "int64")
    n = x.shape[0]
    call = engine(
        fg.Graph(
            [fg.cond(n > 3, lambda: fg.max(x[3:]), lambda: -1), fg.cond(at < n, lambda: x[at], lambda: 0)]
        )
    )
    assert call([1, 2], 7) == (-1, 0)
    assert call([9, 9, 9, 4, 5], 3) == (5, 4)
    with pytest.raises(fg.OutOfRangeError, match=r"cond 'cond_2', index 'index_2': .* got -9"):
        call([1, 2], -9)


def test_an_error_names_the_step_and_the_node(engine):
    at = fg.input("at", ("n",), "int64")
    total, _ = fg.scan(lambda total, i: (total + fg.take(B, i, name="lookup"), None), 0.0, at, name="total")
    with pytest.raises(fg.OutOfRangeError, match=r"scan 'total', step 2, take 'lookup': .* got 4"):
        engine(fg.Graph(total))([0, 3, 4, 1])


def test_a_number_as_the_first_carry_takes_the_dtype_of_the_step():
    for dtype in ("float32", "float64"):
        x = fg.input("x", (3,), dtype)
        (a, b, count), _ = fg.scan(lambda c, x: ((c[0] + x, c[1] * x, c[2] + 1), None), (0, 0.1, 0), x)
        assert (a.dtype, b.dtype, count.dtype) == (dtype, dtype, "int64")
        assert fg.Graph(b)(np.ones(3)) == np.array(0.1, dtype)
    root = fg.while_loop(lambda r: abs(r * r - 2) > 1e-12, lambda r: (r + 2 / r) / 2, 1.0)
    assert fg.Graph(root).compile()() == pytest.approx(2**0.5, abs=1e-12)


X = fg.input("x", ("length", 4))


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: fg.scan(lambda h, x: h + x, 0.0, X), fg.DTypeError, r"pair \(carry, y\)"),
        (lambda: fg.scan(lambda h, x: (h, x), 0.0), fg.ShapeError, "length="),
        (lambda: fg.scan(lambda h, x: (h, x), 0.0, (X, np.ones(3))), fg.ShapeError, "lengths differ"),
        (lambda: fg.scan(lambda h, x: ((h, x), x), 0.0, X), fg.ShapeError, r"starts as \*, .* \(\*, \*\)"),
        (lambda: fg.scan(lambda h, x: (h.sum(), x), X[0], X), fg.ShapeError, r"\(4,\), but .* \(\)"),
        (
            lambda: fg.scan(lambda h, x: (np.concatenate([h, x]), x), X[0], X, name="s"),
            fg.ShapeError,
            r"scan 's'.*\(8,\)",
        ),
        (lambda: fg.scan(lambda h, x: (h[None], x), X[0], X), fg.ShapeError, "grows with each step"),
        (lambda: fg.Graph(fg.scan(lambda h, _: (h + 1, None), 0, length="n")[0]), fg.GraphError, "size 'n'"),
        (lambda: fg.cond(X > 0, lambda: X, lambda: X), fg.ShapeError, "fg.where"),
        (lambda: fg.cond(X.sum(), lambda: X, lambda: X), fg.DTypeError, "x > 0"),
        (lambda: fg.cond(True, X, X), fg.DTypeError, "function"),
        (
            lambda: fg.cond(True, lambda: X, lambda: X[0]),
            fg.ShapeError,
            r"\(length, 4\), and the other \(4,\)",
        ),
        (lambda: fg.cond(True, lambda: (X, X), lambda: X), fg.ShapeError, "one branch gives"),
        (lambda: fg.grad(fg.while_loop(lambda v: v < 9, fg.exp, X.sum()), X), fg.GradientError, "fg.scan"),
    ],
)
def test_a_mistake_is_explained(build, error, words):
    with pytest.raises(error, match=words):
        build()


def with_names():
    def step(h, x):
        h = fg.add(h, x, name="h")
        return h, fg.cond(h > 1, lambda: fg.log(4 - h, name="room"), lambda: h)

    return fg.Graph(fg.scan(step, 0.0, fg.input("x", ("length",)), name="y")[1])


def test_a_run_has_the_values_inside_at_every_step(tmp_path):
    graph = with_names()
    for each in (graph, fg.load(graph.save(tmp_path / "m.safetensors")), graph.with_parameters({})):
        run = each.forward([1, 1, 1])
        assert run["h"].tolist() == run[each["h"]].tolist() == [1, 2, 3]
        assert run["room"].tolist() == [None, pytest.approx(np.log(2)), 0]
    with pytest.raises(fg.GraphError, match="from inside a loop"):
        fg.Graph(graph["h"])
    with pytest.raises(fg.GraphError, match="'h' is inside a scan"):
        run.update({"h": 0})


def test_the_first_nan_is_found_with_its_step():
    fault = with_names().forward([1, 1, 3, 1]).first_nonfinite()
    assert (fault.node.name, fault.steps, fault.index) == ("room", (2,), (2,))
    assert "in step 2, log(4 - 5) = NaN" in str(fault)

    x = fg.input("x", (4, 1, 1))
    output, _ = fg.rnn(x, np.float32([[1]]), np.float32([[1e30]]), nonlinearity="relu", name="layer")
    fault = fg.Graph(output).forward(np.ones((4, 1, 1))).first_nonfinite()
    assert (fault.node.name, fault.steps) == ("layer", (2,))


def test_a_drawing_shows_the_inside_in_frames():
    for subject in (with_names(), with_names().forward([1, 1, 1]), with_names().forward([0]).backward([1])):
        source = subject.to_dot().source
        assert all(word in source for word in ("scan: length steps", "if true", "room", "next step"))
    assert "room" not in with_names().to_dot(collapse=True).source.replace("to room", "")


def test_a_drawing_keeps_the_shape_of_a_value_in_a_branch_that_some_steps_skip():
    def step(_, x):
        return None, fg.cond(x[0] > 0, lambda: fg.add(x, 1, name="kept"), lambda: x)

    run = fg.Graph(fg.scan(step, None, fg.input("x", (3, 2)))[1]).forward([[1, 2], [-1, 0], [3, 4]])
    np.testing.assert_array_equal(Scene(run.graph, run).value(run.graph["kept"]), [[2, 3], [4, 5]])


def test_python_cannot_count_to_a_free_size():
    with pytest.raises(fg.DTypeError, match=r"known only in a run; use fg\.scan"):
        range(fg.input("x", ("n",)).shape[0])


def test_a_trainer_learns_through_a_loop_and_its_graph_keeps_the_weights():
    rate, x = fg.parameter(np.float32(0.5), "rate"), fg.input("x", ("batch",))
    end, _ = fg.scan(lambda s, _: (s * rate, None), x, length=3)
    trainer = fg.Trainer(fg.Graph(fg.mse(end, 0.9**3 * x)), fg.Adam(0.02))
    trainer.fit(np.linspace(1, 2, 8), epochs=300, progress=False)
    assert trainer.graph.with_outputs(end)([1.0]) == pytest.approx(0.9**3, abs=1e-3)


def test_traced_code_may_loop_over_what_it_closes_over():
    def smoothed(x):
        scale = x.max()
        return fg.scan(lambda mean, x: (0.5 * mean + x / scale,) * 2, 0.0, x)[1] + 1

    assert_allclose(fg.trace(smoothed, np.ones((3, 1)))([[2], [4]]), [[1.5], [2.25]])


@pytest.mark.parametrize("function", [nested, branch_in_loop, while_in_scan])
def test_loops_run_in_c(function, tmp_path):
    x = next(feeds())
    assert_all_close(
        tuple(outputs_in_c(loop_graph(function), {"x": x}, tmp_path)), leaves(function(PYTHON, x, W, B))
    )


def interrupt_a_loop():
    forever = fg.Graph(fg.while_loop(lambda v: v > 0, lambda v: v + 1, fg.input("x", ()))).compile()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        forever(1.0)
    assert forever(-1.0) == -1


def test_ctrl_c_ends_a_loop_that_never_would():
    in_new_process(interrupt_a_loop)


def test_a_gradient_rule_in_a_loop_reads_the_current_value_of_a_weight():
    scale, x = fg.parameter(2.0, "scale"), fg.input("x", (), "float64")
    scaled = fg.define_op("scaled", lambda v, s: v * s, lambda g, y, v, s: (g * scale, None))
    end, _ = fg.scan(lambda v, _: (scaled(v, scale), None), x, length=2)
    assert fg.Graph(fg.grad(end, x)).with_parameters({"scale": 3})(1.0) == 9


def test_the_next_carry_of_a_while_loop_may_be_a_reshape(engine):
    def step(x):
        return fg.reshape(fg.reshape(x, (6,)) + np.arange(6, dtype="float32"), (2, 3))

    last = fg.while_loop(lambda x: x[0, 1] < 2, step, fg.input("x", (2, 3)))
    np.testing.assert_array_equal(engine(fg.Graph(last))(np.zeros((2, 3))), [[0, 2, 4], [6, 8, 10]])
