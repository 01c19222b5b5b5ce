"""fg.grad, run.backward and the gradient checker. Each op's own rule is tested in test_ops.py."""

import numpy as np
import pytest
from case_format import FLOATS
from numpy.testing import assert_allclose, assert_array_equal

import fwdgraph as fg


@pytest.fixture(params=["backward", "executor", "compiled"])
def gradients(request):
    """`gradients(output, targets, *feeds)`, found in each of the three ways."""

    def find(output, targets, *feeds):
        if request.param == "backward":
            grads = fg.Graph(output).forward(*feeds).backward()
            return [grads[target] for target in targets]
        graph = fg.Graph(fg.grad(output, targets))
        found = graph.forward(*feeds).outputs if request.param == "executor" else graph.compile()(*feeds)
        return list(found) if isinstance(found, tuple) else [found]

    return find


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_broadcast_value_gets_the_sum_of_its_gradients(gradients, dtype):
    a, b = fg.input("a", (2, 1), dtype), fg.input("b", (1, 3), dtype)
    da, db = gradients(fg.sum(a * b), [a, b], [[1], [2]], [[10, 20, 30]])
    assert_array_equal(da, np.array([[60], [60]], dtype), strict=True)
    assert_array_equal(db, np.array([[3, 3, 3]], dtype), strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_shared_node_counts_each_use_once(gradients, dtype):
    x = fg.input("x", (), dtype)
    u = x * x
    y = u + u
    assert gradients(y, [x, u, y], 3) == [12, 2, 1]
    run = fg.Graph(y).forward(3)
    assert run.backward()["x"] == run.backward()["x"] == 12


def test_a_gradient_has_the_dtype_of_its_target(gradients):
    narrow, wide = fg.input("narrow", (2,)), fg.input("wide", (2,), "float64")
    found = gradients(fg.sum(narrow * wide), [narrow, wide], [1, 2], [3, 4])
    assert [(each.dtype, each.tolist()) for each in found] == [("float32", [3, 4]), ("float64", [1, 2])]


def test_where_there_is_no_slope_the_choice_is_pytorchs(gradients, need):
    torch = need("torch")

    def loss(library, x):
        ops = [library.relu(x), library.abs(x) * 2, library.clip(x, 0, 1) * 4, library.maximum(x, 1 - x) * 8]
        return library.sum(sum(ops) + x**0 + x**2) + library.max(x) * 16

    points = torch.tensor([-1, 0, 0.5, 1, 1], requires_grad=True)
    loss(torch, points).backward()
    x = fg.input("x", (5,))
    assert_array_equal(gradients(loss(fg, x), [x], points)[0], points.grad)


def test_a_network_has_pytorchs_gradients(gradients, need):
    torch = need("torch")
    network = fg.mlp([6, 9, 4], activation="tanh", dtype="float64")
    loss = fg.cross_entropy(network["A2"], fg.input("labels", ("batch",), "int64"))
    rows, labels = np.random.default_rng(0).normal(size=(7, 6)), np.arange(7) % 4
    W1, b1, W2, b2 = tensors = [
        torch.tensor(each, requires_grad=True) for each in network.parameters.values()
    ]
    logits = torch.tanh(torch.tensor(rows) @ W1 + b1) @ W2 + b2
    torch.nn.functional.cross_entropy(logits, torch.tensor(labels)).backward()
    for found, tensor in zip(
        gradients(loss, [network[name] for name in network.parameters], rows, labels), tensors
    ):
        assert_allclose(found, tensor.grad, rtol=1e-10)


def test_stop_gradient_and_integers_pass_nothing_on(gradients):
    x = fg.input("x", ())
    assert gradients(x * fg.stop_gradient(x) + x * fg.cast(x, "int32") + (x > 0) * 5.0, [x], 3.5) == [6.5]


def test_any_order(engine):
    x = fg.input("x", (), "float64")
    derivatives = [x**4 + fg.sin(x)]
    for _ in range(5):
        derivatives.append(fg.grad(derivatives[-1], x))
    sine, cosine = np.sin(2), np.cos(2)
    expected = [16 + sine, 32 + cosine, 48 - sine, 48 - cosine, 24 + sine, cosine]
    assert_allclose(engine(fg.Graph(derivatives))(2), expected, rtol=1e-12)


def test_a_gradient_takes_the_inputs_of_its_function_even_if_it_needs_none(engine):
    x, other = fg.input("x", ("batch", 2)), fg.input("other", ("n",))
    loss = fg.mean(x * 4)
    assert engine(fg.Graph(fg.grad(loss, x)))(np.zeros((2, 2))).tolist() == [[1, 1], [1, 1]]
    assert engine(fg.Graph(fg.grad(loss, other)))([[1, 2]], [3, 4, 5]).tolist() == [0, 0, 0]


def test_upstream_weights_an_output_that_is_not_a_scalar(engine):
    x, upstream = fg.input("x", (3,)), fg.input("upstream", (3,))
    graph = fg.Graph([fg.grad(x * x, x, upstream), fg.grad(x * x, x, [1, 0, -1])])
    assert_array_equal(engine(graph)([1, 2, 3], [1, 0, -1]), [[2, 0, -6]] * 2)
    assert fg.Graph(x * x).forward([1, 2, 3]).backward([1, 0, -1])["x"].tolist() == [2, 0, -6]


def test_backward_gives_every_float_node_and_takes_an_upstream_for_each_output():
    x = fg.input("x", (2,))
    y = fg.multiply(x, x, name="y")
    run = fg.Graph([y, fg.sum(y, name="total"), y, fg.argmax(y, name="class")]).forward([1, 2])
    grads = run.backward([[1, 0], 10, [0, 100], None])
    assert {name: each.tolist() for name, each in grads.items()} == {
        "x": [22, 440],
        "y": [11, 110],
        "total": 10,
    }
    assert grads.run is run
    assert "class" not in grads
    with pytest.raises(fg.GradientError, match="'class' is int64"):
        grads["class"]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda x, n: fg.grad(fg.sum(x * n), n), "'n' is int64"),
        (lambda x, n: fg.grad(fg.argmax(x, name="class"), x), "'class' is int64"),
        (lambda x, n: fg.grad(fg.exp(x, name="y"), x), r"'y' has shape \(2,\).*upstream"),
        (lambda x, n: fg.grad(x, x, [1, 2, 3]), r"\(3,\).*\(2,\)"),
        (lambda x, n: fg.grad(fg.sum(x), "x"), "must be nodes, got str"),
        (lambda x, n: fg.Graph(x).forward([1, 2]).backward(), r"'x' has shape \(2,\).*upstream"),
        (lambda x, n: fg.Graph(x).forward([1, 2]).backward([1]), r"upstream.*'x'.*\(2,\), got \(1,\)"),
        (lambda x, n: fg.Graph(n).forward([1, 2]).backward(), "'n' is int64"),
        (lambda x, n: fg.Graph([x, -x]).forward([1, 2]).backward(), "2 outputs"),
        (lambda x, n: fg.check_gradients(fg.Graph(n), [1, 2]), "needs a float output"),
        (lambda x, n: fg.check_gradients(fg.Graph(fg.log(x)), [0, 1]), "NaN or infinite"),
    ],
)
def test_a_gradient_that_does_not_exist_is_a_clear_error(ask, message):
    with pytest.raises(fg.FwdGraphError, match=message):
        ask(fg.input("x", (2,)), fg.input("n", (2,), "int64"))


