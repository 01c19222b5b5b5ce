"""The layers' rows of the table of op cases. The oracle is PyTorch in float64."""

import numpy as np
from case_format import B, Case, W, flags, positive, real

import fwdgraph as fg


def like_torch(id, operands, *arguments, theirs=None, **options):
    """A row for a layer that takes the same arguments as its namesake in torch.nn.functional."""
    op = id.partition("-")[0]

    def oracle(*arrays):
        import torch

        return getattr(torch.nn.functional, theirs or op)(
            *map(torch.tensor, arrays), *arguments, **options
        ).numpy()

    return Case(
        id, lambda *nodes: getattr(fg, op)(*nodes, *arguments, **options), oracle, operands, needs="torch"
    )


def layer_norm(id, operands, axes):
    def oracle(x, weight=1, bias=0):
        last = tuple(range(-axes, 0))
        return (x - x.mean(last, keepdims=True)) / np.sqrt(x.var(last, keepdims=True) + 0.01) * weight + bias

    return Case(id, lambda x, *rest: fg.layer_norm(x, x.shape[-axes:], *rest, eps=0.01), oracle, operands)


def scaled_norm(id, operands, *arguments):
    """A row for a norm whose last operands are its weight and bias."""

    def call(library, x, *scaling):
        return getattr(library, id)(x, *arguments, **dict(zip(("weight", "bias"), scaling)), eps=0.01)

    def oracle(*arrays):
        import torch

        return call(torch.nn.functional, *map(torch.tensor, arrays)).numpy()

    return Case(id, lambda *nodes: call(fg, *nodes), oracle, operands, needs="torch")


def attention(id, *mask, **options):
    operands = [real(B, 2, 3, W), real(B, 2, 4, W), real(B, 2, 4, 2), *mask]
    return like_torch(id, operands, theirs="scaled_dot_product_attention", **options)


def recurrent(id, gates, states, result, batch_first=True):
    """A row for one result of gru or lstm: 0 is the output, 1 the last h and 2 the last c."""
    op = id.partition("-")[0]
    x = real(B, 3, 2) if batch_first else real(3, B, 2)
    operands = [
        x,
        real(gates * 4, 2),
        real(gates * 4, 4),
        real(gates * 4),
        real(gates * 4),
        *[real(B, 4)] * states,
    ]

    def pick(output, last):
        return (output, *last)[result] if op == "lstm" else (output, last)[result]

    def oracle(*arrays):
        import torch

        x, *rest = map(torch.tensor, arrays)
        module = getattr(torch.nn, op.upper())(2, 4, batch_first=batch_first).double()
        module.load_state_dict(dict(zip(module.state_dict(), rest)))
        state = [each[None] for each in rest[4:]]
        found = pick(*module(x, None if not state else state if op == "lstm" else state[0])).detach().numpy()
        return found[0] if result else found

    return Case(
        id,
        lambda *nodes: pick(*getattr(fg, op)(*nodes, batch_first=batch_first)),
        oracle,
        operands,
        needs="torch",
    )


IMAGES = [real(B, W, 5, 6)]
SMALL_IMAGES = [real(B, 2, 3, 4)]

LAYER_CASES = [
    layer_norm("layer_norm", [real(B, W), real(W), real(W)], 1),
    layer_norm("layer_norm-two_axes", [real(B, 2, W)], 2),
    like_torch("batch_norm", [real(B, W), real(W), positive(W), real(W), real(W)], eps=0.01),
    like_torch("batch_norm-images", [real(B, 3, 2, W), real(3), positive(3)]),
    scaled_norm("group_norm", [real(B, 4, W), real(4), real(4)], 2),
    scaled_norm("instance_norm", [real(B, 2, 3, 2), real(2), real(2)]),
    scaled_norm("rms_norm", [real(B, 2, 3), real(2, 3)], (2, 3)),
    like_torch("conv1d", [real(B, 2, 7), real(4, 1, 3), real(4)], stride=2, padding=1, dilation=2, groups=2),
    like_torch("conv3d", [real(B, 2, 2, 3, 3), real(2, 2, 1, 2, 3), real(2)], padding=(0, 0, 1)),
    like_torch("conv_transpose1d", [real(B, 2, 3), real(2, 3, 3), real(3)], stride=3, dilation=2),
    like_torch("conv_transpose2d", [real(B, 4, 2, 3), real(4, 1, 3, 2), real(2)], (2, 1), 1, (1, 0), 2),
    like_torch("conv_transpose3d", [real(B, 1, 2, 1, 2), real(1, 2, 2, 2, 1)], stride=(1, 2, 2)),
    like_torch("interpolate", SMALL_IMAGES, (5, 3)),
    like_torch("interpolate-linear", [real(B, 2, 5)], scale_factor=1.5, mode="linear"),
    like_torch("interpolate-bicubic", SMALL_IMAGES, (4, 3), mode="bicubic", align_corners=True),
    like_torch("pad", [real(B, 3, W)], (1, 2, -1, 1), value=1.5),
    like_torch("pad-reflect", SMALL_IMAGES, (1, 3, 2, 0), "reflect"),
    like_torch("conv2d", [real(B, 2, 4, 5), real(W, 2, 3, 2), real(W)]),
    like_torch(
        "conv2d-strided", [real(B, 2, 5, 6), real(3, 2, 2, 3)], stride=(2, 3), padding=(1, 2), dilation=(2, 1)
    ),
    like_torch("conv2d-same", [real(B, 1, 4, 4), real(2, 1, 3, 3)], padding="same"),
    like_torch("conv2d-groups", [real(B, 4, 3, 4), real(6, 2, 2, 2), real(6)], groups=2),
    like_torch(
        "conv2d-depthwise", [real(B, 3, 4, 4), real(3, 1, 3, 2), real(3)], stride=2, padding=1, groups=3
    ),
    like_torch("max_pool2d", IMAGES, 2),
    like_torch("max_pool2d-ceil_mode", IMAGES, (2, 3), 2, 1, (2, 1), ceil_mode=True),
    like_torch("avg_pool2d", IMAGES, 2),
    like_torch("avg_pool2d-ceil_mode", IMAGES, 3, 2, 1, ceil_mode=True),
    like_torch("avg_pool2d-without_padding", IMAGES, (3, 2), 2, 1, ceil_mode=True, count_include_pad=False),
    attention("attention"),
    attention("attention-causal", is_causal=True, scale=0.3),
    attention("attention-boolean_mask", flags(B, 1, 3, 4)),
    attention("attention-added_mask", real(3, 4)),
    recurrent("rnn", 1, 1, result=0),
    recurrent("gru", 3, 0, result=0),
    recurrent("gru-state", 3, 1, result=1, batch_first=False),
    recurrent("lstm", 4, 0, result=0),
    recurrent("lstm-hidden", 4, 2, result=1, batch_first=False),
    recurrent("lstm-cell", 4, 2, result=2),
]
