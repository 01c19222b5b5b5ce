"""The Python in the docs runs, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def python_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


# test_tutorial.py runs the tutorial, and checks what it prints too.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if python_in(p) and p.stem != "tutorial"], ids=lambda p: p.name
)
def test_the_code_runs(page, need, tmp_path, monkeypatch):
    blocks = python_in(page)
    if any("import torch" in block for block in blocks):
        need("torch")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks:
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
