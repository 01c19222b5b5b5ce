"""Graphs: their order, names, parameters and immutability."""

import copy
import os
import pickle
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest

import fwdgraph as fg


def layer(name="x"):
    x = fg.input(name, ("batch", 2))
    return fg.softmax(x @ fg.parameter(np.eye(2, dtype="float32")) + 1)


def names(nodes):
    return [node.name for node in nodes]


def test_nodes_are_in_topological_order_and_inputs_in_order_of_creation():
    first, second = fg.input("z", ()), fg.input("a", ())
    shared = second * first
    graph = fg.Graph([fg.exp(shared) + shared, shared])
    assert graph.inputs == (first, second)
    assert names(graph.nodes) == ["z", "a", "multiply_1", "exp_1", "add_1"]
    assert names(graph.outputs) == ["add_1", "multiply_1"]


def test_inputs_can_be_reordered_and_unused(engine):
    a, b, unused = (fg.input(name, ()) for name in ("a", "b", "unused"))
    graph = fg.Graph(a - b, inputs=[unused, b, a])
    assert engine(graph)(100, 1, 5) == 4
    assert graph.with_outputs(a / b).inputs == (b, a)


def test_a_composite_is_one_node():
    graph = fg.mlp([3, 2, 2])
    assert [node.op for node in graph.nodes if node.inputs] == [
        *("matmul", "add_bias", "sigmoid"),
        *("matmul", "add_bias", "softmax"),
    ]
    node = graph["A1"]
    assert (node.inputs, node.shape, node.dtype) == (
        (graph["matmul_1"], graph["b1"]),
        ("batch", 2),
        "float32",
    )
    assert repr(node) == "<Node 'A1': add_bias float32 (batch, 2)>"
    assert repr(graph) == "<Graph x (batch, 3) -> Z2 (batch, 2), 11 nodes>"


def test_a_node_knows_its_line_and_scope():
    with fg.scope("block"), fg.scope("head"):
        node, line = fg.sigmoid(fg.input("x", ()) * 2), sys._getframe().f_lineno
    assert (node.origin, node.scope) == ((__file__, line), ("block", "head"))
    assert fg.exp(node).scope == ()


def test_networkx_keeps_both_edges_of_a_square():
    x = fg.input("x", (2,))
    dag = fg.Graph(fg.multiply(x, x, name="square")).to_networkx()
    assert isinstance(dag, nx.MultiDiGraph)
    assert list(dag.edges) == [("x", "square", 0), ("x", "square", 1)]
    assert dag.nodes["square"] == {"op": "multiply", "shape": (2,), "dtype": "float32"}


def test_names_do_not_depend_on_other_graphs():
    expected = ["x", "parameter_1", "matmul_1", "constant_1", "add_1", "softmax_1"]
    assert names(fg.Graph(layer()).nodes) == names(fg.Graph(layer()).nodes) == expected


def test_names_are_the_same_in_every_process():
    script = """
import fwdgraph as fg
graph = fg.mlp([3, 4, 2])
gradients = fg.grad(fg.sum(graph["Z2"] ** 2), [graph["W1"], graph["x"]])
print([(node.name, node.shape) for node in fg.Graph(gradients).nodes])
"""
    printed = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1
    assert b"'matmul_4'" in printed.pop()


def test_a_nodes_name_finds_it_in_every_graph():
    y = layer()
    first, second = fg.Graph(fg.exp(y)), fg.Graph(fg.exp(y))
    both = fg.Graph([*second.outputs, *first.outputs])
    assert names(both.outputs) == ["exp_2", "exp_1"]
    assert second.name_of(second.outputs[0]) == "exp_1"
    assert all(graph[node.name] is node for graph in (first, second, both) for node in graph.nodes)


