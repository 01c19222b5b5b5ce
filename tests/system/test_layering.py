"""Each folder imports only from those before it, so that the package can be read in that order."""

import ast
from pathlib import Path

import networkx as nx
import pytest
from processes import modules_loaded_by

import fwdgraph

FOLDERS = "errors files ir ops graph autodiff eager compiler inspect draw train interop __init__ cli __main__"
PLACE = {name: number for number, name in enumerate(FOLDERS.split())}
PACKAGE = Path(fwdgraph.__file__).parent


def imported(tree, in_class=False):
    """The dotted names that the code imports when it runs. A method may import what implements it."""
    if isinstance(tree, ast.Import):
        yield from (alias.name for alias in tree.names)
    elif isinstance(tree, ast.ImportFrom):
        assert not tree.level, "imports are absolute"
        yield from (f"{tree.module}.{alias.name}" for alias in tree.names)
    elif isinstance(tree, ast.If) and ast.unparse(tree.test) == "TYPE_CHECKING":
        return
    elif not (in_class and isinstance(tree, ast.FunctionDef)):
        for child in ast.iter_child_nodes(tree):
            yield from imported(child, isinstance(tree, ast.ClassDef))


@pytest.fixture(scope="module")
def imports():
    """An edge from each module to each one that it imports, both named without the package."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")
    }
    graph = nx.DiGraph()
    for user, path in paths.items():
        graph.add_node(user)
        for name in imported(ast.parse(path.read_text("utf-8"))):
            if name.startswith("fwdgraph."):
                name = name.removeprefix("fwdgraph.")
                parent = name.rpartition(".")[0]
                candidates = [name, f"{name}.__init__", parent, f"{parent}.__init__", "__init__"]
                graph.add_edge(user, next(filter(paths.__contains__, candidates)))
    return graph


def test_no_folder_imports_from_a_later_one(imports):
    assert imports.has_edge("graph.graph", "ir.node")
    place = {module: PLACE[module.partition(".")[0]] for module in imports}
    assert [(user, used) for user, used in imports.edges if place[used] > place[user]] == []


def test_no_modules_import_each_other_in_a_circle(imports):
    assert [group for group in nx.strongly_connected_components(imports) if len(group) > 1] == []


def test_the_emitter_knows_no_estimate_and_no_pass(imports):
    emitters = [module for module in imports if module.startswith("compiler.cpu.emit.")]
    reached = set().union(*(nx.descendants(imports, module) for module in emitters))
    assert "compiler.schedules" in reached
    assert [each for each in reached if each.startswith(("compiler.estimates", "compiler.passes"))] == []


def test_building_and_running_load_no_heavy_package():
    loaded = modules_loaded_by("fg.mlp([2, 2]).forward([1, 2]).backward([1, 0])")
    assert not loaded & {"llvmlite", "onnx", "scipy", "graphviz", "pygraphviz", "torch", "sklearn", "pandas"}
