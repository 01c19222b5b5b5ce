"""PyTorch modules, through `from_torch` and through files of both exporters, against their own results."""

import copy
import io

import numpy as np
import pytest

import fwdgraph as fg

pytest.importorskip("torch")
pytest.importorskip("onnxscript")

import torch
import torch_models as models
from onnx_models import assert_same
from torch import nn

exporter_warns = pytest.mark.filterwarnings("ignore")


def assert_computes(graph, module, *feeds, compiled=False):
    expected = [each.detach().numpy() for each in torch.utils._pytree.tree_leaves(module(*feeds))]
    arrays = [each.numpy() for each in torch.utils._pytree.tree_leaves(feeds)]
    assert_same(graph.forward(*arrays).outputs, expected)
    if compiled:
        assert_same(graph.compile()(*arrays), expected)


@exporter_warns
@pytest.mark.parametrize("opset", [14, 20])
@pytest.mark.parametrize("make", models.MODELS)
def test_files_of_the_torchscript_exporter(make, opset):
    (module, draw), file = models.build(make), io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": opset}
    torch.onnx.export(module, (draw(2),), file, dynamo=False, **options)
    assert_computes(fg.from_onnx(file.getvalue()), module, draw(5), compiled=opset == 20)


@exporter_warns
@pytest.mark.parametrize("make", [models.unet, models.gpt, models.tensor_methods])
def test_files_of_the_dynamo_exporter(make):
    module, draw = models.build(make)
    program = torch.onnx.export(module, (draw(2),), dynamic_shapes=({0: "batch"},), verbose=False)
    assert_computes(fg.from_onnx(program.model_proto), module, draw(5))


@pytest.mark.parametrize("make", [models.cnn, models.cells, models.vit])
def test_one_example_row_gives_a_free_batch_and_the_modules_own_parameters(make):
    module, draw = models.build(make)
    graph = fg.from_torch(module, draw(1))
    assert_computes(graph, module, draw(5))
    assert graph.inputs[0].shape[0] == "batch" and graph.outputs[0].name == "output"

    x = draw(3)
    module(x).sin().sum().backward()
    grads = fg.Graph(fg.sum(fg.sin(graph.outputs[0]))).forward(x.numpy()).backward()
    assert set(graph.parameters) == set(dict(module.named_parameters()))
    for name, weight in module.named_parameters():
        np.testing.assert_allclose(grads[name], weight.grad, rtol=1e-3, atol=1e-4, err_msg=name)


def test_a_module_in_training_is_evaluated_and_left_as_it_was(capfd):
    module, draw = models.build(models.normalised_mlp)
    module.double().train()[2].eval()
    before, example = copy.deepcopy(module), draw(4).numpy()
    random_state = torch.get_rng_state()
    graph = fg.from_torch(module, example)
    assert [part.training for part in module.modules()] == [part.training for part in before.modules()]
    assert all(map(torch.equal, module.state_dict().values(), before.state_dict().values()))
    assert torch.equal(torch.get_rng_state(), random_state)
    assert capfd.readouterr() == ("", "")
    assert_computes(graph, before.eval(), draw(3).double())


def test_states_whose_batch_is_their_second_axis():
    module = nn.LSTM(3, 4, batch_first=True)

    def feeds(rows):
        return torch.randn(rows, 2, 3), (torch.randn(1, rows, 4), torch.randn(1, rows, 4))

    graph = fg.from_torch(module, feeds(1))
    assert [(x.name, x.shape) for x in graph.inputs[1:]] == [(f"hx_{at}", (1, "batch", 4)) for at in (0, 1)]
    assert_computes(graph, module, *feeds(3))


def test_shapes_frees_other_axes_and_scopes_follow_the_modules():
    module = nn.TransformerEncoderLayer(4, 2, 6).eval()
    graph = fg.from_torch(module, {"src": torch.randn(3, 2, 4)}, shapes={"src": ("length", "batch", 4)})
    assert_computes(graph, module, torch.randn(6, 5, 4))
    assert graph["linear1.weight"].scope == ("linear1",)
    assert [node.scope for node in graph.nodes if node.op == "attention"] == [("self_attn",)]


