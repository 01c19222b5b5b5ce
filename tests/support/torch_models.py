"""PyTorch modules of the kinds that users bring, each with the shapes of its inputs after the batch axis."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves


class Wired(nn.Module):
    """Some layers, and a function of (self, x) that connects them."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


ACTIVATIONS = [
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.SELU, nn.CELU, nn.GELU, nn.SiLU, nn.Mish),
    *(nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Softsign, nn.LogSigmoid, nn.Hardtanh, nn.Hardswish),
    *(nn.Hardsigmoid, nn.Tanhshrink, nn.Softshrink, nn.Hardshrink, lambda: nn.GELU("tanh")),
    *(lambda: nn.Softmax(-1), lambda: nn.LogSoftmax(-1), nn.GLU),
]


def activations():
    layers = nn.ModuleList(make() for make in ACTIVATIONS)
    return Wired(lambda m, x: torch.cat([f(3 * x) for f in m.layers], 1), layers=layers), (6,)


def normalised_mlp():
    layers = [nn.BatchNorm1d(6), nn.Linear(6, 8), nn.LayerNorm(8), nn.Dropout(), nn.Linear(8, 8, bias=False)]
    return nn.Sequential(*layers, nn.BatchNorm1d(8, affine=False), nn.GroupNorm(2, 8)), (6,)


def cnn():
    return nn.Sequential(
        nn.Conv2d(3, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2)),
        nn.BatchNorm2d(6),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.Conv2d(6, 12, 3, padding="same", groups=6, padding_mode="reflect"),
        nn.InstanceNorm2d(12, affine=True),
        nn.Conv2d(12, 4, 2, padding="same", groups=2, bias=False),
        nn.AvgPool2d(2, 1, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 3),
    ), (3, 13, 10)


def unet():
    def forward(m, x):
        low = F.max_pool2d(m.down(x), 2)
        ups = [m.up(low), F.pixel_shuffle(low, 2), F.interpolate(low, scale_factor=2)]
        ups += [
            F.interpolate(low, x.shape[2:], mode="bilinear", align_corners=each) for each in (True, False)
        ]
        gate = torch.sigmoid(F.adaptive_max_pool2d(low, 1))[:, :1]
        return F.pad(torch.cat([x, *ups], 1) * gate, (1, 0, 2, -1), value=0.5)

    return Wired(
        forward, down=nn.Conv2d(2, 4, 3, padding=1), up=nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2)
    ), (2, 6, 8)


def signal():
    layers = [
        nn.ConstantPad1d((4, 0), 0),
        nn.Conv1d(2, 4, 3, dilation=2),
        nn.MaxPool1d(2),
        nn.AvgPool1d(2, 1),
    ]
    return nn.Sequential(*layers, nn.ConvTranspose1d(4, 2, 3, 2), nn.AdaptiveAvgPool1d(1)), (2, 12)


def recurrent():
    def forward(m, x):
        y, (h, c) = m.lstm(m.gru(x)[0])
        return torch.cat([y[:, -1], h[-1], c[0]], -1)

    gru = nn.GRU(3, 4, 2, batch_first=True, bidirectional=True)
    return Wired(forward, gru=gru, lstm=nn.LSTM(8, 5, batch_first=True, bias=False)), (5, 3)


def cells():
    def forward(m, x):
        h = x.new_zeros(x.size(0), 4)
        state = None
        for step in m.rnn(x)[0].unbind(1):
            h = m.gru(step, h)
            state = m.lstm(h, state)
        return state[0]

    rnn = nn.RNN(3, 3, batch_first=True, nonlinearity="relu")
    return Wired(forward, rnn=rnn, gru=nn.GRUCell(3, 4), lstm=nn.LSTMCell(4, 2)), (3, 3)


