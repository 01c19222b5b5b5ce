"""Layers, with PyTorch's names, arguments and layouts. Each is a composite of simpler ops."""

from fwdgraph.ops.layers.attention import attention
from fwdgraph.ops.layers.convolution import conv1d, conv2d, conv3d
from fwdgraph.ops.layers.normalization import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from fwdgraph.ops.layers.pooling import avg_pool2d, max_pool2d
from fwdgraph.ops.layers.recurrent import gru, lstm, rnn
from fwdgraph.ops.layers.resizing import interpolate
from fwdgraph.ops.layers.sampling import grid_sample
from fwdgraph.ops.layers.transposed_convolution import conv_transpose1d, conv_transpose2d, conv_transpose3d

__all__ = [
    "attention",
    "avg_pool2d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "grid_sample",
    "group_norm",
    "gru",
    "instance_norm",
    "interpolate",
    "layer_norm",
    "lstm",
    "max_pool2d",
    "rms_norm",
    "rnn",
]  # fmt: skip
