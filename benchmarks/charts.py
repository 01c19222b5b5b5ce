"""Results as a picture: every contender for a few cases, or one ratio for each of many."""

import math
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.cases import BEST_PEER, COMPILED
from benchmarks.results import Result, contender_of, is_ours
from benchmarks.tables import show_ratio, show_time

OURS, ALSO_OURS, THEIRS, BEHIND, INK = "#2563eb", "#a9c3f8", "#b6bcc6", "#dc2626", "#1f2937"
STYLE = {
    "font.size": 9,
    "text.color": INK,
    "ytick.labelcolor": INK,
    "ytick.left": False,
    "svg.hashsalt": "fwdgraph",  # the same results give the same file
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
}
MOST_PANELS = 12


def save_chart(results: list[Result], caption: str, path: Path) -> None:
    results = [result for result in results if result.timings]
    with matplotlib.rc_context(STYLE):
        figure = Figure(layout="constrained")
        title = (
            _draw_panels(figure, results) if len(results) <= MOST_PANELS else _draw_ratios(figure, results)
        )
        figure.suptitle(f"{title}  ·  {caption}", fontsize=10)
        figure.savefig(path, metadata={"Date": None})


def _draw_panels(figure: Figure, results: list[Result]) -> str:
    """A panel for each case, filled column by column."""
    rows = max(1, math.ceil(len(results) / 2))
    bars = max((len(result.ranking()) for result in results), default=1)
    figure.set_size_inches(9.5, 0.5 + rows * (0.5 + 0.17 * bars))
    figure.get_layout_engine().set(h_pad=0.12, w_pad=0.12)
    grid = figure.add_gridspec(rows, 2)
    for position, result in enumerate(results):
        axes = figure.add_subplot(grid[position % rows, position // rows])
        entries = result.ranking()
        times = [result.timings[entry].median for entry in entries]
        colours = [
            OURS if entry == COMPILED else ALSO_OURS if is_ours(entry) else THEIRS for entry in entries
        ]
        drawn = axes.barh(
            list(map(contender_of, entries)), [times[0] / time for time in times], 0.72, color=colours
        )
        axes.bar_label(drawn, list(map(show_time, times)), padding=3)
        axes.set(xticks=[], xlim=(0, 1.2), ylim=(bars - 0.5, -0.5))
        axes.set_title(result.case.name, loc="left", fontsize=9, fontweight="bold")
    return "Speed (longer is faster) and median time of one call"


def _draw_ratios(figure: Figure, results: list[Result]) -> str:
    ratios = {result.case.name: ratio for result in results if (ratio := result.ratio(BEST_PEER))}
    figure.set_size_inches(9.5, 0.6 + 0.19 * len(ratios))
    axes = figure.add_subplot()
    colours = [OURS if ratio >= 1 else BEHIND for ratio in ratios.values()]
    drawn = axes.barh(list(ratios), list(map(math.log, ratios.values())), 0.72, color=colours)
    axes.bar_label(drawn, list(map(show_ratio, ratios.values())), padding=3)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.set(xticks=[], ylim=(len(ratios), -1))
    return "Speed of compiled code over the best peer, on a log scale"