def test_nodes_compare_by_element_and_are_found_by_identity(engine):
    a, b, wide = fg.input("a", (3,)), fg.input("b", (3,)), fg.input("wide", (4,))
    assert a == a and a != b and a in (wide, b, a) and a not in [b, wide, None, "a"] and {a: 1, b: 2}[b] == 2
    with fg.scope("accuracy"):
        same = a == b
    total = a
    total += 1
    graph = fg.Graph([same, a != b, a == a, a != 1, a == (1, 1, 1), total == b])
    assert pickle.loads(pickle.dumps(graph)).summary() == graph.summary()
    assert (same.op, same.scope, same.origin.file) == ("equal", ("accuracy",), __file__)
    x, y = np.array([1, 2, np.nan]), np.array([1, 3, np.nan])
    np.testing.assert_array_equal(engine(graph)(x, y), [x == y, x != y, x == x, x != 1, x == 1, x + 1 == y])
    with pytest.raises(fg.ShapeError, match=r"equal of float32 \(3,\) and float32 \(4,\)"):
        fg.mean(a == wide)


def test_an_automatic_name_gives_way_to_a_chosen_one():
    automatic = fg.exp(fg.input("x", ()))
    assert names(fg.Graph(fg.sin(automatic, name="exp_1")).nodes) == ["x", "exp_2", "exp_1"]


def test_joined_graphs_get_names_that_are_distinct_and_last():
    outputs = [fg.Graph(layer(name)).outputs[0] for name in "abc"]
    for graph in (fg.Graph(outputs), fg.Graph(outputs), pickle.loads(pickle.dumps(fg.Graph(outputs)))):
        assert list(graph.parameters) == ["parameter_1", "parameter_2", "parameter_3"]
        assert all(graph[graph.name_of(node)] is node for node in graph.nodes)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: fg.Graph(fg.exp(x, name="x")), fg.GraphError, "two nodes are named 'x'"),
        (lambda x: fg.Graph([]), fg.GraphError, "at least one output"),
        (lambda x: fg.Graph([x, 3]), fg.DTypeError, "got int"),
        (lambda x: fg.Graph(x, inputs=[]), fg.GraphError, "need input 'x'"),
        (lambda x: fg.Graph(x, inputs=[x, x]), fg.GraphError, "'x' twice"),
        (lambda x: fg.Graph(x, inputs=[x, -x]), fg.GraphError, "negative node"),
        (lambda x: fg.Graph(fg.broadcast_to(x, ("rows", 2))), fg.GraphError, "size 'rows'"),
        (lambda x: fg.Graph(x)["xx"], KeyError, r"no node 'xx'; similar: \['x'\]"),
        (lambda x: fg.Graph(x)[-x], KeyError, "no node"),
        (lambda x: fg.Graph(x).with_parameters({"x": [1, 2]}), KeyError, "not a parameter"),
        (lambda x: fg.mlp([3, 2]).with_parameters({"b1": [1]}), ValueError, r"'b1'.*\(2,\), got \(1,\)"),
        (lambda x: fg.mlp([3, 2]).with_parameters([1, 2]), TypeError, "takes a dict"),
    ],
)
def test_a_bad_graph_or_key_is_a_clear_error(build, error, message):
    with pytest.raises(error, match=message) as caught:
        build(fg.input("x", (2,)))
    assert isinstance(caught.value, fg.FwdGraphError)


def test_new_parameters_belong_to_the_new_graph(engine):
    w = fg.parameter(np.float32(2), name="w")
    y = fg.input("x", ()) * w
    graph = fg.Graph(y)
    tuned = graph.with_parameters({"w": 5.0})
    assert tuned.parameters["w"].dtype == "float32"
    graphs = [graph, tuned, tuned.with_outputs(y + 1), fg.Graph(y + 1), pickle.loads(pickle.dumps(tuned))]
    assert [engine(each)(10) for each in graphs] == [20, 50, 51, 21, 50]


@pytest.mark.parametrize(
    "obtain", [lambda graph: graph, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g, 4))]
)
def test_nothing_in_a_graph_can_be_changed(obtain):
    graph = obtain(fg.Graph(layer()).with_parameters({"parameter_1": np.ones((2, 2))}))
    node = graph["constant_1"]
    for owner, attribute in [(graph, "outputs"), (node, "shape"), (node, "inputs")]:
        with pytest.raises(AttributeError):
            setattr(owner, attribute, ())
    with pytest.raises(TypeError):
        node.attrs["value"] = 0
    for array in (graph.parameters["parameter_1"], *graph.weights().values(), node.attrs["value"]):
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    graph.parameters.clear()
    assert graph.parameters["parameter_1"].tolist() == [[1, 1], [1, 1]]
