"""The operators that can be imported, by family. Importing a family adds its rules to the table."""

from fwdgraph.interop.onnx.operators import (  # noqa: F401
    attention,
    constants,
    control,
    convolution,
    elementwise,
    indexing,
    linear,
    ml,
    normalization,
    random,
    recurrent,
    reductions,
    resizing,
    sequences,
    shaping,
    signals,
)

# The versions of each domain that the rules were written for.
OPSETS = {"": range(7, 30), "ai.onnx.ml": range(1, 6)}
