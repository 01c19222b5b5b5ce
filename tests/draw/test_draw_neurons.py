"""The textbook view of dense networks."""

from itertools import combinations

import numpy as np
import pytest
from pictures import NAMES, SVG, bounds, drawn, words

import fwdgraph as fg
from examples.students import STUDENTS, build

W = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])


def neurons(subject, folder, **options):
    return drawn(subject, folder, view="neurons", **options)


def circles(picture):
    return [words(group) for group in picture.groups("node") if group.find(f".//{SVG}ellipse") is not None]


def test_the_students_network_shows_every_number(tmp_path):
    picture = neurons(build()[0].forward(STUDENTS[0]), tmp_path)
    hidden, output = ["b 0.001", "Σ 1.151", "0.7597"], ["b 0.03", "Σ 0.04519", "0.5113"]
    assert circles(picture) == [["95"], ["4"], ["4"], hidden, output]
    assert [word for word in picture.words if word in ("0.01", "0.02", "0.03")] == [
        "0.01",
        "0.02",
        "0.03",
        "0.02",
    ]


def test_gradients_are_shown_and_the_loss_is_left_out(tmp_path):
    picture = neurons(build()[1].forward(x=STUDENTS[0], label=[1]).backward(), tmp_path)
    assert circles(picture)[-1] == ["b 0.03", "Σ 0.04519", "0.5113", "∂ -0.9774"]
    assert "∂ -0.1855" in picture.words


def test_a_loss_against_a_constant_is_no_activation(tmp_path):
    y = fg.tanh(fg.input("x", (3,)) @ W)
    assert "tanh, 2 neurons" in neurons(fg.Graph(fg.sum((y - 1) ** 2)), tmp_path).words


def test_one_row_of_a_batch(tmp_path):
    run = build()[0].forward(STUDENTS)
    picture = neurons(run, tmp_path, row=1)
    assert circles(picture)[:3] == [["100"], ["5"], ["2"]]
    assert "row 1 of 3" in picture.words
    with pytest.raises(fg.GraphError, match="row=3 is not among the 3 rows"):
        neurons(run, tmp_path, row=3)


def test_a_graph_shows_the_weights_that_it_has_now(tmp_path):
    graph = build()[0].with_parameters({"w4": [[-7]], "b2": [8]})
    assert {"-7", "b 8"} <= set(neurons(graph, tmp_path).words)


def test_a_wide_layer_is_elided(tmp_path):
    picture = neurons(fg.mlp([784, 50, 100, 10]).forward(np.arange(784)), tmp_path)
    assert circles(picture)[:6] == [["0"], ["1"], ["2"], ["3"], ["782"], ["783"]]
    assert len(circles(picture)) == 6 + 6 + 6 + 10
    assert {"778 more", "44 more", "94 more"} <= set(picture.words)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: x @ W + [10, 20],
        lambda x: np.array([10, 20]) + x @ fg.parameter(W.T).T,
        lambda x: fg.parameter(W.T) @ x + [10, 20],
        lambda x: fg.add_bias(fg.identity(x) @ W, [10, 20]),
    ],
)
def test_a_layer_is_found_however_it_is_written(tmp_path, layer):
    picture = neurons(fg.Graph(fg.relu(layer(fg.input("x", (3,))))).forward([1, 0, -3]), tmp_path)
    assert circles(picture)[3:] == [["b 10", "Σ -4", "0"], ["b 20", "Σ 4", "4"]]
    assert any(tip.endswith(": 5, from neuron 2 to 0") for tip in picture.tooltips)


@pytest.mark.parametrize("sizes", [[2, 2, 1], [3, 4, 2], [4, 4, 4], [1, 10, 1], [2, 8, 30, 2]])
def test_nothing_overlaps(tmp_path, sizes):
    run = fg.mlp(sizes, "tanh").forward(np.ones(sizes[0]))
    for subject in (run.graph, run, run.backward(np.arange(sizes[-1]))):
        groups = neurons(subject, tmp_path).groups("node")
        shapes = [group.find(f".//{SVG}{tag}") for group in groups[:-1] for tag in ("ellipse", "polygon")]
        for a, b in combinations([bounds(shape) for shape in shapes if shape is not None], 2):
            assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(tmp_path, name):
    assert name in neurons(fg.Graph(fg.input(name, (3,)) @ W), tmp_path).words
    x = fg.input("x", (3,), columns=[name, "b", "c"])
    tips = neurons(fg.Graph(x @ fg.parameter(W, name=name)), tmp_path).tooltips
    assert {f"x {name}", f"{name}: 1, from neuron 0 to 0"} <= set(tips)


@pytest.mark.parametrize(
    "outputs, message",
    [
        (lambda x: fg.tanh(x), "multiplies no input by a matrix"),
        (lambda x: x @ x.T, "is not rows times a matrix"),
        (lambda x: [x @ W, x @ W], "'matmul_2' does not simply follow"),
        (lambda x: (x + x @ np.eye(3)) @ W, "'matmul_2' does not simply follow"),
        (lambda x: x @ W + np.ones((2, 2)), "one bias for each neuron"),
    ],
)
def test_other_graphs_are_refused(outputs, message):
    with pytest.raises(fg.GraphError, match=message):
        fg.Graph(outputs(fg.input("x", (2, 3)))).to_dot(view="neurons")


@pytest.mark.parametrize(
    "name", ["mlp_dynamo_extdata", "surrogate64_dynamo", "autoenc_legacy20", "sk_mlpreg_single"]
)
def test_imported_networks(tmp_path, data_dir, need, name):
    need("onnx")
    arrays = np.load(data_dir / "models" / f"{name}.npz")
    feeds = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
    expected = next(arrays[key] for key in arrays if key.startswith("out:"))
    picture = neurons(fg.load(data_dir / "models" / f"{name}.onnx").forward(**feeds), tmp_path)
    assert float(circles(picture)[-1][-1]) == pytest.approx(expected[0, -1], rel=0.05)
