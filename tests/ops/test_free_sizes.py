"""Ops along free axes. One graph, compiled once, serves every size."""

import itertools
import operator
import random

import numpy as np
import pytest
from free_size_cases import LIKE_NUMPY, LIKE_PYTORCH, SHAPE, graph_of, normal
from numpy.testing import assert_allclose, assert_array_equal

import fwdgraph as fg
from fwdgraph.ir.order import with_bodies
from fwdgraph.ir.sizes import Name, is_nonnegative, quotient, resolve

SHAPES = [(1, 2, 4, 5), (3, 2, 7, 12), (2, 2, 18, 3)]


def test_slices_joins_and_paddings_agree_with_numpy(engine):
    function = engine(graph_of(*LIKE_NUMPY))
    for x in itertools.starmap(normal, SHAPES):
        for (name, case), found in zip(LIKE_NUMPY.items(), function(x)):
            assert_array_equal(found, case(x), name, strict=True)


def test_layers_agree_with_pytorch(engine, need):
    torch, function = need("torch"), engine(graph_of(*LIKE_PYTORCH))
    for x in itertools.starmap(normal, SHAPES):
        for (name, case), found in zip(LIKE_PYTORCH.items(), function(x)):
            expected = case(torch.nn.functional, torch.tensor(x), torch.tensor).numpy()
            assert_allclose(found, expected, atol=2e-5, err_msg=name, strict=True)


@pytest.mark.parametrize("name", LIKE_PYTORCH)
def test_gradients_agree_with_pytorch(name, need):
    torch, graph = need("torch"), graph_of(name)
    gradient = fg.Graph(fg.grad(fg.sum(fg.sin(graph.outputs[0])), graph.inputs[0]))
    for x in itertools.starmap(normal, SHAPES[:2]):
        tensor = torch.tensor(x, requires_grad=True)
        LIKE_PYTORCH[name](torch.nn.functional, tensor, torch.tensor).sin().sum().backward()
        assert_allclose(gradient.forward(x).output, tensor.grad, atol=1e-4)


def test_a_slice_gives_what_numpy_does_or_an_error():
    x = fg.input("x", ("n",), int)
    n, agreed = x.shape[0], 0
    ends = [None, 0, 2, -1, -3, n - 2, -(n // 2)]
    for start, stop, step in itertools.product(ends, ends, [1, 2, -1, -2]):
        graph = fg.Graph(x[start:stop:step])
        for length in (0, 1, 2, 7):
            bounds = [None if end is None else resolve(end, {"n": length}) for end in (start, stop)]
            try:
                found = graph.forward(np.arange(length)).output
            except fg.ShapeError:
                continue
            assert found.tolist() == list(range(length)[slice(*bounds, step)]), (start, stop, step, length)
            agreed += 1
    assert agreed > 350


@pytest.mark.parametrize(("size", "stride"), [(1, 2), (2, 4), (3, 2), (4, 3)])
def test_same_padding_with_a_stride_is_as_for_a_fixed_length(size, stride):
    def convolved(length):
        return fg.Graph(fg.conv1d(fg.input("x", (1, 1, length)), normal(1, 1, size), None, stride, "same"))

    free = convolved("n")
    for length in range(1, 9):
        x = normal(1, 1, length)
        assert_allclose(free.forward(x).output, convolved(length).forward(x).output, atol=1e-6, strict=True)


@pytest.mark.parametrize(("stride", "dilation"), [(2, 1), (1, 2), (4, 2), (5, 1)])
def test_an_infinite_pixel_of_a_transposed_convolution_reaches_only_its_taps(stride, dilation, need):
    torch, x, weight = need("torch"), normal(1, 1, 4, 4), normal(1, 2, 3, 3)
    x[0, 0, 1, 2] = np.inf
    options = {"stride": stride, "dilation": dilation}
    expected = torch.conv_transpose2d(torch.tensor(x).double(), torch.tensor(weight).double(), **options)
    assert_allclose(fg.Graph(fg.conv_transpose2d(x, weight, **options)).forward().output, expected, atol=1e-5)


@pytest.mark.parametrize("channels", [2, 8])
def test_nearest_upsampling_by_a_whole_factor_reads_no_indices(channels, engine):
    graph = fg.Graph(fg.interpolate(fg.input("x", (1, channels, "height", 3)), scale_factor=(2, 3)))
    x = normal(1, channels, 5, 3)
    assert_array_equal(engine(graph)(x), x.repeat(2, 2).repeat(3, 3))
    assert "take" not in {node.op for node in with_bodies(graph.nodes)}


def test_a_cache_grows_under_a_mask_with_a_length_of_its_own(engine):
    past, new = fg.input("past", ("past", 4)), fg.input("new", ("new", 4))
    keys = fg.concatenate(
        [past, new + fg.constant(normal(9, 4))[past.shape[0] : past.shape[0] + new.shape[0]]]
    )
    function = engine(
        fg.Graph(fg.attention(new, keys, keys, fg.input("mask", ("total",), bool), name="mixed"))
    )
    for old, count in [(0, 3), (5, 1)]:
        a, b, mask = normal(old, 4), normal(count, 4), np.arange(old + count) != 1
        k = np.concatenate([a, b + normal(9, 4)[old : old + count]])
        weights = np.exp(b @ k.T / 2) * mask
        assert_allclose(function(a, b, mask), weights / weights.sum(1, keepdims=True) @ k, atol=1e-5)
    with pytest.raises(fg.ShapeError, match=r"'mixed'.*total = 5"):
        function(a, b, mask[1:])


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda x: x[..., -4:], "index.*reaches past its axis.*width = 3"),
        (lambda x: fg.conv2d(x, normal(1, 2, 4, 4), name="wide"), "'wide'.*width = 3"),
        (lambda x: fg.pad(x, (3, 0), "reflect", name="mirror"), "'mirror'.*too few elements.*width = 3"),
        (lambda x: fg.interpolate(x, scale_factor=0.25, name="small"), "'small'.*at least one element"),
        (lambda x: fg.mse(x[..., ::2], x[..., 1::2], name="loss"), "'loss'.*two sizes differ.*width = 3"),
    ],
)
def test_a_size_that_does_not_fit_is_an_error_that_names_the_node(build, words, engine):
    with pytest.raises(fg.ShapeError, match=words):
        engine(fg.Graph(build(fg.input("x", SHAPE))))(normal(1, 2, 8, 3))


