"""Whole ONNX files: their results, names and weights, and the errors for those that cannot be read."""

import numpy as np
import pytest
from processes import modules_loaded_by

import fwdgraph as fg

pytest.importorskip("onnx")

import onnx
from onnx_models import assert_same, model, normal

DENSE = "(float[N, 3] x) => (float[N, 2] y) {z = Gemm<transB=1>(x, W, b) y = Sigmoid(z)}"


def dense():
    return model(DENSE, W=(2, 3), b=(2,))


def stored_models(data_dir):
    return [file.with_suffix(".onnx") for file in sorted(data_dir.glob("*/*.npz"))]


def test_every_stored_model_gives_its_stored_outputs(data_dir, engine):
    files = stored_models(data_dir)
    assert len(files) >= 19
    for file in files:
        graph, stored = fg.load(file), np.load(file.with_suffix(".npz"))
        declared = onnx.load(file).graph
        assert [node.name for node in graph.outputs] == [each.name for each in declared.output]
        assert [f"in:{node.name}" for node in graph.inputs] == [
            key for key in stored if key.startswith("in:")
        ]
        found = engine(graph)(*(stored[f"in:{node.name}"] for node in graph.inputs))
        assert_same(found, [stored[f"out:{node.name}"] for node in graph.outputs])


def test_every_stored_model_has_gradients_for_its_weights(data_dir):
    for file in stored_models(data_dir):
        graph, stored = fg.load(file), np.load(file.with_suffix(".npz"))
        loss = sum(fg.sum(fg.sin(node)) for node in graph.outputs if node.dtype.kind == "f")
        grads = (
            fg.Graph(loss).forward({node.name: stored[f"in:{node.name}"] for node in graph.inputs}).backward()
        )
        assert graph.parameters, file.name
        assert all(np.isfinite(grads[name]).all() and grads[name].any() for name in graph.parameters), (
            file.name
        )


@pytest.mark.parametrize(
    ("file", "constants"),
    [
        ("models/actorcritic_legacy11", {"mu", "onnx::Div_35"}),
        ("models/bnmlp_dynamo", {"0.running_mean", "0.running_var", "7.running_mean", "7.running_var"}),
        ("models/resmlp_legacy13", set()),
        ("models/tabular_dynamo", set()),
        ("models/lstm_legacy17_state", set()),
        ("public/go1_policy", {"mlp_1/sub/ReadVariableOp:0", "ConstantFolding/mlp_1/truediv_recip:0"}),
        ("public/winml_mnist", set()),
    ],
)
def test_weights_are_parameters_and_statistics_are_not(file, constants, data_dir):
    path = data_dir / f"{file}.onnx"
    floats = {each.name for each in onnx.load(path).graph.initializer if each.data_type == 1 and each.dims}
    assert set(fg.load(path).parameters) == floats - constants


def test_masks_and_scalars_are_not_trained():
    text = """(float[N, 2, 2] x) => (float[N, 2, 2] y) {
        a = MatMul(x, W) b = Mul(a, factor) c = Add(b, hidden)
        d = Mul(c, kept) e = Mul(d, gain) f = Add(e, shift) y = Add(f, eps)}"""
    masks = {"hidden": np.float32([[0, -np.inf], [0, 0]]), "kept": np.tri(2, dtype="float32")}
    made = model(
        text,
        W=np.eye(2, dtype="float32"),
        eps=np.float32([1e-5]),
        factor=np.float32(2),
        gain=np.ones(2, "float32"),
        shift=(2,),
        **masks,
    )
    assert set(fg.from_onnx(made).parameters) == {"W", "gain", "shift"}


@pytest.mark.parametrize("variance", ["copy", "scale"])
def test_a_statistic_stored_as_a_weight_does_not_train_with_it(variance):
    text = f"""(float[N, 2] x) => (float[N, 2] y) {{
        copy = Identity(scale) y = BatchNormalization<epsilon=0.0>(x, scale, bias, mean, {variance})}}"""
    graph = fg.from_onnx(
        model(text, scale=np.float32([1, 1]), bias=np.float32([0, 0]), mean=np.float32([0, 0]))
    )
    assert graph.with_parameters({"scale": [4, 9]}).forward([1, 1]).output.tolist() == [4, 9]


def test_tensors_keep_their_names_and_ops_their_identity():
    graph = fg.from_onnx(dense())
    assert [node.op for node in graph.nodes if node.inputs] == ["transpose", "matmul", "add_bias", "sigmoid"]
    assert (graph["z"].op, graph["y"].shape, graph.parameters["W"].shape) == ("add_bias", ("N", 2), (2, 3))


def test_an_operator_without_an_op_of_its_own_is_one_node():
    graph = fg.from_onnx(model("(float[N] x) => (float[N] y) {y = HardSigmoid(x)}"))
    assert [(node.name, node.op) for node in graph.nodes] == [("x", "input"), ("y", "HardSigmoid")]


def test_inputs_and_outputs_keep_their_order_whatever_they_are(engine):
    text = "(float[2] unused, float[2] x) => (c, x, same) {c = Neg(k) same = Identity(x)}"
    graph = fg.from_onnx(model(text, k=np.float32([1, 2])))
    assert [node.name for node in (*graph.inputs, *graph.outputs)] == ["unused", "x", "c", "x", "same"]
    assert np.array(engine(graph)([0, 0], [3, 4])).tolist() == [[-1, -2], [3, 4], [3, 4]]


def test_scopes_come_from_the_names_of_nodes_or_from_their_metadata():
    made = dense()
    made.graph.node[0].name = "/encoder/fc/Gemm"
    made.graph.node[1].metadata_props.add(
        key="pkg.torch.onnx.name_scopes", value="['', 'a', 'a.act', 'sigmoid']"
    )
    graph = fg.from_onnx(made)
    assert [graph[name].scope for name in ("W", "z", "y")] == [
        ("encoder", "fc"),
        ("encoder", "fc"),
        ("a", "act"),
    ]


