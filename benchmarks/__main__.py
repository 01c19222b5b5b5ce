"""Race fwdgraph against whichever of its peers are installed, and write tables, JSON and charts."""

import argparse
import json
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from benchmarks.cases import COMPILED, Case
from benchmarks.charts import save_chart
from benchmarks.machine import describe, memory_bandwidth
from benchmarks.results import Result, is_ours
from benchmarks.suites import SUITES
from benchmarks.tables import caption, sections
from benchmarks.timing import race


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", default=["forward"], help=f"any of {', '.join(SUITES)} (default: forward)")
    add("--case", action="append", metavar="TEXT", help="only cases with this in their name; may be repeated")
    add("--contender", action="append", metavar="TEXT", help="likewise for contenders")
    add("--threads", type=int, default=1, help="for every contender (default: 1)")
    add("--seconds", type=float, default=0.5, help="of timing for each entry of each case (default: 0.5)")
    add("--data", type=Path, help="holds mnist/, and NAME.onnx with NAME.npz (default: download MNIST)")
    add("--out", type=Path, default=Path("benchmark-results"), help="(default: benchmark-results)")
    add("--quick", action="store_true", help="only the first case of each suite, and only for a moment")
    add("--list", action="store_true", help="name the chosen cases and stop")
    return parser


def matches(name: str, texts: list[str] | None) -> bool:
    return texts is None or any(text.lower() in name.lower() for text in texts)


def measure(case: Case, options: argparse.Namespace, core_peak: float) -> Result:
    try:
        job = case.make_job()
    except OSError as error:
        return Result(case, {}, {COMPILED: f"the data cannot be read: {error}"}, None, core_peak)
    except ModuleNotFoundError as error:
        return Result(case, {}, {"Every entry": f"{error.name} is not installed"}, None, core_peak)
    chosen = [entry for entry in job.entries if matches(entry.name, options.contender)]
    absent = {
        entry.name: f"{name} is not installed"
        for entry in chosen
        for name in entry.needs
        if not find_spec(name)
    }
    entries = [entry for entry in chosen if entry.name not in absent]
    seconds = 0.01 if options.quick else options.seconds
    timings, failures = race(replace(job, entries=entries), seconds, options.threads)
    peak = core_peak * options.threads / (2 if job.dtype == "float64" else 1)
    bandwidth = job.bytes_read and memory_bandwidth(job.bytes_read)
    return Result(case, timings, absent | failures, job.flops, peak, job.bytes_read, bandwidth)


def report(suite: str, results: list[Result], machine: dict, options: argparse.Namespace) -> None:
    where = caption(machine, options.threads)
    heading = f"# {suite}\n\n{where}. One core peaks at {machine['peak_gflops']:.0f} GFLOP/s in float32.\n"
    tables = sections(results)
    print(heading, *(table for name, table in tables.items() if name != "Every entry"), sep="\n")
    record = {"machine": machine, "threads": options.threads, "cases": [each.as_json() for each in results]}
    path = options.out / suite
    path.with_suffix(".md").write_text("\n".join([heading, *tables.values()]), encoding="utf-8")
    path.with_suffix(".json").write_text(json.dumps(record, indent=1), encoding="utf-8")
    save_chart(results, where, path.with_suffix(".svg"))
    print(f"Wrote {path}.md, .json and .svg\n")


def choose_cases(parser: argparse.ArgumentParser, options: argparse.Namespace) -> dict[str, list[Case]]:
    chosen = {}
    for suite in options.suites:
        if suite not in SUITES:
            parser.error(f"there is no suite {suite!r}; choose from {', '.join(SUITES)}")
        cases = SUITES[suite].cases(options.threads, options.data)
        if cases := [case for case in cases if matches(case.name, options.case)]:
            chosen[suite] = cases[:1] if options.quick else cases
    if not chosen:
        parser.error(f"no case matches {options.case}; --list shows them")
    return chosen


def main(arguments: list[str] | None = None) -> int:
    """The exit status is 1 if fwdgraph failed or gave a wrong result. A missed target is only reported."""
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.threads < 1 or not options.seconds > 0:
        parser.error("--threads and --seconds must be positive")
    if options.data and not options.data.is_dir():
        parser.error(f"--data: {options.data} is not a folder")
    chosen = choose_cases(parser, options)
    if options.list:
        print(*(f"{suite}: {case.name}" for suite, cases in chosen.items() for case in cases), sep="\n")
        return 0

    options.out.mkdir(parents=True, exist_ok=True)
    machine, failed = describe(), False
    for suite, cases in chosen.items():
        results = []
        for case in (progress := tqdm(cases, suite, unit="case", leave=False)):
            progress.set_postfix_str(case.name)
            results.append(measure(case, options, machine["peak_gflops"]))
        report(suite, results, machine, options)
        failed |= any(is_ours(entry) for result in results for entry in result.failures)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
