"""Plain NumPy code under fg.trace. The oracle is the same code, called on arrays."""

import collections
import gzip
import pickle

import numpy as np
import pytest
from scipy import special

import fwdgraph as fg

RANDOM = np.random.default_rng(0)
W, BIAS, CUBE = RANDOM.normal(size=(6, 4)), RANDOM.normal(size=4), RANDOM.normal(size=(2, 6, 3))

SPELLINGS = """
np.dot(x, W) + BIAS; x.dot(W); W.T @ x.T; np.matmul(x, W); np.dot(x, CUBE); np.dot(x, 2.0); np.dot(x, W[:, 0])
np.inner(x, x); np.outer(x[:, 0], BIAS); np.tensordot(x, W, 1); np.tensordot(x, CUBE, ([1], [1]))
np.einsum("bi,ij->bj", x, W); np.einsum("bi,bi->b", x, x); np.einsum("...i,kij", x, CUBE)
np.einsum("bi,ij,j->b", x, W, BIAS, optimize=True); np.einsum("bi->i", x); np.einsum("bi,bj->bji", x, x)
np.exp(x); np.expm1(x); np.log(x * x); np.log1p(abs(x)); np.log2(x * x); np.log10(x * x); np.exp2(x)
np.sqrt(np.fabs(x)); np.square(x); np.reciprocal(x); np.sign(x); np.heaviside(np.floor(x), 0.5); +x
np.sin(x); np.cos(x); np.tan(x); np.tanh(x); np.sinh(x); np.cosh(x); np.ceil(x); np.round(x); x.round(2)
special.expit(x); special.log_expit(x); special.erf(x); special.erfc(x); special.ndtr(x)
special.logit(special.expit(x)); np.logaddexp(x, 0); np.logaddexp(x, x); np.float32(2) * x; 2 ** x
np.maximum(0, x); np.minimum(x, BIAS[0]); np.clip(x, -1, 1); x.clip(min=0); np.clip(x, None, 0.5)
np.where(x > 0, x, 0.1 * x); np.where(np.floor(x), 1, 2); x * (x > 0); (x > 0) & (x < 1); ~(x > 0) | (x > 1)
(x > 0) ^ (x > 1); np.logical_and(x, x > 0); np.logical_not(np.floor(x)); np.isnan(x); np.isfinite(x)
np.isinf(x); np.floor(x) == 0; 0 != np.floor(x); x == x.max(axis=1, keepdims=True); x != np.abs(x)
np.arange(6) == x.argmax(1)[:, None]; (9 * x).astype(int) // 4; (9 * x).astype(int) % -4
x.sum(); x.sum(1); np.sum(x, axis=-1, keepdims=True); (x > 0).sum(0); x.sum(dtype="float32"); x.mean(0)
x.var(1); np.std(x, axis=0, ddof=1); np.max(x, axis=1, keepdims=True); x.min(); np.amax(x, 0); x.argmin(1)
np.argmax(x, axis=1); (x > 0).argmin(1); (x > 1).any(1); np.all(x > -1, axis=0); np.add.reduce(x)
np.maximum.reduce(x, axis=1); np.linalg.norm(x); np.linalg.norm(x, 1, axis=1); np.linalg.norm(x, np.inf, 1)
x.sum() / x.shape[0]; x.sum() / x.size; x.T; x.mT; x.reshape(-1, 2, 3).transpose(0, 2, 1); x.flatten()
x.reshape(x.shape[0], -1, 2); np.reshape(x, (-1, 3)); x.ravel(); np.swapaxes(x, 0, 1); x.copy()
np.moveaxis(x.reshape(-1, 2, 3), 0, -1); np.expand_dims(x, (0, -1)); x[:, None].squeeze(1); x[:, :1].squeeze()
np.atleast_2d(x[:, 0]); x[:, 1:5:2]; x[..., -1]; x[:, [3, 0]]; np.take(x, [1, 2], axis=1); np.flip(x, 1)
np.concatenate([x, x @ W], axis=1); np.hstack([x, np.ones_like(x[:, :1])]); np.vstack([x, x])
np.stack([x, -x], axis=-1); np.column_stack([x[:, 0], x]); np.split(x, 3, axis=1)[1]
np.array_split(x, 4, -1)[3]; np.split(x, [2, 9], 1)[2]; np.repeat(x, 2, axis=1); np.tile(x, (2, 3))
np.pad(x, ((0, 0), (1, 2)), constant_values=7); np.zeros_like(x, shape=(x.shape[0], 2)); np.full_like(x, 3)
np.broadcast_to(x[:, :1], x.shape); np.floor(x) == (0, 1, 0, 1, 0, 1); np.pad(x, 0)
(x**2).sum() / (2 * x.shape[0]); x / (x.shape[0] - 1); 1 / x.shape[0] * x; x * x.shape[0] ** -0.5
x[x.shape[0] - 1]; abs(x * 300).astype("uint8"); (x * 200).astype("int8")
x.astype("float32") / (np.size(x) + 0.5); x.astype("float32") / np.sqrt(x.shape[0]); x * (x.shape[0] // 2 % 3)
x.reshape(2 * x.shape[0], 3); x if x.shape[0] > 0 else -x; x if x.size == x[:, 0].size else -x
x if x.shape == (-x).shape and x.shape[0] else -x; np.logaddexp(x * np.inf, x * np.inf)
"""


