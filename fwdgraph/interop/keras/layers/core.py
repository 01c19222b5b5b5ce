"""Dense layers, embeddings, the sources of masks, and layers that act only in training."""

import numpy as np

from fwdgraph.interop.keras.layers.activations import activation
from fwdgraph.interop.keras.rules import Masked, Use, rule
from fwdgraph.ir.node import Node
from fwdgraph.ops.core import add_bias
from fwdgraph.ops.elementwise import cast, not_equal, where
from fwdgraph.ops.indexing import take


def biased(x: Node, bias: Node | None) -> Node:
    return x if bias is None else add_bias(x, bias)


@rule("Dense", "kernel bias?use_bias", keeps_mask=True)
def _dense(layer: Use, inputs: Node) -> Node:
    sums = inputs @ layer.weight("kernel", (inputs.shape[-1], layer["units"]))
    return activation(layer)(biased(sums, layer.optional_weight("bias", sums.shape[-1:])))


@rule("EinsumDense", "kernel bias?bias_axes")
def _einsum_dense(layer: Use, inputs: Node) -> Node:
    layer.ignore("output_shape")
    sums = np.einsum(layer["equation"], inputs, layer.weight("kernel"))
    bias = layer.optional_weight("bias")
    return activation(layer)(biased(sums, bias))


@rule("Embedding", "embeddings", takes_integers=True)
def _embedding(layer: Use, inputs: Node) -> Masked:
    layer.ignore("input_length")
    table = layer.weight("embeddings", (layer["input_dim"], layer["output_dim"]))
    rows = take(table, inputs if inputs.dtype.kind in "iu" else cast(inputs, "int64"), 0)
    return Masked(rows, not_equal(inputs, 0) if layer["mask_zero"] else None)


@rule("Masking")
def _masking(layer: Use, inputs: Node) -> Masked:
    mask = not_equal(inputs, float(layer["mask_value"])).any(-1)
    return Masked(where(mask[..., None], inputs, 0), mask)


@rule(
    "Identity Dropout SpatialDropout#D AlphaDropout GaussianDropout GaussianNoise ActivityRegularization",
    keeps_mask=True,
    takes_integers=True,
)
@rule("RandomFlip RandomRotation RandomZoom RandomTranslation RandomContrast RandomBrightness")
def _unchanged(layer: Use, inputs: Node) -> Node:
    layer.read.update(layer.layer.options)
    return inputs
