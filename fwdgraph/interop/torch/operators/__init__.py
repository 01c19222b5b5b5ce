"""The rules, by family. Importing this package fills the table."""

from fwdgraph.interop.torch.operators import (  # noqa: F401
    activations,
    creation,
    elementwise,
    embedding,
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
