"""If, Loop and Scan on values and on sizes, against ONNX Runtime."""

import numpy as np
import pytest

pytest.importorskip("onnx")
from onnx_models import assert_same, model, normal, runtime_outputs

import fwdgraph as fg

SIZE = "s = Shape<start=0, end=1>(x) n = Squeeze(s)"
STEP = "body = b (int64 i, bool go, float[3] h) =>"
MODELS = {
    "if on a value": """t = ReduceSum<keepdims=0>(x) c = Greater(t, zero)
        y = If(c) <then_branch = a () => (float[n,3] r) {r = MatMul(x, w)},
            else_branch = b () => (float[n,3] r) {r = Neg(x)}>""",
    "if on a size": f"""{SIZE} c = Greater(n, two)
        y = If(c) <then_branch = a () => (float[n,3] r) {{r = Relu(x)}},
            else_branch = b () => (float[n,3] r) {{r = Neg(x)}}>""",
    "a loop as long as an axis": f"""{SIZE} last, y = Loop(n, yes, first)
        <{STEP} (bool g, float[3] k, float[3] o)
        {{g = Identity(go) r = Gather(x, i) m = MatMul(h, w) a = Add(m, r) k = Tanh(a) o = Neg(k)}}>""",
    "a loop that stops on a value": f"""h0 = ReduceL1<axes=[0], keepdims=0>(x) y = Loop(many, yes, h0)
        <{STEP} (bool g, float[3] k)
        {{k = Sqrt(h) t = ReduceMax<keepdims=0>(k) g = Greater(t, near_one)}}>""",
    "a loop whose count is a value": f"""c = ArgMax<keepdims=0>(x) m = ReduceSum<keepdims=0>(c)
        y = Loop(m, yes, first)
        <{STEP} (bool g, float[3] k) {{g = Identity(go) k = MatMul(h, w)}}>""",
    "a loop that carries a growing tensor": """y = Loop(two, yes, x)
        <body = b (int64 i, bool go, float[?,3] h) => (bool g, float[?,3] k)
        {g = Identity(go) k = Concat<axis=0>(h, x)}>""",
    "a scan in both directions": """last, y = Scan(first, x, x) <num_scan_inputs=2,
        scan_input_directions=[0,1], scan_output_axes=[1], scan_output_directions=[1],
        body = b (float[3] h, float[3] p, float[3] q) => (float[3] k, float[3] o)
        {a = Mul(p, q) k = Add(h, a) o = Sin(k)}>""",
}
STORED = {"w": (3, 3), "first": (3,), "zero": np.float32(0), "near_one": np.float32(1.01), "yes": True}
STORED |= {"two": 2, "many": 2**63 - 1}


def made_of(nodes, rank=2):
    return model(f"(float[n,3] x) => (float[{','.join('?' * rank)}] y) {{{nodes}}}", **STORED)


@pytest.mark.parametrize("name", MODELS)
def test_one_compile_serves_every_path(name, need):
    need("onnxruntime")
    made = made_of(MODELS[name], 1 if "a value" in name and "loop" in name else 2)
    graph = fg.from_onnx(made)
    predict = graph.compile()
    for x in (normal(1, 3), normal(5, 3), -normal(5, 3)):
        for call in (graph, predict):
            assert_same(call(x), runtime_outputs(made, x))


def test_a_loop_over_an_axis_trains():
    graph = fg.from_onnx(made_of(MODELS["a loop as long as an axis"]))
    assert "w" in graph.parameters
    fg.check_gradients(graph, normal(4, 3))


def test_a_squeeze_that_depends_on_a_size_is_checked_in_each_call():
    graph = fg.from_onnx(
        made_of(
            f"""{SIZE} h = Div(n, two) axis = Constant<value_ints=[0]>()
        one = Constant<value_int=1>()
        e = Unsqueeze(h, axis) part = Slice(x, axis, e, axis) c = Equal(h, one) y = If(c) <
        then_branch = a () => (float[3] r) {{r = Squeeze(part, axis)}},
            else_branch = b () => (float[?,3] r) {{r = Identity(part)}}>""",
            1,
        )
    )
    assert_same(graph(normal(3, 3)), [normal(3, 3)[0]])
    with pytest.raises(fg.ShapeError, match="n//2 == 1, but n = 4"):
        graph.compile()(normal(4, 3))


def test_results_whose_length_depends_on_values_are_refused():
    nodes = f"""h0 = ReduceL1<axes=[0], keepdims=0>(x) last, y = Loop(many, yes, h0)
        <{STEP} (bool g, float[3] k, float[3] o)
        {{k = Sqrt(h) o = Neg(k) t = ReduceMax<keepdims=0>(k) g = Greater(t, near_one)}}>"""
    with pytest.raises(fg.ModelError, match="number of steps that depends on values"):
        fg.from_onnx(made_of(nodes))
