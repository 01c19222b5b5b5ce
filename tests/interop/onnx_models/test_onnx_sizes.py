"""Free sizes in ONNX models: folded shape computations, `shapes=`, and batches baked into a file."""

import json

import numpy as np
import pytest

import fwdgraph as fg

pytest.importorskip("onnx")

from onnx_models import assert_same, model, normal, runtime_outputs

INTS = {"zero": [0], "one": [1], "two": [2], "last": [-1], "end": [2**63 - 1], "first": 0, "second": 1}


@pytest.fixture(autouse=True)
def _runtime(need):
    need("onnxruntime")


def over_sequences(nodes, **stored):
    return model(f"(float[N, T, 4] x) => (y) {{s = Shape(x) {nodes}}}", **INTS, **stored)


CHAINS = {
    "flatten": "n = Gather(s, first) u = Unsqueeze(n, zero) t = Concat<axis=0>(u, last) y = Reshape(x, t)",
    "merge": """n = Slice(s, zero, one) l = Slice(s, one, two) p = Mul(n, l) t = Concat<axis=0>(p, last)
        y = Reshape(x, t)""",
    "through floats": """f = Cast<to=1>(s) a, b = Split(f, sizes) p = ReduceProd(a) c = Concat<axis=0>(p, b)
        t = Cast<to=7>(c) y = Reshape(x, t)""",
    "expand": """k = Shape(s) o = ConstantOfShape<value=int64[1] {1}>(k) m = Mul(o, last) e = Equal(s, m)
        t = Where(e, o, s) z = Expand(row, t) y = Add(x, z)""",
    "positions": "l = Gather(s, second) r = Range(first, l, second) p = Gather(table, r) y = Add(x, p)",
    "sliced table": "l = Slice(s, one, two) p = Slice(table, zero, l) y = Add(x, p)",
    "last step": "y = Slice(x, last, end, one)",
    "all but the first": "y = Slice(x, one, far, one)",
    "reversed": "y = Slice(x, last, start, one, last)",
    "one longer": "l = Slice(s, one, two) m = Add(l, one) n = Max(m, l) y = ConstantOfShape(n)",
    "padded to even": """l = Slice(s, one, two) r = Mod(l, two)
        p = Concat<axis=0>(zero, zero, zero, zero, r, zero) q = Pad(x, p)
        h = Add(l, r) d = Div(h, two) t = Concat<axis=0>(zero, d, last) y = Reshape(q, t)""",
    "half, rounded up": """l = Slice(s, one, two) f = Cast<to=1>(l) k = Constant<value_float=2.0>()
        h = Div(f, k) c = Ceil(h) e = Cast<to=7>(c) y = Slice(x, zero, e, one)""",
    "uneven parts": """l = Slice(s, one, two) m = Sub(l, two) p = Concat<axis=0>(two, m)
        a, y = Split<axis=1>(x, p)""",
    "every other position": "l = Gather(s, second) k = Add(second, second) y = Range(second, l, k)",
    "same padding": 't = Transpose<perm=[0, 2, 1]>(x) y = Conv<auto_pad="SAME_LOWER", strides=[3]>(t, K)',
    "down and up": """t = Transpose<perm=[0, 2, 1]>(x)
        p = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(t)
        k = Shape(t) u = Resize<mode="linear">(p, , , k) y = Add(t, u)""",
    "size as a number": "l = Gather(s, second) m = Add(l, second) f = Cast<to=1>(m) y = Div(x, f)",
    "the shape itself": "y = Identity(s)",
    "branch": """w = Gather(s, two) c = Equal(w, one)
        y = If<then_branch = a () => (p) {p = Neg(x)},
            else_branch = b () => (q) {q = Relu(x)}>(c)""",
}


@pytest.mark.parametrize("chain", CHAINS)
def test_shape_computations_keep_sizes_free(chain, engine):
    made = over_sequences(
        CHAINS[chain], sizes=[2, 1], row=(4,), table=(9, 4), K=(2, 4, 4), far=[10**9], start=[-(10**9)]
    )
    function = engine(fg.from_onnx(made))
    for x in (normal(2, 3, 4), normal(1, 8, 4)):
        assert_same(function(x), runtime_outputs(made, x))


def test_shape_computations_leave_no_nodes():
    assert [node.op for node in fg.from_onnx(over_sequences(CHAINS["merge"])).nodes] == ["input", "reshape"]


def test_a_size_that_must_be_known_asks_for_shapes():
    made = over_sequences("l = Slice(s, one, two) m = Min(l, two) y = ConstantOfShape(m)")
    with pytest.raises(fg.ModelError, match=r"'y'.*pass shapes=\{'x': \('N', 'T', 4\)\}"):
        fg.from_onnx(made)
    x = normal(2, 5, 4)
    assert_same(
        fg.from_onnx(made, shapes={"x": ("batch", 5, 4)}).forward(x).outputs, runtime_outputs(made, x)
    )


def test_pinning_a_name_pins_it_in_every_input():
    made = model("(float[N, T] a, float[N, T] b) => (y) {y = Add(a, b)}")
    assert [x.shape for x in fg.from_onnx(made, {"b": ("rows", 3)}).inputs] == [("rows", 3)] * 2


@pytest.mark.parametrize(("first", "second"), [("?", "?"), ("unk__6", "unk__7"), ("batch", "s1")])
def test_sizes_that_must_be_equal_get_one_name(first, second):
    made = model(
        f"(float[{first}, 2] a, float[{second}, ?] b) => (y) {{m = MatMul(b, W) y = Concat<axis=1>(a, m)}}",
        W=(3, 1),
    )
    assert [x.shape for x in fg.from_onnx(made).inputs] == [("batch", 2), ("batch", 3)]


