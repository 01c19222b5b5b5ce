"""Streams, in Python and in C, against a loop that feeds each next state back by hand."""

import copy
import gc
import pickle
import pydoc
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from c_programs import run_c
from numpy.testing import assert_allclose, assert_array_equal

import fwdgraph as fg
from fwdgraph.compiler.plan import FULL_TILE, Role, leaves
from fwdgraph.ir.sizes import resolve
from fwdgraph.ops.slices import strided_slice


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def cell():
    """The state is its first input and its first output."""
    h, x = fg.input("h", ("batch", 4)), fg.input("x", ("batch", 3))
    following = fg.tanh(x @ fg.parameter(normal(3, 4), "W") + h @ normal(4, 4) / 2, name="h_next")
    return fg.Graph([following, fg.matmul(following, normal(4, 2), name="y")])


def attention(new):
    """Two heads over a cache of keys and values, with `new` tokens in each call."""
    tokens = fg.input("tokens", ("batch", new), "int64")
    x = fg.take(fg.parameter(normal(10, 32), "table"), tokens, axis=0, name="lookup")
    x = fg.transpose(fg.reshape(x, ("batch", new, 2, 16)), (0, 2, 1, 3))
    k, v = (fg.input(name, ("batch", 2, "past", 16)) for name in "kv")
    keys = fg.identity(fg.concatenate([fg.identity(k), x @ normal(16, 16) / 16], axis=2), name="keys")
    values = fg.concatenate([v, fg.tanh(x)], axis=2, name="values")
    return fg.Graph([fg.softmax(x @ keys.mT) @ values, keys, values])


CELL, ONE_TOKEN, ANY_TOKENS = cell(), attention(1), attention("new")
HIDDEN, CACHE = {"h": "h_next"}, {"k": "keys", "v": "values"}


def empty_cache(batch):
    return dict.fromkeys("kv", np.zeros((batch, 2, 0, 16), "float32"))


def tokens(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 10, shape)


def follow(stream, graph, pairs, state, feeds):
    """Checks each result and state of the stream against the executor, from `state` on."""
    (fed,) = (name for name in graph.signature.names if name not in pairs)
    (output,) = (node for node in graph.outputs if node.name not in pairs.values())
    for feed in feeds:
        run = graph.forward({fed: feed, **state})
        state = {name: run[following] for name, following in pairs.items()}
        assert_allclose(stream(feed), run[output], atol=1e-4, strict=True)
        for name, value in stream.state.items():
            assert_allclose(value, state[name], atol=1e-4, strict=True)
    return state


def test_a_state_takes_its_batch_from_the_first_call_after_each_reset():
    stream = CELL.stream(HIDDEN)
    for batch in (3, 1, 500, 0):
        assert_array_equal(stream.state["h"], np.zeros((1, 4), "float32"), strict=True)
        follow(stream, CELL, HIDDEN, {"h": np.zeros((batch, 4))}, normal(4, batch, 3))
        stream.reset()


def test_feeds_come_in_any_form_and_a_single_row_gives_a_single_row():
    stream, h, x = CELL.stream(HIDDEN), np.zeros(4), normal(3)
    calls = [
        lambda: stream(x),
        lambda: stream(x=x),
        lambda: stream({"x": x}),
        lambda: stream(x.tolist()),
        lambda: stream(x.astype("float64")),
        lambda: stream(x[None])[0],
    ]
    for call in calls:
        h, y = CELL.forward(h, x).outputs
        assert_allclose(call(), y, atol=1e-5, strict=True)
        assert stream.state["h"].shape == (1, 4)


@pytest.mark.parametrize(
    ("graph", "pairs", "feed"), [(CELL, HIDDEN, normal(2, 3)), (ONE_TOKEN, CACHE, tokens(2, 1))]
)
def test_clean_calls_stay_in_native_code(graph, pairs, feed, monkeypatch):
    stream, twin = graph.stream(pairs), graph.stream(pairs)
    expected = [twin(feed) for _ in range(5)]
    stream(feed)
    monkeypatch.setattr(type(stream.func.__self__), "call_in_python", None)
    assert_array_equal([stream(feed) for _ in range(4)], expected[1:])


def test_initial_is_copied_and_reset_returns_to_it():
    start, other = normal(2, 4), normal(5, 4)
    given = start.copy()
    stream = CELL.stream(HIDDEN, initial={"h": given})
    given[:] = stream.state["h"][:] = 9
    follow(stream, CELL, HIDDEN, {"h": start}, normal(2, 2, 3))
    stream.reset(initial={CELL["h"]: other})
    follow(stream, CELL, HIDDEN, {"h": other}, normal(2, 5, 3))
    stream.reset()
    assert_array_equal(stream.state["h"], start)


