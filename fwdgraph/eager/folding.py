"""Constant folding: working out, ahead of any run, what is the same in every run."""

import numpy as np

from fwdgraph.eager.executor import execute
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.sizes import free_names
from fwdgraph.ir.subgraph import ARGUMENTS
from fwdgraph.ops.leaves import INPUT, PARAMETER


def is_foldable(node: Node) -> bool:
    """Whether the node is the same in every run, provided that its sources are."""
    return not (
        node.is_a(INPUT, PARAMETER, *ARGUMENTS)
        or node.kind is Kind.CONTROL
        or free_names(node.shape)
        or node.sizes_read
    )


def folded_value(node: Node) -> Array:
    """The value of a node that is foldable, as is all that it needs."""
    return np.asarray(execute([node], {}, {})[node], node.dtype)
