"""The benchmark harness: it checks before it times, and reports what it measured."""

import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import cycle, pairwise
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose
from processes import slow

from benchmarks import __main__ as command
from benchmarks import timing
from benchmarks.cases import BARE, BEST_PEER, BEST_RUNTIME, COMPILED, Case, Entry, Job, Target
from benchmarks.charts import save_chart
from benchmarks.networks import MNIST, Network, random_feeds, random_network, workload
from benchmarks.results import Result, is_ours
from benchmarks.suites import SUITES, forward
from benchmarks.tables import sections, show_time
from benchmarks.timing import Runner, Timing, race


def doubling(*entries):
    feeds = [np.full((1, 2), n, np.float32) for n in (1, 2, 3)]
    return Job(list(entries), feeds, [2.0 * x for x in feeds[:2]])


def test_quick_mode_writes_tables_json_and_charts(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_L2_SIZE", "512")
    arguments = ["forward", "training", "--quick", "--contender", "fwdgraph", "--contender", "numpy"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *arguments, "--out", tmp_path],
        cwd=Path(__file__).resolve().parents[2],
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(list(tmp_path.iterdir())) == 6
    record = json.loads((tmp_path / "forward.json").read_text())
    assert record["machine"]["versions"]["numpy"] == np.__version__
    assert record["machine"]["environment"]["OPENBLAS_L2_SIZE"] == "512"
    (case,) = record["cases"]
    medians = {name: entry["median"] for name, entry in case["entries"].items()}
    assert set(medians) == {COMPILED, "fwdgraph executor", "NumPy (plain)", "NumPy (in place)"}
    best = min(medians["NumPy (plain)"], medians["NumPy (in place)"])
    assert case["over_best_runtime"] == best / medians[COMPILED]
    assert show_time(best) in (tmp_path / "forward.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [(["backward"], "backward"), (["--case", "4-4-4"], "4-4-4"), (["--threads", "0"], "--threads")],
)
def test_a_mistake_on_the_command_line_is_named(arguments, named, capsys):
    with pytest.raises(SystemExit):
        command.main(arguments)
    assert named in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(("culprit", "status"), [(COMPILED, 1), ("JAX", 0)])
def test_only_a_wrong_result_of_ours_fails_the_command(culprit, status, monkeypatch, tmp_path, capsys):
    absent = Entry("Absent", pytest.fail, needs=("no_such_runtime",))
    job = doubling(Entry(culprit, lambda: lambda x: x * 3), absent)
    monkeypatch.setattr(forward, "cases", lambda threads, data: [Case("double", lambda: job)])
    monkeypatch.setattr("benchmarks.machine.peak_gflops", lambda: 100)
    assert command.main(["--out", str(tmp_path)]) == status
    printed = capsys.readouterr().out
    assert "the result is wrong by 1" in printed and "no_such_runtime is not installed" in printed


def test_missing_data_is_reported_case_by_case(tmp_path):
    (tmp_path / "alone.onnx").touch()
    arguments = ["imported", "--case", "MNIST", "--case", "alone", "--data", str(tmp_path)]
    assert command.main([*arguments, "--out", str(tmp_path)]) == 1
    cases = json.loads((tmp_path / "imported.json").read_text())["cases"]
    files = [Path(case["failures"][COMPILED].strip("'")).name for case in cases]
    assert files == ["t10k-images-idx3-ubyte.gz"] * 2 + ["alone.npz"]


@pytest.mark.parametrize(
    ("call", "why"),
    [
        (lambda x: x * 2.001, "wrong by"),
        (lambda x: x * np.nan, "wrong by nan"),
        (lambda x: np.full_like(x, 2), "wrong by 2"),  # right for the first feed only
        (lambda x: x[0] * 2, "shape"),
        (lambda x: (x * 2, x * 2), "shorter"),
        (partial(np.multiply, 2, out=np.empty((1, 2))), "same memory"),
    ],
)
def test_a_wrong_entry_is_not_timed(call, why):
    job = doubling(Entry("wrong", lambda: call), Entry("right", lambda: lambda x: x * 2))
    timings, failures = race(job, 0.001, threads=1)
    assert list(timings) == ["right"]
    assert why in failures["wrong"]


def test_entries_take_turns_and_rotate_through_the_feeds():
    calls = []

    def entry(name):
        return Entry(name, lambda: lambda x: calls.append((name, x[0, 0])) or x * 2)

    race(doubling(entry("a"), entry("b")), 0.001, threads=1)
    assert sum(before[0] != after[0] for before, after in pairwise(calls)) == 2 * timing.TURNS + 1
    seen = [value for name, value in calls if name == "a"]
    assert seen == [n % 3 + 1 for n in range(len(seen))]


def test_the_median_and_p99_of_known_calls(monkeypatch):
    """On a clock that only the calls move: 49 in 50 take 1 us, and the other takes 11."""
    clock, costs = [0.0], cycle([1e-6] * 49 + [11e-6])

    def call(x):
        clock[0] += next(costs)
        return x * 2

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock[0], process_time=float))
    runner = Runner(Entry("a", lambda: call), doubling())
    runner.take_turn(0.004)
    assert_allclose([runner.timing().median, runner.timing().p99], [1.2e-6, 11e-6], rtol=0.01)