def test_a_cache_grows_across_several_doublings():
    follow(ONE_TOKEN.stream(CACHE), ONE_TOKEN, CACHE, empty_cache(2), tokens(80, 2, 1))
    feeds = [tokens(3, new, seed=new) for new in (5, 1, 0, 11, 1, 40, 2, 100, 1)]
    follow(ANY_TOKENS.stream(CACHE), ANY_TOKENS, CACHE, empty_cache(3), feeds)


@pytest.mark.parametrize("graph", [ONE_TOKEN, ANY_TOKENS], ids=["one", "any"])
def test_only_the_two_products_read_the_cache(graph):
    plan = graph.stream(CACHE).func.__self__.plan
    readers = [
        type(call.kernel).__name__
        for call in leaves(plan.body)
        for operand, (buffer, _) in enumerate(call.addresses)
        if buffer.role in (Role.INPUT, Role.OUTPUT) and buffer.number in (1, 2)
        if operand not in [store.operand for store in call.kernel.stores]
    ]
    assert len(readers) == 2
    sizes = {FULL_TILE: 1, "new": 1, "past": 1000}
    assert resolve(plan.scratch_bytes, sizes) < 2 * 1000 * 16 * 4  # too little for a copy of one cache


def test_states_that_gain_the_same_entries_stay_apart_and_one_listed_twice_is_returned():
    a, b, x = fg.input("a", ("past", 2)), fg.input("b", ("past", 2)), fg.input("x", (2,))
    longer = [fg.concatenate([state, x[None]]) for state in (a, b)]
    start = {"a": normal(3, 2), "b": -normal(3, 2)}
    stream = fg.Graph([longer[1], *longer]).stream({a: longer[0], b: longer[1]}, start)
    for count, row in enumerate(rows := normal(20, 2), 1):
        result = stream(row)
        assert_array_equal(result, np.concatenate([start["b"], rows[:count]]))
        result[:] = 0
    assert_array_equal(stream.state["a"], np.concatenate([start["a"], rows]))
    stream.reset()
    assert_array_equal(stream.state["b"], start["b"])


def window():
    """A sum of the last 4 samples, whatever the length of a chunk."""
    tail, chunk = fg.input("tail", (4,)), fg.input("chunk", ("n",))
    last = fg.identity(strided_slice(fg.concatenate([tail, chunk]), -1, chunk.shape[0], 1, 4), name="last")
    return fg.Graph([fg.sum(last), last])


def test_a_window_slides():
    feeds = [normal(n) for n in (1, 2, 7, 0, 3)]
    graph = window()
    follow(graph.stream({"tail": "last"}), graph, {"tail": "last"}, {"tail": np.zeros(4)}, feeds)


def test_a_state_may_change_its_size_in_any_way():
    seen, x = fg.input("seen", ("count",)), fg.input("x", ("n",))
    graph = fg.Graph([fg.sum(seen), fg.concatenate([x, seen / 2], name="more")])
    pairs = {"seen": "more"}
    follow(graph.stream(pairs), graph, pairs, {"seen": np.zeros(0)}, [normal(n) for n in (2, 3, 1)])


def test_a_failed_call_leaves_the_state_and_names_the_users_node():
    stream = ANY_TOKENS.stream(CACHE)
    with pytest.raises(fg.OutOfRangeError, match="lookup"):
        stream(np.full((5, 1), 10))
    state = follow(stream, ANY_TOKENS, CACHE, empty_cache(2), tokens(2, 2, 3))
    for new in (1, 50):
        with pytest.raises(fg.OutOfRangeError, match="lookup"):
            stream(np.full((2, new), 10))
    with pytest.raises(fg.FeedError, match="feeds have batch = 3, but the stream's state has batch = 2"):
        stream(tokens(3, 1))
    follow(stream, ANY_TOKENS, CACHE, state, tokens(2, 2, 3))


def test_a_size_that_outgrows_a_table_is_an_error_in_the_users_names():
    seen, x = fg.input("seen", ("past",)), fg.input("x", (1,))
    position = strided_slice(fg.constant(normal(2)), -1, seen.shape[0], 1, 1)
    stream = fg.Graph(fg.concatenate([seen, x + position], name="more")).stream({"seen": "more"})
    assert [stream([0]), stream([0])] == [(), ()]
    with pytest.raises(fg.ShapeError, match=r"slice 'slice_1'.*past = 2$"):
        stream(np.zeros(1, "float32"))
    assert_array_equal(stream.state["seen"], normal(2))