def function_of(text):
    return eval(f"lambda x: {text}", {**globals(), "special": special})


def assert_same(function, graph, rows=7):
    x = np.random.default_rng(rows).normal(size=(rows, 6))
    found, expected = graph.forward(x).output, np.asarray(function(x.copy()))
    np.testing.assert_allclose(found, expected, rtol=1e-6 if found.dtype == "float32" else 1e-11, strict=True)


def traced(function):
    return fg.trace(function, np.ones((3, 6)))


def ops(graph):
    return [node.op for node in graph.nodes if node.inputs]


@pytest.mark.parametrize("text", SPELLINGS.strip().replace("\n", "; ").split("; "))
def test_a_spelling_gives_numpys_result_at_another_batch_size(text):
    assert_same(function_of(text), traced(function_of(text)))


def textbook_softmax(x):
    x = x.T
    x = x - np.max(x, axis=0)
    return (np.exp(x) / np.sum(np.exp(x), axis=0)).T


def softmax_in_place(x):
    x -= x.max(axis=1)[:, np.newaxis]
    np.exp(x, out=x)
    x /= x.sum(axis=1).reshape(-1, 1)
    return x


IDIOMS = {
    "1 / (1 + np.exp(-x))": ["sigmoid"],
    "1.0 / (np.exp(-1 * x) + 1.0)": ["sigmoid"],
    "np.exp(x) / (1 + np.exp(x))": ["sigmoid"],
    "np.reciprocal(1 + np.exp(-x))": ["sigmoid"],
    "(1 + np.exp(-x)) ** -1": ["sigmoid"],
    "0.5 * (1 + np.tanh(x / 2))": ["sigmoid"],
    "0.5 * np.tanh(0.5 * x) + 0.5": ["sigmoid"],
    "np.where(x >= 0, 1 / (1 + np.exp(-x)), np.exp(x) / (1 + np.exp(x)))": ["sigmoid"],
    "1 / (1 + np.exp(x))": ["negative", "sigmoid"],
    "2 / (1 + np.exp(-x))": ["sigmoid", "multiply"],
    "x / (1 + np.exp(-x))": ["silu"],
    "np.exp(x) / np.exp(x).sum(1, keepdims=True)": ["softmax"],
    "(e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True)": ["softmax"],
    "np.exp(x - np.max(x)) / np.sum(np.exp(x - np.max(x)), axis=0)": ["softmax"],
    "textbook_softmax(x)": ["softmax"],
    "softmax_in_place(x)": ["softmax"],
    "np.log(textbook_softmax(x))": ["log_softmax"],
    "x - np.log(np.exp(x).sum(1, keepdims=True))": ["log_softmax"],
    "np.log(1 + np.exp(x))": ["softplus"],
    "np.log1p(np.exp(x))": ["softplus"],
    "np.maximum(BIAS + x @ W, 0)": ["matmul", "add_bias", "relu"],
}


@pytest.mark.parametrize("text", IDIOMS)
def test_an_idiom_becomes_its_op_and_has_finite_gradients(text):
    graph = traced(function_of(text))
    assert ops(graph) == IDIOMS[text]
    assert_same(function_of(text), graph)
    run = graph.forward([[-1000, -100, 0, 1, 100, 1000]])
    assert np.isfinite(run.backward(np.ones_like(run.output))["x"]).all()


