"""What `help`, editors and type checkers show of the public names."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import fwdgraph as fg
from fwdgraph import draw
from fwdgraph.graph.drawable import DrawingOptions


def public_names():
    for name in fg.__all__:
        value = getattr(fg, name)
        yield name, value
        own = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("fwdgraph")]
        for key, member in (item for base in own for item in vars(base).items()):
            if not key.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
                yield f"{name}.{key}", member


PUBLIC = dict(public_names())
FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}


def test_every_public_name_has_a_docstring():
    assert {"sum", "Graph.compile", "Node.sum", "Node.T", "Run.render", "Trainer.fit"} <= PUBLIC.keys()
    assert [name for name, value in PUBLIC.items() if not (value.__doc__ or "").strip()] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_its_own_name_and_a_true_signature(name):
    signature = inspect.signature(FUNCTIONS[name])
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    assert FUNCTIONS[name].__name__ == name.rpartition(".")[2]
    assert signature.empty not in [signature.return_annotation, *(each.annotation for each in parameters)]
    untyped = [each.name for each in parameters if each.kind is each.VAR_KEYWORD and each.annotation == "Any"]
    assert untyped in ([], ["named"]) or name == "trace"  # feeds, and a traced function's arguments
    assert "name" in signature.parameters or not hasattr(FUNCTIONS[name], "operation")


def test_the_typed_drawing_options_are_those_of_the_views():
    of_views = (list(inspect.signature(view).parameters)[1:] for view in draw._VIEWS.values())
    options = {"gradients", "images"}.union(*of_views)
    assert options == DrawingOptions.__annotations__.keys()
    assert [option for option in options if option not in fg.Graph.render.__doc__] == []


PROGRAM = """
import numpy as np
import fwdgraph as fg

x, w = fg.input("x", ("batch", 1, 4, 4)), np.ones((2, 1, 3, 3))
graph = fg.Graph((2 * fg.conv2d(x, w, stride=2, name="y")).sum(axis=1, keepdims=True))
graph.forward(w).backward(w).render("m.svg", view="neurons", row=1)
fg.conv2d(x, w, strid=2)  # wrong
fg.exp(x, x)  # wrong
x.sum(shape=1)  # wrong
graph.compile(thread=1)  # wrong
graph.render("m.svg", colour="time")  # wrong
graph.to_dot(direction="up")  # wrong
"""


def test_a_type_checker_finds_just_the_mistakes(need, tmp_path):
    need("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    printed = subprocess.run(command, cwd=Path(fg.__file__).parents[1], capture_output=True, text=True).stdout
    errors = [line.partition("program.py:")[2] for line in printed.splitlines() if ": error" in line]
    marked = {at for at, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(error.partition(":")[0]) for error in errors} == marked, printed
