"""Results as Markdown."""

import textwrap
from collections.abc import Iterator
from typing import Any

from tabulate import tabulate

from benchmarks.cases import BEST_RUNTIME, COMPILED
from benchmarks.results import Result, Verdict, contender_of, is_ours


def three_digits(number: float) -> str:
    return f"{float(f'{number:.3g}'):,g}"


def show_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    units = (("s", 1), ("ms", 1e-3), ("µs", 1e-6))
    unit, size = next(((unit, size) for unit, size in units if seconds >= size), ("ns", 1e-9))
    return f"{three_digits(seconds / size)} {unit}"


def show_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{three_digits(ratio)}x"


def caption(machine: dict[str, Any], threads: int) -> str:
    return f"{machine['cpu']}, {threads} thread{'s' * (threads > 1)}"


def _figures(result: Result, entry: str) -> dict[str, str]:
    timing, rate = result.timings[entry], result.bytes_per_second(entry)
    return {
        "Median": show_time(timing.median),
        "p99": show_time(timing.p99),
        "GFLOP/s": three_digits(result.gflops(entry)) if result.flops else "",
        "Of peak": f"{result.share_of_peak(entry):.0%}" if result.flops else "",
        "GB/s": three_digits(rate / 1e9) if rate else "",
        "Of memory's": f"{rate / result.bandwidth:.0%} of {three_digits(result.bandwidth / 1e9)}"
        if rate
        else "",
        "Compile": show_time(timing.compile_time),
    }


def _summary(result: Result) -> Iterator[dict[str, str]]:
    ours = next(filter(is_ours, result.timings), None)  # the first entry is the one that the case is about
    if ours:
        best = result.fastest(BEST_RUNTIME)
        yield {
            "Case": result.case.name if ours == COMPILED else f"{result.case.name} ({ours})",
            **_figures(result, ours),
            "Best runtime": f"{contender_of(best)}, {show_time(result.timings[best].median)}" if best else "",
            "Over it": show_ratio(result.ratio(BEST_RUNTIME, ours)),
            "Over Numba": show_ratio(result.ratio("Numba", ours)),
        }


def _target(result: Result, verdict: Verdict) -> dict[str, str]:
    show = show_ratio if verdict.unit == "x" else show_time
    return {
        "Case": result.case.name,
        "What": verdict.what,
        "Target": show(verdict.target),
        "Measured": show(verdict.measured),
        "Verdict": "met" if verdict.met else "**missed**",
    }


def _table(rows: list[dict[str, str]]) -> str:
    """Without the columns that are empty."""
    used = [{name: cell for name, cell in row.items() if any(each[name] for each in rows)} for row in rows]
    return tabulate(used, headers="keys", tablefmt="github", disable_numparse=True)


def sections(results: list[Result]) -> dict[str, str]:
    """Tables by their headings. The last, with every entry, is the long one."""
    tables = {
        "fwdgraph": [row for result in results for row in _summary(result)],
        "Targets": [_target(result, verdict) for result in results for verdict in result.verdicts()],
        "Not timed": [
            {"Case": result.case.name, "Entry": entry, "Why": textwrap.shorten(why.replace("|", "/"), 200)}
            for result in results
            for entry, why in result.failures.items()
        ],
        "Every entry": [
            {
                "Case": result.case.name,
                "Entry": entry,
                **_figures(result, entry),
                "Cores": f"{timing.busy_cores:.1f}",
            }
            for result in results
            for entry, timing in sorted(result.timings.items(), key=lambda item: item[1].median)
        ],
    }
    return {heading: f"## {heading}\n\n{_table(rows)}\n" for heading, rows in tables.items() if rows}
