"""The size named "batch" is the batch, on whichever axes it stands, and a large one is taken in parts."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fwdgraph as fg
from fwdgraph.compiler.runtime import function

RANDOM = np.random.default_rng(0)
W = RANDOM.normal(size=(3, 40))


def peak_megabytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def time_major():
    h = fg.tanh(fg.input("x", ("length", "batch", 3), "float64") @ W, name="h")
    return fg.Graph([h, fg.sum(h, 0), fg.sum(h, 0).T])


def test_a_single_row_leaves_out_the_batch_wherever_it_stands(engine):
    x = RANDOM.normal(size=(5, 3))
    for feed in (x, x.tolist()):
        h, total, turned = engine(time_major())(feed)
        assert_allclose(h, np.tanh(x @ W), strict=True)
        assert_allclose([total, turned], [h.sum(0)] * 2, strict=True)


def test_a_report_counts_rows_along_the_batch():
    x = RANDOM.normal(size=(2, 4, 3))
    assert "[[-7, " in time_major().forward(x * 0 - [0, 0, 0] - np.eye(4)[3][:, None] * 7).explain(row=3)
    x[1, 0, 2] = np.nan
    assert time_major().forward(x[:, 0]).first_nonfinite().index == (1, 2)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_threads_share_a_batch_that_is_not_the_first_axis(dtype, monkeypatch):
    x, shared = RANDOM.normal(size=(9, 5001, 3)).astype(dtype), []
    share_rows = function.share_rows
    monkeypatch.setattr(function, "share_rows", lambda *args: shared.append(args) or share_rows(*args))
    results = time_major().compile(threads=3)(x)
    assert bool(shared) == (dtype == "float32")  # only a feed that is converted needs Python's threads
    for found, alone in zip(results, time_major().compile(threads=1)(x)):
        assert_array_equal(found, alone)
    assert_allclose(results[2], np.tanh(x @ W).sum(0).T, atol=1e-12)


def test_a_jacobian_has_a_row_for_each_of_the_batch(engine):
    graph, x = time_major(), RANDOM.normal(size=(2, 4, 3))
    expected = np.einsum("lbo,io->boli", 1 - np.tanh(x @ W) ** 2, W)
    for y in graph.outputs[1:]:
        assert_allclose(engine(fg.Graph(fg.jacobian(y, graph["x"])))(x), expected, atol=1e-14)


def fitted_loss(inputs, predict, data, **options):
    """The loss of a model whose weight is already right, which is 0 only if rows stay together."""
    nodes = [fg.input(f"x{at}", shape, "float64") for at, shape in enumerate(inputs)]
    graph = fg.Graph(fg.mse(predict(*nodes[:-1]) * fg.parameter(1.0), nodes[-1]))
    return fg.Trainer(graph, fg.SGD(0)).fit((*data, predict(*data)), progress=False, **options).loss[0]


@pytest.mark.parametrize(
    ("inputs", "sizes", "predict"),
    [
        ([("length", "batch", 3), ("batch", 3)], [(7, 70, 3)], lambda x: x[-1]),
        ([(7, 2, "batch"), (2, "batch")], [(7, 2, 70)], lambda x: x.sum(0)),
        ([("batch", "batch"), ("batch",), ("batch",)], [(30, 30), (30,)], lambda a, x: a @ x),
        ([("k", 3), ("batch", 3), ("batch",)], [(5, 3), (70, 3)], lambda c, x: (x @ c.T).max(1)),
        ([("T", "batch_size"), ("batch_size",)], [(7, 70)], lambda x: x[0]),
        ([("n", "length"), ("n",)], [(70, 7)], lambda x: x.sum(1)),
    ],
)
def test_fit_shuffles_the_batch_and_nothing_else(inputs, sizes, predict):
    assert fitted_loss(inputs, predict, [RANDOM.normal(size=size) for size in sizes]) < 1e-25


@pytest.mark.parametrize("inputs", [[("T", "N"), ("T", "N")], [("T", "N"), ("N",)]])
def test_fit_does_not_guess_the_batch(inputs):
    with pytest.raises(fg.GraphError, match=r"which of the free sizes \['T', 'N'\] is the batch"):
        fitted_loss(inputs, lambda x: x if len(inputs[1]) == 2 else x[0], [np.ones((4, 4))])


def classifier(reduce=lambda loss: loss):
    network = fg.mlp([784, 10])
    return network.with_outputs(reduce(fg.cross_entropy(network["A1"], fg.input("t", ("batch",), "int64"))))


@pytest.mark.parametrize("options", [{}, {"seed": 4}])
def test_epochs_one_at_a_time_are_the_same_epochs(options):
    data = RANDOM.normal(size=(70, 784)), RANDOM.integers(0, 10, 70)
    together, apart = (fg.Trainer(classifier(), fg.Adam()) for _ in range(2))
    losses = [apart.fit(data, progress=False, **options).loss[0] for _ in range(3)]
    assert losses == together.fit(data, epochs=3, progress=False, **options).loss


@pytest.mark.parametrize("fortran_order", [False, True])
def test_a_mapped_file_is_converted_in_parts(tmp_path, fortran_order):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "uint8", (20_000, 784), fortran_order)
    x[:, :9], t = RANDOM.integers(0, 2, (len(x), 9)), RANDOM.integers(0, 10, len(x))
    trainer, histories = fg.Trainer(classifier(fg.sqrt), fg.SGD(0.1)), []
    trainer.fit((x[:2000], t[:2000]), validation=(x[:2000], t[:2000]), progress=False)  # compiles
    predict = trainer.graph.with_outputs(trainer.graph["A1"]).compile(threads=1)
    assert (
        peak_megabytes(lambda: histories.append(trainer.fit((x, t), validation=(x, t), progress=False))) < 7
    )
    assert histories[0].validation_loss == [pytest.approx(trainer.graph.forward(x, t).output, rel=1e-6)]
    assert peak_megabytes(lambda: predict(x)) < 7
    assert_array_equal(predict(x), predict(np.array(x, "float32", order="C")))


def test_clean_validation_data_is_run_in_parts_too():
    network = fg.mlp([64, 1000, 1], output="linear")
    trainer = fg.Trainer(network.with_outputs(fg.mean(network["Z2"])), fg.SGD(0))
    data = np.ones((40_000, 64), "float32")
    trainer.fit(data[:2], validation=data, progress=False)
    assert peak_megabytes(lambda: trainer.fit(data[:2], validation=data, progress=False)) < 20


def test_a_validation_loss_that_compares_rows_sees_them_all(tmp_path):
    x = fg.input("x", ("batch", 100), "float64")
    data = np.memmap(tmp_path / "x", int, "w+", shape=(20_000, 100))
    data[:] = np.arange(2e6).reshape(-1, 100)
    trainer = fg.Trainer(fg.Graph(fg.mean((x - fg.mean(x, 0)) ** 2) * fg.parameter(1.0)), fg.SGD(0))
    history = trainer.fit(data[:2], validation=data, progress=False)
    assert history.validation_loss == [pytest.approx(data.var(0).mean())]


def test_a_value_that_does_not_fit_in_a_late_part_leaves_out_as_it_was():
    x, out = np.ones((3000, 784)), np.zeros((3000, 10), "float32")
    x[-1] = 1e300
    with pytest.raises(fg.FeedError, match="too large"):
        fg.mlp([784, 10]).compile()(x, out=out)
    assert not out.any()


def test_a_fault_in_a_large_batch_is_named_without_running_all_of_it():
    network = fg.mlp([4, 2000, 3])
    graph = network.with_outputs(fg.cross_entropy(network["A2"], fg.input("t", ("batch",), "int64")))
    x, t = np.ones((20_000, 4), "float32"), np.zeros(20_000, int)
    trainer, picking = (
        fg.Trainer(graph, fg.SGD()),
        graph.with_outputs(fg.take([1, 2], fg.argmax(x=network["A2"], axis=1) + graph["t"] * 9)),
    )
    bad_x, bad_t = x.copy(), t.copy()
    bad_x[17_001, 2], bad_t[9_000] = np.nan, 3

    def fails(call, feeds, error, message):
        with pytest.raises(error, match=message):
            call(*feeds)

    for case in [
        (graph.compile(), (x, bad_t), fg.OutOfRangeError, "cross_entropy.*got 3"),
        (picking.compile(), (x, bad_t), fg.OutOfRangeError, "take 'take_1'"),
        (trainer.step, (x, bad_t), fg.OutOfRangeError, "cross_entropy.*got 3"),
        (trainer.step, (bad_x, t), fg.NonFiniteError, r"input 'x' holds NaN at \[17001, 2\]"),
    ]:
        assert peak_megabytes(lambda case=case: fails(*case)) < 60  # the whole run would take 480
    assert_array_equal(trainer.parameters["W1"], graph.parameters["W1"])


@pytest.mark.parametrize("rows", [1, 40])
def test_scratch_follows_the_sizes_that_are_given(rows):
    q, p = fg.input("q", ("batch", 2)), fg.input("p", ("n", 2))
    nearest, points = fg.Graph(fg.argmax(q @ p.T, axis=1)).compile(threads=1), np.zeros((3_000_000, 2), "f4")
    points[7], points[8], queries = 1, -1, RANDOM.choice([-1, 1], (rows, 1)) * np.ones((1, 2), "f4")
    found = []
    assert peak_megabytes(lambda: found.append(nearest(queries, points))) < (80 if rows == 1 else 200)
    assert_array_equal(found[0], np.where(queries[:, 0] > 0, 7, 8))
