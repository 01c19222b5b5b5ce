"""Single operators: ONNX's own node cases, and the options that those leave out against ONNX Runtime."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import slow

import fwdgraph as fg

pytest.importorskip("onnx")

from onnx_models import assert_same, model, normal, runtime_outputs
from onnx_node_cases import node_cases, outcome

from fwdgraph.interop.onnx.rules import RULES


@pytest.mark.parametrize(("compiled", "every"), [(False, 1), (True, 11)], ids=["executor", "compiled"])
@slow
def test_node_cases_pass_or_are_refused(compiled, every):
    outcomes = {case.name: outcome(case, compiled) for case in node_cases()[::every]}
    assert {name: reason for name, (verdict, reason) in outcomes.items() if verdict == "wrong"} == {}
    assert Counter(verdict for verdict, _ in outcomes.values())["passed"] >= 0.9 * len(outcomes) > 50


in_both_floats = pytest.mark.parametrize(("kind", "dtype"), [("float", "float32"), ("double", "float64")])


@in_both_floats
@pytest.mark.parametrize(("opset", "share"), [(7, 0.25), (11, 0.25), (13, 0.5)])
def test_softmax_follows_its_opset(opset, share, kind, dtype, engine):
    graph = fg.from_onnx(model(f"({kind}[1, 2, 2] x) => (y) {{y = Softmax(x)}}", opset))
    assert_array_equal(engine(graph)(np.zeros((1, 2, 2))), np.full((1, 2, 2), share, dtype), strict=True)


@in_both_floats
def test_gemm_applies_all_its_attributes(kind, dtype, engine):
    text = f"({kind}[1, 2] A) => (y) {{y = Gemm<transB=1, alpha=2.0, beta=0.5>(A, B, C)}}"
    graph = fg.from_onnx(model(text, B=np.array([[1, 2], [3, 4]], dtype), C=np.array([10, 20], dtype)))
    assert_array_equal(engine(graph)([[1, 2]]), np.array([[15, 32]], dtype), strict=True)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk->ik", [(2, 3), (3, 4)]),
        ("ij,jk", [(2, 1), (3, 4)]),
        ("...ij,...jk,k->...i", [(5, 1, 2, 3), (4, 3, 2), (1,)]),
        ("iij,j->ji", [(3, 3, 2), (2,)]),
        ("ij->ij", [(2, 3)]),
    ],
)
def test_einsum_broadcasts_and_takes_diagonals_as_numpy_does(equation, shapes, engine):
    names = ["a", "b", "c"][: len(shapes)]
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in zip(names, shapes))
    made = model(f'({inputs}) => (y) {{y = Einsum<equation="{equation}">({", ".join(names)})}}')
    feeds = [normal(*shape) for shape in shapes]
    assert_same(engine(fg.from_onnx(made))(*feeds), [np.einsum(equation, *feeds)])


def test_integer_division_and_remainders_follow_their_signs(engine):
    text = "(int64[4] a, int64[4] b) => (q, r, f) {q = Div(a, b) r = Mod(a, b) f = Mod<fmod=1>(a, b)}"
    found = engine(fg.from_onnx(model(text)))([7, -7, 7, -6], [2, 2, -2, 3])
    assert np.array(found).tolist() == [[3, -3, -3, -2], [1, 1, -1, 0], [1, -1, 1, 0]]


def test_two_updates_of_one_place_are_an_error_and_not_a_sum(engine):
    text = "(float[3] x, int64[2] at, float[2] new) => (y) {y = ScatterElements(x, at, new)}"
    function = engine(fg.from_onnx(model(text)))
    assert function([1, 2, 3], [2, 0], [8, 9]).tolist() == [9, 2, 8]
    with pytest.raises(fg.OutOfRangeError, match="'y'"):
        function([1, 2, 3], [1, 1], [8, 9])


def test_an_unknown_category_is_an_error_where_the_model_says_so():
    text = "(int64[N] x) => (y) {y = ai.onnx.ml.OneHotEncoder<cats_int64s=[3, 7], zeros=0>(x)}"
    graph = fg.from_onnx(model(text))
    assert graph.forward([7, 3]).output.tolist() == [[0, 1], [1, 0]]
    with pytest.raises(fg.OutOfRangeError, match="'y'"):
        graph.forward([5])


RECURRENT = {"lengths": np.int32([4, 1, 3]), "h": (2, 3, 2), "c": (2, 3, 2), "P": (2, 6)}
for _gates in (1, 3, 4):
    RECURRENT |= {
        f"W{_gates}": (2, 2 * _gates, 5),
        f"R{_gates}": (2, 2 * _gates, 2),
        f"B{_gates}": (2, 4 * _gates),
    }
BOTH_WAYS = 'hidden_size=2, direction="bidirectional"'
KERAS = (
    'activations=["HardSigmoid", "Tanh", "Sigmoid", "Relu"], activation_alpha=[0.3], activation_beta=[0.4]'
)


@pytest.mark.parametrize(
    "node",
    [
        f"y, z = RNN<{BOTH_WAYS}, clip=0.5>(x, W1, R1, B1, lengths, h)",
        f"y, z = GRU<{BOTH_WAYS}>(x, W3, R3, B3, lengths, h)",
        f"y, z = GRU<{BOTH_WAYS}, linear_before_reset=1, {KERAS}>(x, W3, R3, B3)",
        f"y, last, z = LSTM<{BOTH_WAYS}>(x, W4, R4, B4, lengths, h, c, P)",
        f"y, last, z = LSTM<{BOTH_WAYS}, input_forget=1, clip=0.7>(x, W4, R4, B4)",
    ],
)
def test_options_of_recurrent_operators(node, need):
    need("onnxruntime")
    made, x = model(f"(float[4, N, 5] x) => (y, z) {{{node}}}", **RECURRENT), normal(4, 3, 5)
    assert_same(fg.from_onnx(made).forward(x).outputs, runtime_outputs(made, x))


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "y = Clip<min=-0.5>(x)"),
        (7, 'y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 0], mode="reflect">(x)'),
        (7, "y = Pad<pads=[0, 0, 1, -2, 0, 0, 2, 0], value=1.5>(x)"),
        (7, 'y = Upsample<scales=[1.0, 1.0, 2.0, 1.5], mode="linear">(x)'),
        (7, "y = Slice<starts=[1, -4], ends=[9, -1], axes=[1, 3]>(x)"),
        (7, "a, y = Split<axis=1, split=[1, 3]>(x)"),
        (7, "a = ReduceSum<axes=[1]>(x) b = Squeeze<axes=[1]>(a) y = Unsqueeze<axes=[3]>(b)"),
        (7, "y = LogSoftmax<axis=2>(x)"),
        (10, "y = Resize(x, scales)"),
        (10, 'y = Resize<mode="linear">(x, scales)'),
        (11, 'y = Conv<auto_pad="SAME_LOWER", strides=[2, 2], group=2>(x, K)'),
        (13, 'y = Resize<nearest_mode="floor">(x, "", uneven)'),
        (11, "y = Conv<pads=[0, 1, 2, 0], group=2>(x, K)"),
        (11, "y = ConvTranspose<pads=[0, 1, 2, 0], strides=[2, 1], dilations=[1, 2], group=2>(x, K)"),
        (11, 'y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2, 2]>(x, K)'),
        (11, 'y = AveragePool<auto_pad="SAME_UPPER", kernel_shape=[2, 3], strides=[2, 2]>(x)'),
        (11, "a, y = MaxPool<kernel_shape=[2, 3], pads=[1, 1, 0, 1], strides=[2, 2], ceil_mode=1>(x)"),
        (12, 'y = Einsum<equation="nchw,cdij,ncvw->nhv">(x, K, x)'),
        (13, "a = SplitToSequence<axis=3>(x, four) y = ConcatFromSequence<axis=-1>(a)"),
        (18, "y = GroupNormalization<num_groups=2>(x, pair, pair)"),
    ],
)
def test_older_opsets_and_uneven_options(opset, nodes, need):
    need("onnxruntime")
    stored = {"K": (4, 2, 2, 3), "scales": np.float32([1, 1, 0.7, 2.5]), "four": 4, "pair": (2,)}
    stored["uneven"] = np.float32([1, 1, 0.6, 0.6])
    made, x = model(f"(float[N, 4, 5, 6] x) => (y) {{{nodes}}}", opset, **stored), normal(2, 4, 5, 6)
    assert_same(fg.from_onnx(made).forward(x).outputs, runtime_outputs(made, x))


def test_the_idioms_of_keras_exports(need, engine):
    need("onnxruntime")
    text = """(float[unk__1, 6, 6, 1] image, float[unk__2, 1] word) => (y) {
        a = Reshape(image, nchw) b = Conv<pads=[1, 1, 1, 1]>(a, K, bias) c = GlobalAveragePool(b)
        d = Squeeze(c, space) e = Mul(d, gain) f = Add(e, bias)
        g = Cast<to=6>(word) h = Gather(table, g) s = Shape(h) s32 = Cast<to=6>(s)
        rows = Slice(s32, zero, one) t32 = Concat<axis=0>(rows, width) t = Cast<to=7>(t32) i = Reshape(h, t)
        j = Concat<axis=1>(f, i) k = MatMul(j, W) y = Softmax(k)}"""
    shapes = {"nchw": [-1, 1, 6, 6], "space": [2, 3], "zero": [0], "one": [1], "width": np.int32([3])}
    made = model(text, 15, **shapes, K=(2, 1, 3, 3), bias=(2,), gain=(2,), table=(5, 3), W=(5, 2))
    feeds = normal(3, 6, 6, 1), np.float32([[4], [0], [2]])
    assert_same(engine(fg.from_onnx(made))(*feeds), runtime_outputs(made, *feeds))


KERAS_LOOP = """(float[N, T, 3] x) => (last, y) {
    s = Shape(x) trips = Gather(s, one) rows = Gather(s, first) size = Concat<axis=0>(rows, width)
    zeros = ConstantOfShape(size) lengths = Expand(trips, rows)
    steps = Transpose<perm=[1, 0, 2]>(x) backwards = ReverseSequence(steps, lengths)
    last, unchanged, y = Loop<body = step (int64 t, bool go, h, R2) => (bool again, new, same, seen) {
        now = Gather(backwards, t) a = MatMul(now, W) b = MatMul(h, R2) c = Add(a, b) d = Add(c, bias)
        new = Tanh(d) seen = Identity(new) same = Identity(R2) again = Less(t, limit)
    }>(trips, yes, zeros, R)}"""


@pytest.mark.parametrize("limit", [2, 99])
def test_a_loop_of_known_length_is_one_node_with_trainable_weights(limit, engine, need):
    need("onnxruntime")
    made = model(
        KERAS_LOOP, one=1, first=[0], width=[2], yes=True, limit=limit, W=(3, 2), R=(2, 2), bias=(2,)
    )
    free = engine(fg.from_onnx(made))
    assert_same(free(normal(4, 3, 3)), runtime_outputs(made, normal(4, 3, 3)))
    with pytest.raises(fg.OutOfRangeError, match="stops before its trip count"):
        free(normal(1, 101, 3))
    graph, x = fg.from_onnx(made, {"x": ("N", 5, 3)}), normal(4, 5, 3)
    assert_same(engine(graph)(x), runtime_outputs(made, x))
    assert (graph["y"].op, set(graph.parameters)) == ("Loop", {"W", "R", "bias"})
    fg.check_gradients(fg.Graph(fg.sum(graph["y"])), {"x": x})


def test_a_loop_that_never_ends_is_refused():
    body = "step (t, go, h) => (again, h) {again = Identity(go)}"
    text = f'(float x) => (y) {{y = Loop<body = {body}>("", yes, x)}}'
    with pytest.raises(fg.ModelError, match="never ends"):
        fg.from_onnx(model(text, yes=True))


def test_the_docs_list_the_operators():
    page = (Path(__file__).parents[3] / "docs" / "importing.md").read_text(encoding="utf-8")
    rows = page.partition("| Family | Operators |\n|---|---|\n")[2].partition("\n\n")[0].splitlines()
    assert sorted(name for row in rows for name in row.split("|")[2].split()) == sorted(RULES)
