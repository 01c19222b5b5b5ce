"""The schedule and the kernels, on every vector width that this machine can run."""

from dataclasses import replace

import numpy as np
import pytest
from llvmlite import ir
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, softmax

import fwdgraph as fg
from fwdgraph.compiler import estimates
from fwdgraph.compiler.cpu.emit.elementwise import OPERATIONS
from fwdgraph.compiler.cpu.emit.values import POINTER, Code
from fwdgraph.compiler.kernels import Gemm
from fwdgraph.compiler.pipeline import make_program, run_passes
from fwdgraph.compiler.plan import leaves
from fwdgraph.compiler.runtime import cache
from fwdgraph.compiler.target import TARGETS, host_targets
from fwdgraph.ir.op import OPS, Kind
from fwdgraph.ir.sizes import free_names

each_target = pytest.mark.parametrize("target", list(host_targets()))
ROWS = [0, 1, 2, 3, 5, 6, 7, 8, 9, 13, 47, 49, 300, 1601]


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def plan_of(graph):
    return make_program(graph, TARGETS["avx512"]).plan


def assert_close(found, expected):
    tolerance = 2e-5 if found.dtype == "float32" else 1e-12
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=1))


def test_every_elementwise_primitive_has_machine_code():
    primitives = {name for name, op in OPS.items() if op.kind is Kind.ELEMENTWISE}
    assert primitives - {"cast"} == set(OPERATIONS) - {"copy", "require"}


@each_target
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dense_layers_of_awkward_sizes(target, dtype):
    sizes = [(2, 3), (5, 17), (33, 50), (131, 67), (7, 130), (2100, 70)]
    inputs = [fg.input(f"x{depth}", ("batch", depth), dtype) for depth, _ in sizes]
    weights = [(normal(*size, dtype=dtype), normal(size[1], dtype=dtype)) for size in sizes]
    graph = fg.Graph([fg.relu(x @ fg.parameter(w) + b) for x, (w, b) in zip(inputs, weights)])
    predict = graph.compile(target=target)
    for rows in ROWS:
        feeds = [normal(rows, depth, dtype=dtype) for depth, _ in sizes]
        for found, x, (w, b) in zip(predict(*feeds), feeds, weights):
            assert_close(found, np.maximum(x.astype("float64") @ w + b, 0))


@each_target
def test_matmul_of_free_sizes_and_transposes(target):
    a, b = fg.input("a", ("batch", "k")), fg.input("b", ("n", "k"))
    predict = fg.Graph([a @ b.T, a.T @ a]).compile(target=target)
    for rows, depth, columns in [(1, 1, 1), (7, 0, 3), (50, 19, 83), (3, 70, 64), (600, 5, 17), (2, 3, 0)]:
        x, y = normal(rows, depth).astype("float64"), normal(columns, depth).astype("float64")
        for found, expected in zip(predict(x, y), [x @ y.T, x.T @ x]):
            assert_close(found, expected)


@each_target
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_transposing_copies(target, dtype):
    shapes = [(4, 5), (16, 16), (33, 50), (7, 64)]
    predict = fg.Graph(
        [fg.transpose(fg.input(f"x{n}", ("batch", n, m), dtype), (0, 2, 1)) for n, m in shapes]
    )
    feeds = [normal(3, *shape, dtype=dtype) for shape in shapes]
    for found, feed in zip(predict.compile(target=target)(*feeds), feeds):
        np.testing.assert_array_equal(found, feed.transpose(0, 2, 1))


@each_target
def test_a_residual_a_shared_value_and_a_mean_over_the_batch(target):
    x, w = fg.input("x", ("batch", 19)), normal(19, 19)
    hidden = x + fg.sigmoid(x @ w)
    centred = hidden - fg.mean(hidden, 0)
    predict = fg.Graph([fg.softmax(centred @ w * hidden), fg.max(hidden, 0), x]).compile(target=target)
    for rows in ROWS[1:]:
        feed = normal(rows, 19).astype("float64")
        h = feed + expit(feed @ w)
        for found, expected in zip(predict(feed), [softmax((h - h.mean(0)) @ w * h, 1), h.max(0), feed]):
            assert_close(found, expected)


