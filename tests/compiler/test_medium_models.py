"""The kernels and pieces that only larger arrays get: convolutions, attention and deep gradients."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

import fwdgraph as fg
from fwdgraph.compiler.pipeline import make_program
from fwdgraph.compiler.plan import FULL_TILE
from fwdgraph.compiler.runtime.function import Compiled
from fwdgraph.compiler.target import TARGETS, host_targets
from fwdgraph.ir.sizes import resolve

each_target = pytest.mark.parametrize("target", [name for name in host_targets() if name != "host"])


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max(initial=1))


def convolved(x, weight, stride=1, groups=1):
    """In float64, with padding of half the kernel."""
    half = weight.shape[-1] // 2
    padded = np.pad(x.astype("float64"), [(0, 0), (0, 0), (half, half), (half, half)])
    windows = sliding_window_view(padded, weight.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    parts = zip(np.split(windows, groups, 1), np.split(weight, groups))
    return np.concatenate([np.einsum("nchwij,kcij->nkhw", *part, optimize=True) for part in parts], 1)


def winograd_and_direct(weight):
    graph = fg.Graph(fg.conv2d(fg.input("x", ("batch", weight.shape[1], "h", "w")), weight, padding=1))
    winograd, direct = Compiled(graph, 2), Compiled(graph, 2, winograd=False)
    assert winograd.plan.uses_winograd and not direct.plan.uses_winograd
    return winograd.predict, direct.predict


@pytest.mark.parametrize("channels", [16, 96])
def test_winograd_errs_at_most_twice_as_much_as_the_direct_kernel(channels):
    weight, x = normal(24, channels, 3, 3), normal(2, channels, 21, 30)
    calls = winograd_and_direct(weight)
    for feed in (x, np.maximum(x, 0), x + 100, x * np.exp(3 * x[::-1])):
        expected = convolved(feed, weight)
        winograd, direct = (call(feed) - expected for call in calls)
        assert winograd.std() < 2 * direct.std()
        assert np.abs(winograd).max() < 2 * np.abs(direct).max()


def test_winograd_takes_any_size():
    weight = normal(24, 16, 3, 3)
    predict, _ = winograd_and_direct(weight)
    for shape in [(1, 1, 1), (3, 2, 5), (1, 7, 4), (0, 4, 4), (2, 33, 41)]:
        x = normal(shape[0], 16, *shape[1:])
        assert_close(predict(x), convolved(x, weight))


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 3e38])
def test_what_is_not_finite_gives_the_direct_result(value):
    x = normal(2, 16, 9, 10)
    x[1, 3, 4, 4], x[1, 3, 4, 6] = value, -value
    winograd, direct = (call(x) for call in winograd_and_direct(normal(24, 16, 3, 3)))
    np.testing.assert_array_equal(winograd, direct)
    assert np.isfinite(winograd[0]).all()


@each_target
@pytest.mark.parametrize("is_free", [False, True])
def test_a_mobile_block(target, is_free):
    """Expand, depthwise, grouped and one-filter convolutions, a pool, a join and upsampling."""
    layers = [(normal(44, 3, 1, 1), 1, 1), (normal(44, 1, 5, 5), 2, 44), (normal(44, 1, 3, 3), 1, 44)]
    layers += [(normal(20, 11, 3, 3), 1, 4)]
    last, feed = normal(1, 40, 3, 3), normal(2, 3, 37, 45)
    y = fg.input("x", ("batch", 3, *(("h", "w") if is_free else feed.shape[2:])))
    expected = feed
    for weight, stride, groups in layers:
        y = fg.relu(fg.conv2d(y, weight, normal(len(weight)), stride, weight.shape[-1] // 2, groups=groups))
        expected = np.maximum(
            convolved(expected, weight, stride, groups) + normal(len(weight))[:, None, None], 0
        )
    y = fg.interpolate(fg.concatenate([y, fg.max_pool2d(-y, 3, 1, 1)], 1), scale_factor=2)
    padded = np.pad(-expected, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    pooled = sliding_window_view(padded, (3, 3), (2, 3)).max((4, 5))
    expected = np.concatenate([expected, pooled], 1).repeat(2, 2).repeat(2, 3)
    assert_close(
        fg.Graph(fg.conv2d(y, last, padding=1)).compile(target=target)(feed), convolved(expected, last)
    )


def self_attention(length, heads=2):
    x = fg.input("x", ("batch", heads, length, 64))
    return fg.Graph(fg.attention(x * 0.5, fg.tanh(x), x + 1))


@each_target
def test_attention_of_any_length(target):
    predict = self_attention("length").compile(target=target)
    for length in (1, 15, 64, 203):
        x = normal(2, 2, length, 64).astype("float64")
        assert_close(predict(x), softmax(x / 16 @ np.tanh(x).swapaxes(2, 3), -1) @ (x + 1))


@pytest.mark.parametrize("length", [16384, "length"])
@pytest.mark.parametrize("heads", [1, 16])
def test_attention_never_stores_the_square_of_scores(length, heads):
    plan = make_program(self_attention(length, heads), TARGETS["avx2"]).plan
    assert resolve(plan.scratch_bytes, {FULL_TILE: 1, "length": 16384}) < 4 * 16384**2 / 2


def test_rows_that_are_merged_with_time_first_are_tiled_rightly():
    """PyTorch's attention has its heads as (time * batch, width) before its last product."""
    x, weight, feed = fg.input("x", ("batch", 4, 64, 32)), normal(128, 128), normal(70, 4, 64, 32)
    merged = fg.reshape(fg.transpose(fg.tanh(x), (2, 0, 1, 3)), (-1, 128))
    expected = np.tanh(feed).transpose(2, 0, 1, 3).reshape(-1, 128) @ weight
    assert_close(fg.Graph(merged @ weight).compile()(feed), expected)


@each_target
def test_the_gradients_of_wide_layers_over_many_rows(target):
    x, first, second = fg.input("x", ("batch", 5, 128)), normal(256, 128) / 16, normal(128, 256) / 16
    weights = [fg.parameter(first), fg.parameter(second)]
    loss = fg.sum(fg.sin(fg.tanh(x @ weights[0].T) @ weights[1].T))
    predict = fg.Graph(fg.grad(loss, weights)).compile(target=target)
    for rows in (1, 77, 600):
        feed = normal(rows, 5, 128).astype("float64").reshape(-1, 128)
        hidden = np.tanh(feed @ first.T)
        upstream = np.cos(hidden @ second.T)
        expected = (upstream @ second * (1 - hidden**2)).T @ feed, upstream.T @ hidden
        for found, right in zip(predict(feed.reshape(rows, 5, 128)), expected):
            assert_close(found, right)
