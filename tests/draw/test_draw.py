"""The op graph: what it shows, in every format, and how it answers bad options."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import graphviz
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import NAMES, SVG, Picture, bounds, drawn, lightness

import fwdgraph as fg
from examples.students import build


@pytest.fixture(autouse=True)
def graphviz_has_no_complaint(capfd):
    yield
    assert capfd.readouterr().err == ""


@pytest.fixture
def run():
    return build()[0].forward([95, 4, 4])


def holding(array):
    """A run whose input "x" has this value."""
    array = np.asarray(array)
    return fg.Graph(fg.identity(fg.input("x", array.shape, array.dtype))).forward(array)


def test_a_graph_shows_names_ops_and_shapes(run, tmp_path):
    picture = drawn(run.graph, tmp_path)
    assert set(picture.boxes) == {node.name for node in run.graph.nodes}
    assert picture.says("z1") == ["add_bias", "(batch, 1)"]
    assert picture.says("w") == ["parameter", "(3, 1)"]
    assert picture.says("y_hat") == ["output: sigmoid", "(batch, 1)"]
    assert len({picture.fill(name) for name in ("x", "w", "z1", "y_hat")}) == 4
    assert len(picture.groups("edge")) == 10


def test_a_run_shows_small_values_in_full(run, tmp_path):
    picture = drawn(run, tmp_path)
    assert picture.says("x")[-3:] == ["95", "4", "4"]
    assert [picture.says(name)[-1] for name in ("z1", "O1", "z2", "y_hat")] == [
        "1.151",
        "0.7597",
        "0.04519",
        "0.5113",
    ]


def test_gradients_stand_beside_values(tmp_path):
    run = build()[1].forward(x=[95, 4, 4], label=[1])
    gradients = run.backward()
    picture = drawn(gradients, tmp_path)
    assert picture.says("y_hat")[-4:] == ["value", "gradient", "0.5113", "-0.9774"]
    assert picture.says("w4")[-2:] == ["0.02", "-0.1855"]
    assert run.to_dot(gradients=gradients).source == gradients.to_dot().source
    with pytest.raises(fg.GraphError, match="on the run that is drawn"):
        run.update({"label": [0]}).to_dot(gradients=gradients)


def test_operands_are_all_accounted_for(tmp_path):
    x = fg.input("x", (2,))
    square = fg.multiply(x, x, name="square")
    picture = drawn(fg.Graph(fg.divide(x, fg.subtract(1, square, name="rest"), name="y")), tmp_path)
    assert len(picture.groups("edge")) == 5
    assert picture.says("rest")[0] == "subtract(1, ·)"
    assert picture.says("y")[0] == "output: divide(x, rest)"


def test_a_histogram_has_the_heights_of_numpy(tmp_path):
    values = np.random.default_rng(0).normal(3, 2, 5000)
    picture = drawn(holding(values), tmp_path)
    heights = [bottom - top for _, top, _, bottom in map(bounds, picture.shapes("x")[1:])]
    counts = np.histogram(values, len(heights))[0]
    np.testing.assert_allclose(heights, 1 + 26 * counts / counts.max(), atol=1.01)
    assert picture.says("x")[-2:] == [f"{values.min():.3g} to {values.max():.3g}", "mean 3, std 2"]


def test_a_heat_map_puts_each_sign_in_its_place(tmp_path):
    values = np.zeros((8, 8))
    values[0, 7], values[7, 0] = 1, -1
    tiles = drawn(holding(values), tmp_path).shapes("x")[1:]
    by_blueness = sorted(
        tiles, key=lambda tile: int(tile.get("fill")[5:], 16) - int(tile.get("fill")[1:3], 16)
    )
    orange, blue = bounds(by_blueness[0]), bounds(by_blueness[-1])
    assert blue[0] > orange[0] and blue[1] < orange[1]


def test_a_flat_row_is_shown_as_its_image(tmp_path):
    image = np.zeros((28, 28), np.uint8)
    image[3, 20] = 255
    tiles = drawn(holding(image.reshape(1, 784)), tmp_path, images={"x": (28, 28)}).shapes("x")[1:]
    left, top, right, _ = bounds(min(tiles, key=lambda tile: lightness(tile.get("fill"))))
    corner, pixel = bounds(tiles[0]), right - left
    assert (round((top - corner[1]) / pixel), round((left - corner[0]) / pixel)) == (3, 20)


@pytest.mark.parametrize("axis", [0, 2])
def test_a_color_image_keeps_its_colors(tmp_path, axis):
    red = np.stack([np.ones((200, 100)), np.zeros((200, 100)), np.zeros((200, 100))], axis)
    picture = drawn(holding([red] * 5), tmp_path, images={"x": red.shape})
    assert {tile.get("fill") for tile in picture.shapes("x")[1:]} == {"#ff0000"}
    assert "first 3 of 5 images" in picture.words


@pytest.mark.parametrize("size", [10, 100, 1000])
def test_nan_and_infinity_stand_out(tmp_path, size):
    values = np.linspace(-1, 1, size)
    healthy = drawn(holding(values), tmp_path)
    values[:3] = np.nan, np.nan, np.inf
    picture = drawn(holding(values), tmp_path)
    assert ("NaN" if size == 10 else "2 NaN, 1 infinite") in picture.says("x")
    assert picture.shapes("x")[0].get("stroke") != healthy.shapes("x")[0].get("stroke")


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (13,), (9, 1), (40, 1), (2, 2, 2), (3, 5, 7), (300,)])
@pytest.mark.parametrize(
    "ends",
    [
        (0.0, 0.0),
        (np.nan, np.nan),
        (1.0, np.inf),
        (-1.7e308, 1.7e308),
        (0, 5e-324),
        (1, 1 + 2e-16),
        (False, True),
        (-(2**63), 2**63 - 1),
    ],
)
def test_any_array_can_be_drawn(tmp_path, shape, ends):
    run = holding(np.resize(np.array(ends), shape))
    subject = run.backward(run.output) if run.output.dtype.kind == "f" else run
    assert 3 <= len(drawn(subject, tmp_path).says("x")) <= 60


@pytest.mark.parametrize("rows", [2, 50])
def test_text_outputs(tmp_path, rows):
    labels = fg.label(fg.input("x", ("batch",), "int64"), ["<cat>", "non-dog"], name="y")
    assert {"<cat>", "non-dog"} <= set(
        drawn(fg.Graph(labels).forward(np.arange(rows) % 2), tmp_path).says("y")
    )


def test_color_by_a_figure_of_ones_own(run, tmp_path):
    picture = drawn(run.graph, tmp_path, color={"z1": 1, "O1": 20, run.graph["z2"]: 30})
    assert lightness(picture.fill("z1")) > lightness(picture.fill("O1")) > lightness(picture.fill("z2"))
    assert (picture.says("O1")[-1], picture.fill("w")) == ("20", "#ffffff")
    by_function = drawn(run.graph, tmp_path, color=lambda node: {"z1": 1, "O1": 20, "z2": 30}.get(node.name))
    assert by_function.fill("O1") == picture.fill("O1")


def test_color_by_gradient(run, tmp_path):
    picture = drawn(run.backward(), tmp_path, color="gradient")
    order = [lightness(picture.fill(name)) for name in ("z1", "O1", "z2", "y_hat")]
    assert order == sorted(set(order), reverse=True)
    assert "largest |gradient| (log scale)" in picture.words


def test_color_by_time(run, tmp_path):
    profile = run.graph.profile([95, 4, 4])
    picture = drawn(run.graph, tmp_path, color=profile)
    slowest = max(profile.seconds, key=profile.seconds.get)
    assert lightness(picture.fill(slowest)) == min(lightness(picture.fill(name)) for name in picture.boxes)
    assert drawn(run, tmp_path, color="time").says("z1")[-1].endswith("s")


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(tmp_path, name):
    with fg.scope(name):
        x = fg.input(name, (name, 1))
        y = fg.define_op(name, fg.tanh)(x, name="y")
    run = fg.Graph(fg.exp(y)).forward([[1]])
    for picture in (drawn(run.graph, tmp_path), Picture(run._repr_mimebundle_()["image/svg+xml"])):
        assert picture.words.count(name) == 3  # the scope, the input and the op
        assert f"y = {name}({name})" in "\n".join(picture.tooltips)
    assert name in drawn(run, tmp_path, collapse=True).boxes


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text(st.characters() | st.sampled_from("\\<>&\"'];\0\n \ud800"), min_size=1, max_size=200))
def test_any_name_gives_well_formed_svg(name):
    with fg.scope(name):
        x = fg.input(name, (1,))
    assert len(Picture(x._repr_mimebundle_()["image/svg+xml"]).boxes) == 1


def test_an_svg_stands_alone(tmp_path):
    run = fg.mlp([784, 50, 10]).forward(np.linspace(0, 1, 784))
    picture = drawn(run, tmp_path, images={"x": (28, 28)})
    tags = {element.tag.removeprefix(SVG) for element in picture.root.iter()}
    assert tags <= {"svg", "g", "a", "path", "polygon", "text"}
    assert not any("href" in name for element in picture.root.iter() for name in element.attrib)
    assert picture.root[0][0].get("fill") == "#ffffff"  # its own paper, for dark pages


@pytest.mark.parametrize("view", ["ops", "neurons"])
@pytest.mark.parametrize(
    "name, start",
    [("a.svg", b"<svg"), ("a.PNG", b"\x89PNG"), ("new/é.b.Pdf", b"%PDF"), ("a.dot", b"digraph")],
)
def test_the_suffix_picks_the_format(run, tmp_path, view, name, start):
    assert run.render(str(tmp_path / name), view=view) == tmp_path / name
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_png_holds_the_image(tmp_path, need):
    need("matplotlib")
    magenta = np.tile([1.0, 0, 1], (8, 8, 1))
    path = holding(magenta).render(tmp_path / "a.png", images={"x": (8, 8, 3)})
    pixels = need("matplotlib.image").imread(path)[..., :3]
    assert (pixels == [1, 0, 1]).all(axis=-1).sum() > 100 * 100


def test_a_fresh_process_draws_quietly_with_no_program_on_its_path(tmp_path):
    code = """