@each_target
@pytest.mark.parametrize("spoiler", [1.0, np.inf, np.nan])
def test_skipping_zeros_changes_nothing(target, spoiler):
    first, second = normal(203, 190), normal(190, 55)
    second[4, 2] = spoiler
    predict = fg.Graph(fg.relu(fg.input("x", ("batch", 203)) @ first) @ second).compile(target=target)
    for rows in ROWS:
        x = normal(rows, 203) * (normal(rows, 203, 1)[..., 0] > 1)
        x[1::5], x[3::7, 202] = 0, np.nan
        with np.errstate(invalid="ignore"):
            expected = np.maximum(x.astype("float64") @ first, 0) @ second
        np.testing.assert_allclose(predict(x), expected, rtol=1e-4, atol=1e-3)


@each_target
@pytest.mark.parametrize(("channels", "size", "stride"), [(1, 5, 1), (3, 3, 2), (20, 2, 1), (250, 3, 1)])
def test_a_convolution_reads_its_windows_where_they_lie(target, channels, size, stride):
    weight = normal(70, channels, size, size)
    graph = fg.Graph(fg.conv2d(fg.input("x", ("batch", channels, 8, 9)), weight, stride=stride))
    (gemm,) = (kernel for kernel, _ in plan_of(graph).kernels if isinstance(kernel, Gemm))
    assert gemm.im2col
    predict = graph.compile(target=target)
    for rows in (0, 1, 3, 80):
        x = normal(rows, channels, 8, 9)
        seen = sliding_window_view(x.astype("float64"), (size, size), (2, 3))[:, :, ::stride, ::stride]
        assert_close(predict(x), np.einsum("nchwij,fcij->nfhw", seen, weight, optimize=True))


@each_target
def test_weights_larger_than_the_cache(target):
    first, second = normal(9300, 150), normal(150, 1100)
    predict = fg.Graph(fg.relu(fg.input("x", ("batch", 9300)) @ first) @ second).compile(target=target)
    for rows, threshold in [(1, 1), (31, 1), (131, 1), (131, -9)]:
        x = normal(rows, 9300) * (normal(rows, 9300, 1)[..., 0] > threshold)
        assert_close(predict(x), np.maximum(x.astype("float64") @ first, 0) @ second)


def test_gradients_of_slices_share_one_array():
    x = fg.input("x", ("batch", 40))
    loss = fg.sum(sum(x[:, at : at + 4] * x[:, at : at + 8 : 2] for at in range(30)))
    graph, feed = fg.Graph(fg.grad(loss, x)), normal(5, 40)
    expected = np.zeros((5, 40))
    for at in range(30):
        expected[:, at : at + 4] += feed[:, at : at + 8 : 2]
        expected[:, at : at + 8 : 2] += feed[:, at : at + 4]
    assert_close(graph.compile()(feed), expected)
    groups = {launch.group for launch in run_passes(graph, TARGETS["avx512"], finite_weights=True).launches}
    assert sum(group.nodes[0].op.startswith("unslice") for group in groups) == 1


def test_the_gradient_of_a_slice_that_is_used_again_is_computed_once():
    y = x = fg.input("x", ("batch", 3))
    for _ in range(12):
        y = y + y
    graph = fg.Graph(fg.grad(fg.sum(fg.sin(y[:, :1])), x))
    assert len(list(leaves(plan_of(graph).body))) < 12
    assert graph.compile()(np.zeros((1, 3))).tolist() == [[4096, 0, 0]]


def test_the_gradient_of_a_transposed_weight_needs_no_transposing():
    x, w = fg.input("x", ("batch", 19)), fg.parameter(normal(33, 19))
    graph, feed = fg.Graph(fg.grad(fg.sum(fg.sin(x @ w.T)), w)), normal(200, 19).astype("float64")
    assert_close(graph.compile()(feed), np.cos(feed @ normal(33, 19).T).T @ feed)
    assert "copy" not in {each.op.name for kernel, _ in plan_of(graph).kernels for each in kernel.body}


def test_long_float32_sums_keep_their_accuracy():
    x = fg.input("x", ("batch", 2))
    predict = fg.Graph([fg.sum(x), fg.mean(x, 0), x.T @ x]).compile()
    tenth, rows = np.float32(0.1), 3_000_000
    total, mean, square = predict(np.full((rows, 2), tenth))
    np.testing.assert_allclose([total, *mean], [2 * rows * float(tenth), tenth, tenth], rtol=1e-5)
    np.testing.assert_allclose(square, rows * float(tenth) ** 2, rtol=2e-4)


