"""The tools on models that other libraries wrote."""

import numpy as np
import pytest

import fwdgraph as fg

MODELS = [
    "bnmlp_dynamo",
    "dwconv_dynamo",
    "gru_dynamo",
    "lenet_legacy11",
    "lstm_legacy17_state",
    "sk_pipe_strings_zipmap",
    "transformer_dynamo23",
    "transformer_legacy17",
]


@pytest.fixture(params=MODELS)
def model(request, data_dir, need):
    need("onnx")
    path = data_dir / "models" / f"{request.param}.onnx"
    with np.load(path.with_suffix(".npz")) as arrays:
        return path, {key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")}


def test_a_healthy_model_is_described_and_not_blamed(model):
    path, feeds = model
    graph = fg.load(path)
    run = graph.forward(feeds)
    upstream = [np.ones_like(output) if output.dtype.kind == "f" else None for output in run.outputs]
    gradients = run.backward(upstream if len(upstream) > 1 else upstream[0])
    for text in (graph.summary(), run.summary(), run.explain(gradients, limit=None)):
        assert graph.outputs[-1].name in text
    assert sum(graph.profile(feeds).flops.values()) > 0
    assert run.first_nonfinite() is None and gradients.first_nonfinite() is None
    assert fg.compare(run, fg.load(path).forward(feeds)) is None


def test_a_damaged_weight_is_found(model):
    path, feeds = model
    graph = fg.load(path)
    name, weight = list(graph.parameters.items())[-1]
    damaged = graph.with_parameters({name: np.full_like(weight, np.nan)}).forward(feeds)
    assert damaged.first_nonfinite().node.name == name
    assert fg.compare(fg.load(path).forward(feeds), damaged).node.name == name