@pytest.mark.parametrize(
    "text",
    [
        "1 / (2 + np.exp(-x))",
        "np.exp(x) / np.exp(-x).sum(1, keepdims=True)",
        "(e := np.exp(x.T @ x / 9)) / e.sum(1)",  # square, and divided along the other axis
        "(e := np.exp(x - x.max(0, keepdims=True))) / e.sum(1, keepdims=True)",
        "np.maximum(x, np.zeros((2, 1, 1)))",
        "np.maximum(x.astype('float32'), np.float64(0))",
    ],
)
def test_a_lookalike_keeps_its_own_value(text):
    assert_same(function_of(text), traced(function_of(text)))


def predict(network, x):
    for layer in "12":
        x = 1 / (1 + np.exp(-(np.dot(x, network[f"W{layer}"]) + network[f"b{layer}"])))
    return textbook_softmax(np.dot(x, network["W3"]) + network["b3"])


def test_the_textbook_mnist_function(data_dir, engine):
    network = pickle.loads((data_dir / "mnist/sample_weight.pkl").read_bytes())
    images, labels = (
        np.frombuffer(gzip.decompress((data_dir / f"mnist/t10k-{name}-ubyte.gz").read_bytes()), "u1")[skip:]
        for name, skip in (("images-idx3", 16), ("labels-idx1", 8))
    )
    images = images.reshape(-1, 784).astype("float32")
    graph = fg.trace(predict, network, images[:2])
    assert ops(graph) == ops(fg.mlp([784, 50, 100, 10], activation="sigmoid", output="softmax"))
    assert graph.parameters.keys() == network.keys()
    assert (engine(graph)(images).argmax(1) == labels).sum() == 9207


def test_arguments_become_inputs_and_named_parameters():
    Layer = collections.namedtuple("Layer", "w b")

    def model(weights, extra, x, unused, *, scale):
        (layer,) = weights["layers"]
        return {"y": (x @ layer.w + layer.b) * scale, "z": x @ extra[0] * weights["gain"]}

    weights = {"layers": [Layer(W, BIAS)], "gain": 3}
    graph = fg.trace(model, weights, [W], np.ones((3, 6), "float32"), np.arange(3), scale=2)
    assert [(x.name, x.shape, x.dtype) for x in graph.inputs] == [
        ("x", ("batch", 6), "float32"),
        ("unused", ("batch",), "int64"),
    ]
    assert list(graph.parameters) == ["layers.0.w", "layers.0.b", "extra.0"]
    run = graph.forward(np.eye(6), np.arange(6))
    np.testing.assert_allclose(run["y"], (W + BIAS) * 2)
    np.testing.assert_allclose(run["z"], W * 3)


def test_a_vector_may_be_one_row_and_an_input_node_sets_any_shape():
    assert fg.trace(lambda x: x @ W, np.ones(6)).inputs[0].shape == (6,)
    graph = fg.trace(lambda x: x @ W, fg.input("tokens", ("batch", "time", 6)))
    assert graph.outputs[0].shape == ("batch", "time", 4)


def test_arrays_of_different_lengths_get_different_free_sizes():
    graph = fg.trace(lambda x, centres: x @ centres.T, np.ones((5, 2)), np.ones((3, 2)))
    assert graph.outputs[0].shape == ("batch", "centres_rows")
    with pytest.raises(fg.ShapeError, match="pass weights in a dict"):
        fg.trace(lambda w, x: x @ w, W, np.ones((3, 6)))


def test_a_table_is_read_by_column_name(need):
    table = need("pandas").DataFrame({"a": [1.0, 2.0], "b": [10.0, 20.0]})
    graph = fg.trace(lambda x: x @ np.array([1.0, -1.0]), table)
    assert graph.forward(table[["b", "a"]]).output.tolist() == [-9, -18]


def writes_in_place(x):
    def rectify(z):
        z[z < 0] = 0

    z = x @ W
    same, before = z, z.copy()
    z += BIAS
    rectify(z)
    np.multiply(z, 2, out=z)
    return same - before


def test_writes_in_place_reach_every_name_of_the_array():
    assert_same(writes_in_place, traced(writes_in_place))


def test_a_gradient_taken_in_a_trace_sees_the_values_before_a_write():
    def slope(x):
        y = np.exp(x)
        total = y.sum()
        y *= 0
        return fg.grad(total, x)

    with pytest.raises(fg.ModelError, match="writes in place"):
        traced(slope)


def branches(x):
    if x.sum() > 0:
        return x


def writes_through_a_view(x):
    left = x[:, :2]
    left *= 2
    return x


