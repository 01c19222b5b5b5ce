"""Calling compiled code: out=, the floating-point mode, and how long a function and its results live."""

import copy
import gc
import pickle
import platform
import weakref

import numpy as np
import pytest
from case_format import FLOATS, WIDTHS, unaligned
from conftest import executed
from numpy.testing import assert_array_equal

import fwdgraph as fg
from fwdgraph.compiler.runtime.cache import library_for
from fwdgraph.compiler.target import host_targets

ON_X86 = platform.machine().lower() in ("x86_64", "amd64")


def whole_numbers(*shape, dtype="float32"):
    """Sums of their products are exact, in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def layer(weights):
    return fg.Graph(fg.input("x", ("batch", len(weights)), weights.dtype) @ weights)


PLACES = {
    "clean": np.empty,
    "transposed": lambda shape, dtype: np.empty(shape[::-1], dtype).T,
    "stepped": lambda shape, dtype: np.empty((*shape, 2), dtype)[..., 0],
    "reversed": lambda shape, dtype: np.empty(shape, dtype)[::-1],
    "unaligned": lambda shape, dtype: unaligned(np.zeros(shape, dtype)),
    "big-endian": lambda shape, dtype: np.empty(shape, np.dtype(dtype).newbyteorder(">")),
    "subclass": lambda shape, dtype: np.empty(shape, dtype).view(np.recarray),
}


@pytest.fixture(scope="module", params=[(w, dtype) for w in WIDTHS for dtype in FLOATS], ids=str)
def square(request):
    width, dtype = request.param
    weights = whole_numbers(width, width, dtype=dtype)
    return layer(weights).compile(), weights


def test_out_of_any_layout_is_filled_and_returned(square):
    predict, weights = square
    for shape in [(len(weights),), (0, len(weights)), (1, len(weights)), (5, len(weights))]:
        x = whole_numbers(*shape, dtype=weights.dtype)
        for name, place in PLACES.items():
            outs = [place(shape, weights.dtype) for _ in range(4)]
            assert predict(x, out=outs[0]) is outs[0]
            assert predict(out=outs[1], x=x) is outs[1]
            assert predict({"x": x.astype(">f8")}, out=outs[2]) is outs[2]
            assert predict(x.astype(int), out=(outs[3],)) is outs[3]
            assert_array_equal(outs, [x @ weights] * 4, err_msg=name)
        assert_array_equal(predict(x, out=None), x @ weights, strict=True)


def test_out_may_overlap_the_input(square):
    predict, weights = square
    width = len(weights)
    size = 20 * width
    for shift in (-size, 1 - size, -width, -1, 0, 1, width, size - 1, size):
        memory = whole_numbers(3 * size, dtype=weights.dtype)
        x, out = (memory[start : start + size].reshape(20, width) for start in (size, size + shift))
        expected = memory.copy()
        expected[size + shift :][:size] = (x @ weights).ravel()
        predict(x, out=out)
        assert_array_equal(memory, expected)


def test_out_may_overlap_the_input_of_a_call_that_threads_share():
    weights, memory = whole_numbers(128, 128), whole_numbers(4000, 128)
    expected = memory[:3000] @ weights
    assert_array_equal(layer(weights).compile(threads=3)(memory[:3000], out=memory[1000:]), expected)


def test_several_outputs_may_swap_their_inputs():
    a, b = fg.input("a", (9,)), fg.input("b", (9,))
    first, second = np.full(9, 1, "float32"), np.full(9, 2, "float32")
    found = fg.Graph([b * 10, a * 100]).compile()(first, second, out=[first, second])
    assert [id(each) for each in found] == [id(first), id(second)]
    assert_array_equal(found, [[20] * 9, [100] * 9])


def test_outs_may_interleave_but_not_overlap_each_other():
    x, table = fg.input("x", (3,)), np.zeros((3, 2), "float32")
    predict = fg.Graph([x * 2, x * 3]).compile()
    predict([1, 1, 1], out=tuple(table.T))
    assert table.tolist() == [[2, 3]] * 3
    with pytest.raises(fg.FeedError, match="overlap"):
        predict([1, 1, 1], out=(table[:, 0], table[:, 0]))


def test_out_for_a_scalar_and_for_integers():
    x, total, best = fg.input("x", (3,)), np.empty((), "float32"), np.empty((), "int64")
    fg.Graph(fg.sum(x)).compile()(np.float32([1, 5, 2]), out=total)
    fg.Graph(fg.argmax(x)).compile()(np.float32([1, 5, 2]), out=best)
    assert (total, best) == (8, 1)


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (np.frombuffer(bytes(24), "float32").reshape(2, 3), "read-only"),
        (np.broadcast_to(np.float32(0), (2, 3)), "read-only"),
        (np.zeros((2, 3)), "got float64"),
        (np.zeros((2, 3), "int32"), "got int32"),
        (np.zeros((1, 3), "float32"), r"\(2, 3\), got float32 \(1, 3\)"),
        (np.zeros((3, 2), "float32"), r"got float32 \(3, 2\)"),
        (np.zeros(6, "float32"), r"got float32 \(6,\)"),
        (np.zeros((1, 2, 3), "float32"), r"got float32 \(1, 2, 3\)"),
        (np.zeros((2, 2, 3), "float32").tolist(), "one for each output"),
        (bytearray(24), "got bytearray"),
        (0, "got int"),
    ],
)
def test_a_wrong_out_is_an_error_and_stays_as_it_was(out, words):
    with pytest.raises(fg.FeedError, match=f"out=.*{words}"):
        layer(np.ones((3, 3), "float32")).compile()(np.ones((2, 3), "float32"), out=out)
    assert not np.any(out)


def test_a_call_that_fails_on_its_last_row_leaves_out_as_it_was():
    lookup = fg.Graph(fg.take(fg.constant([1.0, 2.0]), fg.input("i", ("batch",), int))).compile()
    out = np.zeros(5000, lookup([0]).dtype)
    with pytest.raises(fg.OutOfRangeError):
        lookup(np.array([1] * 4999 + [2]), out=out)
    assert not out.any()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("target", ["executor", *host_targets()])
def test_subnormal_weights_are_zero_on_x86_and_leave_the_callers_mode(target, dtype):
    tiny = np.finfo(dtype).tiny / 128
    x, rows = fg.input("x", ("batch", 64), dtype), fg.input("rows", (1,), int)
    graph = fg.Graph(fg.take(x @ np.full((64, 64), tiny, dtype), rows, axis=0))
    run = executed(graph) if target == "executor" else graph.compile(target=target)
    assert set(run(np.ones((2, 64)), [1]).flat) == {0 if ON_X86 and target != "executor" else 64 * tiny}
    assert (tiny * 2).tobytes() != bytes(tiny.nbytes)
    with pytest.raises(fg.OutOfRangeError):
        run(np.ones((2, 64)), [2])
    assert (tiny * 2).tobytes() != bytes(tiny.nbytes)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("target", list(host_targets()))
@pytest.mark.parametrize("columns", [0, 1, 2], ids=["no matmul", "one column", "matmul"])
def test_beside_a_matmul_on_x86_every_op_takes_a_subnormal_for_zero(target, dtype, columns):
    x, feed = fg.input("x", ("batch", 2), dtype), np.full((9, 2), np.finfo(dtype).tiny / 128, dtype)
    results = [fg.log(x), fg.sqrt(x), 1 / x, x * 1e30, x == 0, x > 0, fg.cast(x, bool), fg.floor(-x)]
    products = [x @ np.ones((2, columns), dtype)] if columns else []
    expected = executed(fg.Graph(results))(feed * 0 if columns > 1 and ON_X86 else feed)
    for found, right in zip(fg.Graph([*results, *products]).compile(target=target)(feed), expected):
        np.testing.assert_allclose(found, right, rtol=1e-6)


@pytest.mark.parametrize("target", list(host_targets()))
def test_a_caller_who_flushes_subnormals_still_does_after_a_call(need, target):
    torch, tiny = need("torch"), np.float32(1e-40)
    predict = layer(whole_numbers(3, 3)).compile(target=target)
    if not torch.set_flush_denormal(True):
        pytest.skip(f"PyTorch cannot flush subnormals on {platform.machine()}")
    try:
        predict(whole_numbers(2, 3))
        assert (tiny * 2).tobytes() == bytes(4)
    finally:
        torch.set_flush_denormal(False)


def test_a_function_outlives_all_that_made_it_and_a_result_outlives_the_function():
    weights, x = whole_numbers(17, 17), whole_numbers(3, 17)
    predict = layer(weights).compile()
    library_for.cache_clear()
    gc.collect()
    layer(-weights[:, :16]).compile()  # takes over any memory that was freed
    results, owner = [predict(x), predict(x.tolist())], weakref.ref(predict.__self__)
    del predict
    gc.collect()
    assert owner() is None
    assert_array_equal(results, [x @ weights] * 2)


def test_a_step_outlives_its_trainer():
    x = fg.input("x", (), "float64")
    step = fg.Trainer(fg.Graph(x * fg.parameter(5.0)), fg.SGD(1.0)).step
    library_for.cache_clear()
    gc.collect()
    assert [step(1) for _ in range(3)] == [5, 4, 3]


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
def test_a_copy_outlives_its_original(clone):
    weights, x = whole_numbers(3, 3), whole_numbers(2, 3)
    predict = clone(layer(weights).compile())
    gc.collect()
    assert_array_equal(predict(x), x @ weights)


def test_a_pickled_step_never_becomes_a_function_that_does_not_train():
    x = fg.input("x", (), "float64")
    with pytest.raises(fg.FwdGraphError, match="trainer"):
        pickle.dumps(fg.Trainer(fg.Graph(x * fg.parameter(5.0)), fg.SGD(1.0)).step)


NUMBERS = [
    0,
    1,
    -1,
    255,
    256,
    2**24 + 1,
    2**63 - 1,
    2**63,
    2**64,
    True,
    False,
    1.0,
    -0.0,
    0.1,
    300.0,
    2.0**63,
]
NUMBERS += [1e39, np.inf, np.nan, np.int64(-7), np.int32(7), np.float32(0.1), np.float64(2), np.uint8(9), "1"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint64", "uint8", "bool"])
def test_a_plain_number_is_taken_as_the_executor_takes_it(dtype, monkeypatch):
    graph = fg.Graph(fg.identity(fg.input("n", (), dtype)))
    predict = graph.compile()
    for number in NUMBERS:
        try:
            (expected,) = graph.forward(number).outputs
        except fg.FeedError:
            with pytest.raises(fg.FeedError, match="input 'n'"):
                predict(number)
        else:
            assert predict(number).tobytes() == expected.tobytes(), number
    monkeypatch.delattr(type(predict.__self__), "call_in_python")
    for one in (1, 1.0, True, np.int64(1), np.int32(1), np.float32(1), np.float64(1), np.ones((), dtype)):
        assert_array_equal(predict(n=one), np.ones((), dtype), strict=True)
