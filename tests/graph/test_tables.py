"""Dicts and text as feeds for an input with columns."""

import sys

import numpy as np
import pytest

import fwdgraph as fg
from fwdgraph.cli import main


def table(dtype="float32", **options):
    return fg.input("x", ("batch", 2), dtype, **{"columns": ["a", "b"], **options})


def test_a_dict_is_one_row_unless_it_names_the_inputs(engine):
    run = engine(fg.Graph(table("int64", columns=["x", "b"]) * 2))
    assert run({"b": 2**60 + 1, "x": True, "other": "text"}).tolist() == [2, 2**61 + 2]
    assert run({"x": [[1, 2]]}).tolist() == [[2, 4]]
    with pytest.raises(fg.FeedError, match=r"missing the columns \['b'\]"):
        run({"x": 1, "B": 2})
    for value in (1.5, None):
        with pytest.raises(fg.FeedError, match="column 'b' of input 'x' expects int64"):
            run({"x": 1, "b": value})


def test_text_becomes_its_position_in_the_categories(engine):
    x = table(categories={"a": ["u", None], 1: ["v", "u"]}, open_columns=["b"])
    run = engine(fg.Graph(x + fg.input("shift", ())))
    np.testing.assert_equal(
        run([["u", "u"], [None, "w"], [np.nan, None]], 0), [[0, 1], [1, -1], [np.nan, -1]]
    )
    assert run({"a": None, "b": "u"}, shift=10).tolist() == [11, 11]


def test_a_first_line_of_text_is_not_taken_for_a_header(tmp_path, capsys):
    x = table(columns=None, categories={0: ["u", "v"], 1: ["NA", "w"]})
    model, rows = str(fg.Graph(x * 1).save(tmp_path / "m.safetensors")), tmp_path / "x.csv"
    rows.write_text("v,w\nNA,NA\n")
    assert main(["run", model, str(rows)])
    assert "pass --header or --no-header" in capsys.readouterr().err
    assert not main(["run", model, str(rows), "--no-header", "-o", str(tmp_path / "y.npy")])
    np.testing.assert_equal(np.load(tmp_path / "y.npy"), [[1, 1], [np.nan, 0]])


def test_a_stream_takes_a_dict_and_keeps_no_reference():
    total = fg.input("total", (2,))
    added = fg.add(total, fg.sum(table(categories={"b": ["u", "v"]}), 0), name="next")
    stream = fg.Graph([added, added * 2]).stream({"total": "next"})
    request = {"a": 2.5, "b": "v"}
    stream(request)
    counted = (request, request["a"], total.dtype)
    before = list(map(sys.getrefcount, counted))
    results = [stream(request).tolist() for _ in range(99)]
    assert results[-1] == [500, 200]
    assert list(map(sys.getrefcount, counted)) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categories": {"c": ["u"]}}, "no column 'c'"),
        ({"categories": {"a": "uv"}}, "must be a list"),
        ({"categories": {"a": [1, 2]}}, "distinct strings"),
        ({"categories": {"a": ["u", "u"]}}, "distinct strings"),
        ({"categories": ["u"]}, "is a dict"),
        ({"categories": {"a": ["u"]}, "dtype": "int64"}, "float dtype"),
        ({"open_columns": ["a"]}, "needs categories"),
    ],
)
def test_categories_that_make_no_sense(options, message):
    with pytest.raises(fg.FwdGraphError, match=message):
        table(**options)
