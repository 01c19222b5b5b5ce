"""PyTorch modules, through `from_torch`, against their own results and gradients."""

import copy
import inspect
import io
import random

import numpy as np
import pytest

import fwdgraph as fg

pytest.importorskip("torch")

import torch
import torch_models as models
from torch import nn
from torch.nn import functional as F
from torch_models import assert_computes


def of(function):
    return models.Wired(lambda m, x: function(x))


def assert_slopes(graph, module, x):
    """The gradient at the input on both engines."""
    x = x.clone().requires_grad_()
    y = module(x)
    upstream = torch.linspace(1, 2, y.numel()).reshape(y.shape)
    y.backward(upstream)
    fixed = fg.input("x", x.shape)
    slope = fg.Graph(fg.grad(graph(fixed), fixed, upstream.numpy()))
    for engine in (slope, slope.compile()):
        np.testing.assert_allclose(engine(x.detach()), x.grad, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("make", models.MODELS)
def test_one_example_row_gives_a_free_batch_and_the_modules_own_parameters(make):
    module, draw = models.build(make)
    graph = fg.from_torch(module, draw(1))
    assert_computes(graph, module, draw(5))
    assert_computes(graph, module, draw(1))
    assert graph.inputs[0].shape[0] == "batch" and graph.outputs[0].name == "output"

    x = draw(3)
    module(x.requires_grad_()).sin().sum().backward()
    grads = fg.Graph(fg.sum(fg.sin(graph.outputs[0]))).forward(x.detach()).backward()
    np.testing.assert_allclose(grads[graph.inputs[0]], 0 if x.grad is None else x.grad, rtol=1e-3, atol=1e-4)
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
        (of(lambda x: torch.fft.rfft(x).real), torch.ones(2, 4), None, r"fft_rfft at .*py:.* not supported"),
        (of(lambda x: x.nonzero()), torch.ones(2, 4), None, "shape depends on the values"),
        (of(lambda x: x * random.random()), torch.ones(2, 4), None, "another result on each call"),
        (nn.LazyLinear(2), torch.ones(2, 4), None, "no weights yet"),
        (of(lambda x: "done"), torch.ones(2, 4), None, "returns no tensor"),
        (nn.Linear(3, 1).bfloat16(), torch.ones(2, 3).bfloat16(), None, r"with \.float\(\)"),
        (nn.Linear(3, 1), None, None, "no tensor"),
        (nn.Linear(3, 1), torch.ones(2, 3), {"input": ("n", "n")}, "axes of 2 and of 3"),
        (nn.Linear(3, 1), torch.ones(2, 4), None, "fails on the example"),
        (
            models.Wired(lambda m, x: x if x.sum() > 0 else -x),
            torch.ones(2, 3),
            None,
            "cannot export this Wired at .*torch.cond",
        ),
        (nn.Linear(3, 1), (torch.ones(2, 3),) * 2, None, "does not fit Linear.forward"),
        (nn.Linear(3, 1), [[1.0, 2.0, 3.0]], None, "no tensor"),
        (nn.Linear(3, 1), torch.ones(2, 3), {"x": ("n", 3)}, r"inputs are \['input'\]"),
        (nn.Linear(3, 1), torch.ones(2, 3), {"input": ("n", 4)}, r"example is \(2, 3\)"),
        (nn.Linear(3, 1).state_dict(), torch.ones(2, 3), None, "expects a torch.nn.Module"),
    ],
)
def test_a_mistake_is_explained(module, example, shapes, message, capfd):
    with pytest.raises(fg.FwdGraphError, match=message):
        fg.from_torch(module, example, shapes)
    assert getattr(module, "training", True) and capfd.readouterr() == ("", "")