def test_a_module_written_for_one_row_keeps_that_and_its_attributes():
    def forward(m, x):
        m.calls += 1
        return m.fc(x.view(1, -1))

    module = models.Wired(forward, fc=nn.Linear(6, 2), calls=0)
    graph = fg.from_torch(module, torch.randn(1, 2, 3))
    assert (graph.inputs[0].shape, module.calls) == ((1, 2, 3), 0)
    assert_computes(graph, module, torch.randn(1, 2, 3))


def test_a_module_that_squeezes_keeps_its_batch():
    module = models.Wired(lambda m, x: m.fc(x).squeeze(), fc=nn.Linear(3, 1))
    assert_computes(fg.from_torch(module, torch.randn(1, 3)), module, torch.randn(4, 3))


def _stopping(m, tokens):
    with torch.no_grad():
        frozen = m.frozen(m.table(tokens))
    h = m.fc(m.table(tokens)) * frozen
    return h + (h.round() - h).detach() + h * h.data + m.fc.bias.detach() * m.fc.bias.clone()


def test_gradients_stop_where_the_modules_do():
    torch.manual_seed(0)
    parts = {"table": nn.Embedding(4, 3, padding_idx=-3), "fc": nn.Linear(3, 2), "frozen": nn.Linear(3, 2)}
    module, tokens = models.Wired(_stopping, **parts), torch.tensor([[1, 1, 2], [0, 3, 1]])
    with torch.no_grad():
        graph = fg.from_torch(module, tokens)
    module(tokens).sum().backward()
    gradients = graph.forward(tokens).backward(np.ones((2, 3, 2)))
    assert set(graph.parameters) == set(dict(module.named_parameters()))
    for name, each in module.named_parameters():
        np.testing.assert_allclose(gradients[name], 0 if each.grad is None else each.grad, atol=1e-5)


def test_a_module_that_stops_every_gradient_still_has_a_jacobian():
    module = models.Wired(torch.no_grad()(lambda m, x: m.fc(x)), fc=nn.Linear(3, 1))
    graph = fg.from_torch(module, torch.ones(2, 3))
    gradients = graph.forward(np.ones((1, 3))).backward(np.ones((1, 1)))
    np.testing.assert_allclose(gradients[graph.inputs[0]], module.fc.weight.detach())


def test_a_shared_layer_keeps_its_first_name_and_its_own_tensors():
    layer = nn.Linear(3, 3)
    weight = layer.weight
    assert set(fg.from_torch(nn.Sequential(layer, layer), torch.ones(2, 3)).parameters) == {
        "0.weight",
        "0.bias",
    }
    assert layer.weight is weight


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (4, {"stride": 2, "padding": 1}),
        (2, {"stride": 3, "output_padding": 2}),
        (3, {"stride": (2, 1), "dilation": 3}),
    ],
)
def test_transposed_convolutions(size, options):
    module = nn.ConvTranspose2d(4, 6, size, groups=2, **options)
    assert_computes(
        fg.from_torch(module, torch.randn(1, 4, 5, 3)), module, torch.randn(3, 4, 5, 3), compiled=True
    )


@pytest.mark.parametrize(
    ("module", "example", "shapes", "message"),
    [
        (nn.AvgPool2d(2, divisor_override=1), torch.ones(1, 1, 2, 2), None, "exporter changed this module"),
        (nn.Linear(3, 1), torch.ones(2, 4), None, "fails on the example"),
        (
            models.Wired(lambda m, x: x if x.sum() > 0 else -x),
            torch.ones(2, 3),
            None,
            "cannot export this Wired",
        ),
        (nn.Linear(3, 1), (torch.ones(2, 3),) * 2, None, "does not fit Linear.forward"),
        (nn.Linear(3, 1), [[1.0, 2.0, 3.0]], None, "no tensor"),
        (nn.Linear(3, 1), torch.ones(2, 3), {"x": ("n", 3)}, r"inputs are \['input'\]"),
        (nn.Linear(3, 1), torch.ones(2, 3), {"input": ("n", 4)}, r"example is \(2, 3\)"),
        (nn.Linear(3, 1).state_dict(), torch.ones(2, 3), None, "expects a torch.nn.Module"),
    ],
)
def test_a_mistake_is_explained(module, example, shapes, message):
    with pytest.raises(fg.FwdGraphError, match=message):
        fg.from_torch(module, example, shapes)
    assert getattr(module, "training", True)
