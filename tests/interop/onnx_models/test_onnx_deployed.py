"""Files as their owners ship them: real models, parts of models, half precision, noise, and freed batches."""

import json

import numpy as np
import pytest

import fwdgraph as fg
from fwdgraph.cli import main

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import onnx
from onnx_models import assert_same, model, normal, runtime_outputs

DEPLOYED = "silero_vad magika_v3_3 yunet_n_dynamic gtcrn dtln_1 basic_pitch_nmp swift_f0 ppocr_det_v3"


@pytest.mark.parametrize("name", DEPLOYED.split())
def test_a_deployed_model_matches_onnx_runtime_and_has_its_weights(name, data_dir):
    folder, random = data_dir / "deployed", np.random.default_rng(0)
    made, graph = onnx.load(folder / f"{name}.onnx"), fg.load(folder / f"{name}.onnx")
    assert sum(each.nbytes for each in graph.parameters.values()) > 0.5 * made.ByteSize()
    if name == "ppocr_det_v3":  # it finds no text in noise, so its logits say more than its zeros
        made.graph.output[0].name = made.graph.node[-1].input[0]
        graph = graph.with_outputs(graph.outputs[0].inputs[0])
    for shapes in json.loads((folder / "index.json").read_text())[name]["shapes"]:
        feeds = [
            random.uniform(0, 1 if x.dtype.kind == "f" else 256, shapes[x.name]).astype(x.dtype)
            for x in graph.inputs
        ]
        feeds = [np.array(16000) if x.name == "sr" else feed for x, feed in zip(graph.inputs, feeds)]
        found = graph(*feeds)
        for array, wanted in zip(
            found if isinstance(found, tuple) else [found], runtime_outputs(made, *feeds), strict=True
        ):
            np.testing.assert_allclose(array, wanted, atol=1e-6 + 1e-3 * np.abs(wanted).max(), strict=True)


POLICY = """(float[N,2] x, int64 mode, float[N] unused, string[1] text)
    => (float[N,2] action, int64[2,K] found) {
    hidden = MatMul(x, W)  found = NonZero(x)  dead = other.Unknown(text)  fast = Equal(mode, one)
    action = If(fast) <then_branch = a () => (float[N,2] p) {p = Relu(hidden)},
                       else_branch = b () => (float[N,2] q) {q = other.Unknown(hidden)}>
}"""


def test_outputs_and_constants_choose_the_part_that_is_imported(tmp_path, capsys):
    made, X = model(POLICY, W=np.float32([[1, 2], [3, -4]]), one=1), normal(3, 2)
    onnx.save(made, path := tmp_path / "policy.onnx")
    graph = fg.load(path, outputs=["action", "hidden"], constants={"mode": 1})
    assert [node.name for node in graph.inputs] == ["x"]
    assert_same(graph(X), [np.maximum(X @ graph.parameters["W"], 0), X @ graph.parameters["W"]])
    assert main(["summary", str(path), "--outputs", "action", "--constants", "mode=1"]) == 0
    assert "action" in capsys.readouterr().out
    for options, message in [
        ({}, "NonZero.*outputs="),
        ({"outputs": "action"}, "the operator other.Unknown"),
        ({"outputs": ["hiden"]}, "similar names are.*hidden"),
        ({"constants": {"mood": 1}}, "the inputs are"),
        ({"constants": {"x": [1, 2]}}, r"shape \(2,\)"),
        ({"constants": {"mode": 0.5}}, "constant 'mode'"),
    ]:
        with pytest.raises(fg.FwdGraphError, match=message):
            fg.from_onnx(made, **options)


def test_what_no_output_needs_does_not_block_a_load():
    made = model(
        "(float[2] x, string[1] text) => (float[2] y) {dead = other.Unknown(text, z)  y = Neg(x)}", z=[1j]
    )
    assert fg.from_onnx(made)([1, 2]).tolist() == [-1, -2]


