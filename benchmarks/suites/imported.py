"""Models that come from scikit-learn, from NumPy code and from ONNX files."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fwdgraph as fg
from benchmarks.cases import COMPILED, Call, Case, Entry, Job, Target, count_rows
from benchmarks.networks import MNIST, Network, random_feeds, workload
from benchmarks.peers import in_numpy, in_onnx
from benchmarks.peers.in_onnx import Arrays
from benchmarks.suites.forward import forward_job

BY_HAND = "fwdgraph built by hand"


def _sklearn_job(threads: int) -> Job:
    from sklearn.datasets import make_classification
    from sklearn.neural_network import MLPClassifier

    x, labels = make_classification(500, 30, n_informative=10, n_classes=3, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # it need not converge
        model = MLPClassifier((64, 32), max_iter=20, random_state=0).fit(x.astype(np.float32), labels)
    network = Network(list(zip(model.coefs_, model.intercepts_, ["relu", "relu", "softmax"])))
    job = forward_job(network, random_feeds(network, 1), threads)
    entries = [
        # This alone gives the labels as well as the probabilities.
        Entry(
            COMPILED,
            lambda: fg.from_sklearn(model).compile(threads=threads),
            ("onnx", "fwdgraph.interop.sklearn"),
            outputs=lambda result: result[1:],
        ),
        Entry("scikit-learn", lambda: model.predict_proba),
        *(entry for entry in job.entries if entry.name.startswith("ONNX Runtime")),
    ]
    return replace(job, entries=entries)


def _request_job(threads: int) -> Job:
    """A service's call: from a dict with text and missing values to a text label and its probabilities."""
    import pandas
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    random, rows = np.random.default_rng(0), 500
    numbers = {name: random.normal(40, 10, rows) for name in ("age", "income", "debt", "years", "hours")}
    counts = {"city": 20, "job": 8, "plan": 3}
    texts = {name: [f"{name} {n}" for n in random.integers(0, count, rows)] for name, count in counts.items()}
    table = pandas.DataFrame(numbers | texts)
    table.loc[::7, "income"] = np.nan
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), list(numbers)),
        (OneHotEncoder(handle_unknown="ignore"), list(texts)),
    )
    model = make_pipeline(columns, MLPClassifier((32,), max_iter=20, random_state=0))
    with warnings.catch_warnings(action="ignore"):  # it need not converge
        model.fit(table, np.where(table["age"] > table["debt"], "approve", "reject"))

    def in_sklearn(request: dict[str, Any]) -> tuple[Any, Any]:
        probabilities = model.predict_proba(pandas.DataFrame([request]))[0]
        return model.classes_[probabilities.argmax()], probabilities

    requests = table.to_dict("records")
    entries = [
        Entry(COMPILED, lambda: fg.from_sklearn(model).compile(threads=threads)),
        Entry("scikit-learn", lambda: in_sklearn),
    ]
    return Job(entries, requests, list(map(in_sklearn, requests[:2])), dtype="float64")


def _traced_job(rows: int, threads: int, data: Path | None) -> Job:
    network, feeds = workload(MNIST, rows, data)
    job = forward_job(network, feeds, threads)

    def predict(weights: dict[str, Any], x: Any) -> Any:
        return in_numpy.plain(network.with_weights(list(weights.values())))(x)

    weights = {f"w{n}": array for n, array in enumerate(network.weights)}
    entries = [
        replace(
            job.entries[0], prepare=lambda: fg.trace(predict, weights, feeds[0]).compile(threads=threads)
        ),
        replace(job.entries[0], name=BY_HAND),
        Entry("NumPy (plain)", partial(in_numpy.plain, network)),
    ]
    return replace(job, entries=entries)


def _stored(path: Path, prefix: str) -> Arrays:
    """NAME.npz holds inputs for NAME.onnx under "in:<name>", and the right outputs under "out:<name>"."""
    with np.load(path.with_suffix(".npz")) as arrays:
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def _without_zipmaps(outputs: list[Any]) -> list[Any]:
    return [[list(row.values()) for row in each] if isinstance(each, list) else each for each in outputs]


def _file_job(path: Path, threads: int) -> Job:
    return onnx_job(path, _stored(path, "in:"), _stored(path, "out:"), threads)


def onnx_job(path: Path, inputs: Arrays, outputs: Arrays, threads: int, shapes: Any = None) -> Job:
    def ours() -> Call:
        graph = fg.load(path, shapes=shapes)
        graph = graph.with_outputs([graph[name] for name in outputs], [graph[name] for name in inputs])
        predict = graph.compile(threads=threads)
        return lambda feeds: predict(*feeds.values())

    entries = [
        Entry(COMPILED, ours, ("onnx", "fwdgraph.interop.onnx")),
        Entry(
            "ONNX Runtime (run)",
            lambda: partial(in_onnx.ort_session(path, threads).run, list(outputs)),
            ("onnxruntime",),
            outputs=_without_zipmaps,
        ),
    ]
    if b"ZipMap" not in path.read_bytes():  # its list of dicts fits no buffer
        bound = partial(in_onnx.ort_file_bound, path, inputs, outputs, threads)
        entries.append(Entry("ONNX Runtime (bound buffers)", bound, ("onnxruntime",)))
    doubles = any(array.dtype == np.float64 for array in outputs.values())
    return Job(entries, [inputs], [tuple(outputs.values())] * 2, dtype="float64" if doubles else "float32")


def cases(threads: int, data: Path | None) -> Iterator[Case]:
    targets = [Target(50, "scikit-learn"), Target(10, "ONNX Runtime")]
    yield Case("MLPClassifier 30-64-32-3, 1 row", partial(_sklearn_job, threads), targets)
    yield Case("Pipeline with text columns, 1 dict", partial(_request_job, threads))
    for rows in (2, 10_000):
        make_job = partial(_traced_job, rows, threads, data)
        yield Case(f"Traced {MNIST}, {count_rows(rows)}", make_job, [Target(0.95, BY_HAND)])
    for path in sorted(data.rglob("*.onnx")) if data else []:
        inputs = _stored(path, "in:").values() if path.with_suffix(".npz").exists() else []
        # Most of the lead on a small dense model is the cheaper call. Elsewhere arithmetic decides.
        small_and_dense = path.stat().st_size < 100_000 and all(array.ndim <= 2 for array in inputs)
        yield Case(path.name, partial(_file_job, path, threads), [Target(3 if small_and_dense else 1.2)])