def test_nodes_have_the_names_of_their_modules_and_the_lines_of_forward():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.act = nn.Linear(3, 3), nn.Hardswish()

        def forward(self, x):
            h = self.act(self.fc(x))
            return self.act(h + x) * 2

    module, x = nn.Sequential(Block(), nn.Softmax(1)), torch.randn(2, 3)
    first = inspect.getsourcelines(Block.forward)[1]
    program = torch.export.export(module, (x,))
    for graph in (fg.from_torch(module, x), fg.from_torch(program)):
        found = {node.name: (node.op, node.origin.line - first) for node in graph.nodes if node.inputs}
        assert found.pop("output")[0] == "softmax"
        assert found == {
            "0.fc.transpose": ("transpose", 1),
            "0.fc.matmul": ("matmul", 1),
            "0.fc": ("add_bias", 1),
            "0.act": ("hardswish", 1),
            "0.add": ("add", 2),
            "0.act_2": ("hardswish", 2),
            "0": ("multiply", 2),
        }
        assert (graph["0.fc"].origin.file, graph["0.fc"].scope) == (__file__, ("0", "fc"))


@pytest.mark.parametrize(
    ("function", "example", "taken", "refused"),
    [
        (lambda x: x.sum(1) / len(x[0]), 4, [4], [3, 5]),
        (lambda x: (x[:, -6:] if x.shape[1] > 6 else x).mean(1), 4, [1, 2, 6], [7]),
        (lambda x: x * 2 if x.shape[1] > 6 else x, 8, [7, 20], [1, 6]),
        (lambda x: x * 2 if x.shape[1] % 2 else x, 3, [1, 5], [2, 4]),
        (lambda x: x * 2 if x.shape[1] == 5 else x, 3, [1, 4, 6], [5]),
        (lambda x: x * 2 if x.shape[1] == 1 else x, 3, [2, 9], [1]),
        (lambda x: x * 2 if x.shape[1] == 1 else x, 1, [1], [2]),
        (lambda x: x.squeeze(1), 3, [2, 5], [1]),
        (lambda x: x.squeeze(1), 1, [1], [2]),
        (lambda x: x.cumsum(1)[:, 1:] * x.shape[1] ** -0.5, 3, [2, 3, 9], []),
        (lambda x: F.interpolate(x[None], scale_factor=1.5, mode="linear")[0], 4, [2, 7], []),
    ],
)
def test_a_size_for_which_the_module_takes_another_path_is_refused(function, example, taken, refused):
    graph = fg.from_torch(of(function), torch.randn(2, example), {"x": ("batch", "n")})
    for size in taken:
        assert_computes(graph, function, torch.randn(3, size))
    for size in refused:
        for engine in (graph, graph.compile()):
            with pytest.raises(fg.FeedError):
                engine(np.ones((3, size)))


def test_a_size_that_the_exporter_misses_shows_at_a_second_size():
    def forward(m, x):
        return x / (2 if torch.compiler.is_exporting() else len(x))

    assert fg.from_torch(models.Wired(forward), torch.ones(2, 3)).inputs[0].shape == (2, 3)


def test_an_integer_result_that_the_exporter_changes_is_refused():
    with pytest.raises(fg.ModelError, match="'output_1' is not the module's result"):
        fg.from_torch(of(lambda x: (x, x.long() + torch.compiler.is_exporting())), torch.zeros(2, 3))


def _in_a_buffer(m, x):
    m.norm.running_mean.mul_(0.5).add_(x.mean(0))
    return m.norm(x)


def _in_an_attribute(m, x):
    y, m.memory = m.gru(x, m.memory)
    return y


def _in_a_list(m, x):
    m.frames.append(x)
    return sum(m.frames[-3:])


def _in_a_delay_line(m, x):
    oldest, m.line = m.line[0], torch.cat([m.line[1:], x[:1]])
    return x + oldest


def _in_a_counter(m, x):
    m.calls += 1
    return x * (m.calls > 100)


@pytest.mark.parametrize(
    ("forward", "name"),
    [
        (_in_a_buffer, "norm.running_mean"),
        (_in_an_attribute, "memory"),
        (_in_a_list, "frames"),
        (_in_a_delay_line, "line"),
        (_in_a_counter, "calls"),
    ],
)
def test_state_is_refused_by_name_even_on_an_example_of_zeros(forward, name):
    module = models.Wired(
        forward,
        norm=nn.BatchNorm1d(3),
        gru=nn.GRU(3, 2),
        memory=None,
        frames=[],
        line=torch.zeros(9, 3),
        calls=0,
    )
    with pytest.raises(fg.ModelError, match=f"in '{name}', .*graph.stream"):
        fg.from_torch(module, torch.zeros(2, 3))
    assert (module.memory, module.frames, module.norm.running_mean.any()) == (None, [], False)


