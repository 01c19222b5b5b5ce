import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdgraph as fg

ROWS = np.array([[-1.5, 0.25, 2.0], [0.5, 3.0, -0.75]])


def gated(a, b, sharpness=1.0):
    return a * fg.sigmoid(b * sharpness)


glu = fg.define_op("glu", gated)
straight_through = fg.define_op("straight_through", fg.rint, gradient=lambda g, y, x: g)


def test_it_is_one_node_that_runs_and_differentiates_through_its_body(engine):
    x = fg.input("x", ("batch", 3), "float64")
    y = glu(x, [1, 2, 3], sharpness=2.0, name="y")
    assert [node.op for node in fg.Graph(y).nodes] == ["input", "constant", "glu"]
    gate = 1 / (1 + np.exp([-2, -4, -6]))
    value, slope = engine(fg.Graph([y, fg.grad(fg.sum(y), x)]))(ROWS)
    assert_allclose(value, ROWS * gate)
    assert_allclose(slope, [gate, gate])
    fg.check_gradients(fg.Graph(glu(x, glu(x, x))), ROWS)


def test_its_own_gradient_replaces_the_chain_rule(engine):
    x = fg.input("x", ("batch", 3))
    y = straight_through(x) ** 2
    value, slope, jacobian = engine(fg.Graph([y, fg.grad(fg.sum(y), x), fg.jacobian(y, x)]))(ROWS)
    assert_allclose(value, ROWS.round() ** 2)
    assert_allclose(slope, 2 * ROWS.round())
    assert_allclose(jacobian, slope[:, None] * np.eye(3))
    assert_allclose(fg.Graph(fg.sum(y)).forward(ROWS).backward()["x"], slope)


def test_a_gradient_gets_the_options_and_may_leave_broadcasting_to_the_library():
    shift = fg.define_op("shift", lambda x, b, by: x + b * by, lambda g, y, x, b, by: (None, g * by))
    by = np.array([1.0, 2.0, 3.0])
    y = shift(fg.input("x", ("batch", 3)), fg.parameter(np.zeros(3), name="b"), by=by)
    by[:] = 0
    grads = fg.Graph(fg.sum(y)).forward(ROWS).backward()
    assert (grads["x"].any(), grads["b"].tolist()) == (False, [2, 4, 6])


def test_it_may_share_a_name_with_a_built_in_op(engine):
    x = fg.input("x", (2,))
    ops = [fg.define_op(name, lambda x: x + 1) for name in ("relu", "matmul", "input", "size", "reshape")]
    found = engine(fg.Graph([fg.relu(x), *(op(x) for op in ops)]))([-3, 3])
    assert [each.tolist() for each in found] == [[0, 3]] + [[-2, 4]] * len(ops)


def test_names_inside_a_body_do_not_clash_in_a_gradient():
    op = fg.define_op("squash", lambda x: fg.tanh(x, name="hidden") * 2)
    x = fg.input("x", ())
    assert fg.Graph(fg.grad(op(op(x)), x)).forward(0).output == 4


def test_it_pickles():
    x = fg.input("x", (3,))
    graph = pickle.loads(pickle.dumps(fg.Graph(glu(x, 0))))
    assert (graph.outputs[0].op, graph.forward([2, 4, 6]).output.tolist()) == ("glu", [1, 2, 3])


def slope_by(rule, x):
    return fg.grad(fg.sum(fg.define_op("mine", fg.exp, rule)(x)), x)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: glu(x, [1, 2], name="y"), r"^glu 'y' of float32 \(3,\) and int64 \(2,\)"),
        (lambda x: fg.define_op("mine", lambda v: (v, v))(x), "mine.*one node, got tuple"),
        (lambda x: fg.define_op("mine", lambda v: v * x)(-x), "uses input 'x'; pass that in"),
        (lambda x: fg.define_op("mine", lambda v: v * fg.parameter(2.0, "w"))(x), "uses parameter 'w'"),
        (lambda x: fg.define_op(gated, "glu"), "takes a name"),
        (lambda x: slope_by(lambda g, y, x: (g, g), x), "mine gave 2 values for 1 inputs"),
        (lambda x: slope_by(lambda g, y, x: g[:2], x), r"mine has shape \(2,\) for an input of shape \(3,\)"),
    ],
)
def test_mistakes_are_clear_errors(use, message):
    with pytest.raises(fg.FwdGraphError, match=message):
        use(fg.input("x", (3,)))


@pytest.mark.parametrize("name", ["where", "matmul", "constant", "parameter", "transpose", "sum", "slice"])
def test_an_op_that_has_the_name_of_a_built_in_one_is_not_taken_for_it(name, engine):
    graph = fg.Graph(fg.define_op(name, fg.log)(fg.input("x", ("batch", 2), "float64")) * 2)
    np.testing.assert_allclose(engine(graph)([1, 4]), 2 * np.log([1, 4]))
    run = graph.forward([1, -4])
    assert run.first_nonfinite().node.op == name
    assert "log(1)" in run.explain() and name in run.to_dot().source
