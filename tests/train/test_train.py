"""The trainer: PyTorch's updates step for step, and a state that nothing can leave half changed."""

import copy
import pickle

import numpy as np
import pytest

import fwdgraph as fg
from fwdgraph.compiler.runtime import cache

OPTIMISERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}),
    ("Adam", {}),
    ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.01}),
]


def classifier(dtype="float32", sizes=(5, 19, 3)):
    network = fg.mlp(sizes, "tanh", dtype=dtype)
    labels = fg.input("labels", ("batch",), "int64")
    return fg.Graph(fg.cross_entropy(network[f"A{len(sizes) - 1}"], labels))


def data(rows, dtype="float32", seed=0):
    x = np.random.default_rng(seed).normal(size=(rows, 5)).astype(dtype)
    return {"x": x, "labels": x[:, :3].argmax(1)}


def assert_same(found, expected, **tolerances):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], **(tolerances or {"rtol": 0}), err_msg=name)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize(("kind", "options"), OPTIMISERS)
def test_steps_match_pytorch(need, kind, options, dtype, tolerance):
    torch = need("torch")
    graph = classifier(dtype)
    trainer = fg.Trainer(graph, getattr(fg, kind)(**options))
    w = {name: torch.tensor(value, requires_grad=True) for name, value in graph.parameters.items()}
    optimiser = getattr(torch.optim, kind)(w.values(), **options)
    for step, rows in enumerate([32, 1, 7, 700, 32, 5]):
        if step == 3:
            trainer.lr = optimiser.param_groups[0]["lr"] = trainer.lr / 2
        x, labels = map(torch.tensor, data(rows, dtype, step).values())
        logits = torch.tanh(x @ w["W1"] + w["b1"]) @ w["W2"] + w["b2"]
        loss = torch.nn.functional.cross_entropy(logits, labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        found = trainer.step(**data(rows, dtype, step))
        assert type(found) is float
        assert found == pytest.approx(loss.item(), rel=tolerance)
        assert_same(trainer.parameters, {k: v.detach().numpy() for k, v in w.items()}, rtol=0, atol=tolerance)


def test_a_step_of_plain_descent_follows_the_executors_gradient():
    graph = classifier(sizes=(5, 70, 33, 3))
    graph = graph.with_parameters({"b1": np.ones(70)})
    trainer = fg.Trainer(graph, fg.SGD(0.5))
    trainer.step(*data(1000).values())
    grads = graph.forward(data(1000)).backward()
    expected = {name: value - 0.5 * grads[name] for name, value in graph.parameters.items()}
    assert_same(trainer.parameters, expected, rtol=0, atol=1e-6)


def test_frozen_and_unreached_parameters_stay():
    x, kept, free, cut = fg.input("x", ("batch",)), *(fg.parameter(np.float32(2), name) for name in "abc")
    trainer = fg.Trainer(fg.Graph(fg.mean(x * kept * free * fg.stop_gradient(cut))), fg.AdamW(0.1), ["a"])
    trainer.step([1.0])
    assert_same(trainer.parameters, {"a": 2, "b": 2 * (1 - 0.1 * 0.01) - 0.1, "c": 2}, rtol=1e-6)


def test_the_learning_rate_changes_without_compiling(monkeypatch):
    trainer = fg.Trainer(classifier(), fg.Adam())
    monkeypatch.delattr(cache, "source_of")
    before, trainer.lr = trainer.parameters, 0
    for _ in range(3):
        trainer.step(data(4))
    assert_same(trainer.parameters, before)
    assert trainer.lr == 0


def test_the_graph_and_earlier_parameters_never_change():
    graph = classifier()
    trainer = fg.Trainer(graph, fg.Adam(0.1))
    earlier, original = trainer.parameters, copy.deepcopy(graph.parameters)
    for _ in range(2):
        trainer.step(data(8))
    assert_same(earlier, original)
    assert_same(graph.parameters, original)
    assert not np.array_equal(trainer.parameters["W1"], original["W1"])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": np.full((8, 5), np.nan)}, fg.NonFiniteError, "input 'x' holds NaN"),
        ({"x": np.full((8, 5), np.inf)}, fg.NonFiniteError, "input 'x'"),
        ({"labels": np.full(8, 3)}, fg.OutOfRangeError, "cross_entropy.*got 3"),
        ({"labels": np.zeros(7, int)}, fg.FeedError, "input 'labels'"),
        ({"out": np.zeros((), "float32")}, fg.FeedError, "no input 'out'"),
        (data(0), fg.NonFiniteError, "not finite"),
    ],
)
def test_a_refused_step_leaves_no_trace(change, error, message):
    tried, undisturbed = (fg.Trainer(classifier(), fg.Adam(0.1)) for _ in range(2))
    for _ in range(2):
        with pytest.raises(error, match=message):
            tried.step(**data(8) | change)
        assert tried.step(**data(8)) == undisturbed.step(**data(8))
    assert_same(tried.parameters, undisturbed.parameters)


