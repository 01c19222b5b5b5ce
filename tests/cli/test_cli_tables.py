"""CSV into and out of the fwdgraph command."""

import csv
from pathlib import Path

import numpy as np
import pytest

import fwdgraph as fg
from fwdgraph.cli import columns, main

PLAIN = "a,b\n1.5,2\n3,4\n"


def weighted(names):
    x = fg.input("x", ("batch", 2), columns=names)
    return fg.Graph(fg.matmul(x, np.float32([1, 100]), name="y"))


NAMED, NAMELESS, YEARS = weighted(["a", "b"]), weighted(None), weighted([2020, 2021])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The lines that are printed, or the error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(columns, "CELLS_AT_ONCE", 4)

    def result(graph, content, arguments="in.csv"):
        Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(["run", str(graph.save("m.safetensors")), *arguments.split()])
        captured = capsys.readouterr()
        return captured.err if status else captured.out.splitlines()

    return result


@pytest.mark.parametrize("graph", [NAMED, NAMELESS], ids=["named", "nameless"])
@pytest.mark.parametrize(
    "content",
    [
        *(PLAIN.replace(",", separator) for separator in [",", ";", "\t", "|", " ", ", "]),
        *(PLAIN.replace("\n", ending) for ending in ["\r\n", "\r", "\n\n", ",\n"]),
        "\N{BYTE ORDER MARK}" + PLAIN,
        "\n" + PLAIN + "\n\n",
        "# " + PLAIN.rstrip(),
        '"a","b"\n"1.5","2"\n"3","4"\n',
        ",a,b\n0,1.5,2\n1,3,4\n",
        "1.5,2\n3,4\n",
        "  1.5e0   2\n    3e0   4\n",
    ],
)
def test_each_way_to_write_a_table_gives_the_same(graph, content, run):
    assert run(graph, content) == ["y", "201.5", "403.0"]


@pytest.mark.parametrize(
    ("graph", "content", "option"),
    [
        (NAMED, 'b,who,a\n2,"Doe, J;\nOslo",1.5\n4,,3\n', ""),
        (NAMED, "B,A\n2,1.5\n4,3\n", ""),
        (NAMED, "A,b,a\n9,2,1.5\n9,4,3\n", ""),
        (NAMED, "a;b\n1,5;2\n3;4\n", "--decimal-comma"),
        (NAMELESS, 'a,b\n"1,5",2\n3,4\n', "--decimal-comma"),
        (NAMELESS, "0,1\n1.5,2\n3,4\n", "--header"),
        (NAMELESS, ",0,1\n0,1.5,2\n1,3,4\n", ""),
        (YEARS, "2021,2020\n2,1.5\n4,3\n", ""),
        (YEARS, "1.5,2\n3,4\n", "--no-header"),
    ],
)
def test_names_and_options_say_how_to_read_a_table(graph, content, option, run):
    assert run(graph, content, f"in.csv {option}") == ["y", "201.5", "403.0"]


@pytest.mark.parametrize(
    ("graph", "content", "words"),
    [
        (NAMED, "", "empty"),
        (NAMED, PLAIN.encode("utf-16"), "UTF-16"),
        (NAMED, PLAIN.encode("utf-16-le"), "UTF-16"),
        (NAMED, "a;b\n1,5;2\n", "line 2, column 'a' has '1,5'; pass --decimal-comma"),
        (NAMELESS, "1,5;2,5\n", "--decimal-comma"),
        (NAMED, "a,b\n1,\n", "line 2, column 'b' is empty"),
        (NAMED, "a,b\n1,2\n,\n3,4\n", "line 3 has no values"),
        (NAMED, "a,b\n1,2\n,\n", "line 3 has no values"),
        (NAMED, ",\n1,2\n", "line 1 has no values"),
        (NAMELESS, "NA,NA\n1,2\n", "'NA', which is not a number"),
        (NAMED, "a,b\n1,2,3\n", "line 2 has 3 fields"),
        (NAMED, 'a,b\n1,"2\n', "quotes"),
        (NAMED, "a,c\n1,2\n", "missing the columns ['b']"),
        (NAMED, "Report\n" + PLAIN, "title"),
        (NAMED, "a,b,a\n1,2,3\n", "more than one column is named 'a'"),
        (NAMED, "a,b\n1e50,2\n", "too large"),
        (NAMELESS, "who,a,b\nme,1,2\n", "got 3: ['who', 'a', 'b']"),
        (NAMELESS, "0,1\n1,2\n", "--header or --no-header"),
        (YEARS, "2030,2031\n1,2\n", "lacks the names ['2020', '2021']"),
    ],
)
def test_a_table_in_doubt_is_an_error_that_names_the_cause(graph, content, words, run):
    message = run(graph, content, "in.csv -o out.csv")
    assert "in.csv" in message and words in message
    assert not Path("out.csv").exists()


