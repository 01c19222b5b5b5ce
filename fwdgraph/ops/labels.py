"""Class names as a result. Text can only leave a graph: no op computes with it."""

from collections.abc import Sequence

import numpy as np

from fwdgraph.errors import DTypeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ops.define import Indices, node_of, primitive
from fwdgraph.ops.indexing import check_indices


@primitive(Kind.INDEXING, lambda indices, names: np.array(names)[indices, ...], None)
def label(indices: Indices, names: Sequence[str], *, name: str | None = None) -> Node:
    """The text in `names` at each index."""
    if isinstance(names, str) or not len(names) or not all(isinstance(name, str) for name in names):
        raise DTypeError("names must be a list of strings")
    checked = check_indices(indices, len(names), wrap=False)
    return node_of("label", [checked], indices.shape, np.array(names).dtype, names=tuple(map(str, names)))
