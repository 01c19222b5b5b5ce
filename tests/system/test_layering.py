"""Each module imports only from its own layer and those before it."""

import ast
from pathlib import Path

import networkx as nx
import pytest
from processes import modules_loaded_by

import fwdgraph

LAYERS = [
    ["errors", "shapes", "arrays", "provenance", "identity"],
    ["node", "order", "rows"],
    ["ops"],
    ["feeds", "naming", "counterparts", "graph", "autodiff", "jacobian", "mlp"],
    ["executor", "run", "backward", "gradient_check"],
    ["compiler"],
    ["train", "interop", "inspect", "draw"],
    ["wiring", "cli", "__init__", "__main__"],
]
LAYER_OF = {name: number for number, names in enumerate(LAYERS) for name in names}
PACKAGE = Path(fwdgraph.__file__).parent


def imported(tree):
    """The dotted names that the code imports when it runs, at any depth."""
    if isinstance(tree, ast.Import):
        yield from (alias.name for alias in tree.names)
    elif isinstance(tree, ast.ImportFrom):
        assert not tree.level, "imports are absolute"
        yield from (f"{tree.module}.{alias.name}" for alias in tree.names)
    elif not (isinstance(tree, ast.If) and ast.unparse(tree.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(tree):
            yield from imported(child)


@pytest.fixture(scope="module")
def imports():
    """An edge from each module or subpackage of fwdgraph to each other one that it imports."""
    graph = nx.DiGraph()
    for path in PACKAGE.rglob("*.py"):
        user = path.relative_to(PACKAGE).with_suffix("").parts[0]
        graph.add_node(user)
        for name in imported(ast.parse(path.read_text("utf-8"))):
            package, part, *_ = [*name.split("."), "__init__"]
            if package == "fwdgraph" and part != user:
                graph.add_edge(user, part if part in LAYER_OF else "__init__")
    return graph


def test_every_module_has_a_layer(imports):
    assert set(imports) <= set(LAYER_OF)


def test_no_module_imports_from_a_later_layer(imports):
    assert imports.has_edge("graph", "node")
    assert [(user, used) for user, used in imports.edges if LAYER_OF[used] > LAYER_OF[user]] == []


def test_building_and_running_load_no_heavy_package():
    loaded = modules_loaded_by("fg.mlp([2, 2]).forward([1, 2]).backward([1, 0])")
    assert not loaded & {"llvmlite", "onnx", "scipy", "graphviz", "pygraphviz", "torch", "sklearn", "pandas"}