def test_several_inputs_and_outputs_with_text_and_large_integers(run):
    x, ids = fg.input("x", ("batch", 2), columns=["a", "b"]), fg.input("id", ("batch",), "int64")
    graph = fg.Graph([fg.add(ids, 1, name="next"), fg.label(x.argmax(1), ['low, "so"', "隠"], name="top")])
    run(graph, f"id,b,a\n{2**63 - 2},1,2\n-{2**53 + 3}.0,2,1\n", "in.csv -o out.csv")
    with open("out.csv", encoding="utf-8", newline="") as file:
        assert [*csv.reader(file)] == [
            ["next", "top"],
            [f"{2**63 - 1}", 'low, "so"'],
            [f"-{2**53 + 2}", "隠"],
        ]
    for wrong in (2**63, 1.5, "nan"):
        assert "int64 cannot hold" in run(graph, f"id,b,a\n{wrong},1,2\n")
    np.save("ids.npy", [7])
    for arguments in ("in.csv id=ids.npy", "in.csv ids.npy", "id=ids.npy x=in.csv"):
        assert run(graph, "a,b\n1,2\n", arguments) == ["next,top", "8,隠"]


def test_a_row_is_one_entry_of_the_batch_in_any_shape(run):
    graph = fg.Graph(fg.transpose(fg.input("x", ("batch", 2, 2), "int8"), (0, 2, 1), name="x.T"))
    assert run(graph, "1,2,3,4\n") == ["x.T[0],x.T[1],x.T[2],x.T[3]", "1,3,2,4"]
    assert run(graph, "x[3],x[2],x[1],x[0]\n1,2,3,4\n")[1:] == ["4,2,3,1"]
    assert run(graph, "p,q,r,s\n")[1:] == []


def test_a_blank_line_in_a_single_column_is_a_missing_value(run):
    graph = fg.Graph(fg.negative(fg.input("x", ("batch",)), name="y"))
    assert run(graph, "my x\n1\nnan\n\n") == ["y", "-1.0", "nan"]
    assert "line 3 has no values" in run(graph, "x\n1\n\n2\n")


def test_outputs_with_different_rows_are_printed_apart_and_leave_an_old_file_whole(run):
    x = fg.input("x", ("batch", 2), "int64")
    graph = fg.Graph([fg.sum(x, 1, name="rows"), fg.sum(x, name="all")])
    assert run(graph, "1,2\n3,4\n") == ["rows", "3", "7", "", "all", "10"]
    Path("out.csv").write_text("old")
    assert "use .npz" in run(graph, "1,2\n3,4\n", "in.csv -o out.csv")
    assert Path("out.csv").read_text() == "old"


def test_categories_that_differ_only_in_spaces_are_not_confused(run):
    x = fg.input("x", ("batch", 2), columns=["a", "b"], categories={"b": ["up", "up ", "down "]})
    graph = fg.Graph(fg.matmul(x, np.float32([1, 100]), name="y"))
    assert run(graph, "a,b\n1,down \n") == ["y", "201.0"]
    assert "differ only in spaces" in run(graph, "a,b\n1,up \n")
