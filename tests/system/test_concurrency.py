"""Threads, forked and spawned processes, and Ctrl-C."""

import faulthandler
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from case_format import FLOATS
from numpy.testing import assert_allclose, assert_array_equal
from processes import in_new_process, linux_only, scaled

import fwdgraph as fg
from fwdgraph.compiler.runtime.cache import library_for

NETWORK = fg.mlp([33, 130, 70, 9], activation="tanh")
MANY_ROWS = 5003  # enough to be shared among threads


def rows(count, width=33, dtype="float32"):
    return np.random.default_rng(count).normal(size=(count, width)).astype(dtype)


def in_threads(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(function, arguments))


@pytest.fixture(autouse=True)
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_four_threads_call_one_function():
    predict = NETWORK.compile(threads=2)
    feeds = [rows(count) for count in (1, 7, 300, 301, 302, MANY_ROWS)] + [rows(5).tolist()]
    expected = [predict(x) for x in feeds]

    def call_all(seed):
        for at in np.random.default_rng(seed).integers(len(feeds), size=scaled(60, 3000)):
            assert_array_equal(predict(feeds[at]), expected[at])

    in_threads(call_all, range(4))


def compile_and_check(width):
    graph, x = fg.mlp([width, 5, 2]), rows(3, width)
    assert_allclose(graph.compile()(x), graph.forward(x).output, rtol=1e-5)


def test_threads_compile_the_same_and_different_graphs_at_once():
    in_threads(compile_and_check, [41, 41, 42, 43])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("last", [fg.softmax, lambda y: fg.sum(y, axis=0), lambda y: y - fg.mean(y, axis=0)])
def test_the_bits_do_not_depend_on_the_number_of_threads(dtype, last):
    hidden = fg.tanh(fg.input("x", ("batch", 33), dtype) @ rows(33, 130, dtype))
    graph, x = fg.Graph([last(hidden @ rows(130, 9, dtype)), hidden]), rows(MANY_ROWS, dtype=dtype)
    alone = graph.compile(threads=1)(x)
    for threads in (2, 3, 7, 64):
        for found, expected in zip(graph.compile(threads=threads)(x), alone):
            assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("row", [0, MANY_ROWS // 2, -1])
def test_a_bad_index_in_any_threads_share_is_an_error(row):
    picked = fg.take(fg.constant(rows(4, 130)), fg.input("i", ("batch",), int), axis=0, name="lookup")
    indices = np.zeros(MANY_ROWS, int)
    indices[row] = 4
    with pytest.raises(fg.OutOfRangeError, match="lookup"):
        fg.Graph(picked @ rows(130, 130)).compile(threads=3)(indices)


def countdown():
    """Each step lowers both weights by 1, and returns their sum."""
    x = fg.input("x", ("batch",), "float64")
    return fg.Trainer(fg.Graph(fg.mean(x * fg.parameter(0.0, "a") + fg.parameter(0.0, "b"))), fg.SGD(1.0))


def test_threads_on_one_trainer_lose_no_step_and_see_no_half_step():
    trainer = countdown()

    def train(feed):
        losses = []
        for _ in range(100):
            losses.append(trainer.step(feed))
            weights = trainer.parameters
            assert weights["a"] == weights["b"]
        return losses

    losses = in_threads(train, [np.ones(1), np.ones(2**19), [1]])
    assert sorted(np.ravel(losses)) == list(range(-598, 1, 2))


def fork_while_others_work():
    predict, x, done = NETWORK.compile(threads=2), rows(MANY_ROWS), threading.Event()
    expected = predict(x)

    def keep_busy(work):
        while not done.is_set():
            work()

    def compile_again():
        library_for.cache_clear()
        compile_and_check(44)

    def child():
        faulthandler.register(signal.SIGALRM, chain=True)  # says where it hung
        signal.alarm(20)
        assert_array_equal(predict(x), expected)
        compile_and_check(45)

    with ThreadPoolExecutor() as pool:
        busy = [pool.submit(keep_busy, work) for work in (compile_again, lambda: predict(x))]
        children = [multiprocessing.get_context("fork").Process(target=child) for _ in range(scaled(4, 200))]
        for process in children:
            process.start()
            process.join()
        done.set()
    return {process.exitcode for process in children}, [each.result() for each in busy]


@linux_only
def test_a_forked_child_calls_and_compiles():
    assert in_new_process(fork_while_others_work) == ({0}, [None, None])


def call_and_step(predict, x, trainer):
    return predict(x), trainer.step([1])


def test_a_function_and_a_trainer_go_on_in_a_spawned_process():
    predict, x, trainer = NETWORK.compile(threads=2), rows(MANY_ROWS), countdown()
    trainer.step([1])
    found, loss = in_new_process(call_and_step, predict, x, trainer)
    assert_array_equal(found, predict(x))
    assert loss == -2


def forward(graph, x):
    return graph.forward(x)


def test_a_graph_runs_in_a_spawned_process():
    x = rows(7)
    run = in_new_process(forward, NETWORK, x)
    assert_array_equal(run.output, NETWORK.forward(x).output)


LATE_CALLS = """
import atexit, threading, numpy as np, fwdgraph as fg
predict = fg.mlp([100, 100, 2]).compile(threads=2)
call = lambda: print(predict(np.ones((9000, 100))).shape)
atexit.register(call)
threading.Thread(target=lambda: (threading.main_thread().join(), call())).start()
"""


def test_a_large_call_works_after_the_main_thread_has_ended():
    assert subprocess.check_output([sys.executable, "-c", LATE_CALLS], text=True) == "(9000, 2)\n" * 2


def interrupt_a_long_call(threads):
    predict, x = fg.mlp([1, 1024, 1024, 1]).compile(threads=threads), rows(500_000, 1)
    expected, out = predict(x[:100]), np.full((len(x), 1), np.nan, "float32")

    def press_once_it_has_begun():
        while np.isnan(out[0, 0]):
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Thread(target=press_once_it_has_begun).start()
    with pytest.raises(KeyboardInterrupt):
        predict(x, out=out)
    left = np.isnan(out).sum()
    assert_array_equal(predict(x[:100]), expected)
    assert np.isnan(out).sum() == left > 0  # it stopped early, and nothing writes any more


def interrupt_training():
    trainer = countdown()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(np.ones(1000), epochs=10**9, batch_size=1, progress=False)
    weights = trainer.parameters
    assert trainer.step([1]) == 2 * weights["a"] == 2 * weights["b"]


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_long_call(threads):
    in_new_process(interrupt_a_long_call, threads)


@linux_only
def test_ctrl_c_leaves_a_trainer_whole():
    in_new_process(interrupt_training)