def test_bias_and_relu_are_fused_into_the_matmul():
    kernels = plan_of(fg.mlp([48, 256, 128, 12], "relu", None)).kernels
    assert [type(kernel) for kernel, _ in kernels] == [Gemm] * 3


def test_scratch_does_not_grow_with_the_batch_even_for_gradients():
    network = fg.mlp([784, 50, 100, 10])
    loss = fg.cross_entropy(network["A3"], fg.input("labels", ("batch",), "int64"))
    for graph in (network, fg.Graph([loss, *fg.grad(loss, [network["W1"], network["b2"]])])):
        assert "batch" not in free_names(plan_of(graph).scratch)


def test_repeated_layers_share_their_code():
    assert len(plan_of(fg.mlp([20] * 40, "tanh")).kernels) == len(plan_of(fg.mlp([20] * 4, "tanh")).kernels)


def test_new_weights_reuse_the_machine_code(monkeypatch):
    fg.mlp([3, 1, 1], output="sigmoid", seed=1).compile()
    monkeypatch.delattr(cache, "source_of")
    graph = fg.mlp([3, 1, 1], output=None, seed=2).with_parameters({"W2": [[1.0]], "b2": [0.25]})
    graph = graph.with_outputs(fg.sigmoid(graph.outputs[0]))
    x = normal(4, 3)
    assert_close(graph.compile()(x), expit(expit(x @ graph.parameters["W1"]) + 0.25))


def test_clean_feeds_never_meet_python(monkeypatch):
    predict, x = fg.mlp([4, 5, 2]).compile(), np.arange(12).reshape(3, 4)
    expected = predict(x.tolist())
    monkeypatch.delattr(type(predict.__self__), "call_in_python")
    for dtype in ("float32", "float64", "int64", "uint8"):
        np.testing.assert_array_equal(predict(x.astype(dtype)), expected)
    np.testing.assert_array_equal(predict(x=x, out=np.empty((3, 2), "float32")), expected)
    np.testing.assert_allclose(predict(x[1]), expected[1], rtol=1e-6)


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 1.5}, {"target": "z80"}])
def test_bad_options_are_named(options):
    with pytest.raises(fg.GraphError, match=next(iter(options))):
        fg.mlp([2, 2]).compile(**options)


@pytest.mark.parametrize("likely_size", [1.0, 7.0, 5000.0])
def test_a_wrong_estimate_of_a_free_size_changes_no_result(likely_size, monkeypatch):
    monkeypatch.setattr(estimates, "LIKELY_SIZE", likely_size)
    images, kernels, wide = fg.input("images", ("batch", 5, 6, 7)), normal(130, 5, 2, 3), normal(130, 70)
    others = fg.input("others", ("n", 70))
    pooled = fg.relu(fg.max(fg.conv2d(images, kernels), (2, 3))) @ wide
    scores = fg.softmax(pooled @ others.T * 0.001)
    graph, feeds = fg.Graph([scores @ others, scores.T @ pooled]), (normal(19, 5, 6, 7), normal(83, 70))
    for found, expected in zip(graph.compile()(*feeds), graph.forward(*feeds).outputs):
        np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


def test_generated_code_refuses_an_estimate_as_an_address():
    (pointer,) = Code(ir.Module(), "f", None, [POINTER]).arguments
    with pytest.raises(TypeError):
        pointer.at(estimates.estimate("batch"))


def test_the_caches_of_the_target_set_the_tile_and_the_blocks():
    targets = (replace(TARGETS["avx2"], l1_kib=16, l2_kib=128), TARGETS["avx2"])
    small, large = (make_program(fg.mlp([16, 16, 16]), target).plan for target in targets)
    assert small.tile < large.tile
    assert small.kernels[0][1].nc < large.kernels[0][1].nc


def test_paddings_that_differ_only_at_the_end_are_not_taken_for_one():
    x, image = fg.input("x", (2, 2)), np.float32([[1, 2], [3, 4]])
    short, long = fg.Graph([fg.pad(x, (1, 1, 1, 1)), fg.pad(x, (1, 2, 1, 2))]).compile()(image)
    np.testing.assert_array_equal(short, np.pad(image, 1))
    np.testing.assert_array_equal(long, np.pad(image, (1, 2)))
