"""Numbers at the edges, on both engines, in both float types and at every width of a vector loop's tail."""

import numpy as np
import pytest
from case_format import FLOATS, WIDTHS
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fwdgraph as fg

pytestmark = [pytest.mark.parametrize("dtype", FLOATS), pytest.mark.filterwarnings("error")]


@pytest.fixture
def at_widths(engine, dtype):
    """Run `build(x)`, a list of nodes, on `rows(width)`. Gives the feed and the results for each width."""

    def run(build, rows, widths=WIDTHS):
        inputs = [fg.input(f"x{width}", ("batch", width), dtype) for width in widths]
        feeds = [np.array(rows(width), dtype) for width in widths]
        groups = [build(x) for x in inputs]
        results = iter(engine(fg.Graph([node for group in groups for node in group], inputs))(*feeds))
        return [(feed, *(next(results) for _ in group)) for feed, group in zip(feeds, groups)]

    return run


def filled(*values):
    return lambda width: [[value] * width for value in values]


def assert_rows(found, values, **tolerance):
    assert_allclose(found, filled(*values)(found.shape[1]), **tolerance)


def with_slope(op):
    return lambda x: [op(x), fg.grad(fg.sum(op(x)), x)]


def test_sigmoid_saturates(at_widths):
    for _, y, slope in at_widths(with_slope(fg.sigmoid), filled(-1000, 0, 1000, -inf, inf)):
        assert_rows(y, [0, 0.5, 1, 0, 1], rtol=0)
        assert_rows(slope, [0, 0.25, 0, 0, 0], rtol=0)


def test_tails_keep_their_relative_accuracy(at_widths, dtype):
    def build(x):
        return [fg.sigmoid(x), fg.tanh(x), fg.softplus(x), fg.silu(x), fg.elu(x)]

    for x, *results in at_widths(build, filled(-18, -30, -80, 1e-5, -1e-5, -20)):
        x = x.astype("float64")
        expected = [special.expit(x), np.tanh(x), np.logaddexp(x, 0), x * special.expit(x)]
        for found, wanted in zip(results, [*expected, np.where(x > 0, x, np.expm1(x))]):
            assert_allclose(found, wanted, rtol=10 * np.finfo(dtype).eps)
        assert_rows(results[0][:3], [1.523e-8, 9.358e-14, 1.805e-35], rtol=1e-3)


def test_sigmoid_and_tanh_never_pass_one(at_widths):
    def rows(width):
        return np.linspace(-45, 45, 2000 * width).reshape(-1, width)

    for _, sigmoid, tanh in at_widths(lambda x: [fg.sigmoid(x), fg.tanh(x)], rows):
        assert sigmoid.min() > 0
        assert (sigmoid.max(), tanh.min(), tanh.max()) == (1, -1, 1)


def test_activations_have_finite_values_and_slopes_far_from_zero(at_widths):
    rectifiers = [fg.relu, fg.softplus, fg.silu, fg.gelu, lambda x: fg.gelu(x, approximate="tanh")]

    def build(x):
        return [node for op in [fg.elu, *rectifiers] for node in with_slope(op)(x)]

    for _, elu, *rest in at_widths(build, filled(-1000, 1000), widths=(1, 17)):
        assert_rows(elu, [-1, 1000])
        for slope in rest[::2]:
            assert_rows(slope, [0, 1])
        for y in rest[1::2]:
            assert_rows(y, [0, 1000])


def test_large_logits(at_widths):
    def rows(width):
        return [[3e8] * width, [1000] + [0] * (width - 1), [-3e38] * width]

    for x, logs, chances in at_widths(lambda x: [fg.log_softmax(x), fg.softmax(x)], rows, (2, *WIDTHS)):
        width = x.shape[1]
        expected = np.array([[-np.log(width)] * width, [0] + [-1000] * (width - 1), [-np.log(width)] * width])
        assert_allclose(logs, expected, rtol=1e-6)
        assert_allclose(chances, np.exp(expected), rtol=1e-6)


