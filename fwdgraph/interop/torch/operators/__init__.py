"""The rules, by family. Importing this package fills the table."""

from fwdgraph.interop.torch.operators import (  # noqa: F401
    activations,
    creation,
    elementwise,
    embedding,
    grouping,
    indexing,
    layers,
    ordering,
    pooling,
    products,
    random,
    recurrent,
    reductions,
    shaping,
)