def fills_an_array(x):
    return np.add(x[0], 1, out=np.zeros(6))


def assigns_a_column(x):
    x[:, 0] = 1


@pytest.mark.parametrize(
    ("function", "line", "words"),
    [
        (branches, 1, r"(?s)has no value.*if x.sum\(\) > 0"),
        (writes_through_a_view, 2, "writes in place"),
        (fills_an_array, 1, "cannot be written into this ndarray"),
        (assigns_a_column, 1, "can assign to a node"),
        (lambda x: np.sort(x), 0, "numpy.sort is not supported"),
        (lambda x: np.cbrt(x), 0, "cbrt is not supported"),
        (lambda x: np.add.accumulate(x), 0, "add.accumulate is not supported"),
        (lambda x: x.sum(where=True), 0, "numpy.sum .* 'where'"),
        (lambda x: np.exp(x, where=False), 0, "exp .* 'where'"),
        (lambda x: np.reshape(x, -1, order="F"), 0, "numpy.reshape .* 'order'"),
        (lambda x: x.cumprod(), 0, "cumprod"),
        (lambda x: np.asarray(x), 0, "np.asarray"),
        (lambda x: x @ W.T, 0, "inner sizes"),
        (lambda x: x["age"], 0, "no column names"),
        (lambda x: np.eye(6)[x.argmax(1)], 0, "fg.take"),
    ],
)
def test_an_error_names_the_cause_and_the_users_line(function, line, words):
    with pytest.raises(fg.FwdGraphError, match=words) as caught:
        traced(function)
    assert f"test_trace.py:{function.__code__.co_firstlineno + line}:" in str(caught.value)


def test_a_call_that_makes_no_graph_is_an_error():
    with pytest.raises(fg.ModelError, match="returned a NoneType"):
        traced(lambda x: None)
    with pytest.raises(fg.DTypeError, match="at least one argument"):
        fg.trace(np.exp, [1.0, 2.0])


@pytest.mark.parametrize(
    "text",
    [
        "x if x.shape[0] == 1 else x - x.mean(0)",
        "x if x.shape[0] < 100 else -x",
        "x.reshape(len(x), 2, 3)",
        "np.hstack([np.ones((x.shape[0], 1)), x])",
        "x[np.arange(x.shape[0]), x.argmax(1)]",
        "x / float(x.shape[0])",
        "sum(row for row in x)",
        "np.full_like(x, x.shape[0])",
        "x * 2 if isinstance(x, np.ndarray) and len(x) > 3 else x",
    ],
)
def test_a_size_that_is_needed_as_a_number_is_fixed_and_another_is_refused(text):
    graph = traced(function_of(text))
    assert_same(function_of(text), graph, rows=3)
    with pytest.raises(fg.FeedError, match=r"shape \(3, 6\).*axis 0 is fixed.*<string>:1"):
        graph.forward(np.ones((200, 6)))


def test_rows_that_are_sliced_stay_free_unless_only_the_example_fits():
    assert fg.trace(lambda x: x[: x.shape[0] // 2] - x[-1], np.ones((4, 2))).inputs[0].shape == ("batch", 2)
    assert fg.trace(lambda x: x[:20], np.ones((30, 2))).inputs[0].shape == (30, 2)
    assert fg.trace(lambda x: x[:2] * 2, np.ones(4)).inputs[0].shape == (4,)


def test_a_free_size_that_has_no_example_cannot_be_a_number():
    with pytest.raises(
        fg.DTypeError, match=r"test_trace.py:\d+: the free size n is needed as a plain number"
    ):
        fg.trace(lambda x: x / len(x), fg.input("x", ("n", 2)))


def standardises(x):
    x = x * 2
    return x / x.std(axis=1).max()


def asks_the_type(x):
    return -x if isinstance(x, np.ndarray) else x


@pytest.mark.parametrize(
    ("function", "line", "words"),
    [
        (standardises, 2, "pandas has rules of its own"),
        (lambda x: x - x.mean(), 0, r"shape \(\) where the function gives \(2,\)"),
        (asks_the_type, 0, "test the type"),
    ],
)
def test_a_graph_that_differs_from_its_function_is_refused_at_the_line(need, function, line, words):
    table = need("pandas").DataFrame({"a": [150.0, 2.0], "b": [10.0, 20.0]})
    with pytest.raises(fg.ModelError, match=words) as caught:
        fg.trace(function, table.to_numpy() if function is asks_the_type else table)
    assert f"test_trace.py:{function.__code__.co_firstlineno + line}:" in str(caught.value)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + RANDOM.normal(size=6),
        lambda x: np.sign(x.T @ x / 7 - np.einsum("bi,bj", x / 7, x)),
        lambda x: (x @ W[:, :1]).squeeze(),
        lambda x: fg.grad(fg.sum(fg.tanh(x)), x),
    ],
)
@pytest.mark.parametrize("rows", [1, 50])
def test_chance_and_rounding_are_no_difference(function, rows):
    assert fg.trace(function, RANDOM.normal(size=(rows, 6))).inputs[0].shape == ("batch", 6)


