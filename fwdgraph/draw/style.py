"""The one style of every picture. Hues are from Okabe and Ito's palette for colour-blind readers.

A picture brings its own white paper, so it reads the same on a light page and a dark one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import graphviz
import numpy as np

PAPER = "#ffffff"
INK = "#1f2933"
MUTED = "#5b6672"
LINE = "#87919c"
FAINT = "#cfd5db"
BLUE = "#0072b2"
ORANGE = "#d98b00"
PURPLE = "#8f3f76"  # gradients
ALARM = "#c43d00"  # NaN and infinity
PANELS = ("#f4f6f8", "#e9edf1")  # behind scopes, by turns as they nest

FONT = "Helvetica,Arial,sans-serif"
LARGE, NORMAL, SMALL = 14, 12, 10  # at 13, Graphviz measures text 5% narrower than a browser sets it

SIGNED = ("#b86e00", "#f0bd62", "#f3f3f1", "#74b4dc", "#005b91")
HEAT = ("#fffdf5", "#fde8a8", "#f2a444")  # light enough for dark text throughout
GREYS = (PAPER, INK)


class Look(NamedTuple):
    fill: str
    border: str
    pen: float = 1.0
    style: str = "rounded,filled"


# Each role differs in its outline as well as its hue.
LOOKS = {
    "input": Look("#e3f1fa", BLUE, 1.6),
    "parameter": Look("#fdf3dc", ORANGE, style="filled"),
    "constant": Look(PANELS[0], FAINT, style="filled"),
    "op": Look(PAPER, LINE),
    "output": Look("#e0f4ec", "#00805d", 2.6),
    "group": Look(PANELS[1], MUTED, 1.2, "rounded,filled,dashed"),
}


def shade(ramp: Sequence[str], position: float) -> str:
    """The colour at `position`, from 0 to 1, along `ramp`."""
    scaled = min(max(position, 0.0), 1.0) * (len(ramp) - 1)
    step = min(int(scaled), len(ramp) - 2)
    low, high = (bytes.fromhex(color[1:]) for color in ramp[step : step + 2])
    return "#" + bytes(round(a + (b - a) * (scaled - step)) for a, b in zip(low, high)).hex()


def signed_shade(fraction: float) -> str:
    """Orange for -1, nearly white for 0, blue for 1, and black for what is not a number."""
    return shade(SIGNED, (fraction + 1) / 2) if np.isfinite(fraction) else "#000000"


def canvas(**attributes: str) -> graphviz.Digraph:
    text = {"fontname": FONT, "fontsize": str(NORMAL), "fontcolor": INK}
    return graphviz.Digraph(
        "fwdgraph",
        graph_attr={**text, "bgcolor": PAPER, "pad": "0.18", "outputorder": "edgesfirst", **attributes},
        node_attr={**text, "shape": "box", "margin": "0.13,0.06", "width": "0", "height": "0"},
        edge_attr={**text, "color": LINE, "arrowsize": "0.65", "penwidth": "1.1"},
    )