def test_state_as_an_argument_makes_a_stream():
    cell, chunks = nn.GRU(3, 2, batch_first=True), torch.randn(3, 1, 4, 3)
    stream = fg.from_torch(cell, (chunks[0], torch.zeros(1, 1, 2))).stream(
        {"hx": "output_1"}, {"hx": np.zeros((1, 1, 2))}
    )
    found = np.concatenate([stream(chunk.numpy()) for chunk in chunks], 1)
    np.testing.assert_allclose(found, cell(torch.cat(list(chunks), 1))[0].detach(), atol=1e-5)


@pytest.mark.parametrize(
    "module", [nn.LSTM(3, 4, 2, bidirectional=True), nn.LSTM(3, 4, proj_size=2, bias=False), nn.RNN(3, 4)]
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_layer_with_time_first_has_a_free_length(module):
    graph = fg.from_torch(module, torch.randn(2, 2, 3))
    assert graph.inputs[0].shape == ("length", "batch", 3)
    assert_computes(graph, module, torch.randn(7, 3, 3), compiled=True)
    assert_computes(graph, module, torch.randn(5, 3))  # one sequence, without its batch axis


class Policy(nn.Module):
    """As in Stable-Baselines3: a dict of observations, and distributions that are kept in an attribute."""

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 2)

    def forward(self, obs, deterministic=False):
        h = self.fc(torch.cat([obs["speed"], obs["place"]], 1))
        self.choice, self.force = (
            torch.distributions.Categorical(logits=h),
            torch.distributions.Normal(h, 0.5),
        )
        action = self.choice.probs.argmax(1) if deterministic else self.choice.sample()
        return (
            action,
            self.choice.log_prob(action),
            self.force.mean if deterministic else self.force.rsample(),
        )


def test_a_policy_on_a_dict_acts_or_draws():
    torch.manual_seed(0)
    policy, obs = Policy(), {"speed": torch.randn(5, 1), "place": torch.randn(5, 2)}
    graph = fg.from_torch(policy, (obs, True))
    assert [each.name for each in graph.inputs] == ["obs_speed", "obs_place"]
    assert_computes(graph, policy, obs, True)

    rows = [np.repeat(each[:1].numpy(), 4000, 0) for each in obs.values()]
    action, _, force = fg.from_torch(policy, obs)(*rows, seed=0)
    assert action.mean() == pytest.approx(policy.choice.probs[0, 1].item(), abs=0.03)
    np.testing.assert_allclose(force.mean(0), policy.force.mean[0].detach(), atol=0.03)
    np.testing.assert_allclose(force.std(0), 0.5, atol=0.03)


def _reloaded(save, load, module):
    save(module, file := io.BytesIO())
    return load(io.BytesIO(file.getvalue()))


@pytest.mark.filterwarnings("ignore")
def test_torchscript_modules_and_exported_programs():
    module, x = nn.Sequential(nn.Linear(3, 4), nn.ELU(), nn.Dropout(), nn.Linear(4, 2)), torch.randn(2, 3)
    script = torch.jit.script(module)
    program = torch.export.export(module.eval(), (x,), dynamic_shapes=({0: torch.export.Dim("n", max=9)},))
    forms = [script, _reloaded(torch.jit.save, torch.jit.load, script), torch.jit.trace(module, x)]
    graphs = [fg.from_torch(each, x) for each in (*forms, program.module())]
    graphs.append(fg.from_torch(_reloaded(torch.export.save, torch.export.load, program)))
    for graph in graphs:
        assert_computes(graph, module, torch.randn(5, 3))
        assert set(graph.parameters) == set(module.state_dict())
    assert script.training
    with pytest.raises(fg.FeedError, match="batch <= 9"):
        graphs[-1](np.ones((10, 3)))