@pytest.fixture
def result():
    medians = {COMPILED: 1e-6, "NumPy (plain)": 9e-6, "NumPy (in place)": 6e-6, "JAX": 8e-6, "Numba": 2e-6}
    targets = [Target(5), Target(3, "Numba"), Target(8, "NumPy (plain)"), Target(2, "PyTorch")]
    case = Case("a <case>", doubling, targets, compile_limit=1)
    return Result(case, {name: Timing(t, None, 1.5, 1) for name, t in medians.items()}, {}, 50_000, 200)


def test_ratios_and_verdicts(result):
    assert result.ranking() == [COMPILED, "Numba", "NumPy (in place)", "JAX"]
    assert_allclose([result.ratio(BEST_RUNTIME), result.ratio(BEST_PEER)], [6, 2])
    assert [(verdict.what, verdict.met) for verdict in result.verdicts()] == [
        ("fwdgraph compiled over best runtime", True),
        ("fwdgraph compiled over Numba", False),
        ("fwdgraph compiled over NumPy (plain)", True),
        ("compile time", False),
    ]
    summary = [cell.strip() for cell in sections([result])["fwdgraph"].splitlines()[-1].split("|")[1:-1]]
    assert summary == ["a <case>", "1 µs", "50", "25%", "1.5 s", "NumPy, 6 µs", "6x", "2x"]


@pytest.mark.parametrize(("limit", "met"), [(2, False), (4, True)])
def test_the_overhead_is_the_time_beyond_the_bare_network(limit, met):
    timings = {COMPILED: Timing(8, None, 0, 1), BARE: Timing(5, None, 0, 1)}
    [verdict] = Result(Case("loop", doubling, overhead_limit=limit), timings, {}, None, 200).verdicts()
    assert (verdict.measured, verdict.met) == (3, met)


@pytest.mark.parametrize(("cases", "label"), [(1, "6 µs"), (20, "2x")])
def test_charts_label_their_bars(result, cases, label, tmp_path):
    results = [replace(result, case=Case(f"case {n}", doubling)) for n in range(cases)]
    save_chart(results, "some CPU", tmp_path / "chart.svg")
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    texts = [
        node.text.strip() for node in ElementTree.parse(tmp_path / "chart.svg", parser).iter() if node.text
    ]
    assert texts.count(label) == cases


@pytest.mark.parametrize("peer", ["numpy", "onnxruntime", "openvino", "torch", "jax", "numba"])
def test_every_peer_gives_the_right_forward_pass(peer, need):
    need(peer)
    layers = random_network([5, 4, 3, 3], "sigmoid", "softmax").layers
    network = Network([layers[0], (*layers[1][:2], "tanh"), (*layers[2][:2], "relu"), layers[2]])
    job = forward.forward_job(network, random_feeds(network, 3), threads=1)
    entries = [entry for entry in job.entries[1:] if (entry.needs or ("numpy",))[-1] == peer]
    timings, failures = race(replace(job, entries=entries), 0.001, threads=1)
    assert timings
    assert failures == {}


def test_importing_the_harness_turns_telemetry_off():
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    with pytest.raises(ImportError):
        importlib.import_module("openvino_telemetry")


@pytest.mark.parametrize(
    ("suite", "name"),
    [
        ("training", "Adam step, 2-16-16-2"),
        ("training", "Adam step, 8-64"),
        ("training", "One epoch"),
        ("training", "Jacobian"),
        ("imported", "MLPClassifier"),
        ("imported", "Pipeline with text columns"),
        ("imported", "Traced MNIST 784-50-100-10, 2 rows"),
        ("imported", "actorcritic"),
        ("imported", "sk_pipe_strings_zipmap"),
        ("startup", "go1"),
        ("avx2", "3-1-1"),
        ("numba_loop", "3-1-1 sigmoid, 1,000 steps on float64"),
        ("sweep", "17-17-17 tanh float64, 1 row"),
        *(
            ("sweep", f"1 row {way}")
            for way in ("by name", "with out=", "as a vector", "as uint8", "as a Data")
        ),
    ],
)
@slow
def test_cases_pass_their_checks(suite, name, data_dir, need, monkeypatch):
    monkeypatch.setattr(timing, "TURNS", 1)
    need("onnx")
    need("pandas")
    need("numba")
    (case,) = (case for case in SUITES[suite].cases(1, data_dir) if name in case.name)
    job = case.make_job()
    entries = [entry for entry in job.entries if all(map(importlib.util.find_spec, entry.needs))]
    if suite == "sweep":  # its peers are those of the forward pass, tested above
        entries = entries[:2]
    timings, failures = race(replace(job, entries=entries), 0.001, threads=1)
    assert failures == {}
    assert any(map(is_ours, timings))


def test_mnist_feeds_are_many_different_real_digits(data_dir):
    _, feeds = workload(MNIST, 2, data_dir)
    assert len({feed.tobytes() for feed in feeds}) > 500
    assert 0.8 < np.mean(np.array(feeds) == 0) < 0.85
