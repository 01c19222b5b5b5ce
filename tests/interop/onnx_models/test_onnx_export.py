"""Exported models pass ONNX's checker and give the right values in ONNX Runtime."""

import numpy as np
import pytest
from case_format import FLOATS, assert_outputs
from op_cases import CASES, example
from scipy import special

import fwdgraph as fg
from fwdgraph.ir.op import OPS, Kind


@pytest.fixture
def export(need, tmp_path, monkeypatch):
    """`export(graph)` gives the checked model, and a function that runs it."""
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnx, runtime = need("onnx"), need("onnxruntime")

    def exported(graph):
        model = onnx.load(graph.save(tmp_path / "m.onnx"))
        onnx.checker.check_model(model, full_check=True)
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

        def call(feeds):
            results = session.run(None, {name: np.asarray(value) for name, value in feeds.items()})
            return [x.astype(y.dtype) if y.dtype.kind == "U" else x for x, y in zip(results, graph.outputs)]

        return model, call

    return exported


def operators(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_every_op_and_its_gradient(case, dtype, export, need):
    if case.needs:
        need(case.needs)
    graph, feeds, expected = example(case, dtype)
    targets = [x for x in graph.inputs if x.dtype.kind == "f"]
    if targets and (y := graph.outputs[0]).dtype.kind == "f":
        graph = fg.Graph([y, *fg.grad(fg.sum(y * y), targets)], graph.inputs)
        expected += graph.forward(feeds).outputs[1:]
    assert_outputs(graph, export(graph)[1](feeds), expected)


def test_every_primitive_has_a_converter(need):
    need("onnx")
    from fwdgraph.interop.onnx_export.primitives import PRIMITIVES

    primitives = {name for name, op in OPS.items() if op.kind not in (Kind.COMPOSITE, Kind.CONTROL)}
    given = {"input", "parameter", "constant", "argument", "carry", "element"}
    assert primitives - PRIMITIVES.keys() == given


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16", "uint32", "int32", "int64", "uint64"])
def test_integers_and_booleans(dtype, export):
    def compute(a, b):
        always = [a + b, a * b, np.maximum(a, b), a < b, np.where(a <= b, a, b), a @ b.T, abs(a), a[:, ::-1]]
        always += [a.sum(1), a.max(0), a.argmax(1), np.pad(a, ((0, 0), (1, 0))), np.tile(a, 2), a / 2]
        return always if dtype == "bool" else [*always, a - b, -a, a // b]

    a = np.array([[7, -7, 100, 0], [-7, 7, 5, -128]]).astype(dtype)
    b = np.array([[2, 2, 100, 3], [-2, -2, 0, 5]]).astype(dtype)
    with np.errstate(divide="ignore"):
        expected = compute(a, b)
    for found, wanted in zip(export(fg.trace(compute, a, b))[1]({"a": a, "b": b}), expected):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_expm1_and_log1p_keep_their_digits_and_their_limits(export):
    x = np.float32([1e-10, -1e-6, 1e-3, 0, 50, -1, np.inf])
    found = export(fg.trace(lambda x: (np.expm1(x), np.log1p(x)), x))[1]({"x": x})
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(found, [np.expm1(x), np.log1p(x)], rtol=1e-6)


def test_erf_in_float64_keeps_its_digits(export):
    x = np.concatenate([np.linspace(-7, 26, 999), [1e-12, 0, np.inf, -np.inf, np.nan]])
    found = export(fg.trace(lambda x: (special.erf(x), special.erfc(x)), x))[1]({"x": x})
    np.testing.assert_allclose(found, [special.erf(x), special.erfc(x)], rtol=1e-12)


def test_erfc_in_float32_keeps_its_tail(export):
    x = np.float32([*np.linspace(-5, 9, 99), np.inf, -np.inf, np.nan])
    (found,) = export(fg.trace(lambda x: special.erfc(x), x))[1]({"x": x})
    np.testing.assert_allclose(found, special.erfc(x.astype(float)), rtol=1e-5)


def test_a_network_is_the_usual_operators_with_its_names_and_current_weights(export):
    graph = fg.mlp([3, 4, 2], activation="relu").with_parameters({"b2": [5, 7]})
    model, call = export(graph)
    assert operators(model) == ["MatMul", "Add", "Relu", "MatMul", "Add", "Softmax"]
    assert {"A1", "Z1", "A2"} < {node.output[0] for node in model.graph.node}
    assert [tensor.name for tensor in model.graph.initializer] == list(graph.parameters)
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    for rows in (0, 1, 9):
        x = np.ones((rows, 3), "float32")
        np.testing.assert_allclose(call({"x": x})[0], graph.forward(x).output, rtol=1e-5, strict=True)


def weights(*shape):
    return np.random.default_rng(shape).uniform(0.1, 1, shape).astype("float32")


LAYERS = {
    "Conv": lambda x: fg.conv2d(x, weights(4, 1, 3, 2), weights(4), (1, 2), "same", groups=2),
    "MaxPool": lambda x: fg.max_pool2d(x, 2, ceil_mode=True),
    "AveragePool": lambda x: fg.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "LayerNormalization": lambda x: fg.layer_norm(x, (5, 5), bias=weights(5, 5)),
    "BatchNormalization": lambda x: fg.batch_norm(x, weights(2), weights(2) + 1),
    "Gelu": lambda x: fg.gelu(x, "tanh"),
    "GRU": lambda x: fg.gru(x[:, 0], weights(6, 5), weights(6, 2), None, weights(6), batch_first=True),
    "LSTM": lambda x: fg.lstm(x[:, 0], weights(8, 5), weights(8, 2), c0=x[:, :, 0, 0], batch_first=True)[1],
}


@pytest.mark.parametrize("operator", LAYERS)
def test_a_layer_is_one_operator(operator, export):
    x = weights(3, 2, 5, 5) - 0.5
    graph = fg.trace(LAYERS[operator], x)
    model, call = export(graph)
    assert operators(model).count(operator) == 1
    assert_outputs(graph, call({"x": x}), graph.forward(x).outputs)


def test_padding_between_transposes(export):
    images = np.random.default_rng(0).normal(size=(2, 3, 5, 5))
    graph = fg.trace(lambda x: fg.max_pool2d(x, 2, ceil_mode=True), images)
    expected = np.pad(images, [(0, 0), (0, 0), (0, 1), (0, 1)], "edge").reshape(2, 3, 3, 2, 3, 2).max((3, 5))
    np.testing.assert_array_equal(export(graph)[1]({"x": images})[0], expected)


def test_outputs_that_are_inputs_weights_or_repeated_and_ops_that_borrow_a_name(export):
    x, unused, w = fg.input("x", ("n", "m")), fg.input("y.0", (2,)), fg.parameter(np.float32(2), "w")
    y = fg.define_op("relu", lambda x: (x * 3).reshape(x.shape[1], -1))(x, name="y")
    model, call = export(fg.Graph([y, x, w, y, fg.identity(x, name="same")], [unused, x]))
    assert [value.name for value in model.graph.input] == ["y.0", "x"]
    found = call({"x": np.float32([[-1, 2]]), "y.0": np.float32([0, 0])})
    assert [each.tolist() for each in found] == [[[-3], [6]], [[-1, 2]], 2, [[-3], [6]], [[-1, 2]]]


@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range_is_still_an_error(label, export):
    _, call = export(fg.Graph(fg.cross_entropy(np.zeros((1, 3), "float32"), fg.input("labels", (1,), int))))
    with pytest.raises(Exception, match="out of data bounds"):
        call({"labels": [label]})


def test_imported_models_give_their_stored_outputs_after_export_and_after_saving(data_dir, export, tmp_path):
    files = [*data_dir.glob("models/*.onnx"), *data_dir.glob("public/*.onnx")]
    assert files
    for file in files:
        stored, graph = np.load(file.with_suffix(".npz")), fg.load(file)
        feeds = {node.name: stored[f"in:{node.name}"] for node in graph.inputs}
        model, call = export(graph)
        again = [fg.load(graph.save(tmp_path / name)) for name in ("again.onnx", "again.safetensors")]
        model.graph.ClearField("metadata_props")  # so that its operators are imported
        again.append(fg.from_onnx(model))
        for results in (call(feeds), *(each.forward(feeds).outputs for each in again)):
            for value, found in zip(model.graph.output, results, strict=True):
                wanted = stored[f"out:{value.name}"]
                if found.dtype.kind == "f":
                    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4, err_msg=file.name)
                else:
                    np.testing.assert_array_equal(found, wanted, err_msg=file.name)
