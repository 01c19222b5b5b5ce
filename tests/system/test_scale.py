"""Large graphs: no recursion over depth, and work that grows as the graph does."""

import cProfile
import gc
import pickle
import pstats
import weakref

import pytest
from case_format import FLOATS
from processes import slow

import fwdgraph as fg


def chain(depth, dtype="float32"):
    x = y = fg.input("x", (), dtype)
    for _ in range(depth):
        y = y + 1
    return x, y


@pytest.fixture(scope="module", params=FLOATS)
def deep(request):
    x, y = chain(10_000, request.param)
    return fg.Graph([y, fg.grad(y, x)])


@slow
def test_a_deep_graph_runs(engine, deep):
    assert engine(deep)(0) == (10_000, 1)


@slow
def test_a_deep_graph_is_updated_differentiated_pickled_and_deleted():
    graph = pickle.loads(pickle.dumps(fg.Graph(chain(10_000)[1])))
    run = graph.forward(0)
    assert (run.output, run.update({"x": 5}).output, run.backward()["x"]) == (10_000, 10_005, 1)
    assert "20001 nodes" in repr(graph)
    assert "add_10000" in repr(run)
    alive = weakref.ref(graph)
    del graph, run
    gc.collect()
    assert alive() is None


def ladder(size):
    """Each rung is used twice, so a walk that forgets where it has been takes 2 ** size steps."""
    y = fg.input("x", ("batch", 2))
    for _ in range(size):
        y = fg.leaky_relu(y) + fg.sigmoid(y)
    return y


def fan(size):
    return sum(fg.input(f"x{at}", ("batch", 2)) * fg.parameter(1.0) for at in range(size))


def calls_to_use(build, size):
    with cProfile.Profile() as profile:
        y = build(size)
        graph = fg.Graph(fg.sum(y))
        run = graph.forward({node: [[0, 0]] for node in graph.inputs})
        run.update({graph.inputs[0]: [[1, 1]]}).backward()
        graph.with_outputs([fg.jacobian(y, graph.inputs[0]), *fg.grad(graph.outputs[0], graph.inputs)])
        pickle.loads(pickle.dumps(run))
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("build", [ladder, fan])
def test_work_grows_linearly(build):
    assert calls_to_use(build, 200) < 10.5 * calls_to_use(build, 20)