import sys, fwdgraph as fg
assert "pygraphviz" not in sys.modules
for suffix in ("png", "svg", "pdf"):
    fg.mlp([2, 2]).render(f"{sys.argv[1]}/a.{suffix}")
"""
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path], env={**os.environ, "PATH": ""}, capture_output=True
    )
    assert (done.returncode, done.stderr, len(list(tmp_path.iterdir()))) == (0, b"", 3)


def test_threads_draw_the_same_picture(run):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: run._repr_mimebundle_()["image/svg+xml"], range(8)))) == 1


def test_everything_displays_in_a_notebook(run):
    for subject in (run, run.graph, run.backward(), run.graph["O1"]):
        bundle = subject._repr_mimebundle_(include=None, exclude=None)
        assert bundle["text/plain"] == repr(subject)
        assert "O1" in Picture(bundle["image/svg+xml"]).boxes
    assert isinstance(run.to_dot(), graphviz.Digraph)


def test_displaying_a_node_leaves_its_automatic_name_open():
    x = fg.input("x", (1,))
    first, second = fg.tanh(x), fg.tanh(x)
    second._repr_mimebundle_()
    fg.Graph([first, second])
    assert (first.name, second.name) == ("tanh_1", "tanh_2")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"view": "3d"}, "'ops', 'neurons'"),
        ({"colour": "time"}, "no option 'colour'.*'color'"),
        ({"view": "neurons", "around": "z1"}, "neurons view has no option 'around'"),
        ({"color": "red"}, "'time' and 'gradient'"),
        ({"color": "gradient"}, "needs gradients"),
        ({"color": "time"}, "graph.profile"),
        ({"color": 3}, "a dict or a function"),
        ({"color": {"z1": "red"}}, "one number for 'z1'"),
        ({"color": {"z9": 1}}, "no node 'z9'"),
        ({"around": "z9"}, "no node 'z9'"),
        ({"around": "z1", "radius": -1}, "radius="),
        ({"collapse": "encoder"}, "no scope 'encoder'"),
        ({"collapse": 1.5}, "collapse="),
        ({"direction": "up"}, "'LR'"),
        ({"limit": 0}, "limit="),
        ({"images": (28, 28)}, "maps nodes to shapes"),
        ({"images": {"x": 3}}, "height, width"),
        ({"images": {"x": (28, 28)}}, r"'x' of shape \(batch, 3\) holds no images"),
    ],
)
def test_a_bad_option_is_named_and_spoils_no_file(run, tmp_path, options, message):
    path = tmp_path / "a.svg"
    path.write_text("earlier")
    with pytest.raises(fg.FwdGraphError, match=message):
        run.graph.render(path, **options)
    assert path.read_text() == "earlier"


@pytest.mark.parametrize("name", ["net", "net.jpg"])
def test_an_unknown_suffix_is_refused(run, tmp_path, name):
    with pytest.raises(fg.GraphError, match=r"\.svg, \.png, \.pdf, \.dot"):
        run.render(tmp_path / name)
