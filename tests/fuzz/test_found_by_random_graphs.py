"""Faults that random graphs found, each cut down to its cause."""

import numpy as np

import fwdgraph as fg


def test_an_index_that_is_broadcast_collects_every_gradient(engine):
    table, at, upstream = fg.input("table", 3), fg.input("at", (), "int64"), fg.input("upstream", 8)
    gradient = fg.grad(fg.take(table, fg.broadcast_to(at, 8)), table, upstream)
    found = engine(fg.Graph(gradient, [table, at, upstream]))(np.zeros(3), 1, np.arange(8))
    assert found.tolist() == [0, 28, 0]


def test_an_index_that_is_broadcast_to_no_rows_picks_nothing(engine):
    x = fg.input("x", "batch")
    assert engine(fg.Graph(fg.take(x, fg.broadcast_to(0, "batch"))))(np.zeros(0)).shape == (0,)


def test_the_label_of_a_single_row_keeps_its_dtype(engine):
    found = engine(fg.Graph(fg.label(fg.input("x", ("batch",), "int64"), ["a", "three"])))(0)
    assert (found.dtype, found.item()) == ("<U5", "a")


def test_a_constant_that_is_spread_over_an_empty_shape_with_a_free_size(engine):
    x = fg.input("x", ("batch", 2))
    nothing = fg.broadcast_to(fg.constant(np.float32(1)), ("batch", 0))
    assert engine(fg.Graph(x + fg.sum(nothing)))([[1, 2]]).tolist() == [[1, 2]]