def test_computed_sizes_that_must_be_equal_are_checked_in_each_call(engine):
    nodes = "k = Concat<axis=0>(past, new) y = Add(k, mask)"
    made = model(f"(float[P] past, float[N] new, float[T] mask) => (y) {{{nodes}}}")
    function, feeds = engine(fg.from_onnx(made)), (normal(3), normal(2), normal(5))
    assert_same(function(*feeds), runtime_outputs(made, *feeds))
    with pytest.raises(fg.ShapeError, match=r"'y'.*T = 4"):
        function(*feeds[:2], normal(4))


def test_nameless_sizes_that_may_differ_stay_apart():
    made = model("(float[?, 2] a, float[?, 2] b) => (y) {y = Gemm<transB=1>(a, b)}")
    assert fg.from_onnx(made).forward(normal(3, 2), normal(5, 2)).output.shape == (3, 5)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"z": (1, 2)}, r"names 'z', but the inputs are \['x'\]"),
        ({"x": (2,)}, r"has shape \(N, 2\), but shapes= gives \(2,\)"),
        ({"x": (None, 2)}, "names such as 'batch'"),
        ((1, 2), "maps names to shapes"),
    ],
)
def test_bad_shapes_are_explained(shapes, message):
    with pytest.raises(fg.FwdGraphError, match=message):
        fg.from_onnx(model("(float[N, 2] x) => (y) {y = Relu(x)}"), shapes)


def test_an_input_of_unknown_rank_needs_its_shape():
    made = model("(float[] x) => (y) {y = Relu(x)}")
    with pytest.raises(fg.ModelError, match="pass shapes="):
        fg.from_onnx(made)
    assert fg.from_onnx(made, {"x": ("batch", 2)}).outputs[0].shape == ("batch", 2)


def test_a_baked_batch_runs_one_row_and_names_the_node_for_more(engine):
    made = model("(float[N, 2, 2] x) => (y) {[flat] y = Reshape(x, baked)}", baked=[1, 4])
    function = engine(fg.from_onnx(made))
    assert function(normal(1, 2, 2)).shape == (1, 4)
    with pytest.raises(fg.FeedError, match=r"got \(3, 2, 2\).*Reshape 'flat'.*\(1, 4\)"):
        function(normal(3, 2, 2))
    with pytest.raises(fg.ModelError, match=r"Reshape 'flat'.*\(3, 2, 2\).*\(1, 4\)"):
        fg.from_onnx(made, {"x": (3, 2, 2)})


def for_one_row(nodes):
    shapes = {"flat": [1, 6], "rest": [1, -1], "rows": [2, 3], "back": [1, 2, 2], "any": [-1, 6]}
    return model(
        f"(float[1, 2, 3] x) => (y) {{{nodes}}}", **INTS, **shapes, steps=[2, 1, 3], W=(3, 2), token=(1, 1, 3)
    )


@pytest.mark.parametrize("rows", ["batch", 4])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Reshape(x, flat)",
        "y = Reshape(x, rest)",
        "y = Reshape(x, any)",
        "r = Reshape(x, rows) m = Gemm(r, W) y = Reshape(m, back)",
        "y = Concat<axis=1>(token, x)",
        "r = Reshape(x, steps) m = Softmax<axis=0>(r) y = Transpose<perm=[1, 0, 2]>(m)",
    ],
)
def test_a_batch_of_one_can_be_freed(nodes, rows):
    made, x = for_one_row(nodes), normal(4, 2, 3)
    expected = np.concatenate([runtime_outputs(made, row[None])[0] for row in x])
    assert_same(fg.from_onnx(made, {"x": (rows, 2, 3)}).forward(x).outputs, [expected])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Squeeze(x, zero)",
        "y = Gather(x, first)",
        "y = ReduceMean(x)",
        "y = Slice(x, zero, one)",
        "r = Reshape(x, rows) y = Softmax<axis=0>(r)",
        "y = Concat<axis=0>(x, x)",
    ],
)
def test_the_node_that_prevents_a_free_batch_is_named(nodes):
    with pytest.raises(fg.ModelError, match=r"'y' of .*exported for batch = 1"):
        fg.from_onnx(for_one_row(nodes), {"x": ("batch", 2, 3)})


@pytest.mark.parametrize(("file", "shape"), [("winml_mnist", (1, 28, 28)), ("go1_policy", (48,))])
def test_public_models_take_a_free_batch(file, shape, data_dir, engine):
    path, x = data_dir / "public" / f"{file}.onnx", normal(3, *shape)
    single = fg.load(path)
    freed = fg.load(path, shapes={single.inputs[0].name: ("batch", *shape)})
    assert_same(engine(freed)(x), [np.stack([single.forward(row).output for row in x])])


@pytest.mark.parametrize("name", ["yunet_n_dynamic", "ppocr_det_v3", "magika_v3_3"])
def test_deployed_models_load_with_their_free_sizes(name, data_dir, need):
    path = data_dir / "deployed" / f"{name}.onnx"
    graph, session = fg.load(path), need("onnxruntime").InferenceSession(path)
    (x,), shapes = graph.inputs, json.loads(path.with_name("index.json").read_text())[name]["shapes"][-1]
    feed = (
        np.random.default_rng(0).uniform(0, 1 if x.dtype.kind == "f" else 256, shapes[x.name]).astype(x.dtype)
    )
    for found, expected in zip(graph.forward(feed).outputs, session.run(None, {x.name: feed}), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4, strict=True)
