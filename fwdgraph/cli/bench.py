"""Timing a model on the executor, compiled, and in ONNX Runtime."""

import importlib.util
import os
import statistics
import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fwdgraph.cli.batches import batch_axis, keeps_rows_apart, split
from fwdgraph.errors import FeedError
from fwdgraph.graph.graph import Graph
from fwdgraph.inspect.text import table
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.order import with_bodies
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import resolve

ROUNDS, SECONDS_PER_ROUND = 7, 0.03

Call = Callable[[], Any]


def timing_report(
    graph: Graph, file: Path, is_whole: bool, feeds: Sequence[Array] | None, rows: int | None, threads: int
) -> str:
    """A table of the time per call on each engine, and of how far its outputs are from the executor's."""
    if feeds is not None and rows is not None:
        raise FeedError("give either input files or --batch")
    arrays = graph.signature.bind(feeds or _random_feeds(graph, rows), {}, copy=False).arrays
    start = time.perf_counter()
    predict = graph.compile(threads=threads)
    notes = [f"Compiling took {time.perf_counter() - start:.2f} s."]
    pieces = list(split(graph, arrays, with_bodies(graph.outputs))) if keeps_rows_apart(predict) else [arrays]
    if len(pieces) > 1:
        notes.append(f"The executor keeps every value, so it takes the batch in {len(pieces)} pieces.")
    calls: dict[str, Call] = {
        "compiled": partial(predict, *arrays),
        "executor": partial(_executed, graph, pieces),
    }
    expected = calls["executor"]()
    if importlib.util.find_spec("onnxruntime") is None:
        notes.append("ONNX Runtime is not installed.")
    else:
        try:
            calls["ONNX Runtime"] = _in_onnx_runtime(graph, file if is_whole else None, arrays, threads)
        except Exception as error:  # its errors have no common base
            notes.append(f"ONNX Runtime cannot run this: {' '.join(str(error).split())}")

    seconds = _seconds_per_call(calls)
    lines = [
        [
            name,
            f"{each * 1e6:,.2f}",
            f"{each / seconds['compiled']:,.1f}x",
            _difference(calls[name](), expected),
        ]
        for name, each in seconds.items()
    ]
    fed = "".join(f"{name} {show(array.shape)}, " for name, array in zip(graph.signature.names, arrays))
    header = ["engine", "microseconds", "relative", "largest difference"]
    return "\n".join(
        [f"{file.name}: {fed}threads={threads}", "", table(header, lines, text_columns=1), "", *notes]
    )


def _executed(graph: Graph, pieces: Sequence[Sequence[Array]]) -> Sequence[Array]:
    if len(pieces) == 1:
        return graph.forward(*pieces[0]).outputs
    results = zip(*(graph.forward(*piece).outputs for piece in pieces))
    return [np.concatenate(parts, batch_axis(graph, node)) for node, parts in zip(graph.outputs, results)]


def _random_feeds(graph: Graph, rows: int | None) -> list[Array]:
    """Normal floats. Integers and categories are 0, a valid index; free sizes but the batch are 1."""
    sizes = dict.fromkeys(graph.signature.sizes, 1)
    if isinstance(graph.signature.batch, str):
        sizes[graph.signature.batch] = rows or 1
    elif rows not in (None, graph.signature.batch):
        raise FeedError("--batch needs a free batch size; free it with --shape NAME=batch,...")
    random = np.random.default_rng(0)
    feeds = []
    for node in graph.inputs:
        feeds.append(random.normal(0, node.dtype.kind == "f", [resolve(size, sizes) for size in node.shape]))
        for at, _ in node.attrs.get("categories", ()):
            feeds[-1][..., at] = 0
    return feeds


def _in_onnx_runtime(graph: Graph, file: Path | None, arrays: Sequence[Array], threads: int) -> Call:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = importlib.import_module("onnxruntime")
    if file and file.suffix.lower() == ".onnx":
        model: str | bytes = str(file.expanduser())
    else:
        from fwdgraph.interop.onnx_export import to_onnx

        model = b"".join(to_onnx(graph))
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    call = partial(session.run, None, dict(zip(map(graph.name_of, graph.inputs), arrays)))
    call()
    return call


def _seconds_per_call(calls: Mapping[str, Call]) -> dict[str, float]:
    """The median of several rounds, for one engine after the other, so that their threads do not compete."""
    seconds = {}
    for name, call in calls.items():
        timer, number = timeit.Timer(call), 1
        while timer.timeit(number) < SECONDS_PER_ROUND:
            number *= 2
        seconds[name] = statistics.median(timer.repeat(ROUNDS, number)) / number
    return seconds


def _difference(found: Any, expected: Sequence[Array]) -> str:
    pairs = zip(found if isinstance(found, tuple | list) else [found], expected)
    with np.errstate(invalid="ignore"):
        gaps = [
            np.where(a == b, 0, np.abs(a - b)).max(initial=0)
            for a, b in pairs
            if isinstance(a, np.ndarray) and a.dtype.kind == "f"  # labels, and a ZipMap's dicts, are left out
        ]
    return f"{np.max(gaps):.1e}" if gaps else "-"
