"""Numbers as text, summaries and profiles; and every tool on imported and very deep graphs."""

import gzip
import pickle

import numpy as np
import pytest

import fwdgraph as fg
from fwdgraph.compiler.runtime.peak import peak_gflops
from fwdgraph.inspect.numbers import number, statistics

X = np.random.default_rng(0).normal(size=(200, 6))


def cells(text, name):
    return next(line.split() for line in text.splitlines() if line.startswith(f"{name} "))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (95.0, "95"),
        (np.float32(1.151), "1.151"),
        (12345.6, "12346"),
        (9999.7, "10000"),
        (-1.5234e-8, "-1.523e-8"),
        (3e8, "3e8"),
        (-0.0, "0"),
        (np.nan, "NaN"),
        (-np.inf, "-inf"),
        (np.int64(2**62), str(2**62)),
        (np.True_, "True"),
        (np.str_("cat"), "cat"),
    ],
)
def test_number(value, text):
    assert number(value) == text


def test_statistics_cover_the_finite_elements():
    found = statistics(np.array([0, 2, 4, np.nan, np.inf, -np.inf]))
    assert found == pytest.approx((6, 0, 4, 2, np.std([0, 2, 4]), 1, 2, 1))
    assert str(found) == "min 0, max 4, mean 2, std 1.633, 1 zero, 1 NaN, 2 infinite"


def test_statistics_of_awkward_arrays():
    assert statistics(np.array([1.5e308, 1.7e308]))[3:5] == pytest.approx((1.6e308, 1e307))
    assert statistics(np.int8([-128, 0])).mean == -64
    assert statistics(np.array([True, False]))[1:4] == (0, 1, 0.5)
    for array in (np.zeros((0, 3)), np.array(["a"]), np.array(np.nan)):
        assert statistics(array)[:2] == (array.size, None)


def test_a_graphs_summary_counts_parameters_and_flops_per_row():
    text = fg.mlp([6, 100, 2], "relu", None).summary()
    assert cells(text, "W1")[-1] == "600"
    assert cells(text, "matmul_1")[-1] == "1,200"
    assert cells(text, "total") == ["total", "902", f"{1200 + 100 + 100 + 400 + 2:,}"]


def test_a_graphs_summary_says_what_it_assumes_of_other_free_sizes():
    assert "counted for steps = 1" in fg.Graph(fg.exp(fg.input("x", ("batch", "steps")))).summary()


def test_a_profile_has_every_node():
    graph = fg.mlp([6, 100, 2])
    profile = graph.profile(x=X)
    assert list(profile.seconds) == [node.name for node in graph.nodes]
    assert [name for name, time in profile.seconds.items() if time == 0] == ["x", "W1", "b1", "W2", "b2"]
    assert (profile.flops["matmul_1"], profile.bytes["Z1"]) == (2 * 200 * 6 * 100, 200 * 100 * 4)
    assert cells(repr(profile), "matmul_1")[-2:] == ["240,000", "80,000"]


def test_a_profile_times_each_compiled_kernel():
    profile = fg.mlp([300, 2048, 2], activation="tanh", output="linear").profile(np.ones((130, 300)))
    products = [kernel for kernel in profile.kernels if kernel.kind == "matmul"]
    assert [kernel.nodes for kernel in products] == ["matmul_1, A1", "matmul_2, A2"]
    assert [kernel.flops for kernel in products] == [2 * 130 * 300 * 2048, 2 * 130 * 2048 * 2]
    assert [kernel.is_shared for kernel in products] == [True, False]
    assert products[0].share_of_peak == pytest.approx(
        products[0].flops / products[0].seconds / 1e9 / peak_gflops()
    )
    assert "matmul (batch, 2048)" in repr(profile)


def test_raw_mnist_pixels_saturate_the_first_layer(data_dir):
    def read(name, header):
        return np.frombuffer(gzip.decompress((data_dir / "mnist" / name).read_bytes()), np.uint8)[header:]

    pixels = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    labels = read("t10k-labels-idx1-ubyte.gz", 8)
    weights = pickle.loads((data_dir / "mnist" / "sample_weight.pkl").read_bytes())
    graph = fg.mlp([784, 50, 100, 10]).with_parameters(weights)
    raw, scaled = graph.forward(pixels), graph.forward(pixels / 255)
    assert [np.sum(run.output.argmax(1) == labels) for run in (raw, scaled)] == [9207, 9352]
    assert raw.summary().count("saturated") == 1 and "Z1 is saturated: 99%" in raw.summary()
    assert "saturated" not in scaled.summary()


def test_a_saturated_tanh():
    graph = fg.mlp([6, 8, 2], "tanh")
    assert "Z1 is saturated" in graph.forward(X * 100).summary()
    assert "saturated" not in graph.forward(X).summary()


def test_the_sigmoid_of_a_silu_is_not_called_saturated():
    x = fg.input("x", X.shape)
    assert "saturated" not in fg.Graph(x * fg.sigmoid(x)).forward(X * 100).summary()


def test_dead_relus():
    graph = fg.mlp([6, 64, 2], "relu")
    for rows in (0, 1, 2, 5, 200):
        assert "dead" not in graph.forward(X[:rows]).summary()
    some = graph.with_parameters({"b1": np.where(np.arange(64) < 3, -100, 0)})
    assert "Z1 has dead ReLUs: 3 of 64 units" in some.forward(X).summary()
    assert "64 of 64 units" in graph.with_parameters({"b1": np.full(64, -100)}).forward(X[0]).summary()


def test_the_unit_of_an_image_is_a_channel():
    images = X.reshape(4, 3, 10, 10) - np.reshape([0, 100, 0], (3, 1, 1))
    assert "1 of 3 units" in fg.Graph(fg.relu(fg.input("x", images.shape))).forward(images).summary()


def test_a_runs_summary_has_statistics_and_the_first_fault():
    text = fg.Graph(fg.log(fg.input("x", (4,)), name="y")).forward([0, 2, 2, 4]).summary()
    assert cells(text, "x")[3:] == ["0", "4", "2", "1.414", "25%"]
    assert "Node 'y' = log(x) made -inf at [0]" in text


def test_every_tool_copes_with_ten_thousand_nodes():
    y = fg.sqrt(fg.input("x", ()), name="root")
    for _ in range(5000):
        y = y + 1
    graph = fg.Graph(y)
    run = graph.forward(0)
    gradients = run.backward()
    texts = [graph.summary(), run.summary(), run.explain(gradients), repr(graph.profile(0))]
    assert all(len(text.splitlines()) < 300 for text in texts)
    assert "add_5000 = 4999 + 1 = 5000" in texts[2]
    assert gradients.first_nonfinite().node.name == "root"
    assert graph.forward(-1).first_nonfinite().node.name == "root"
    assert fg.compare(run, run.update({"add_4000": 0})).node.name == "add_4000"
