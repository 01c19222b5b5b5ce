"""The rules, by family. Importing them fills the table."""

from fwdgraph.interop.keras.layers import (  # noqa: F401
    activations,
    attention,
    convolution,
    core,
    merging,
    normalization,
    operations,
    recurrent,
    reshaping,
)
