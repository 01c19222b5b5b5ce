"""Graphs called from Numba code."""

import gc
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import cap_memory, in_new_process, linux_only

import fwdgraph as fg
from fwdgraph.ops.slices import strided_slice

RANDOM = np.random.default_rng(0)
X, V, W = (RANDOM.normal(size=shape).astype("float32") for shape in [(900, 3), (3, 200), (200, 2)])
EXPECTED = np.tanh(X.astype("float64") @ V) @ W
TABLE = np.arange(8, dtype="float32").reshape(4, 2)


@pytest.fixture(scope="module", autouse=True)
def numba(need):
    return need("numba")


def network():
    return fg.Graph(fg.tanh(fg.input("x", ("batch", 3)) @ fg.parameter(V)) @ fg.parameter(W))


@pytest.fixture(scope="module")
def predict(numba):
    return fg.to_numba(network())


@pytest.fixture(scope="module")
def lookup(numba):
    return fg.to_numba(fg.Graph(fg.take(fg.constant(TABLE), fg.input("i", ("batch",), "int32"), axis=0)))


def assert_close(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, "float32")
    assert_allclose(found, expected, atol=1e-4)


def test_a_simulation_loop(numba):
    rate = fg.to_numba(fg.Graph(fg.input("y", ("batch", 2)) @ np.array([[0, 1], [-1, 0]], "float32")))

    @numba.njit
    def simulate(y, steps):
        for _ in range(steps):
            y = y + rate(y) / steps
        return y

    assert_allclose(simulate(np.array([1.0, 0.0]), 10_000), [np.cos(1), np.sin(1)], rtol=1e-3)


@pytest.mark.parametrize("rows", [np.s_[:], np.s_[:0], np.s_[:1], 5, np.s_[::-3]], ids=str)
def test_a_batch_or_a_single_row(predict, rows):
    assert_close(predict(X[rows]), EXPECTED[rows])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_columns_first(predict, dtype):
    assert_close(predict(np.asfortranarray(X, dtype)), EXPECTED)


@pytest.mark.parametrize("ones", [(1.0, 1.0, 1.0), np.ones(3, "uint8"), np.broadcast_to(True, 3)])
def test_other_kinds_of_number(predict, ones):
    assert_close(predict(ones), np.tanh(V.sum(axis=0)) @ W)


def test_several_inputs_outputs_and_sizes(numba):
    a, b = fg.input("a", ("batch", "n"), "float64"), fg.input("b", ("n",), "float64")
    gain = fg.input("gain", (), "float64")
    outputs = [a * b > 0, fg.sum(a) * gain, fg.reshape(a, (-1,)), fg.argmax(a, axis=1)]
    function, x, y = fg.to_numba(fg.Graph(outputs, [a, b, gain])), V.astype("float64"), W[:, 0]
    signs, total, flat, best = numba.njit(lambda x, y: function(x, gain=2, b=y))(x, y)
    assert_array_equal(signs, x * y > 0, strict=True)
    assert_array_equal(flat, x.ravel(), strict=True)
    assert_array_equal(best, x.argmax(axis=1), strict=True)
    assert type(total) is float and total == pytest.approx(2 * x.sum())
    with pytest.raises(fg.FeedError, match=r"'b' expects shape \(n,\) .* other inputs, got \(199,\)"):
        function(x, y[1:], 2)


def test_a_row_beside_a_batch_is_a_batch_of_one():
    add = fg.to_numba(fg.Graph(fg.input("a", ("batch", 3)) + fg.input("b", ("batch", 3))))
    assert_close(add(X[0], X[1:2]), X[:1] + X[1:2])
    with pytest.raises(fg.FeedError, match=r"'b' expects shape"):
        add(X[0], X[:2])


def test_any_name_stays_text():
    add = fg.to_numba(fg.Graph(fg.input("a'):\n{", ("it's",)) + fg.input("lambda", ("it's",))))
    assert_close(add(X[0], X[1]), X[0] + X[1])


def test_a_graph_without_inputs():
    assert_close(fg.to_numba(fg.Graph(fg.parameter(TABLE) * 2))(), TABLE * 2)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (X[:5, :2], r"shape \(batch, 3\), got \(5, 2\)"),
        (np.ones(4), r"shape \(batch, 3\), got \(4,\)"),
        (X[None], r"shape \(batch, 3\), got an array of 3 axes"),
        (np.ones(3, complex), "float32, got complex128"),
        (np.full(3, 1e300), "float32, got a value that it cannot hold"),
    ],
)
def test_a_wrong_feed_is_named(numba, predict, feed, message):
    with pytest.raises(fg.FeedError, match=f"input 'x' expects {message}"):
        numba.njit(lambda x: predict(x))(feed)


