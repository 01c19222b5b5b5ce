"""Weights stay with their nodes, and no name leads to another weight than the one that was meant."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fwdgraph as fg
from fwdgraph.compiler import pipeline as planner

X = np.random.default_rng(0).normal(size=(6, 4))


def matrix(seed):
    return np.random.default_rng(seed).normal(size=(4, 4))


def two_layers():
    """A graph, its nodes by name, and its version with matrix(3) and matrix(4) for weights."""
    x = fg.input("x", ("batch", 4), "float64")
    A, B = fg.parameter(matrix(1), "A"), fg.parameter(matrix(2), "B")
    hidden = fg.tanh(x @ A, name="hidden")
    graph = fg.Graph(fg.softmax(hidden @ B, name="y"))
    nodes = {node.name: node for node in graph.nodes}
    return graph, nodes, graph.with_parameters({"A": matrix(3), "B": matrix(4)})


def expected(first, second):
    powers = np.exp(np.tanh(X @ matrix(first)) @ matrix(second))
    return powers / powers.sum(1, keepdims=True)


@pytest.mark.parametrize(
    "build",
    [
        lambda tuned, y: fg.Graph(tuned["y"]),
        lambda tuned, y: fg.Graph(tuned[y] * 1),
        lambda tuned, y: fg.Graph(tuned.outputs),
        lambda tuned, y: fg.Graph(tuned.nodes[-1]),
        lambda tuned, y: tuned.with_outputs(y * 1),
        lambda tuned, y: tuned.with_outputs(tuned["hidden"]).with_outputs(y),
        lambda tuned, y: tuned.with_outputs(tuned["hidden"]).with_outputs(tuned["y"]),
        lambda tuned, y: fg.Graph(tuned["hidden"]).with_outputs(tuned["y"]),
        lambda tuned, y: fg.Graph(tuned.with_outputs(y + 0).outputs[0] / 2 + tuned[y] / 2),
        lambda tuned, y: fg.Graph(pickle.loads(pickle.dumps(tuned))["y"]),
        lambda tuned, y: tuned.forward(X).graph,
    ],
)
def test_whatever_is_built_on_a_trained_graph_has_its_weights(build, engine):
    graph, nodes, tuned = two_layers()
    assert_allclose(engine(build(tuned, nodes["y"]))(X), expected(3, 4))
    assert_allclose(engine(graph)(X), expected(1, 2))


def test_a_node_of_the_original_is_a_key_of_the_new_graph_and_its_runs():
    graph, nodes, tuned = two_layers()
    run = tuned.forward(X)
    assert tuned[nodes["A"]] is tuned["A"] is not graph["A"] is graph[tuned["A"]]
    assert nodes["y"] in tuned and nodes["y"] in tuned.outputs and nodes["y"] in run
    assert_allclose(run[nodes["y"]], expected(3, 4))
    changed = run.update({nodes["hidden"]: np.tanh(X @ matrix(1))})
    assert changed.overridden == {tuned["hidden"]}
    assert_allclose(changed.output, expected(1, 4))
    assert_array_equal(run.backward(X)[nodes["A"]], run.backward(X)["A"])


def test_a_gradient_reaches_a_weight_through_either_version():
    _, nodes, tuned = two_layers()
    slope = 1 - np.tanh(X @ matrix(3)) ** 2
    on_new, on_old = fg.sum(tuned["hidden"]), fg.sum(nodes["hidden"])
    assert_allclose(fg.Graph(fg.grad(on_new, nodes["A"])).forward(X).output, X.T @ slope)
    assert_allclose(tuned.with_outputs(fg.grad(on_old, tuned["A"])).forward(X).output, X.T @ slope)
    mixed = fg.grad(on_new + fg.sum(nodes["A"] ** 2), nodes["A"])
    assert_allclose(tuned.with_outputs(mixed).forward(X).output, X.T @ slope + 2 * matrix(3))
    jacobian = fg.Graph(fg.jacobian(tuned["hidden"], nodes["x"])).forward(X).output
    assert_allclose(jacobian, slope[:, :, None] * matrix(3).T)


def test_a_gradient_rule_that_reads_a_weight_reads_the_trained_one():
    w = fg.parameter(2.0, "w")
    scaled = fg.define_op("scaled", lambda v: v, gradient=lambda g, y, v: g * w)
    tuned = fg.Graph(fg.Graph(scaled(w)).with_parameters({"w": 5}).outputs)
    assert tuned.forward().backward()["w"] == 5
    trainer = fg.Trainer(tuned, fg.SGD(1))
    trainer.step()
    assert trainer.parameters["w"] == 0


def test_nodes_from_before_and_after_training_do_not_meet_unnoticed():
    _, nodes, tuned = two_layers()
    with pytest.raises(fg.GraphError, match=r"two different values of parameter 'A'.*with_outputs"):
        fg.Graph(fg.sum(tuned["y"]) + fg.sum(nodes["A"]))


def test_the_trainers_graph_has_the_weights_of_its_last_step(engine):
    graph, nodes, _ = two_layers()
    trainer = fg.Trainer(graph.with_outputs(fg.mean(nodes["y"] ** 2)), fg.SGD(1))
    before = trainer.graph
    trainer.step(X)
    A, B = trainer.parameters.values()
    assert not np.allclose(A, matrix(1))
    assert_allclose(engine(trainer.graph.with_outputs(nodes["hidden"]))(X), np.tanh(X @ A))
    assert_allclose(engine(fg.Graph(trainer.graph["hidden"] @ trainer.graph["B"] + trainer.graph["A"][0]))(X),
                    np.tanh(X @ A) @ B + A[0])  # fmt: skip
    assert_array_equal(before.parameters["A"], matrix(1))


def test_new_weights_are_packed_into_the_plan_that_is_there(monkeypatch):
    x, W = fg.input("x", ("batch", 4), "float64"), fg.parameter(matrix(1), "W")
    y = x @ (W / fg.sqrt(fg.sum(W * W))).T
    graph = fg.Graph([y, -y])
    first, part = graph.compile(), graph.with_outputs(y).compile()
    monkeypatch.delattr(planner, "run_passes")
    tuned = graph.with_parameters({"W": matrix(2)})
    for predict, seed in ((tuned.compile(), 2), (first, 1)):
        assert_allclose(predict(X)[0], X @ matrix(seed).T / np.linalg.norm(matrix(seed)))
    assert_allclose(tuned.with_outputs(y).compile()(X), tuned.forward(X)[y])
    assert_allclose(part(X), first(X)[0])


def test_new_weights_that_are_infinite_are_not_skipped_against_zeros():
    graph = fg.Graph(fg.input("x", ("batch", 128)) @ fg.parameter(np.ones((128, 128), "float32"), "W"))
    assert not graph.compile()(np.zeros(128)).any()
    assert np.isnan(graph.with_parameters({"W": np.full((128, 128), np.inf)}).compile()(np.zeros(128))).all()


def test_new_indices_among_the_weights_are_checked(engine):
    graph = fg.Graph(fg.take(fg.constant([1.0, 2.0]), fg.parameter([0], "at"), name="picked"))
    assert engine(graph)() == 1
    assert engine(graph.with_parameters({"at": [-1]}))() == 2
    with pytest.raises(fg.OutOfRangeError, match="picked"):
        engine(graph.with_parameters({"at": [2]}))()


def towers(seed, look=lambda tower: None):
    """Two towers on one input, whose weights have no names."""
    x = fg.input("x", ("batch", 4), "float64")
    A, B = fg.parameter(matrix(seed)), fg.parameter(matrix(seed + 1))
    b = x @ B
    a = fg.tanh(x @ A)
    look(b)
    return fg.Graph(a + b), a, b


def as_from_a_file(weights):
    return {str(name): np.array(value) for name, value in sorted(weights.items(), reverse=True)}


@pytest.mark.parametrize("look", [fg.Graph, fg.Node._repr_mimebundle_, lambda b: fg.Graph(fg.grad(b, b, b))])
@pytest.mark.parametrize(
    "stored", [lambda weights: weights, as_from_a_file, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_looking_at_a_part_changes_no_name(look, stored):
    for saved, restored in ((towers(1, look), towers(5)), (towers(1), towers(5, look))):
        assert saved[0].summary() == restored[0].summary()
        loaded = restored[0].with_parameters(stored(saved[0].parameters))
        assert_allclose(loaded.forward(X).output, np.tanh(X @ matrix(1)) + X @ matrix(2))


def test_the_names_of_a_part_mean_its_own_weights_in_the_whole():
    whole, _, b = towers(1)
    part = fg.Graph(b)
    trainer = fg.Trainer(whole.with_outputs(fg.mean(whole.outputs[0])), fg.SGD(1), list(part.parameters))
    trainer.step(X)
    assert [np.array_equal(value, matrix(at)) for at, value in enumerate(trainer.parameters.values(), 1)] == [
        0,
        1,
    ]

    new = part.with_parameters({"parameter_1": matrix(7)}).parameters
    for given in (new, {**whole.parameters, **new}):
        assert_array_equal(list(whole.with_parameters(given).parameters.values()), [matrix(1), matrix(7)])
    trained = whole.with_parameters(new).parameters
    for given in (
        {name: trained[name] for name in part.parameters},
        {name: value for name, value in trained.items() if name in part.parameters},
    ):
        assert_allclose(part.with_parameters(given).forward(X).output, X @ matrix(7))
    with pytest.raises(fg.UnknownNodeError, match="weight of another graph"):
        part.with_parameters(trained)


def test_text_that_may_mean_either_of_two_weights_is_refused():
    whole, checkpoint = towers(1)[0], as_from_a_file(fg.Graph(towers(1)[2]).parameters)
    with pytest.raises(fg.GraphError, match=r"\['parameter_1'\] are ambiguous"):
        whole.with_parameters(checkpoint)
    with pytest.raises(fg.GraphError, match="ambiguous"):
        fg.Trainer(whole.with_outputs(fg.mean(whole.outputs[0])), fg.SGD(), frozen=list(checkpoint))


def test_text_is_enough_for_the_first_layer_of_a_chain():
    graph = fg.Graph(
        fg.input("x", ("batch", 4), "float64") @ fg.parameter(matrix(1)) @ fg.parameter(matrix(2))
    )
    assert_allclose(graph.with_parameters({"parameter_1": np.eye(4)}).forward(X).output, X @ matrix(2))


def test_a_part_cut_from_a_graph_reads_the_checkpoint_of_the_whole():
    checkpoint, (whole, _, b) = as_from_a_file(towers(1)[0].parameters), towers(5)
    for part in (whole.with_outputs(b), pickle.loads(pickle.dumps(whole.with_outputs(b)))):
        loaded = part.with_parameters({name: checkpoint[name] for name in part.parameters})
        assert_allclose(loaded.forward(X).output, X @ matrix(2))


def test_the_weights_of_two_towers_can_be_merged_or_copied_across():
    whole, *outputs = towers(1)
    a, b = (fg.Graph(y).with_parameters({"parameter_1": matrix(seed)}) for seed, y in enumerate(outputs, 7))
    merged = whole.with_parameters({**a.parameters, **b.parameters})
    assert_array_equal(list(merged.parameters.values()), [matrix(7), matrix(8)])
    for given in (b.parameters, {name: b.parameters[name] for name in a.parameters}):
        assert_allclose(a.with_parameters(given).forward(X).output, np.tanh(X @ matrix(8)))


def test_the_nodes_of_the_original_are_refused_by_a_copy_from_a_file(tmp_path):
    _, nodes, tuned = two_layers()
    for copy in (pickle.loads(pickle.dumps(tuned)), fg.load(tuned.save(tmp_path / "m.safetensors"))):
        with pytest.raises(fg.GraphError, match=r"not from this graph.*\['A', 'B'\]"):
            copy.with_outputs(nodes["y"])
        with pytest.raises(fg.GradientError, match="another node named 'A'"):
            fg.grad(fg.sum(copy["hidden"]), nodes["A"])


def test_a_gradient_leaves_the_nodes_their_names():
    x = fg.input("x", ("batch", 4))
    graph = fg.Graph(fg.sum(fg.gelu(x) * x))
    fg.Graph(fg.grad(graph.outputs[0], x))
    assert [str(node.name) for node in graph.nodes] == ["x", "gelu_1", "multiply_1", "sum_1"]


def test_a_trainer_pickled_after_a_part_of_its_graph_comes_back_as_it_was():
    whole, _, b = towers(1)
    trainer = fg.Trainer(whole.with_outputs(fg.mean(whole.outputs[0] ** 2)), fg.Adam(0.1))
    trainer.fit(X, batch_size=2, progress=False)
    _, twin = pickle.loads(pickle.dumps([fg.Graph(b), trainer]))
    for each in (trainer, twin):
        each.fit(X, batch_size=2, progress=False)
    assert list(twin.parameters) == list(trainer.parameters)
    assert_array_equal(list(twin.parameters.values()), list(trainer.parameters.values()))


def test_an_unpickled_input_is_older_than_a_new_one():
    loaded = pickle.loads(pickle.dumps(towers(1)[0]))
    loss = fg.mse(loaded.outputs[0], fg.input("a", ("batch", 4)))
    assert [node.name for node in fg.Graph(loss).inputs] == ["x", "a"]


def test_integer_weights_are_refused_by_the_trainer_but_integer_indices_are_not():
    x, order = fg.input("x", ("batch", 2)), fg.parameter([1, 0], "order")
    graph = fg.Graph(fg.mean(x[:, order] @ fg.parameter([[1], [2]], "W") * fg.parameter(1.0, "gain")))
    with pytest.raises(fg.GradientError, match="parameter 'W' is int64"):
        fg.Trainer(graph, fg.SGD())
    assert fg.Trainer(graph, fg.SGD(), frozen="W").step([10, 1]) == 21
