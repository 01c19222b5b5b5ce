"""Shapes, dtypes and values follow NumPy, and what NumPy refuses is refused as the graph is built."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import fwdgraph as fg

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)
full_shapes = hnp.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=4)
dtypes = st.sampled_from(["bool", "uint8", "int8", "int32", "uint32", "int64", "float32", "float64"])
axes = st.integers(-4, 3)
fitting_pairs = hnp.mutually_broadcastable_shapes(signature=np.matmul.signature).map(operator.itemgetter(0))
operators = st.sampled_from(
    [getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "lt", "le", "gt", "ge")]
)


def counting(shape, dtype="float64"):
    return (np.arange(np.prod(shape, dtype=int)) * 7 % 101).reshape(shape).astype(dtype)


def assert_like_numpy(expression, *arrays, batch=False):
    """`expression(library, *operands)` gives the same on nodes as on arrays, or fails on both."""
    sizes = [("batch", *x.shape[1:]) if batch else x.shape for x in arrays]
    nodes = [fg.input(f"x{at}", shape, x.dtype) for at, (x, shape) in enumerate(zip(arrays, sizes))]
    try:
        with np.errstate(all="ignore"):
            expected = np.asarray(expression(np, *arrays))
    except ValueError, TypeError, IndexError, DeprecationWarning:
        with pytest.raises(fg.FwdGraphError):
            expression(fg, *nodes)
        return
    node = expression(fg, *nodes)
    assert node.dtype == expected.dtype
    assert batch or node.shape == expected.shape
    found = fg.Graph(node, nodes).forward(*arrays).output
    np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)


@seeded
@given(operators, shapes, shapes)
def test_broadcasting(op, left, right):
    assert_like_numpy(lambda _, a, b: op(a, b), counting(left), counting(right) + 1)


@seeded
@given(operators, dtypes, dtypes, st.sampled_from([(), (3,)]))
def test_promotion(op, left, right, shape):
    assert_like_numpy(lambda _, a, b: op(a, b), counting((3,), left), counting(shape, right))


@seeded
@given(operators, dtypes, st.sampled_from([True, 3, 2.5, np.float64(2.5), np.float32(2), np.int64(3)]))
def test_python_numbers_are_weak_and_numpy_ones_are_not(op, dtype, number):
    assert_like_numpy(lambda _, x: op(x, number), counting((3,), dtype))
    assert_like_numpy(lambda _, x: op(number, x), counting((3,), dtype))


@seeded
@given(dtypes, dtypes)
def test_promotion_in_other_ops(left, right):
    for expression in (
        lambda library, a, b: library.where(a > b, a, b),
        lambda library, a, b: library.where(a > b, a, 0.5),
        lambda library, a, b: library.concatenate([a, b]),
        lambda library, a, b: library.maximum(a, b),
        lambda library, a, b: library.clip(a, b, 9),
        lambda library, a, b: a @ b,
    ):
        assert_like_numpy(expression, counting((3,), left), counting((3,), right)[::-1])


@seeded
@given(st.tuples(shapes, shapes) | fitting_pairs)
def test_matmul(pair):
    assert_like_numpy(lambda _, a, b: a @ b, *map(counting, pair))


@seeded
@given(st.sampled_from(["sum", "mean", "max", "min", "argmax"]), full_shapes, dtypes, st.data())
def test_reductions(op, shape, dtype, data):
    axis = data.draw(st.none() | axes | st.lists(axes, max_size=3).map(tuple))
    options = {"axis": axis, "keepdims": data.draw(st.booleans())}
    assert_like_numpy(lambda library, x: getattr(library, op)(x, **options), counting(shape, dtype))


@seeded
@given(shapes, st.lists(st.sampled_from([-1, 1, 2, 3, 6]), max_size=3), st.lists(axes, max_size=4))
def test_reshape_and_transpose(shape, sizes, order):
    assert_like_numpy(lambda library, x: library.reshape(x, sizes), counting(shape))
    assert_like_numpy(lambda library, x: library.transpose(x, order), counting(shape))


@seeded
@given(full_shapes, st.data())
def test_basic_indexing(shape, data):
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    assert_like_numpy(lambda _, x: x[key], counting(shape))


positions = st.integers(-2, 2)
index_arrays = hnp.arrays("int64", st.sampled_from([(), (1,), (2,), (2, 1), (3,)]), elements=positions)


@pytest.mark.filterwarnings("error:Out of bound index")  # older NumPy only warns if the result is empty
@settings(seeded, max_examples=600)
@given(
    full_shapes, st.lists(positions | index_arrays | st.slices(3) | st.sampled_from([None, ...]), max_size=4)
)
def test_indexing_with_arrays(shape, key):
    assert_like_numpy(lambda _, x: x[tuple(key)], counting(shape))


@seeded
@given(full_shapes, index_arrays, st.none() | axes)
def test_take(shape, indices, axis):
    assert_like_numpy(lambda library, x: library.take(x, indices, axis), counting(shape))


@pytest.mark.parametrize(
    "key", [0, -1, (-1, 1), [2, 0], np.s_[::-1, 1:], np.s_[[0, -1], [1, 2]], np.s_[None, :]]
)
def test_indexing_a_free_axis(key):
    assert_like_numpy(lambda _, x: x[key], counting((4, 3)), batch=True)


def test_an_array_on_the_left_of_an_operator_gives_a_node():
    left = counting((2, 3))
    for op in (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.lt):
        assert_like_numpy(lambda _, x, op=op: op(left, x), np.array([1.0, 2.0, 3.0]))
    assert_like_numpy(lambda _, x: left @ x, counting((3, 2)))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integers_wrap_and_divide_by_zero_as_in_numpy(engine, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, max(limits.min, -1), 0, 1, 7, limits.max], dtype)
    feeds = np.meshgrid(values, values)
    nodes = [fg.input(name, (6, 6), dtype) for name in "ab"]

    def results(library, a, b):
        return [
            a + b,
            a - b,
            a * b,
            a**3,
            library.floor_divide(a, b),
            a / b,
            -a,
            abs(a),
            a < b,
            library.sum(a, 1),
        ]

    with np.errstate(all="ignore"):
        expected = results(np, *feeds)
    for found, wanted in zip(engine(fg.Graph(results(fg, *nodes)))(*feeds), expected):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_bytes_can_be_scaled_by_a_number_that_no_byte_holds():
    assert_like_numpy(lambda _, x: x / 256, counting((3,), "uint8"))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (
            lambda x: x @ np.ones((4, 2)),
            fg.ShapeError,
            r"matmul of float32 \(batch, 3\) and float64 \(4, 2\)",
        ),
        (lambda x: x + np.ones((2, 3)), fg.ShapeError, r"add .*\(batch, 3\).*\(2, 3\)"),
        (lambda x: x + fg.input("y", ("rows", 3)), fg.ShapeError, r"\(batch, 3\).*\(rows, 3\)"),
        (lambda x: fg.add_bias(x, [1, 2], name="A1"), fg.ShapeError, r"add_bias 'A1'.*\(batch, 3\).*\(2,\)"),
        (lambda x: fg.add_bias(x[:, :1], [1, 2]), fg.ShapeError, "bias must broadcast"),
        (lambda x: fg.softmax(x, axis=2), fg.ShapeError, "^softmax .*no axis 2"),
        (lambda x: fg.softmax(x, dim=1), fg.DTypeError, "softmax.*'dim'"),
        (lambda x: fg.reshape(x, ("batch", 2)), fg.ShapeError, r"\(batch, 3\).*\(batch, 2\)"),
        (lambda x: fg.concatenate([x, np.ones((1, 3))]) + x, fg.ShapeError, "batch [+] 1"),
        (lambda x: fg.concatenate(x), fg.DTypeError, "list"),
        (lambda x: x[x.shape[0]], fg.ShapeError, "reaches past its axis"),
        (lambda x: x[:, 3], fg.OutOfRangeError, "got 3"),
        (lambda x: x[:, 1.0], fg.DTypeError, "integers"),
        (lambda x: x[x > 0], fg.DTypeError, "fg.where"),
        (lambda x: x + "1", fg.FeedError, "^add.*text"),
        (lambda x: x * 1j, fg.FeedError, "complex"),
        (lambda x: fg.where(x, 1, 0), fg.DTypeError, "must be boolean"),
        (lambda x: fg.cast(x, "float16"), fg.DTypeError, "float16"),
        (lambda x: fg.gelu(x, approximate="fast"), fg.GraphError, "'fast'"),
        (lambda x: fg.leaky_relu(x, "steep"), fg.DTypeError, "leaky_relu.*'steep'"),
        (lambda x: fg.cross_entropy(x, x[:, 0]), fg.DTypeError, "^cross_entropy.*integers"),
        (lambda x: fg.cross_entropy(x, fg.argmax(x, 1, True)), fg.ShapeError, r"labels \(batch,\)"),
        (lambda x: fg.relu(fg.label(fg.argmax(x, 1), ["a", "b", "c"])), fg.DTypeError, "text"),
        (lambda x: fg.relu(x, name=3), fg.DTypeError, "name"),
        (lambda x: 1 if x > 0 else 0, fg.DTypeError, "fg.where"),
        (lambda x: list(x), fg.FwdGraphError, "batch"),
        (lambda x: fg.input("y", (None, 3)), fg.ShapeError, "input 'y'.*'batch'"),
        (lambda x: fg.input("y", (-1, 3)), fg.ShapeError, "input 'y'.*'batch'"),
        (lambda x: fg.input("y", (3,), "complex64"), fg.DTypeError, "input 'y'.*complex64"),
        (lambda x: fg.parameter([[1], [2, 3]], name="W"), fg.FeedError, "parameter 'W' is ragged"),
    ],
)
def test_a_mistake_is_named_as_the_graph_is_built(build, error, message):
    with pytest.raises(error, match=message):
        build(fg.input("x", ("batch", 3)))
