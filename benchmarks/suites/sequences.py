"""Loops, streams and free sizes. The cases that name a file need it under --data."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fwdgraph as fg
from benchmarks.cases import COMPILED, Call, Case, Entry, Job, Target
from benchmarks.peers import in_onnx

PINNED, PLAIN = "fwdgraph with pinned sizes", "fwdgraph without a stream"
STEPS, STATE, HIDDEN = 200, 4, 32  # of the rollout


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def _model_job(model: Path | bytes, inputs: dict[str, np.ndarray], threads: int, pinned: bool = False) -> Job:
    session = in_onnx.ort_session(model, threads)
    outputs = dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs)))

    def ours(shapes: Any) -> Call:
        predict = fg.from_onnx(model, shapes).compile(threads=threads)
        return lambda feeds: predict(*feeds.values())

    entries = [
        Entry(COMPILED, partial(ours, None), ("fwdgraph.interop.onnx.importer",)),
        Entry("ONNX Runtime", lambda: partial(session.run, None)),
        *[Entry(PINNED, partial(ours, {name: x.shape for name, x in inputs.items()}))] * pinned,
    ]
    return Job(
        entries, [inputs], [tuple(outputs.values())] * 2, least_scale=0.01
    )  # a detector sees nothing in noise


def _file_job(path: Path, shapes: list[tuple[int, ...]], threads: int, pinned: bool = False) -> Job:
    names = (each.name for each in in_onnx.ort_session(path, 1).get_inputs())
    return _model_job(path, {name: _normal(*shape) for name, shape in zip(names, shapes)}, threads, pinned)


def _gru_job(steps: int, threads: int) -> Job:
    from onnx import numpy_helper, parser

    model = parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
        m (float[length, batch, 16] x) => (float[length, 1, batch, 64] y)
        {y = GRU<hidden_size=64, linear_before_reset=1>(x, W, R)}""")
    for name, depth in (("W", 16), ("R", 64)):
        model.graph.initializer.append(numpy_helper.from_array(_normal(1, 192, depth) / 8, name))
    return _model_job(model.SerializeToString(), {"x": _normal(steps, 1, 16)}, threads, pinned=True)


def _rollout_cost(scan: Any, tanh: Any, controls: Any) -> Any:
    to_hidden, from_control, to_rate = _normal(STATE, HIDDEN), _normal(2, HIDDEN), _normal(HIDDEN, STATE) / 8

    def step(state: Any, control: Any) -> tuple[Any, Any]:
        state = state + 0.01 * (tanh(state @ to_hidden + control @ from_control) @ to_rate)
        return state, state

    return (scan(step, _normal(STATE), controls)[1] ** 2).sum()


def _rollout_job(threads: int) -> Job:
    def graph() -> fg.Graph:
        controls = fg.input("controls", (STEPS, 2))
        return fg.Graph(fg.grad(_rollout_cost(fg.scan, fg.tanh, controls), controls))

    def in_jax() -> Call:
        import jax

        gradient = jax.jit(jax.grad(partial(_rollout_cost, jax.lax.scan, jax.numpy.tanh)))
        return lambda controls: np.asarray(gradient(controls))

    entries = [Entry(COMPILED, lambda: graph().compile(threads=threads)), Entry("JAX", in_jax, ("jax",))]
    return Job(entries, [_normal(STEPS, 2)], [graph()(_normal(STEPS, 2))] * 2)


def _voice_job(path: Path, threads: int) -> Job:
    def ours() -> Call:
        vad = fg.load(path).stream({"state": "stateN"}, threads=threads)
        return lambda chunk: vad(input=chunk, sr=16000)

    def carrying(run: Any) -> Call:
        state, rate = np.zeros((2, 1, 128), np.float32), np.array(16000)

        def call(chunk: np.ndarray) -> np.ndarray:
            nonlocal state
            probability, state = run({"input": chunk, "state": state, "sr": rate})
            return probability

        return call

    def plain() -> Call:
        predict = fg.load(path).compile(threads=threads)
        return carrying(lambda feeds: predict(*feeds.values()))

    def theirs() -> Call:
        return carrying(partial(in_onnx.ort_session(path, threads).run, None))

    chunks = list(_normal(50, 1, 576) / 10)
    entries = [Entry(COMPILED, ours), Entry(PLAIN, plain), Entry("ONNX Runtime", theirs)]
    return Job(entries, chunks, list(map(theirs(), chunks[:3])))


def cases(threads: int, data: Path | None) -> Iterator[Case]:
    yield Case(f"Gradient of a rollout of {STEPS} steps", partial(_rollout_job, threads), [Target(5)], 1)
    as_pinned = [Target(1 / 1.15, PINNED)]
    for steps in (1000, 20_000):
        yield Case(f"GRU 16-64, {steps:,} steps", partial(_gru_job, steps, threads), as_pinned, 0.5)
    files = {path.name: path for path in data.rglob("*.onnx")} if data else {}
    if path := files.get("silero_vad.onnx"):
        yield Case(
            f"{path.name} as a stream", partial(_voice_job, path, threads), [Target(7), Target(1, PLAIN)]
        )
    if path := files.get("gtcrn.onnx"):
        shapes = [(1, 257, 1, 2), (2, 1, 16, 16, 33), (2, 3, 1, 1, 16), (2, 1, 33, 16)]
        yield Case(path.name, partial(_file_job, path, shapes, threads), [], 2)
    for name, shape in (("yunet_n_dynamic.onnx", (1, 3, 256, 320)), ("ppocr_det_v3.onnx", (1, 3, 320, 320))):
        if path := files.get(name):
            yield Case(f"{name}, free size", partial(_file_job, path, [shape], threads, True), as_pinned)
