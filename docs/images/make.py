"""Make every picture in this folder, by running the code on the pages that show them.

python docs/images/make.py
"""

import contextlib
import re
from pathlib import Path

FOLDER = Path(__file__).resolve().parent


def make_pictures(folder: Path) -> None:
    for page in ("tutorial.md", "drawing.md"):
        # From that heading on, the tutorial needs MNIST and draws nothing.
        text = (FOLDER.parent / page).read_text(encoding="utf-8").partition("## Real digits")[0]
        code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
        with contextlib.chdir(folder):
            exec(compile(code, page, "exec"), {})


if __name__ == "__main__":
    make_pictures(FOLDER)
