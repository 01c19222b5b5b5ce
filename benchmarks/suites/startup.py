"""From starting Python to the first prediction of a saved model."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import fwdgraph as fg
from benchmarks.cases import COMPILED, Call, Case, Entry, Job, Target
from benchmarks.networks import POLICY, workload
from benchmarks.peers import in_onnx

# It stops at the prediction, so that the interpreter's shutdown is not timed.
_PROGRAM = "import os, numpy; x = numpy.load('x.npy'); {}; os.write(1, y.tobytes()); os._exit(0)"
_OURS = "import fwdgraph; y = fwdgraph.load('m.safetensors').compile()(x)"
_ORT = (
    "import onnxruntime; s = onnxruntime.InferenceSession('m.onnx');"
    "(y,) = s.run(None, {s.get_inputs()[0].name: x})"
)


def _in_new_process(folder: tempfile.TemporaryDirectory, lines: str, cache: str) -> Call:
    def call(_: None) -> np.ndarray:
        done = subprocess.run(
            [sys.executable, "-c", _PROGRAM.format(lines)],
            cwd=folder.name,
            env={**os.environ, "FWDGRAPH_CACHE_DIR": cache},
            capture_output=True,
            check=True,
        )
        return np.frombuffer(done.stdout, np.float32)

    return call


def _job(path: Path | None) -> Job:
    network, (x, *_) = workload(POLICY, 1, None)  # the go1 policy also takes a row of 48
    folder = tempfile.TemporaryDirectory()  # lasts as long as the entries that hold it
    model = Path(folder.name, "m.onnx")
    model.write_bytes(path.read_bytes() if path else in_onnx.dense_model(network, x.shape))
    graph = fg.load(model)
    graph.save(model.with_suffix(".safetensors"))
    np.save(model.with_name("x.npy"), x)
    entries = [
        Entry(COMPILED, partial(_in_new_process, folder, _OURS, "cache")),
        Entry("fwdgraph with no code cache", partial(_in_new_process, folder, _OURS, "x.npy/unwritable")),
        Entry("ONNX Runtime", partial(_in_new_process, folder, _ORT, ""), ("onnxruntime",)),
    ]
    return Job(entries, [None], [graph.forward(x).output.ravel()] * 2)


def cases(threads: int, data: Path | None) -> Iterator[Case]:
    for path in [None, *(data.rglob("go1_policy.onnx") if data else [])]:
        yield Case(f"Start-up, {path.name if path else POLICY}", partial(_job, path), [Target(1 / 2.5)])