def test_weights_in_constant_nodes_and_in_branches_train():
    made = model("""(float[N,2] x, bool c) => (float[N,1] y) {
        V = Constant<value = float[2,2] {1, 2, 3, 4}>()  half = Constant<value = float {0.5}>()
        h = MatMul(x, V)  g = Mul(h, half)
        y = If(c) <then_branch = a () => (float[N,1] p) {
                       W = Constant<value = float[2,1] {1, -1}>()  p = MatMul(g, W)
                   },
                   else_branch = b () => (float[N,1] q) <float[2,1] U = {2, 0}> {q = MatMul(g, U)}>
    }""")
    graph = fg.from_onnx(made)
    assert set(graph.parameters) == {"U", "V", "W"}
    for flag, name in ((True, "W"), (False, "U")):
        np.testing.assert_allclose(graph.forward([[1, 1]], flag).backward([[1]])[name], [[2], [3]])


def test_shapes_may_fit_one_branch_alone(engine):
    made = model(
        """(float[1,N] x, bool wide) => (float[1,1] y) {
        y = If(wide) <then_branch = a () => (float[1,1] p) {p = MatMul(x, W)},
                      else_branch = b () => (float[1,1] q) {q = MatMul(x, U)}>
    }""",
        W=(3, 1),
        U=(2, 1),
    )
    for size, flag in ((3, True), (2, False)):
        call, X = engine(fg.from_onnx(made, {"x": (1, size)})), normal(1, size)
        assert_same(call(X, flag), runtime_outputs(made, X, np.array(flag)))
        with pytest.raises(fg.FwdGraphError, match=r"a branch that these shapes do not fit: .*MatMul"):
            call(X, not flag)
    with pytest.raises(fg.ModelError, match="MatMul"):
        fg.from_onnx(made, {"x": (1, 4)})


def test_float16_is_widened(tmp_path):
    W, X = normal(40, 30).astype("float16"), normal(3, 40).astype("float16")
    onnx.save(
        model("(float16[N,40] x) => (float16[N,30] y) {h = MatMul(x, W) y = Cast<to=10>(h)}", W=W),
        tmp_path / "m.onnx",
    )
    graph = fg.load(tmp_path / "m.onnx")
    assert graph.parameters["W"].dtype == "float32"
    assert_same(graph(X), [X.astype("float32") @ W.astype("float32")])


def test_random_operators_draw_for_each_row_of_a_freed_batch():
    made = model(
        """(float[1,2] p)
        => (float[1,2] a, float[1,2] b, float[1,2] c, float[1,2] d, float[1,2] e, int32[1,2] f) {
        a = RandomNormal<shape=[1,2], mean=3.0, scale=2.0>()  b = RandomNormalLike(stored)
        c = RandomUniform<shape=[1,2], low=1.0, high=5.0>()  d = RandomUniformLike(p)
        e = Bernoulli(p)  logits = Log(p)  f = Multinomial<sample_size=2>(logits)
    }""",
        stored=(1, 2),
    )
    found = np.array(fg.from_onnx(made, {"p": ("batch", 2)})(np.tile([0.2, 0.8], (20000, 1)), seed=0))
    np.testing.assert_allclose(found.mean(1)[:, 1], [3, 0, 3, 0.5, 0.8, 0.8], atol=0.04)
    np.testing.assert_allclose(found.std(1)[:, 1], [2, 1, 4 / 12**0.5, 12**-0.5, 0.4, 0.4], atol=0.04)


@pytest.mark.parametrize(
    ("nodes", "stored"),
    [
        (  # PyTorch's attention: the batch after the length, merged with the heads and then with the length
            """s = Transpose<perm=[1,0,2]>(x)  h = Reshape(s, heads)  q = Transpose<perm=[1,0,2]>(h)
            k = Transpose<perm=[1,2,0]>(h)  a = MatMul(q, k)  b = Add(a, bias)  w = Softmax(b)
            o = MatMul(w, q)  t = Transpose<perm=[1,0,2]>(o)  r = Reshape(t, rows)  g = Gemm(r, W)
            u = Reshape(g, steps)  y = Transpose<perm=[1,0,2]>(u)""",
            {"heads": [5, 2, 4], "rows": [5, 8], "steps": [5, 1, 8], "W": (8, 8), "bias": (2, 5, 5)},
        ),
        (  # a learnt query, stored for the heads of one row
            "k = Reshape(x, heads)  a = MatMul(q, k)  y = Reshape(a, flat)",
            {"heads": [2, 4, 5], "q": (2, 3, 4), "flat": [1, 6, 5]},
        ),
        (  # the two ways in which exporters index a mask by row
            "a = GatherND(x, pairs)  f = Flatten<axis=2>(x)  b = Gather(f, flat)  y = Add(a, b)",
            {"pairs": [[[0, 3], [0, 1]]], "flat": [[4, 0]]},
        ),
        ("v, i = TopK(x, k)  y = ScatterElements<axis=2>(base, i, v)", {"k": [2], "base": (1, 5, 8)}),
        (
            "i = Unsqueeze(x, one)  g = GridSample(i, grid)  y = Squeeze(g, one)",
            {"one": [1], "grid": (1, 3, 3, 2)},
        ),
    ],
    ids=["self-attention", "learnt query", "masks", "routing", "warping"],
)
def test_a_freed_batch_gives_what_each_row_gives_alone(nodes, stored, engine):
    made, X = model(f"(float[1,5,8] x) => (float[1,A,B] y) {{{nodes}}}", **stored), normal(3, 5, 8)
    expected = np.concatenate([runtime_outputs(made, row[None])[0] for row in X])
    assert_same(engine(fg.from_onnx(made, {"x": ("batch", 5, 8)}))(X), [expected])