def planted(gradient, size, dtype="float32"):
    cube = fg.define_op("cube", lambda x: x * x * x, gradient)
    return fg.Graph(cube(fg.input("x", (size,), dtype))), np.linspace(0.5, 2, size)


WRONG_RULES = {
    "one part in a thousand": lambda g, y, x: g * 3.003 * x * x,
    "no upstream": lambda g, y, x: 3 * x * x,
    "reversed upstream": lambda g, y, x: g[::-1] * 3 * x * x,
    "last element only": lambda g, y, x: fg.where(x < 2, g * 3 * x * x, 0),
    "nothing": lambda g, y, x: None,
    "not a number": lambda g, y, x: g * np.nan,
}


@pytest.mark.parametrize("size", [4, 500])
@pytest.mark.parametrize("rule", WRONG_RULES)
def test_the_checker_finds_a_planted_wrong_gradient(rule, size):
    fg.check_gradients(*planted(lambda g, y, x: g * 3 * x * x, size))
    with pytest.raises(fg.GradientError, match=r"gradient at 'x'.*finite differences"):
        fg.check_gradients(*planted(WRONG_RULES[rule], size))


def test_the_checker_finds_a_rule_that_is_wrong_only_at_second_order():
    graph, feed = planted(lambda g, y, x: g * 3 * x * fg.stop_gradient(x), 4)
    fg.check_gradients(graph, feed)
    with pytest.raises(fg.GradientError):
        fg.check_gradients(fg.Graph(fg.grad(fg.sum(graph.outputs[0]), graph["x"])), feed)


def test_the_checker_covers_parameters():
    w = fg.parameter([1.0, 2.0], name="w")
    with pytest.raises(fg.GradientError, match=r"'w' \[0\]"):
        fg.check_gradients(fg.Graph(w * fg.stop_gradient(w)))


def test_the_checker_accepts_kinks_masks_and_large_values():
    fg.check_gradients(fg.mlp([3, 4, 2], activation="relu"), [[0, 0, 0], [1, 2, 3]])
    x = fg.input("x", (3,))
    fg.check_gradients(fg.Graph(fg.softmax(x)), [0, -np.inf, 1])
    fg.check_gradients(fg.Graph(x - [1e8, 0, 0]), [1e8, 255, 1e-9])