def _writes(x):
    y = x * 2
    row, column = y[0], y.t()[1]
    y[:, 1:].mul_(3).neg_()
    column += 1
    y.view(-1)[::2] -= x.sum()
    y.diagonal().zero_()
    y[y > 4] = 0.5
    y[:, [0, 0]] = 1.5
    return y + row


def _straight_through(x):
    y, z = x * 2, x * 3
    y.data.round_()
    with torch.no_grad():
        z.clamp_(-1, 1)
    w = x * 4
    w.data = w.data.sign()
    return y + z + w


@pytest.mark.parametrize(
    "function",
    [
        _writes,
        _straight_through,
        F.relu6,
        F.hardswish,
        lambda x: F.max_pool2d(x[None, None], 2, 1),
        lambda x: F.max_pool1d(x, 2, 1, 1),
        lambda x: F.adaptive_max_pool2d(x[None], 2),
        lambda x: x.max(1).values + x.min(0).values,
        lambda x: x / (x.std(1, keepdim=True) + 0.1) + x.norm(3, 1, True),
        lambda x: torch.cond(x.sum() > 0, lambda x: x * x, lambda x: -x, (x,)),
    ],
)
def test_values_and_gradients_at_ties_and_bounds(function):
    x = torch.tensor([[0.0, 0, 0], [6, 6, -3], [3, 6, 0.7]])
    graph = fg.from_torch(of(function), -torch.rand(3, 3))
    assert_computes(graph, function, x)
    assert_slopes(graph, function, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_extreme_values_keep_their_accuracy(dtype):
    def function(x):
        parts = [F.logsigmoid(x), torch.logaddexp(x, x), torch.expm1(x / 2), torch.log1p(x.abs()), x % 0.1]
        parts += [x // 0.1, F.softplus(x, 2), F.mish(x), x - 1700000001.5, F.rms_norm(x * 1e-7, (1,))]
        return torch.cat(
            [*parts, *x.frexp(), x.nextafter(-x), torch.hypot(x, x * 1e30), x.logsumexp(1, True)], 1
        )

    x = torch.tensor([[-80], [80.5], [1e-8], [1], [0], [-0.5]], dtype=dtype)
    found = fg.from_torch(of(function), torch.ones(2, 1, dtype=dtype))(x)
    np.testing.assert_allclose(found, function(x), rtol=40 * torch.finfo(dtype).eps, strict=True)


def test_integers():
    def function(x):
        return (
            x & 6,
            x | -3,
            ~x ^ x.flip(1),
            x // -3,
            x % -3,
            x.div(3, rounding_mode="trunc"),
            x / 2,
            x.byte() + 200,
        )

    assert_computes(
        fg.from_torch(of(function), torch.ones(2, 3).long()), function, torch.arange(-7, 8).view(5, 3)
    )


@pytest.mark.parametrize("suffix", ["safetensors", "onnx"])
def test_an_imported_graph_keeps_its_guards_and_gradients_in_a_file(suffix, tmp_path, need):
    need("onnx")
    module = of(lambda x: F.relu6(F.max_pool1d(x, 2)) if x.shape[0] < 5 else x)
    fg.from_torch(module, torch.randn(2, 4)).save(tmp_path / f"m.{suffix}")
    graph = fg.load(tmp_path / f"m.{suffix}")
    assert_slopes(graph, module, torch.tensor([[1.0, 1, 6, 0]]))
    with pytest.raises(fg.FeedError, match="another path"):
        graph(np.ones((5, 4)))


@pytest.mark.filterwarnings("ignore")
def test_a_sample_of_pytorchs_own_operator_cases(need):
    need("expecttest")
    import torch_op_cases as cases

    outcomes = [
        (*cases.outcome(operator, sample, fixed=True), operator.full_name)
        for operator in cases.operators()[::8]
        for _, sample in cases.samples_of(operator, 2)[-1:]
        if not cases.reason_to_leave_out(operator, sample)
    ]
    assert [each for each in outcomes if each[0] == "wrong"] == []
    assert sum(each[0] == "passed" for each in outcomes) > 0.9 * len(outcomes) > 40
