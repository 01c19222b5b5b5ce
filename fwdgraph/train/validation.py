"""The loss on held-out data, which may be too large to run at once."""

import numpy as np

from fwdgraph.eager.executor import execute
from fwdgraph.graph.feeds import Feeds
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.rows import role_of
from fwdgraph.ir.arrays import FLOAT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import RowRole
from fwdgraph.ir.order import downstream, ordered, sources_of
from fwdgraph.ir.sizes import Name
from fwdgraph.ops.counts import free_size

_ELEMENTS_AT_ONCE = 1 << 19


def loss_on(graph: Graph, feeds: Feeds, batch: Name) -> float:
    """The loss of all rows together. Where it is made of sums over the rows, these are taken in parts."""
    signature, rows = graph.signature, feeds.sizes[batch]
    elements = sum(array.size for array, axes in zip(feeds.arrays, signature.batch_axes) if axes)
    length = max(1, rows * _ELEMENTS_AT_ONCE // max(elements, 1))
    sums = graph.template.derived(_sums_over_rows, batch) if length < rows and not signature.keys else ()
    if not sums:
        return float(graph.compile()(*feeds.arrays).item())

    part_of = graph.with_outputs(sums, graph.inputs).compile()
    totals = [np.zeros((), FLOAT64) for _ in sums]
    for start in range(0, rows, length):
        parts = part_of(*signature.rows(feeds.arrays, slice(start, start + length)))
        totals = [total + part for total, part in zip(totals, parts if len(sums) > 1 else [parts])]
    known = graph.weights() | signature.by_node(feeds.arrays)
    known |= {node: np.asarray(total, node.dtype) for node, total in zip(sums, totals)}
    (loss,) = graph.template.outputs
    return float(execute([loss], known, feeds.sizes)[loss].item())


def _sums_over_rows(graph: Graph, batch: Name) -> tuple[Node, ...]:
    """The nodes that add up the rows, or none if a row's share needs anything of the other rows."""
    nodes = ordered(graph.outputs, sources_of)
    roles = {node: role_of(node, batch) for node in nodes if node.body is None}
    sums = tuple(node for node, role in roles.items() if role is RowRole.REDUCES)
    mixing = [node for node, role in roles.items() if role is RowRole.MIXES]
    of_all_rows = downstream(nodes, [*sums, *mixing], sources_of)
    adds_up = all(node.operation.adds_terms and of_all_rows.isdisjoint(node.inputs) for node in sums)
    return sums if adds_up and all(node.is_a(free_size) for node in mixing) else ()