def test_local_functions_and_unsorted_nodes():
    made = model("(float[2] x) => (float[2] y) {y = Neg(z) z = other.Twice(x)}")
    header = '<domain: "other", opset_import: ["": 17]>'
    made.functions.append(onnx.parser.parse_function(f"{header} Twice (a) => (b) {{b = Add(a, a)}}"))
    assert fg.from_onnx(made.SerializeToString()).forward([1, 2]).output.tolist() == [-2, -4]


def test_a_long_chain_needs_no_recursion():
    nodes = " ".join(f"t{at + 1} = Add(t{at}, one)" for at in range(2000))
    made = model(f"(float[1] t0) => (float[1] t2000) {{{nodes}}}", one=np.float32(1))
    assert fg.from_onnx(made).forward([0]).output == 2000


def test_all_that_is_unsupported_is_listed_in_one_error():
    text = """(bfloat16[2] h, float[2, 2] x) => (float[2] y) {
        a = Det(x) b = Det(x) c = other.Relu(x) d = Relu<slope=2.0>(x) e = Pad<mode="mirror">(x, x)
        f = Cast<to=16>(h) g, g2, g3 = BatchNormalization<training_mode=1>(x, x, x, x, x) i = NonZero(x)
        y = Sum(a, b, c, d, e, f, g, i)}"""
    with pytest.raises(fg.ModelError) as caught:
        fg.from_onnx(model(text))
    listed = [
        "input of type bfloat16 (at 'h')",
        "Det (at 'a' and 1 more)",
        "other.Relu",
        "Relu with slope=2.0",
    ]
    for part in [*listed, "Pad with mode='mirror'", "Cast to bfloat16", "training_mode=1", "NonZero"]:
        assert part in str(caught.value)


@pytest.mark.parametrize("opset", [6, 99])
def test_an_opset_outside_the_range_is_refused(opset):
    with pytest.raises(fg.ModelError, match=f"opset {opset}, outside 7 to"):
        fg.from_onnx(model(DENSE, opset, W=(2, 3), b=(2,)))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(nowhere)", "Relu 'y'.*no tensor 'nowhere'"),
        ("z = Relu(x)", "no tensor 'y'"),
        ("y = Relu(z) z = Relu(y)", "cycle"),
        ("y = Relu(x, x)", "Relu 'y'.*2 inputs"),
        ('y = Add(x, "")', "Add 'y'.*is missing"),
        ("y = Concat(x, x)", "Concat 'y'.*axis"),
        ("y = Softmax<axis=5>(x)", "Softmax 'y'.*no axis 5"),
        ("y = MatMul(x, x)", r"MatMul 'y' of \(2, 3\) and \(2, 3\)"),
        ("s = Cast<to=7>(x) y = Reshape(x, s)", r"shape \('s'\) must be known at import"),
    ],
)
def test_a_faulty_node_is_named(nodes, message):
    with pytest.raises(fg.ModelError, match=message):
        fg.from_onnx(model(f"(float[2, 3] x) => (float[2, 3] y) {{{nodes}}}"))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", dense().SerializeToString()[:90]])
def test_a_damaged_file_is_named(content, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(fg.ModelError, match=r"m\.onnx"):
        fg.load(tmp_path / "m.onnx")


def test_what_is_no_model_is_refused():
    with pytest.raises(fg.DTypeError, match="got GraphProto"):
        fg.from_onnx(dense().graph)


@pytest.fixture
def external(tmp_path, monkeypatch):
    (tmp_path / "d").mkdir()
    onnx.save(
        dense(), tmp_path / "d/m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0
    )
    monkeypatch.chdir(tmp_path)
    return tmp_path / "d/m.onnx.data"


def test_external_data_is_found_beside_the_model(external, engine):
    x = normal(4, 3)
    assert_same(engine(fg.load("d/m.onnx"))(x), fg.from_onnx(dense()).forward(x).outputs)
    with pytest.raises(fg.ModelError, match="load the model by its path"):
        fg.from_onnx(onnx.load("d/m.onnx", load_external_data=False))


@pytest.mark.parametrize("fault", ["missing", "short", "outside", "absolute"])
def test_bad_external_data_is_a_clear_error(fault, external, tmp_path):
    if fault == "short":
        external.write_bytes(external.read_bytes()[:-4])
    else:
        moved = external.rename(tmp_path / "moved.data")
    if fault in ("outside", "absolute"):
        made = onnx.load("d/m.onnx", load_external_data=False)
        for tensor in made.graph.initializer:
            tensor.external_data[0].value = "../moved.data" if fault == "outside" else str(moved)
        (tmp_path / "d/m.onnx").write_bytes(made.SerializeToString())
    with pytest.raises(fg.ModelError, match=r"external data of .*m\.onnx"):
        fg.load("d/m.onnx")


def test_onnx_loads_only_on_first_use():
    loaded = modules_loaded_by("fg.from_onnx, fg.from_torch, fg.from_sklearn")
    assert not loaded & {"onnx", "torch", "sklearn"}


def test_a_constant_too_large_to_work_out_at_import_stays_in_the_graph():
    nodes = "c = ConstantOfShape<value=float[1] {2}>(shape) s = ReduceMax(c) y = Add(x, s)"
    graph = fg.from_onnx(model(f"(float[1] x) => (y) {{{nodes}}}", shape=[6000, 6000]))
    assert graph["c"].op == "broadcast_to"
    assert graph.forward([1]).output.item() == 3
