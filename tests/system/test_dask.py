"""Compiled functions in Dask, on a real cluster of two local processes."""

import os
import pickle
from unittest import mock

import numpy as np
import pytest

import fwdgraph as fg
from fwdgraph.compiler.runtime import function

GRAPH = fg.mlp([5, 8, 3], activation="tanh")


@pytest.fixture(scope="module")
def scoring(need):
    need("dask"), need("distributed")
    return need("examples.dask_scoring")


def test_workers_compile_once_and_agree_with_the_executor(scoring):
    def count_compilations():
        function.make_program = mock.Mock(wraps=function.make_program)

    x = np.random.default_rng(0).normal(size=(4001, 5))
    scores = scoring.score(GRAPH, scoring.da.from_array(x, chunks=(100, 2)))
    assert (scores.shape, scores.dtype, scores.numblocks) == ((4001, 3), "float32", (41, 1))
    with scoring.local_cluster() as client:
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        client.run(count_compilations)
        found = scores.compute()
        assert list(client.run(lambda: function.make_program.call_count).values()) == [1, 1]
    np.testing.assert_allclose(found, GRAPH.forward(x).output, rtol=1e-5)


def test_the_example_counts_every_row(scoring, capsys):
    scoring.main(120_001)
    assert capsys.readouterr().out.startswith("Scored 120,001 rows")


def test_a_token_survives_pickling_and_tells_weights_apart(need):
    tokenize = need("dask.tokenize").tokenize
    predict, other = GRAPH.compile(), GRAPH.with_parameters({"b1": np.ones(8)}).compile()
    token = tokenize(predict, ensure_deterministic=True)
    assert token == tokenize(pickle.loads(pickle.dumps(predict))) != tokenize(other)


def test_functions_with_other_weights_arrive_as_themselves(need):
    x = fg.input("x", (1,))
    twice = fg.define_op("twice", lambda a: a + a, gradient=lambda upstream, output, a: [2 * upstream])
    graph = fg.Graph(twice(x) * fg.parameter(np.float32(1), name="w"))
    sent = [need("cloudpickle").dumps(graph.with_parameters({"w": w}).compile()) for w in (1, 2)]
    assert [pickle.loads(each)([3]).item() for each in sent * 2] == [6, 12, 6, 12]
