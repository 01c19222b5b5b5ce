"""Ops on an input of shape (batch, 2, height, width), all free but the channels."""

import numpy as np

import fwdgraph as fg

SHAPE = ("batch", 2, "height", "width")


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


# Each takes an array just as well as a node.
LIKE_NUMPY = {
    "ends": lambda x: x[:, :, 1:, :-1],
    "steps": lambda x: x[::2, :, ::-1, 1::3],
    "backwards": lambda x: x[:, :, -2:0:-2, ::-3],
    "last few": lambda x: x[..., -3:],
    "picked": lambda x: x[-1, :, x.shape[2] - 2],
    "halves": lambda x: x[..., x.shape[3] // 2 :, None] * x[:, :, :1, None, -(x.shape[3] // 2) :],
    "rows by the batch": lambda x: x[..., x.shape[0] - 1],
    "joined": lambda x: np.concatenate([x[..., ::2], x[..., 1::2]], -1) - x,
    "joined rows": lambda x: np.concatenate([x[:1], x]),
    "differences": lambda x: np.diff(x, 2),
    "repeated": lambda x: np.repeat(x, 3, 2),
    "split": lambda x: np.array_split(x, 3, -1)[1],
    "padded by a size": lambda x: np.pad(x, ((0, 0), (0, 0), (0, -x.shape[2] % 4), (1, 0))),
    **{
        f"{mode} padding": lambda x, mode=mode: np.pad(x, ((0, 0), (0, 0), (0, 1), (9, 2)), mode)
        for mode in ("edge", "wrap", "reflect", "symmetric")
    },
}


def layer(name, *weights, **options):
    """Takes `fg` or `torch.nn.functional`, the input, and what makes a tensor of an array."""
    return lambda nn, x, tensor: getattr(nn, name)(x, *(tensor(normal(*w)) for w in weights), **options)


LIKE_PYTORCH = {
    "convolution": layer("conv2d", (3, 2, 3, 2), (3,), stride=(2, 1), padding=1, dilation=(1, 2)),
    "depthwise": layer("conv2d", (2, 1, 3, 3), padding="same", groups=2),
    "transposed": layer("conv_transpose2d", (2, 3, 3, 2), stride=2, padding=(1, 0), output_padding=(1, 0)),
    "transposed and dilated": layer("conv_transpose2d", (2, 1, 3, 1), stride=(2, 3), dilation=3, groups=2),
    "max": layer("max_pool2d", kernel_size=(3, 2), stride=2, padding=1, ceil_mode=True),
    "mean": layer("avg_pool2d", kernel_size=3, stride=2, padding=1, ceil_mode=True),
    "mean inside": layer("avg_pool2d", kernel_size=2, stride=3, padding=1, count_include_pad=False),
    "filled": layer("pad", pad=(2, -1, 0, 1), value=3.0),
    "reflected": layer("pad", pad=(2, 1, 1, 0), mode="reflect"),
    "doubled": layer("interpolate", scale_factor=2),
    "nearest": layer("interpolate", scale_factor=(1.1, 0.5)),
    "bilinear": layer("interpolate", scale_factor=(1.5, 1.1), mode="bilinear"),
    "bicubic": layer("interpolate", size=(4, 7), mode="bicubic", align_corners=True),
    "antialiased": layer("interpolate", scale_factor=0.75, mode="bilinear", antialias=True),
    "to a free size": lambda nn, x, tensor: nn.interpolate(x[..., ::2, 1:], x.shape[2:], mode="bilinear"),
}


def graph_of(*names):
    x = fg.input("x", SHAPE)
    return fg.Graph(
        [LIKE_NUMPY[n](x) if n in LIKE_NUMPY else LIKE_PYTORCH[n](fg, x, np.asarray) for n in names]
    )