def test_stft_follows_a_free_length(engine):
    text = "(float[N,T,1] x) => (float[N,F,7,2] y) {w = HammingWindow(n)  y = STFT(x, hop, w)}"
    made = model(text, n=12, hop=5)
    call = engine(fg.from_onnx(made))
    for X in (normal(2, 12, 1), normal(1, 40, 1)):
        assert_same(call(X), runtime_outputs(made, X))


@pytest.mark.parametrize(
    ("rounding", "old", "new"), [("round_prefer_ceil", 20, 6), ("round_prefer_floor", 2, 7)]
)
def test_resize_sees_a_tie_that_float32_misses(rounding, old, new):
    node = f'y = Resize<nearest_mode="{rounding}">(x, , , sizes)'
    made, X = model(f"(float[1,1,n] x) => (float[1,1,m] y) {{{node}}}", sizes=[1, 1, new]), normal(1, 1, old)
    for shapes in (None, {"x": X.shape}):
        assert_same(fg.from_onnx(made, shapes)(X), runtime_outputs(made, X))


@pytest.mark.parametrize(("opset", "expected"), [(23, 1), (24, 0)])
def test_an_attention_mask_of_one_key_broadcasts_before_opset_24(opset, expected):
    text = "(float[1,1,2,1] v, float[2,1] m) => (float[1,1,2,1] y) {k = Sub(v, v)  y = Attention(k, k, v, m)}"
    found = fg.from_onnx(model(text, opset))(np.reshape([0, 2], (1, 1, 2, 1)), np.zeros((2, 1)))
    assert found.ravel().tolist() == [expected] * 2


def test_functions_keep_their_defaults_through_other_functions():
    made = model("""(float[2] x) => (float[2] y, float[2] z) {y = other.Outer(x)  z = other.Outer<b=0.25>(x)}
        <domain: "other", opset_import: ["other": 1]> Outer<b>(x) => (y) {y = other.Inner<a: float = @b>(x)}
        <domain: "other", opset_import: ["": 16]> Inner<a: float = 0.5>(x) => (y) {
            t = LeakyRelu<alpha: float = @a>(x)  y = Neg(t)
        }""")
    assert np.array(fg.from_onnx(made)([-1, 2])).tolist() == [[0.5, -2], [0.25, -2]]


def test_external_data_may_be_linked_only_to_where_the_model_lies(tmp_path):
    for folder in ("blobs", "snapshot", "other"):
        (tmp_path / folder).mkdir()
    made = model("(float[40] x) => (float[40] y) {y = MatMul(x, W)}", W=np.eye(40, dtype="float32"))
    onnx.save(made, tmp_path / "blobs/m.onnx", save_as_external_data=True, location="m.data")
    for name in ("snapshot/m.onnx", "snapshot/m.data", "other/m.data"):
        (tmp_path / name).symlink_to(f"../blobs/{name.partition('/')[2]}")
    assert_same(fg.load(tmp_path / "snapshot/m.onnx")(normal(40)), [normal(40)])
    (tmp_path / "other/m.onnx").write_bytes((tmp_path / "blobs/m.onnx").read_bytes())
    with pytest.raises(fg.ModelError, match="outside the model's folder"):
        fg.load(tmp_path / "other/m.onnx")