def test_an_index_that_overflows_does_not_pass_for_one_that_fits(engine):
    x = fg.input("x", ("n",))
    with pytest.raises(fg.ShapeError, match="reaches past its axis"):
        engine(fg.Graph(x[2**40 * x.shape[0] * x.shape[0]]))(np.zeros(4096))


def test_arange_counts_up_to_a_free_size():
    x = fg.input("x", ("n",))
    n = x.shape[0]
    graph = fg.Graph(
        [fg.arange(n, name="all"), fg.arange(1, 2 * n, 3), fg.arange(n, 0, -2), fg.arange(3)], [x]
    )
    assert [y.tolist() for y in graph.forward(np.zeros(3)).outputs] == [[0, 1, 2], [1, 4], [3, 1], [0, 1, 2]]
    assert graph["all"].shape == ("n",)
    with pytest.raises(fg.DTypeError, match="ints or sizes"):
        fg.arange(0.5)


def test_the_arithmetic_of_sizes_is_that_of_ints():
    chance = random.Random(0)
    points = [{"a": a, "b": b} for a in (0, 1, 2, 5, 12) for b in (0, 1, 7)]

    def made(depth):
        """A size, and its value at each point."""
        if not depth or chance.random() < 0.2:
            leaf = chance.choice([Name("a"), Name("b"), chance.randint(-3, 9)])
            return leaf, [point.get(leaf, leaf) for point in points]
        op = chance.choice([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
        by = chance.choice([2, 3, 4, 6, -2])
        left, firsts = made(depth - 1)
        right, seconds = (
            (by, [by] * len(points)) if op in (operator.floordiv, operator.mod) else made(depth - 1)
        )
        return op(left, right), list(map(op, firsts, seconds))

    for _ in range(400):
        size, values = made(4)
        assert [resolve(size, point) for point in points] == values, size
        assert min(values) >= 0 or not is_nonnegative(size), size
        assert quotient(size * (Name("a") + 2), Name("a") + 2) == size


def test_a_jacobian_through_checked_sizes_can_be_saved(tmp_path, engine):
    x = fg.input("x", ("batch", "n"))
    path = fg.Graph(fg.jacobian(x[:, ::2] * x[:, 1::2], x)).save(tmp_path / "m.safetensors")
    assert engine(fg.load(path))([[1, 2, 3, 4]]).tolist() == [[[2, 1, 0, 0], [0, 0, 4, 3]]]


def test_traced_sizes_stay_sizes():
    def halves(x):
        n = x.shape[1]
        assert n + 1 > n // 2 >= 0
        return x[:, : n // 2] * x[:, n - n // 2 :] / (n - 1)

    graph = fg.trace(halves, fg.input("x", ("batch", "n")))
    for x in (normal(2, 4), normal(1, 7)):
        assert_allclose(graph.forward(x).output, halves(x), rtol=1e-6)
    with pytest.raises(fg.DTypeError, match="needed as a plain number"):
        fg.trace(lambda x: x if x.shape[0] - 3 > 0 else -x, fg.input("x", ("n",)))


@pytest.mark.parametrize("suffix", [".safetensors", ".onnx"])
def test_files_keep_free_sizes(suffix, tmp_path, need):
    graph = graph_of(*LIKE_NUMPY, *LIKE_PYTORCH)
    (x,), loss = graph.inputs, sum(fg.sum(y * y) for y in graph.outputs)
    graph = fg.Graph([*graph.outputs, fg.grad(loss, x)])
    opened = need("onnxruntime").InferenceSession if suffix == ".onnx" else fg.load
    model = opened(graph.save(tmp_path / f"m{suffix}"))
    for x in itertools.starmap(normal, SHAPES[:2]):
        results = model.run(None, {"x": x}) if suffix == ".onnx" else model.forward(x).outputs
        for found, expected in zip(results, graph.forward(x).outputs, strict=True):
            assert_allclose(found, expected, rtol=1e-4, atol=1e-3, strict=True)