@pytest.mark.parametrize(
    ("loss", "lr", "message"), [(fg.sqrt, 0.1, "gradient"), (lambda w: w * 1e30, 1e30, "update overflows")]
)
def test_a_finite_loss_with_a_step_that_is_not_is_refused(loss, lr, message):
    trainer = fg.Trainer(fg.Graph(loss(fg.parameter(np.float32(0), "w"))), fg.SGD(lr))
    with pytest.raises(fg.NonFiniteError, match=message):
        trainer.step()
    assert trainer.parameters["w"] == 0


@pytest.mark.parametrize(("rows", "size"), [(70, 32), (64, 32), (5, 32), (9000, 7)])
def test_fit_is_its_shuffled_steps(rows, size):
    fitted, stepped = (fg.Trainer(classifier(), fg.Adam(0.01)) for _ in range(2))
    train, held_out = data(rows), data(11, seed=1)
    history = fitted.fit(train, epochs=2, batch_size=size, seed=5, validation=held_out, progress=False)
    random = np.random.default_rng(5)
    for loss, validation_loss in zip(history.loss, history.validation_loss, strict=True):
        parts = np.split(random.permutation(rows), range(size, rows, size))
        losses = [stepped.step(train["x"][part], train["labels"][part]) for part in parts]
        assert loss == pytest.approx(np.average(losses, weights=list(map(len, parts))))
        after = classifier().with_parameters(stepped.parameters).forward(held_out).output
        assert validation_loss == pytest.approx(after, rel=1e-5)
    assert len(history.loss) == 2
    assert_same(fitted.parameters, stepped.parameters)


def test_fit_shows_progress_unless_told_not_to(capsys):
    trainer = fg.Trainer(classifier(), fg.Adam())
    trainer.fit(tuple(data(70).values()), progress=False)
    assert capsys.readouterr().err == ""
    trainer.fit(data(70), epochs=2)
    assert "6/6" in capsys.readouterr().err


def test_an_interrupted_fit_keeps_its_last_complete_step():
    trainer, reference = (fg.Trainer(classifier(), fg.Adam(0.1)) for _ in range(2))
    native, taken = trainer.step, []

    def step(*feeds):
        if len(taken) == 3:
            raise KeyboardInterrupt
        taken.append(reference.step(*feeds))
        return native(*feeds)

    trainer.step = step
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(data(200), progress=False)
    assert_same(trainer.parameters, reference.parameters)


def test_a_pickled_trainer_goes_on_where_it_was():
    trainer = fg.Trainer(classifier(), fg.Adam(0.1), frozen="b1")
    trainer.step(data(8))
    trainer.lr = 0.03
    twin = pickle.loads(pickle.dumps(trainer))
    assert [twin.step(data(8)) for _ in range(3)] == [trainer.step(data(8)) for _ in range(3)]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: fg.Trainer(fg.mlp([2, 2]), fg.Adam()), r"scalar loss, got \(batch, 2\)"),
        (lambda: fg.Trainer(classifier(), fg.Adam), "a graph and an optimiser"),
        (lambda: fg.Trainer(classifier(), fg.Adam(), frozen=["W9"]), "W9"),
        (lambda: fg.Trainer(classifier(), fg.Adam(), frozen=["W1", "b1", "W2", "b2"]), "nothing to train"),
        (lambda: fg.SGD(lr=float("nan")), "lr must be"),
        (lambda: fg.Adam(betas=(0.9, 1)), "betas"),
        (lambda: fg.Trainer(classifier(), fg.Adam()).fit(data(4), batch_size=0), "batch_size"),
        (lambda: fg.Trainer(classifier(), fg.Adam()).fit(data(0)), "no rows"),
        (lambda: fg.Trainer(classifier(), fg.Adam()).fit(data(4), validation={"x": [0] * 5}), "labels"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(fg.FwdGraphError, match=message):
        action()


def test_fit_explains_the_habits_of_other_libraries():
    trainer, x, labels = fg.Trainer(classifier(), fg.SGD()), np.zeros((4, 5)), np.zeros(4, int)
    with pytest.raises(fg.GraphError, match="one tuple or dict"):
        trainer.fit(x, labels)
    with pytest.raises(fg.FeedError, match="feeds for validation"):
        trainer.fit((x, labels), validation=0.2)
    with pytest.raises(fg.GraphError, match="seed"):
        trainer.fit((x, labels), seed=-1)
