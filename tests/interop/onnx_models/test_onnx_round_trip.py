"""Our own .onnx files load as the graph that was saved, and keep what matters once they are changed."""

import numpy as np
import pytest
from op_cases import CASES, example
from saved_files import reloaded, with_gradients

import fwdgraph as fg

X = np.float32([[0.3, -1.2]])
straight_through = fg.define_op("straight_through", fg.rint, lambda g, y, x: g * np.float32([2, 3]))


@pytest.fixture
def onnx(need):
    return need("onnx")


@pytest.fixture
def path(tmp_path, onnx):
    return tmp_path / "m.onnx"


@pytest.fixture(params=["as it is", "with shapes", "edited"])
def round_trip(request, path, onnx):
    def load(graph):
        model = onnx.load(graph.save(path))
        onnx.checker.check_model(model, full_check=True)
        if request.param == "edited":
            model.graph.node[0].name = "renamed"
            onnx.save(model, path)
        return fg.load(path, shapes={"x": (1, 2)} if request.param == "with shapes" else None)

    return load


def gradient_at_x(graph):
    return graph.with_outputs(fg.grad(fg.sum(graph.outputs[0]), graph["x"])).forward(X).output.tolist()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_every_op_comes_back_with_the_same_values_and_gradients(case, path, need):
    if case.needs:
        need(case.needs)
    graph, feeds, _ = example(case)
    found, wanted = (with_gradients(each).forward(feeds) for each in (reloaded(graph, path, feeds), graph))
    np.testing.assert_equal(found.outputs, wanted.outputs)


@pytest.mark.parametrize("columns", [["a", "隠"], [None, "b"], [2020, 2021]])
def test_columns_and_notes_are_kept(columns, round_trip):
    x = fg.input("x", ("batch", 2), columns=columns, note="two years")
    assert round_trip(fg.Graph(-x))["x"].attrs == x.attrs


def test_exactly_the_same_tensors_train(round_trip):
    values = {"gain": np.float32([2, 3]), "scalar": np.float32(2), "mask": np.float32([0, -1e9])}
    values |= {"count": np.int8([1, 2]), "flags": np.array([True, False])}
    y = fg.input("x", ("batch", 2))
    for name, value in values.items():
        y = y * fg.identity(fg.parameter(value, name))
    graph = fg.Graph(y @ fg.constant(np.float32([[1, 2], [3, 4]]), "fixed.weight") + np.float32([5, 6]))
    loaded = round_trip(graph)
    np.testing.assert_equal(loaded.parameters, values)
    np.testing.assert_array_equal(loaded.forward(X).output, graph.forward(X).output)


def test_gradients_stop_where_they_did(round_trip):
    x, w = fg.input("x", ("batch", 2)), fg.parameter(np.float32(2), "w")
    inner = fg.define_op("inner", lambda x: fg.stop_gradient(x * 5))
    loaded = round_trip(fg.Graph(fg.stop_gradient(w) * x + fg.stop_gradient(x * 7) + inner(x)))
    assert gradient_at_x(loaded) == [[2, 2]]
    assert loaded.with_outputs(fg.grad(fg.sum(loaded.outputs[0]), loaded["w"])).forward(X).output == 0


def test_erfc_keeps_its_slope_at_zero(round_trip):
    loaded = round_trip(fg.Graph(fg.erfc(fg.input("x", ("batch", 2)) - X)))
    np.testing.assert_allclose(gradient_at_x(loaded), [[-2 / np.sqrt(np.pi)] * 2], rtol=1e-5)


def test_a_users_gradient_rule_is_kept_or_the_gradient_is_an_error(path):
    x, hidden = fg.input("x", ("batch", 2)), fg.parameter(np.float32(2))
    assert gradient_at_x(fg.load(fg.Graph(straight_through(x)).save(path))) == [[2, 3]]
    pinned = fg.load(path, shapes={"x": (1, 2)})
    closure = fg.define_op("closure", fg.rint, lambda g, y, x: g * hidden)
    for loaded in (pinned, fg.load(fg.Graph(closure(x)).save(path))):
        assert loaded.forward(X).output.tolist() == [[0, -1]]
        with pytest.raises(fg.GradientError, match="gradient rule of its own"):
            gradient_at_x(loaded)


@pytest.mark.parametrize("part", ["operator", "weight", "shape"])
def test_an_edit_by_another_program_counts(part, path, onnx):
    x = fg.input("x", (2,))
    model = onnx.load(fg.Graph(fg.reshape(x + fg.parameter(np.float32(1), "w"), (1, 2))).save(path))
    weight, shape = model.graph.initializer
    if part == "operator":
        model.graph.node[0].op_type, expected = "Sub", [[2, 3]]
    elif part == "weight":
        weight.raw_data, expected = np.float32(2).tobytes(), [[5, 6]]
    else:
        shape.raw_data, expected = np.int64([2, 1]).tobytes(), [[4], [5]]
    assert fg.from_onnx(model).forward([3, 4]).output.tolist() == expected