def test_a_masked_score_gets_nothing_and_a_fully_masked_row_spoils_no_other(at_widths):
    def build(x):
        y = fg.softmax(x)
        return [y, fg.grad(fg.sum(y * np.arange(x.shape[1], dtype=x.dtype)), x)]

    def rows(width):
        return [np.resize([0, -inf], width), [-inf] * width, [0] * width]

    for x, y, slope in at_widths(build, rows):
        kept = x[[0, 2]] == 0
        assert_allclose(y[[0, 2]], kept / kept.sum(1, keepdims=True), rtol=1e-6)
        assert np.isfinite(slope[[0, 2]]).all()
        assert not slope[0, 1::2].any()
        assert np.isnan(y[1]).all()


def test_losses_at_extreme_and_masked_logits(engine, dtype):
    logits, soft = (fg.input(name, ("batch", 3), dtype) for name in ("logits", "soft"))
    hard = fg.input("hard", ("batch",), "int64")
    losses = [fg.cross_entropy(logits, hard), fg.cross_entropy(logits, soft)]
    losses.append(fg.binary_cross_entropy(logits, soft))
    run = engine(fg.Graph([*losses, *(fg.grad(loss, logits) for loss in losses)]))
    found = run([[1000, -inf, -1000]], [[0, 0, 1]], [2])
    assert_allclose(found[:3], [2000, 2000, 2000 / 3], rtol=1e-6)
    assert_allclose(found[3:], [[[1, 0, -1]], [[1, 0, -1]], [[1 / 3, 0, -1 / 3]]], rtol=1e-6)


def test_nan_at_any_position_is_treated_as_in_numpy(at_widths):
    def rows(width):
        values = np.random.default_rng(width).integers(-2, 3, (256, width)).astype(float)  # with many ties
        values[np.arange(128), np.arange(128) % width] = nan
        values[::5, -1] = nan
        return values

    def results(library, relu, x):
        reduced = [op(x, axis) for op in (library.max, library.min, library.argmax) for axis in (0, 1)]
        return [relu(x), library.clip(x, -1, 1), library.minimum(1, x), *reduced]

    for x, *found in at_widths(lambda x: results(fg, fg.relu, x), rows):
        for array, wanted in zip(found, results(np, lambda x: np.maximum(x, 0), x)):
            assert_array_equal(array, wanted, strict=True)


def test_nan_passes_through_every_activation(at_widths):
    ops = [fg.sigmoid, fg.tanh, fg.leaky_relu, fg.elu, fg.gelu, fg.silu, fg.softplus, fg.softmax, fg.abs]
    for _, *results in at_widths(lambda x: [op(x) for op in ops], filled(1, nan, -1), widths=(1, 17)):
        for y in results:
            assert_rows(np.isnan(y), [False, True, False])


def test_special_values_in_every_elementwise_op(engine, dtype):
    special_values = np.array([-inf, -3, -1, -0.5, -0.0, 0, 0.5, 1, 2, 1000, inf, nan], dtype)
    feeds = np.meshgrid(special_values, special_values)
    a, b = (fg.input(name, ("batch", len(special_values)), dtype) for name in "ab")
    names = """add subtract multiply divide power maximum minimum less less_equal equal
        negative abs floor rint exp expm1 log log1p sqrt sin cos tanh"""
    oracles = {name: getattr(np, name) for name in names.split()} | {"erf": special.erf, "erfc": special.erfc}
    outputs = [getattr(fg, name)(*[a, b][: function.nin]) for name, function in oracles.items()]
    for function, found in zip(oracles.values(), engine(fg.Graph(outputs))(*feeds)):
        with np.errstate(all="ignore"):
            expected = function(*feeds[: function.nin])
        assert_allclose(found, expected, rtol=1e-6, err_msg=function.__name__, strict=True)


@pytest.mark.parametrize("rows", [1, 2, 50])
def test_zero_times_an_infinite_weight_is_nan(at_widths, dtype, rows):
    def build(x):
        weights = np.ones((x.shape[1], 5), dtype)
        weights[-1, 1] = inf
        return [x @ fg.parameter(weights)]

    for _, y in at_widths(build, lambda width: np.zeros((rows, width))):
        assert_array_equal(y, [[0, nan, 0, 0, 0]] * rows)


