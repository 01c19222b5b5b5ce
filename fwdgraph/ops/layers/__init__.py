"""Layers, with PyTorch's names, arguments and layouts. Each is a composite of simpler ops."""

from fwdgraph.ops.layers.attention import attention
from fwdgraph.ops.layers.convolution import conv2d
from fwdgraph.ops.layers.normalization import batch_norm, layer_norm
from fwdgraph.ops.layers.pooling import avg_pool2d, max_pool2d
from fwdgraph.ops.layers.recurrent import gru, lstm

__all__ = ["attention", "avg_pool2d", "batch_norm", "conv2d", "gru", "layer_norm", "lstm", "max_pool2d"]
