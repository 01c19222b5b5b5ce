"""Scopes, neighbourhoods, and graphs too large to draw in full."""

import functools
import re
import struct
from itertools import pairwise

import numpy as np
import pytest
from pictures import Picture, bounds, drawn, words

import fwdgraph as fg


def blocks(count):
    h = fg.input("x", ("batch", 4))
    for index in range(count):
        with fg.scope(f"block{index}"):
            with fg.scope("inner"):
                inner = fg.relu(h @ fg.parameter(np.eye(4), name=f"W{index}"), name=f"relu{index}")
            h = fg.add(h, inner, name=f"sum{index}")
    return fg.Graph(fg.softmax(h, name="y"))


def chain(length):
    y = fg.input("x", ("batch", 1))
    for _ in range(length):
        y = y + 1
    return fg.Graph(y)


def frames(picture):
    return sorted(words(cluster)[0] for cluster in picture.groups("cluster"))


def test_scopes_are_frames_around_their_nodes(tmp_path):
    picture = drawn(blocks(2), tmp_path)
    assert frames(picture) == ["block0", "block1", "inner", "inner"]
    frame = next(each for each in picture.groups("cluster") if words(each) == ["block0"])
    left, top, right, bottom = bounds(next(each for each in frame.iter() if each.get("d")))
    boxes = {name: bounds(picture.shapes(name)[0]) for name in picture.boxes}
    inside = {name for name, (x, y, *_) in boxes.items() if left < x < right and top < y < bottom}
    assert inside == {"W0", "matmul_1", "relu0", "sum0"}


@pytest.mark.parametrize(
    "collapse, boxes, arrows",
    [
        (True, {"block0", "block1"}, 3),
        (2, {"inner", "sum0", "sum1"}, 7),
        ("inner", {"inner", "sum0", "sum1"}, 7),
        (["block0", "block1/inner"], {"block0", "inner", "sum1"}, 5),
    ],
)
def test_scopes_collapse(tmp_path, collapse, boxes, arrows):
    picture = drawn(blocks(2), tmp_path, collapse=collapse)
    assert set(picture.boxes) == {"x", "y", *boxes}
    assert len(picture.groups("edge")) == arrows


def test_a_group_shows_a_fault_inside_it_and_its_total_time(tmp_path):
    graph = blocks(2)
    broken = graph.with_parameters({"W1": np.full((4, 4), -np.inf)}).forward(np.ones(4))
    profile = graph.profile(np.ones(4))
    picture = drawn(broken, tmp_path, collapse=True, color=profile)
    assert picture.shapes("block0")[0].get("stroke") != picture.shapes("block1")[0].get("stroke")
    figure, unit = picture.says("block0")[-1].split()
    total = sum(profile.seconds[name] for name in ("W0", "matmul_1", "relu0", "sum0"))
    assert float(figure) == pytest.approx(total * {"µs": 1e6, "ms": 1e3}[unit], abs=0.06)


def test_many_scopes_collapse_unless_told_not_to(tmp_path):
    graph = blocks(30)
    assert 32 <= len(drawn(graph, tmp_path).groups("node")) <= 50
    picture = drawn(graph, tmp_path, collapse=False)
    assert len(picture.groups("node")) == 92
    assert "• W29 (4, 4)" in picture.says("matmul_30")


def test_a_listed_weight_tells_the_size_of_its_gradient(tmp_path):
    graph = fg.mlp([2] * 12, "tanh")
    gradients = graph.forward([1, 2]).backward([1, 0])
    note = next(line for line in drawn(gradients, tmp_path).says("matmul_11") if "W11" in line)
    assert float(note.split()[-1]) == pytest.approx(abs(gradients["W11"]).max(), rel=0.05)


def test_frames_that_follow_one_another_do_not_stand_side_by_side(tmp_path):
    outer = [each for each in drawn(blocks(3), tmp_path).groups("cluster") if words(each) != ["inner"]]
    spans = sorted(bounds(next(x for x in frame.iter() if x.get("d")))[1::2] for frame in outer)
    assert len(spans) == 3
    assert all(above[1] <= below[0] for above, below in pairwise(spans))


def test_a_scope_that_is_left_and_entered_again(tmp_path):
    with fg.scope("s"):
        first = fg.tanh(fg.input("x", (1,)))
    between = fg.exp(first, name="between")
    with fg.scope("s"):
        second = fg.tanh(between)
    picture = drawn(fg.Graph(fg.abs(second, name="y")), tmp_path, collapse=True)
    assert (set(picture.boxes), len(picture.groups("edge"))) == ({"x", "s", "between", "y"}, 4)


def test_a_neighbourhood(tmp_path):
    picture = drawn(fg.mlp([4, 4, 4, 4]), tmp_path, around="A2", radius=1)
    assert set(picture.boxes) == {"matmul_2", "b2", "A2", "Z2", "2 more", "1 more"}
    assert "4 of 16 nodes, around A2" in picture.words


def test_a_thousand_nodes_are_all_drawn(tmp_path, capfd):
    picture = drawn(chain(1000).forward([0]), tmp_path)
    assert len(picture.boxes) == 1001
    assert picture.says("add_1000")[-1] == "1000"
    assert capfd.readouterr().err == ""


def test_ten_thousand_nodes_keep_their_ends(tmp_path):
    graph = chain(10_000)
    assert graph.to_dot().source.count(" -> ") == 10_000
    for picture in (drawn(graph, tmp_path), Picture(graph._repr_mimebundle_()["image/svg+xml"])):
        assert {"x", "add_1", "add_10000"} < set(picture.boxes)
        grouped = [int(match[1]) for line in picture.words if (match := re.match(r"(\d+) nodes", line))]
        assert sum(grouped) + len(picture.groups("node")) - len(grouped) == 10_001


def test_far_sources_are_named_in_place_of_arrows(tmp_path):
    layers = [fg.input("x", (1,))]
    for index in range(200):
        layers.append(fg.tanh(layers[-1], name=f"down{index}"))
    y = layers.pop()
    for index, skipped in enumerate(reversed(layers)):
        y = fg.add(y, skipped, name=f"up{index}")
    picture = drawn(fg.Graph(y), tmp_path)
    named = [line for line in picture.words if line.startswith("←")]
    assert "← x" in picture.says("up199")
    assert len(named) + len(picture.groups("edge")) == 600


def test_a_long_png_stays_within_what_cairo_can_make(tmp_path, capfd):
    header = chain(600).render(tmp_path / "a.png").read_bytes()[16:24]
    assert 20_000 < max(struct.unpack(">II", header)) < 32_767
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["transformer_dynamo23", "transformer_legacy17"])
def test_transformers_are_legible_by_default(tmp_path, data_dir, need, name):
    need("onnx")
    picture = drawn(fg.load(data_dir / "models" / f"{name}.onnx"), tmp_path)
    assert 10 < len(picture.groups("node")) <= 70
    assert float(picture.root.get("width").removesuffix("pt")) < 1000


def test_what_comes_of_weights_alone_shares_a_box():
    rearranged = functools.reduce(lambda w, _: w.T, range(60), fg.parameter(np.eye(2, dtype="float32")))
    source = fg.Graph(fg.input("x", ("batch", 2)) @ rearranged).to_dot().source
    assert (source.count("from the weights") > 0, source.count("->")) == (True, 2)