@pytest.mark.parametrize("function", [lambda x: x - x.mean(0), lambda x: (x - x.mean(0)).mean(0)])
def test_a_long_sum_that_numpy_rounds_more_is_no_difference(function):
    x = RANDOM.normal(100, 1, (200_000, 4)).astype("float32")
    assert fg.trace(function, x).inputs[0].shape == ("batch", 4)


def test_a_difference_is_found_however_small_its_share(need):
    many_rows = need("pandas").DataFrame(
        RANDOM.normal(size=(20_000, 2)).astype("float32"), columns=["a", "b"]
    )
    for function, example in [
        (lambda x: x / x.std(axis=0), many_rows),
        (lambda x: np.floor(x * (255 if isinstance(x, np.ndarray) else 1)), np.array([[1, 0.2]])),
        (lambda x: np.hstack([x * 1e7, x + isinstance(x, np.ndarray)]), np.array([[3.0]])),
    ]:
        with pytest.raises(fg.ModelError, match="where the function gives"):
            fg.trace(function, example)


def test_the_check_leaves_the_arguments_as_they_were():
    def step(weights, x):
        weights["W"] *= 2
        x += 1
        return x @ weights["W"]

    weights, x = {"W": W.copy()}, np.zeros((2, 6))
    np.testing.assert_allclose(fg.trace(step, weights, x).forward(x).output, (x + 1) @ W * 2)
    assert not x.any() and (weights["W"] == W).all()


def test_the_result_of_an_op_is_traced_too():
    def function(x):
        same = y = fg.relu(fg.concatenate([x, fg.constant(np.ones(6)) * x], axis=1))
        y[y > 1] = 1
        return same

    x = RANDOM.normal(size=(2, 6))
    np.testing.assert_allclose(traced(function).forward(x).output, np.clip(np.hstack([x, x]), 0, 1))
    with pytest.raises(fg.DTypeError, match="has no value"):
        traced(lambda x: x if fg.sum(x) == fg.max(x) else -x)


def test_an_error_from_inside_a_library_says_what_the_user_did():
    with pytest.raises(fg.FwdGraphError, match="logsumexp cannot be traced"):
        fg.trace(lambda x: special.logsumexp(x), np.ones((2, 3)))


def test_gradients_are_right_where_a_formula_has_a_seam():
    graph = fg.trace(lambda x: np.logaddexp(0, x).sum() + x.std(), np.arange(3.0))
    first = fg.grad(graph.outputs[0], graph.inputs[0])
    run = fg.Graph([first, fg.grad(fg.sum(first), graph.inputs[0])]).forward(np.zeros(3))
    np.testing.assert_allclose(run.outputs, [[0.5] * 3, [0.25] * 3])


def test_the_norm_of_a_row_of_zeros_has_a_gradient():
    x = np.array([[0.0, 0], [3, 4]])
    gradients = fg.trace(lambda x: np.linalg.norm(x, axis=1).sum(), x).forward(x).backward()
    np.testing.assert_allclose(gradients["x"], [[0, 0], [0.6, 0.8]])


def test_jax_arrays_are_weights_and_jax_functions_point_to_onnx(need):
    jax, X = need("jax"), np.ones((3, 4), "float32")
    weights = {"W": jax.device_put(np.full((4, 2), 0.25, "float32"))}
    graph = fg.trace(lambda weights, x: np.tanh(x @ weights["W"]), weights, X)
    assert list(graph.parameters) == ["W"]
    np.testing.assert_allclose(graph(X), np.full((3, 2), np.tanh(1)), rtol=1e-6)
    for function in (jax.numpy.tanh, jax.numpy.asarray):
        with pytest.raises(fg.FwdGraphError, match=r"test_trace\.py.*through ONNX"):
            fg.trace(lambda x: function(x), X)  # noqa: B023
