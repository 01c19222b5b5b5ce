"""The tutorial prints what it says that it prints, and the pictures in the docs are up to date."""

import re
import runpy
from pathlib import Path

from pictures import Picture

from examples import mnist

DOCS = Path(__file__).resolve().parents[2] / "docs"


def test_each_block_prints_the_text_below_it(data_dir, tmp_path, monkeypatch, capsys):
    load = mnist.load
    monkeypatch.setattr(mnist, "load", lambda folder: load(data_dir / "mnist"))
    monkeypatch.chdir(tmp_path)
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", page, re.DOTALL)
    assert len(blocks) == page.count("```python")
    names = {}
    for code, printed in blocks:
        exec(code, names)
        assert capsys.readouterr().out == printed


def test_one_command_makes_the_pictures(tmp_path):
    runpy.run_path(str(DOCS / "images" / "make.py"))["make_pictures"](tmp_path)

    def pictures(folder):  # positions depend on the fonts of the machine, and words do not
        return {path.name: sorted(Picture(path.read_bytes()).words) for path in folder.glob("*.svg")}

    assert pictures(tmp_path) == pictures(DOCS / "images")
    pages = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    assert set(re.findall(r"\(images/(.*?)\)", pages)) == set(pictures(tmp_path))
