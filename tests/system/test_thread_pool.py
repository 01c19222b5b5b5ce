"""The native threads that share one call."""

import multiprocessing
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import in_new_process, linux_only

import fwdgraph as fg
from fwdgraph.compiler.runtime import pool
from fwdgraph.compiler.runtime.pool_code import Pool, Seat, State


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def small_cnn():
    y = fg.input("x", ("batch", 3, 40, 40))
    for channels, groups in ((3, 1), (32, 1), (1, 32)):
        weight = fg.parameter(normal(32, channels, 3, 3) / 8)
        y = fg.relu(fg.conv2d(y, weight, padding=1, groups=groups))
    tokens = fg.transpose(fg.reshape(fg.max_pool2d(y, 2), ("batch", 32, 400)), (0, 2, 1))
    return fg.Graph(fg.attention(tokens, tokens, tokens))


CNN, IMAGE = small_cnn(), normal(1, 3, 40, 40)


def worker_states():
    return [pool._words[Pool.SEATS + seat * Seat.SIZE] for seat in range(1, 1 + pool._words[Pool.WORKERS])]


def test_one_row_has_the_same_bits_on_any_number_of_threads():
    alone = CNN.compile(threads=1)(IMAGE)
    assert_allclose(alone, CNN(IMAGE), atol=1e-4)
    for threads in (2, 3, 16):
        assert CNN.compile(threads=threads)(IMAGE).tobytes() == alone.tobytes()


@pytest.mark.parametrize(
    ("sizes", "rows"), [([300, 512, 300], 70), ([8, 64, 64, 1], 3001)], ids=["wide", "long"]
)
def test_a_step_has_the_same_bits_on_any_number_of_threads(sizes, rows):
    graph, x = fg.Graph(fg.mean(fg.mlp(sizes, output="linear").outputs[0] ** 2)), normal(rows, sizes[0])
    trainers = [fg.Trainer(graph, fg.SGD(1.0), threads=threads) for threads in (1, 2, 5)]
    assert len({trainer.step(x) for trainer in trainers}) == 1
    gradients = graph.forward(x).backward()
    for name, weight in trainers[0].parameters.items():
        assert_allclose(weight, graph.parameters[name] - gradients[name], atol=1e-5)
        assert len({trainer.parameters[name].tobytes() for trainer in trainers}) == 1


def test_workers_take_subnormals_as_the_caller_does():
    predict = fg.Graph(fg.input("x", (512, 512)) @ np.eye(512, dtype="float32") * 0.5).compile
    x = np.full((512, 512), 2e-38, "float32")
    assert_array_equal(predict(threads=3)(x), predict(threads=1)(x))


def workers_after_calls():
    small, counts = fg.mlp([3, 4, 2]).compile(threads=4), []
    for call in (
        lambda: small([1, 2, 3]),
        lambda: CNN.compile(threads=1)(IMAGE),
        lambda: CNN.compile(threads=4)(IMAGE),
    ):
        call()
        counts.append(len(worker_states()))
    while set(worker_states()) != {State.ASLEEP}:
        time.sleep(0.001)
    return counts


def test_workers_start_when_a_call_needs_them_and_then_sleep():
    assert in_new_process(workers_after_calls) == [0, 0, 3]


def test_many_callers_share_the_pool():
    predict = CNN.compile(threads=3)
    feeds = [IMAGE * scale for scale in range(1, 7)]
    expected = list(map(predict, feeds))
    with ThreadPoolExecutor(4) as callers:
        assert_array_equal(list(callers.map(predict, feeds * 5)), expected * 5)


def fork_after_a_call():
    predict = CNN.compile(threads=3)
    expected = predict(IMAGE)

    def child():
        assert not worker_states()
        assert_array_equal(predict(IMAGE), expected)
        assert len(worker_states()) == 2

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return process.exitcode


@linux_only
def test_a_forked_child_starts_workers_of_its_own():
    assert in_new_process(fork_after_a_call) == 0


def interrupt_one_endless_row(threads):
    weight, state = normal(1024, 1024) / 32, fg.input("state", (1024,))
    last, _ = fg.scan(lambda x, _: (fg.tanh(x @ weight), None), state, length=10**9)
    predict = fg.Graph(last).compile(threads=threads)

    def press_once_it_has_begun():
        while not pool._words[Pool.CALLS]:
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_once_it_has_begun).start()
    with pytest.raises(KeyboardInterrupt):
        predict(normal(1024))
    assert_allclose(CNN.compile(threads=2)(IMAGE), CNN(IMAGE), atol=1e-4)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_long_call_on_one_row(threads):
    in_new_process(interrupt_one_endless_row, threads)


def test_a_trainer_and_a_stream_check_and_keep_their_threads():
    loss, state = fg.Graph(fg.sum(fg.parameter([1.0]) ** 2)), fg.input("h", (2,))
    graph = fg.Graph([state + 1, state * 2])
    for make in (
        lambda n: fg.Trainer(loss, fg.SGD(0.1), threads=n),
        lambda n: graph.stream({"h": graph.outputs[0]}, threads=n),
    ):
        with pytest.raises(fg.GraphError, match="threads must be"):
            make(0)
    assert pickle.loads(pickle.dumps(fg.Trainer(loss, fg.SGD(0.1), threads=7)))._step._threads == 7
