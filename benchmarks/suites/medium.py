"""One input of a medium model, and one Adam step. The cases that name a file need it under --data."""

import copy
import io
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fwdgraph as fg
from benchmarks.cases import COMPILED, Call, Case, Entry, Job, Target, count_rows
from benchmarks.peers import in_onnx

IMAGE = (1, 3, 224, 224)
LR = 1e-3

# A function of benchmarks.modules, its arguments, the shape of the input, and the target.
MODULES = {
    "ResNet-18": ("resnet18", (), IMAGE, 1.3),
    "MobileNetV2": ("mobilenet_v2", (), IMAGE, 1.25),
    "Encoder, 4 layers of 256, 128 tokens": ("encoder", (4, 256), (1, 128, 256), 1.15),
    "Encoder, 2 layers of 128, 1,024 tokens": ("encoder", (2, 128), (1, 1024, 128), 1.2),
}
FILES = {
    "yunet_n_dynamic.onnx": ([(1, 3, 256, 320)], 1.6),
    "ppocr_det_v3.onnx": ([(1, 3, 320, 320)], 1.5),
    "basic_pitch_nmp.onnx": ([(1, 43844, 1)], 2),
    "magika_v3_3.onnx": ([(1, 2048)], 1.25),
    "gtcrn.onnx": ([(1, 257, 1, 2), (2, 1, 16, 16, 33), (2, 3, 1, 1, 16), (2, 1, 33, 16)], 7),
    "dtln_1.onnx": ([(1, 1, 257), (1, 2, 128, 2)], 2.5),
}
TRAINED = {
    "MNIST CNN": ("mnist_cnn", (64, 1, 28, 28), 5),
    "LSTM 16-128, 64 steps": ("lstm_classifier", (32, 64, 16), 1.7),
    "Encoder, 2 layers of 128, 64 tokens": ("encoder_classifier", (16, 64, 128), 2.5),
    "784-512-512-10": ("wide_mlp", (256, 784), 2),
}


def _module(name: str, *arguments: int) -> Any:
    import torch

    from benchmarks import modules

    torch.manual_seed(0)
    return getattr(modules, name)(*arguments)


def _normal(shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def exported(module: Any, shape: tuple[int, ...]) -> bytes:
    import torch

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # this exporter is deprecated, but takes a tenth as long
        torch.onnx.export(module.eval(), torch.zeros(shape), file, dynamo=False, opset_version=17)
    return file.getvalue()


def model_job(model: bytes, shapes: list[tuple[int, ...]], threads: int) -> Job:
    """Every contender reads the same file. ONNX Runtime gives the expected results."""
    session = in_onnx.ort_session(model, 1)
    inputs = {
        port.name: _normal(shape) if "float" in port.type else (abs(_normal(shape)) * 40).astype(np.int32)
        for port, shape in zip(session.get_inputs(), shapes)
    }

    def ours() -> Call:
        predict = fg.from_onnx(model).compile(threads=threads)
        return lambda feeds: predict(*feeds.values())

    entries = [
        Entry(COMPILED, ours, ("fwdgraph.interop.onnx.importer",)),
        Entry("ONNX Runtime", lambda: partial(in_onnx.ort_session(model, threads).run, None)),
        Entry("OpenVINO", partial(in_onnx.openvino_file, model, inputs, threads), ("openvino",)),
    ]
    # A detector sees nothing in noise, so all of its results are tiny.
    return Job(entries, [inputs], [tuple(session.run(None, inputs))] * 2, least_scale=0.01)


def _module_job(name: str, threads: int) -> Job:
    function, arguments, shape, _ = MODULES[name]
    return model_job(exported(_module(function, *arguments), shape), [shape], threads)


def _file_job(name: str, data: Path | None, threads: int) -> Job:
    path = next(data.rglob(name), None) if data else None
    if path is None:
        raise FileNotFoundError(f"{name} is not under --data")
    return model_job(path.read_bytes(), FILES[name][0], threads)


def _step_job(name: str, threads: int) -> Job:
    import torch

    function, shape, _ = TRAINED[name]
    module, random = _module(function), np.random.default_rng(0)
    feeds = [(_normal(shape, seed), random.integers(10, size=shape[0])) for seed in range(8)]

    def ours() -> Call:
        graph = fg.from_torch(module.eval(), torch.from_numpy(feeds[0][0]))
        loss = fg.cross_entropy(graph.outputs[0], fg.input("labels", ("batch",), "int64"))
        step = fg.Trainer(fg.Graph(loss), fg.Adam(LR), threads=threads).step
        return lambda batch: step(*batch)

    def theirs() -> Call:
        torch.set_num_threads(threads)
        model = copy.deepcopy(module).train()
        optimiser = torch.optim.Adam(model.parameters(), LR, fused=True)

        def step(batch: tuple[np.ndarray, np.ndarray]) -> float:
            x, labels = map(torch.from_numpy, batch)
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), labels)
            loss.backward()
            optimiser.step()
            return loss.item()

        return step

    entries = [Entry(COMPILED, ours), Entry("PyTorch (fused Adam)", theirs)]
    return Job(entries, feeds, list(map(theirs(), feeds[:2])))


def cases(threads: int, data: Path | None) -> Iterator[Case]:
    for name, (*_, ratio) in MODULES.items():
        yield Case(name, partial(_module_job, name, threads), [Target(ratio)])
    for name, (_, ratio) in FILES.items():
        yield Case(name, partial(_file_job, name, data, threads), [Target(ratio)])
    for name, (_, shape, ratio) in TRAINED.items():
        targets = [Target(ratio)] if threads > 1 else []
        yield Case(f"Adam step, {name}, {count_rows(shape[0])}", partial(_step_job, name, threads), targets)
