import numpy as np
import pytest
from case_format import example
from numpy.testing import assert_allclose
from op_cases import CASES

import fwdgraph as fg


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-14)])
def test_a_network_has_pytorchs_jacobian(engine, need, dtype, tolerance):
    torch = need("torch")
    network = fg.mlp([8, 17, 3], activation="tanh", dtype=dtype)
    y, x = network["Z2"], network["x"]
    run = engine(fg.Graph([y, fg.jacobian(y, x)]))
    W1, b1, W2, b2 = (torch.tensor(each).double() for each in network.parameters.values())
    rows = np.random.default_rng(0).normal(size=(5, 8)).astype(dtype)
    expected = [
        torch.autograd.functional.jacobian(lambda v: (torch.tanh(v @ W1 + b1) @ W2 + b2).softmax(0), row)
        for row in torch.tensor(rows).double()
    ]
    assert_allclose(run(rows)[1], expected, atol=tolerance)
    assert_allclose(run(rows[0])[1], expected[0], atol=tolerance)
    assert run(rows[:0])[1].shape == (0, 3, 8)


@pytest.mark.parametrize("case", [case for case in CASES if case.gradients], ids=lambda case: case.id)
def test_through_every_op_it_matches_backward_passes_or_refuses_to_mix_rows(case):
    graph, feeds, _ = example(case._replace(oracle=lambda *operands: 0), "float64", rows=2)
    (y,) = graph.outputs
    run = graph.forward(feeds)
    for x in graph.inputs:
        if not x.dtype.kind == y.dtype.kind == "f":
            continue
        units = np.eye(run.output.size).reshape(-1, *run.output.shape)
        full = np.reshape([run.backward(unit)[x] for unit in units], run.output.shape + run[x].shape)
        if x.ndim > 1 or x.shape == ("batch",):
            rows = "batch" if "batch" in x.shape else x.shape[0]
            same_rows, by_rows = np.eye(run[x].shape[x.shape.index(rows)], dtype=bool), None
            if rows in (y.shape if rows == "batch" else y.shape[:1]):
                by_rows = np.moveaxis(full, (y.shape.index(rows), y.ndim + x.shape.index(rows)), (0, 1))
            is_first = x is graph.inputs[0]
            indexes_rows = case.op in ("gather", "sort", "topk", "grid_sample" if is_first else "scatter")
            if by_rows is None or by_rows[~same_rows].any() or indexes_rows:
                with pytest.raises(fg.GradientError, match="jacobian"):
                    fg.jacobian(y, x)
                continue
            full = by_rows[same_rows]
        found = fg.Graph(fg.jacobian(y, x), graph.inputs).forward(feeds).output
        assert_allclose(found, full, atol=1e-12, strict=True)


def test_a_linear_layer_has_its_weights_in_every_row(engine):
    x, weights = fg.input("x", ("batch", 2)), np.array([[1, 2, 3], [4, 5, 6]], "float32")
    assert_allclose(engine(fg.Graph(fg.jacobian(x @ weights, x)))(np.zeros((4, 2))), [weights.T] * 4)


def test_the_jacobian_of_a_jacobian_is_the_hessian(engine):
    x = fg.input("x", ("batch", 2))
    slope = fg.jacobian(x[:, 0] ** 2 * x[:, 1], x)
    slopes, hessians = engine(fg.Graph([slope, fg.jacobian(slope, x)]))([[1, 2], [3, 4]])
    assert_allclose(slopes, [[4, 1], [24, 9]])
    assert_allclose(hessians, [[[4, 2], [2, 0]], [[8, 6], [6, 0]]])


def test_by_a_hidden_layer_and_by_an_unrelated_input():
    network, other = fg.mlp([2, 3, 4], output="linear"), fg.input("other", ("batch", 5))
    y = network["Z2"]
    run = fg.Graph([fg.jacobian(y, network["Z1"], name="J"), fg.jacobian(y, other)]).forward(
        [1, 2], np.ones(5)
    )
    assert_allclose(run["J"], network.parameters["W2"].T)
    assert_allclose(run.outputs[1], np.zeros((4, 5)))


@pytest.mark.parametrize(
    "mix", [lambda x: x - fg.mean(x, 0), lambda x: x @ x.T @ x, lambda x: x.T, lambda x: x[[1, 0]] + x]
)
def test_rows_that_depend_on_each_other_are_refused(mix):
    x = fg.input("x", (2, 2))
    with pytest.raises(fg.GradientError, match="other rows of 'x'"):
        fg.jacobian(mix(x), x)