def transformer():
    def forward(m, x):
        padding = torch.arange(5) > x[:, :1, 0].abs() * 3
        memory = m.encoder(x, src_key_padding_mask=padding)
        return m.decoder(x, memory, tgt_mask=nn.Transformer.generate_square_subsequent_mask(5))

    options = {"batch_first": True, "activation": "gelu", "norm_first": True}
    encoder, decoder = (
        nn.TransformerEncoderLayer(8, 2, 12, **options),
        nn.TransformerDecoderLayer(8, 2, 12, **options),
    )
    return Wired(forward, encoder=encoder, decoder=decoder), (5, 8)


def gpt():
    def forward(m, x):
        tokens = (x.abs() * 4).long().clamp(max=9)
        rows, length = tokens.shape
        x = m.words(tokens) + m.places(torch.arange(length))
        q, k, v = (each.view(rows, length, 2, 4).transpose(1, 2) for each in m.qkv(x).split(8, 2))
        scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
        scores = scores.masked_fill(torch.tril(torch.ones(length, length)) == 0, -math.inf)
        y = torch.einsum("bhqk,bhkd->bhqd", scores.softmax(-1), v)
        y = y + F.scaled_dot_product_attention(q, k, v, is_causal=True)
        y = y.transpose(1, 2).reshape(rows, length, 8)
        return (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6))[:, -1] @ m.words.weight.T

    return Wired(forward, words=nn.Embedding(10, 8), places=nn.Embedding(16, 8), qkv=nn.Linear(8, 24)), (6,)


def vit():
    def forward(m, x):
        x = m.patch(x).flatten(2).transpose(1, 2)
        x = torch.cat([m.token.expand(x.shape[0], -1, -1), x], 1) + m.position
        return m.attend(x, x, x)[0][:, 0]

    learnt = {"token": nn.Parameter(torch.randn(1, 1, 6)), "position": nn.Parameter(torch.randn(1, 5, 6))}
    attend = nn.MultiheadAttention(6, 2, batch_first=True)
    return Wired(forward, patch=nn.Conv2d(1, 6, 4, 4), attend=attend, **learnt), (1, 8, 8)


def tensor_methods():
    def forward(m, x):
        a, b = x.chunk(2, -1)
        written = x.clone()
        written[:, 1] = 2 * x[:, 0]
        parts = [F.normalize(x), x.flip(1), x.roll(2, 1), x.cumsum(1), a.repeat(1, 2), written, x % 0.7]
        parts += [torch.stack([a, b], -1).flatten(1), x.gather(1, x.argmax(1, keepdim=True)), x[:, [4, 0]]]
        parts += [f(x, 1, keepdim=True) for f in (torch.logsumexp, torch.std, torch.prod, torch.amin)]
        parts += [F.one_hot(x.argmin(1), 6).float(), x.max(1)[0][:, None], torch.nan_to_num(x.log())]
        return torch.cat([*parts, (a[:, :, None] * b[:, None]).sum(1), torch.ones_like(a) * x.size(1)], 1)

    return Wired(forward), (6,)


MODELS = [
    activations,
    normalised_mlp,
    cnn,
    unet,
    signal,
    recurrent,
    cells,
    transformer,
    gpt,
    vit,
    tensor_methods,
]


def build(make):
    """The module in evaluation mode, with no two tensors alike, and a function that draws inputs."""
    torch.manual_seed(0)
    module, shape = make()
    with torch.no_grad():
        for tensor in module.state_dict().values():
            if tensor.is_floating_point():
                tensor += 0.2 * torch.rand_like(tensor)
    return module.eval(), lambda rows: torch.randn(rows, *shape)


def assert_computes(graph, module, *feeds, compiled=False):
    expected = [each.detach().numpy() for each in tree_leaves(module(*feeds))]
    arrays = [each.numpy() for each in tree_leaves(feeds) if torch.is_tensor(each)]
    for found in [graph(*arrays), *([graph.compile()(*arrays)] if compiled else [])]:
        for ours, right in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
            np.testing.assert_allclose(ours, right, rtol=1e-4, atol=2e-5, strict=True)