def test_no_rows(at_widths, dtype):
    def build(x):
        weights = fg.parameter(np.ones((x.shape[1], 4), dtype))
        y = fg.softmax(fg.add_bias(x @ weights, np.ones(4, dtype)))
        return [y, fg.argmax(y, 1), fg.sum(y, 0), fg.mean(y), fg.grad(fg.sum(y * y), weights)]

    for x, y, classes, total, mean, slope in at_widths(build, lambda width: np.zeros((0, width))):
        assert (y.shape, classes.shape) == ((0, 4), (0,))
        assert_array_equal(total, np.zeros(4))
        assert np.isnan(mean)
        assert_array_equal(slope, np.zeros((x.shape[1], 4)))


def test_the_largest_of_no_rows_is_an_error_that_names_the_node(engine, dtype):
    run = engine(fg.Graph(fg.max(fg.input("x", ("batch", 3), dtype), 0, name="peak")))
    with pytest.raises(fg.ShapeError, match="peak"):
        run(np.zeros((0, 3)))


def test_a_float_becomes_an_integer_by_saturating(engine, dtype):
    x = fg.input("x", ("batch",), dtype)
    targets = ["int8", "uint8", "int32", "int64", "uint64"]
    found = engine(fg.Graph([fg.cast(x, target) for target in targets]))([nan, -inf, -1e30, 1e30, 2.9, -0.9])
    for target, array in zip(targets, found):
        low, high = np.iinfo(target).min, np.iinfo(target).max
        assert (array.dtype, array.tolist()) == (target, [0, low, low, high, 2, 0])


@pytest.mark.parametrize("bad", [3, -4, 2**40, -(2**63)])
def test_an_index_out_of_range_names_the_node(engine, dtype, bad):
    picks = fg.input("picks", ("batch",), "int64")
    table = fg.parameter(np.arange(6, dtype=dtype).reshape(3, 2))
    run = engine(fg.Graph(fg.take(table, picks, axis=0, name="lookup") * 2))
    with pytest.raises(fg.OutOfRangeError, match=f"lookup.*{bad}"):
        run([0, bad])
    assert run([-3, 2]).tolist() == [[0, 2], [8, 10]]


@pytest.mark.parametrize("bad", [3, -1])
def test_a_label_out_of_range_names_the_node(engine, dtype, bad):
    logits, labels = fg.input("logits", ("batch", 3), dtype), fg.input("labels", ("batch",), "int32")
    loss = fg.cross_entropy(logits, labels, name="loss")
    for output in (loss, fg.grad(loss, logits)):
        with pytest.raises(fg.OutOfRangeError, match=f"loss.*{bad}"):
            engine(fg.Graph(output))(np.zeros((2, 3)), [0, bad])


@pytest.mark.parametrize("loss", [fg.mse, fg.binary_cross_entropy])
def test_a_loss_does_not_broadcast(loss, dtype):
    with pytest.raises(fg.ShapeError, match=r"\(2, 1\).*\(2,\)"):
        loss(fg.input("prediction", (2, 1), dtype), fg.input("target", (2,), dtype))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_keeps_its_accuracy(engine, axis, dtype):
    x = np.full((1_000_000, 2) if axis == 0 else (2, 1_000_000), 0.1, dtype)
    mean = engine(fg.Graph(fg.mean(fg.input("x", ("batch", "n"), dtype), axis)))(x)
    assert_allclose(mean, np.array([0.1, 0.1], dtype), rtol=2e-6, strict=True)


def test_the_gradient_of_a_row_that_is_looked_up_often_keeps_its_accuracy(engine, dtype):
    table, ids = fg.parameter(np.zeros((2, 3), dtype)), fg.input("ids", ("batch",), "int64")
    gradient = engine(fg.Graph(fg.grad(fg.mean(table[ids]), table)))(np.zeros(1_000_000, int))
    assert_allclose(gradient, np.array([[1 / 3] * 3, [0] * 3], dtype), rtol=2e-7, strict=True)


@pytest.mark.parametrize("condition", [False, True])
def test_a_python_bool_is_a_condition(engine, condition, dtype):
    chosen = engine(fg.Graph(fg.where(condition, fg.input("x", (1,), dtype), 0)))([3])
    assert_array_equal(chosen, np.array([3 * condition], dtype), strict=True)