def test_a_stream_has_the_graphs_own_weights_and_shares_its_code():
    changed = ONE_TOKEN.with_parameters({"table": -normal(10, 32)})
    first, second = ONE_TOKEN.stream(CACHE), changed.stream(CACHE)
    follow(second, changed, CACHE, empty_cache(1), tokens(3, 1, 1))
    follow(first, ONE_TOKEN, CACHE, empty_cache(1), tokens(3, 1, 1))
    assert first.func.__self__._library is second.func.__self__._library
    tuned = CELL.with_parameters({"W": np.ones((3, 4))})
    follow(tuned.stream(HIDDEN), tuned, HIDDEN, {"h": np.zeros((1, 4))}, normal(2, 1, 3))


@pytest.mark.parametrize("fork", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_alone(fork):
    stream = ONE_TOKEN.stream(CACHE)
    follow(fork(stream), ONE_TOKEN, CACHE, empty_cache(3), tokens(1, 3, 1))
    state = follow(stream, ONE_TOKEN, CACHE, empty_cache(2), tokens(3, 2, 1))
    other = fork(stream)
    ahead = follow(stream, ONE_TOKEN, CACHE, state, tokens(2, 2, 1, seed=1))
    follow(other, ONE_TOKEN, CACHE, state, tokens(2, 2, 1, seed=2))
    follow(stream, ONE_TOKEN, CACHE, ahead, tokens(1, 2, 1))
    other.reset()
    assert other.state["k"].size == 0


def test_threads_take_turns():
    counts, log = fg.input("counts", (1 << 19,)), fg.input("log", ("past",))  # enough to release the GIL
    longer = fg.concatenate([log, counts[:1]])
    following = counts + 1
    stream = fg.Graph([fg.max(counts), following, longer]).stream({counts: following, log: longer})

    def work(_):
        results = [int(stream()) for _ in range(20)]
        state = stream.state
        assert state["counts"].min() == state["counts"].max() == len(state["log"])
        return results

    with ThreadPoolExecutor(4) as pool:
        assert sorted(np.ravel(list(pool.map(work, range(8))))) == list(range(160))
        assert_array_equal(stream.state["log"], np.arange(160))
        list(pool.map(lambda at: stream() if at % 5 else stream.reset(), range(50)))
    assert_array_equal(stream.state["log"], np.arange(stream.state["counts"][0]))


def test_nothing_leaks():
    stream, good, bad = ONE_TOKEN.stream(CACHE), tokens(1, 1), np.array([[10]])

    def exercise():
        for _ in range(20):
            for _ in range(20):
                stream(good)
            with pytest.raises(fg.OutOfRangeError):
                stream(bad)
            stream.reset()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(good), sys.getrefcount(np.dtype("uint8"))

    tracemalloc.start()
    try:
        before, after = exercise(), exercise()
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 20_000 and after[1:] == before[1:]
    weights = weakref.ref(stream.func.__self__._weights)
    stream = None
    gc.collect()
    assert weights() is None


def test_a_stream_describes_itself():
    assert repr(CELL.stream(HIDDEN)) == "<Stream x (batch, 3) -> y (batch, 2), with state h (batch, 4)>"
    assert "carries its state from call to call" in pydoc.render_doc(CELL.stream(HIDDEN))


def unfed():
    total = fg.input("total", ("width",))
    return fg.Graph(fg.add(total, 1, name="more"))


MISTAKES = [
    (lambda: CELL.stream("h"), fg.DTypeError, "a dict from inputs to their next values"),
    (lambda: CELL.stream({}), fg.GraphError, "at least one state"),
    (lambda: CELL.stream({"h_next": "h"}), fg.GraphError, "'h_next' is not an input"),
    (lambda: CELL.stream({"h": "h_nxt"}), fg.UnknownNodeError, "h_next"),
    (lambda: CELL.stream({"h": "y"}), fg.ShapeError, r"\(batch, 2\) does not fit \(batch, 4\)"),
    (lambda: ONE_TOKEN.stream({"tokens": "keys"}), fg.DTypeError, "float32, not int64"),
    (lambda: ONE_TOKEN.stream({"k": "keys", "v": "v"}), fg.ShapeError, r"past becomes past \+ 1 elsewhere"),
    (lambda: CELL.stream(HIDDEN, {"x": 0}), fg.FeedError, r"no state 'x'; the states are \['h'\]"),
    (lambda: CELL.stream(HIDDEN, np.zeros(4)), fg.DTypeError, "initial= takes a dict"),
    (lambda: CELL.stream(HIDDEN).reset({"h": np.zeros(5)}), fg.FeedError, "state 'h' expects shape"),
    (lambda: CELL.stream(HIDDEN)(x=normal(3), h=normal(4)), fg.FeedError, "'h' is a state"),
    (lambda: CELL.stream(HIDDEN)(normal(3), normal(4)), fg.FeedError, r"2 feeds; the inputs are \['x'\]"),
    (lambda: CELL.stream(HIDDEN)(normal(5)), fg.FeedError, "input 'x' expects shape"),
    (lambda: unfed().stream({"total": "more"}), fg.FeedError, "no feed gives the size 'width'"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES)
def test_a_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_an_imported_stream_agrees_with_onnx_runtime(need, data_dir):
    ort, path = need("onnxruntime"), data_dir / "deployed" / "dtln_1.onnx"
    session = ort.InferenceSession(path)
    (x, state), (_, following) = session.get_inputs(), session.get_outputs()
    stream, value = fg.load(path).stream({state.name: following.name}), np.zeros(state.shape, "float32")
    for frame in np.abs(normal(5, *x.shape)):
        expected, value = session.run(None, {x.name: frame, state.name: value})
        assert_allclose(stream(frame), expected, atol=1e-4)
    assert_allclose(stream.state[state.name], value, atol=1e-4)


_ATTENTION_IN_C = """
#include <stdio.h>
#include "model.h"

static char memory[1 + MODEL_STATE_BYTES(2, 7)], scratch[MODEL_STEP_SCRATCH_BYTES(2, 7, 3)];

int main(void) {
    model_stream stream;
    int64_t tokens[6], wrong[2] = {0, 10};
    float y[2 * 2 * 3 * 16];
    if (model_reset(&stream, 2, 7, memory, sizeof memory - 2) != FWDGRAPH_STATE_TOO_SMALL) return 1;
    if (model_reset(&stream, -2, 7, memory, sizeof memory) != FWDGRAPH_NEGATIVE_SIZE) return 2;
    if (model_reset(&stream, 2, 7, memory + 1, sizeof memory - 1)) return 3;
    for (int64_t n = 3; n > 0; n--) {
        if (model_step(&stream, 1, wrong, y, scratch, sizeof scratch) != FWDGRAPH_OUT_OF_RANGE) return 4;
        if (!fread(tokens, 16 * n, 1, stdin)) return 5;
        if (model_step(&stream, n, tokens, y, scratch, sizeof scratch)) return 6;
        fwrite(y, sizeof *y, 2 * 2 * n * 16, stdout);
    }
    if (model_step(&stream, 2, tokens, y, scratch, sizeof scratch) != FWDGRAPH_STATE_FULL) return 7;
    fwrite(stream.state_k, sizeof(float), 2 * 2 * stream.capacity_past * 16, stdout);
    return stream.n_past != 6;
}
"""


def test_a_cache_grows_in_c(tmp_path):
    code, _ = ANY_TOKENS.export_c(tmp_path / "model", state=CACHE)
    stream, feeds = ANY_TOKENS.stream(CACHE), [tokens(2, n, seed=n) for n in (3, 2, 1)]
    expected = np.concatenate([stream(feed).ravel() for feed in feeds])
    printed = run_c(tmp_path, _ATTENTION_IN_C, [code], stdin=b"".join(map(np.ndarray.tobytes, feeds)))
    results, keys = np.split(np.frombuffer(printed, "float32"), [len(expected)])
    assert_allclose(results, expected, atol=1e-5)
    assert_allclose(keys.reshape(2, 2, 7, 16)[:, :, :6], stream.state["k"], atol=1e-5)


_SWAPPING_IN_C = """
#include <stdio.h>
#include "model.h"

static char memory[MODEL_STATE_BYTES(3)], scratch[MODEL_STEP_SCRATCH_BYTES(3, 3)];

int main(void) {
    model_stream stream;
    float x[3] = {1, 2, 4}, y;
    model_reset(&stream, 3, memory, sizeof memory);
    stream.state_int[0] = 100;
    for (int n : {3, 1, 3, 3, 3}) {
        int status = model_step(&stream, n, x, &y, scratch, sizeof scratch);
        printf("%s %g %d,", status == FWDGRAPH_OUT_OF_RANGE ? "sizes" : status ? "full" : "ok",
               stream.state_int[0], (int)stream.n_count);
    }
    for (int i = 0; i < stream.n_count; i++) printf(" %g", stream.state_seen[i]);
}
"""


def test_other_states_swap_in_cpp_and_names_stay_text(tmp_path):
    total, seen, x = fg.input("int", ()), fg.input("seen */\n", ("count",)), fg.input("x", ("n",))
    rest = strided_slice(x, -1, 2, 1, x.shape[0] - 2)
    state = {total: total + fg.sum(x), seen: fg.concatenate([rest, seen * 10])}
    code, _ = fg.Graph([fg.sum(seen), *state.values()]).export_c(tmp_path / "model", state=state)
    printed = run_c(tmp_path, "#include <initializer_list>" + _SWAPPING_IN_C, [code], language="cpp")
    assert printed == b"ok 107 1,sizes 107 1,ok 114 2,ok 121 3,full 121 3, 4 40 400"
