"""Make every picture in this folder, most by running the code on the pages that show them.

python docs/images/make.py
"""

import contextlib
import re
from itertools import pairwise
from pathlib import Path

import graphviz

from fwdgraph.draw import style
from fwdgraph.draw.layout import encode

FOLDER = Path(__file__).resolve().parent


def stages() -> graphviz.Digraph:
    """The drawing on the architecture page. Each box has a label, a column, a row and a colour."""
    core, passes, code = "#dbeafe", "#fef3c7", "#dcfce7"
    boxes = {
        "ops": ("ops and\\nimporters", 0, 1, core),
        "nodes": ("nodes", 1, 1, core),
        "autodiff": ("autodiff", 1, 0, core),
        "graph": ("Graph", 2, 1, core),
        "executor": ("executor", 2, 0, core),
        "run": ("Run, with\\nevery value", 3, 0, core),
        "tools": ("backward,\\ndraw, inspect", 4, 0, core),
        "simplify": ("simplify", 3, 1, passes),
        "tile": ("tile", 4, 1, passes),
        "fuse": ("fuse", 5, 1, passes),
        "lower": ("lower", 5, 2, passes),
        "schedule": ("schedule", 4, 2, passes),
        "allocate": ("allocate", 3, 2, passes),
        "plan": ("Plan", 2, 2, code),
        "emit": ("emit\\nLLVM IR", 1, 2, code),
        "native": ("predict(x),\\nor a C object", 0, 2, code),
    }
    dot = style.canvas(layout="neato")
    dot.engine = "neato"
    dot.attr("node", shape="box", style="rounded,filled", width="1.2", height="0.55", color="#64748b")
    for name, (label, column, row, color) in boxes.items():
        dot.node(name, label, pos=f"{1.6 * column},{-0.95 * row}!", fillcolor=color)
    dot.edges(pairwise(["ops", "nodes", "graph", "executor", "run", "tools"]))
    dot.edges(pairwise(["graph", *list(boxes)[7:]]))
    dot.edge("nodes", "autodiff", dir="both")
    return dot


def make_pictures(folder: Path) -> None:
    (folder / "stages.svg").write_bytes(encode(stages(), "svg"))
    for page in ("tutorial.md", "drawing.md"):
        # From that heading on, the tutorial needs MNIST and draws nothing.
        text = (FOLDER.parent / page).read_text(encoding="utf-8").partition("## Real digits")[0]
        code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
        with contextlib.chdir(folder):
            exec(compile(code, page, "exec"), {})


if __name__ == "__main__":
    make_pictures(FOLDER)