def test_nan_and_infinity_are_converted():
    values = np.array([np.nan, np.inf, -np.inf, 1.5])
    assert_close(fg.to_numba(fg.Graph(-fg.input("x", (4,))))(values), -values)


def test_indices_are_checked(lookup):
    assert_close(lookup(np.array([3, 0])), TABLE[[3, 0]])
    assert_close(lookup(2), TABLE[2])
    with pytest.raises(fg.OutOfRangeError):
        lookup(4)
    with pytest.raises(fg.FeedError, match="'i' expects int32, got a value that it cannot hold"):
        lookup(2**32)
    with pytest.raises(fg.FeedError, match="'i' expects int32, got float64"):
        lookup(1.5)


def test_only_a_graph_is_taken():
    with pytest.raises(fg.DTypeError, match="expects a Graph"):
        fg.to_numba(network().compile())


def test_threads_call_it_at_once(predict):
    with ThreadPoolExecutor(4) as pool:
        for start, found in enumerate(pool.map(predict, [X[start:] for start in range(40)])):
            assert_close(found, EXPECTED[start:])


def rows_in_parallel():
    import numba

    warnings.simplefilter("error", numba.NumbaPerformanceWarning)  # that the loop is not parallel after all
    function = fg.to_numba(network())

    @numba.njit(parallel=True)
    def each_row(x, y):
        for row in numba.prange(len(x)):
            y[row] = function(x[row])
        return y

    return each_row(X, np.empty(EXPECTED.shape, "float32"))


def test_as_an_argument(numba, predict):
    assert_close(numba.njit(lambda function, x: function(x))(predict, X), EXPECTED)


def test_in_a_parallel_loop():
    assert_close(in_new_process(rows_in_parallel), EXPECTED)  # Numba's threads would outlive the test


def test_a_caller_outlives_the_function_and_its_graph(numba):
    function = fg.to_numba(network())
    caller = numba.njit(lambda x: function(x))
    caller(X)
    function = None
    gc.collect()
    fg.to_numba(fg.mlp([3, 200, 2]))  # which would take over any memory that was freed
    assert_close(caller(X), EXPECTED)


def run_out_of_memory():
    x = fg.input("x", ("n", 1))
    square = fg.exp(x @ x.T)
    function = fg.to_numba(fg.Graph(fg.sum(square @ square)))
    assert function(np.zeros((2, 1), "float32")) == 8
    cap_memory(2**28)
    with pytest.raises(MemoryError, match="intermediate values"):
        function(np.zeros((2**15, 1), "float32"))


@linux_only
def test_too_little_memory_is_an_error():
    in_new_process(run_out_of_memory)


CACHED_CALLER = """
import sys, numba, fwdgraph as fg
scale = fg.to_numba(fg.Graph(fg.input("x", (), "float64") * fg.parameter(float(sys.argv[1]))))

@numba.njit(cache=True)
def caller(x):
    return scale(x)

print(caller(2.0))
"""


def run_caller(folder, weight, **environment):
    command = [sys.executable, folder / "caller.py", str(weight)]
    return subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | environment)


def test_numba_never_caches_a_caller_with_the_addresses_of_another_process(tmp_path):
    (tmp_path / "caller.py").write_text(CACHED_CALLER)
    for weight in (3, 5):
        done = run_caller(tmp_path, weight)
        assert float(done.stdout) == 2 * weight
        assert "Cannot cache" in done.stderr


def test_with_numba_turned_off_for_debugging(tmp_path):
    (tmp_path / "caller.py").write_text(CACHED_CALLER)
    assert float(run_caller(tmp_path, 3, NUMBA_DISABLE_JIT="1").stdout) == 6


def test_labels_are_an_output(numba):
    names = ["cat", "zébra", ""]
    classify = fg.to_numba(fg.Graph(fg.label(fg.argmax(fg.input("x", ("batch", 3)), axis=1), names)))
    assert classify(X).tolist() == [names[at] for at in X.argmax(1)]
    assert numba.njit(lambda row: classify(row) == "zébra")(np.float32([0, 1, 0]))


def test_an_output_of_a_negative_size_is_an_error():
    x = fg.input("x", ("n",))
    rest = fg.to_numba(fg.Graph(strided_slice(x, -1, 3, 1, x.shape[0] - 3)))
    assert_array_equal(rest(np.arange(5, dtype="float32")), [3, 4])
    with pytest.raises(fg.ShapeError, match="a size is out of range"):
        rest(np.ones(2, "float32"))
