"""A graph as a list of plain records, and the tensors that they refer to."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from fwdgraph.autodiff.reverse import shares_of
from fwdgraph.errors import FwdGraphError, ModelError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.saved.options import encode, is_product
from fwdgraph.interop.saved.vocabulary import is_named, options_of
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered
from fwdgraph.ir.requirements import open_requirements
from fwdgraph.ir.sizes import FreeSize
from fwdgraph.ir.subgraph import Subgraph, control_of, needs_of, subgraphs_of
from fwdgraph.ops.control_primitives import EVERY
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.indexing import check_indices
from fwdgraph.ops.leaves import CONSTANT, INPUT, PARAMETER, stand_in
from fwdgraph.ops.size_checks import check_shape

MAX_GRADIENT_NESTING = 16

Record = dict[str, Any]


def describe_graph(graph: Graph) -> tuple[Record, dict[str, Array]]:
    writer = _Writer(graph)
    records, numbers = writer.records(graph.nodes, [], nesting=0)
    inputs, outputs = ([numbers[node] for node in nodes] for nodes in (graph.inputs, graph.outputs))
    version = version_needed(writer.written)
    return {"version": version, "inputs": inputs, "outputs": outputs, "nodes": records}, writer.tensors


def version_needed(nodes: Collection[Node]) -> int:
    """The oldest format version that holds these nodes, so that earlier releases open all that they can."""
    if any(map(subgraphs_of, nodes)):
        return 2
    for node in ordered(nodes, needs_of):
        if node.is_a(INPUT) and "categories" in node.attrs:
            return 2
        if node.body is None:
            sizes = [*node.shape, *(x for x in node.attrs.values() if isinstance(x, FreeSize))]
            has_free_length = subgraphs_of(node) and isinstance(node.attrs.get("length"), FreeSize)
            if node.is_a(check_shape) or has_free_length or open_requirements(node):
                return 2
            if not all(map(is_product, sizes)):
                return 2
    return 1


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.tensors: dict[str, Array] = {}
        self.written: list[Node] = []
        self._graph = graph
        self._stacked: dict[Node, dict[Node, None]] = defaultdict(dict)  # for each scan

    def records(
        self, wanted: Sequence[Node], arguments: Sequence[Node], nesting: int
    ) -> tuple[list[Record], dict[Node, int]]:
        """Records of what `wanted` needs besides `arguments`, and each node's number, arguments first."""
        numbers = {node: number for number, node in enumerate(arguments)}

        def parents(node: Node) -> tuple[Node, ...]:
            if node in numbers:
                return ()
            control = control_of(node)
            return (control,) if control is not None else node.inputs if is_named(node) else needs_of(node)

        records: list[Record] = []
        order = ordered(wanted, parents)
        for pick in (node.body for node in order if node not in numbers and node.body is not None):
            if pick.is_a(EVERY):
                self._stacked[pick.inputs[0]][pick.attrs["of"]] = None
        for node in order:
            if node not in numbers:
                if nesting and node.is_a(INPUT, PARAMETER):
                    raise ModelError(f"it uses {node.op} {node.name!r}; pass that in as an operand")
                records.append(self._record(node, numbers, nesting))
                self.written.append(node)
                numbers[node] = len(arguments) + len(records) - 1
        return records, numbers

    def _record(self, node: Node, numbers: dict[Node, int], nesting: int) -> Record:
        control = control_of(node)
        inputs = [numbers[operand] for operand in (node.inputs if control is None else [control])]
        record: Record = {"op": node.op, "inputs": inputs, "scope": list(node.scope), "options": {}}
        if self._graph.names.find(node) is not None and not nesting:
            record["name" if node.given_name else "auto_name"] = self._graph.name_of(node)
        if subgraphs_of(node):
            record["options"] = {
                key: encode(value) for key, value in node.attrs.items() if key != "subgraphs"
            }
            record["subgraphs"] = [self._subgraph(each, node, nesting) for each in subgraphs_of(node)]
        elif control is not None and (pick := node.body) is not None:
            stacked = list(self._stacked[control]).index(pick.attrs["of"]) if pick.is_a(EVERY) else None
            index = (
                pick.attrs["index"] if stacked is None else len(subgraphs_of(control)[0].results) + stacked
            )
            record |= {"op": pick.op, "options": {"index": index}}
        elif node.is_a(CONSTANT, PARAMETER):
            record["tensor"] = self._tensor(node)
        elif is_named(node):
            record["options"] = {key: encode(value) for key, value in options_of(node).items()}
            if node.is_a(check_indices) and node.attrs["cause"]:  # no option, so earlier releases pass it by
                record["cause"] = encode(node.attrs["cause"])
        elif node.body is None:
            raise ModelError(f"node {node.name!r} is a {node.op}, which the file format does not have")
        else:
            record["body"] = numbers[node.body]
            for key, value in node.attrs.items():
                with contextlib.suppress(ModelError):  # the body holds an option's effect; this is its label
                    record["options"][key] = encode(value)
            if node.operation.gradient is not None and node.dtype.kind == "f":
                record["gradient"] = self._gradient(node, nesting + 1)
        return {key: value for key, value in record.items() if value not in ([], {})}

    def _subgraph(self, subgraph: Subgraph, control: Node, nesting: int) -> Record:
        """After its own results come the nodes whose values at every step are read."""
        results = [*subgraph.results, *self._stacked[control]]
        records, numbers = self.records(results, subgraph.arguments, nesting)
        return {"nodes": records, "results": [numbers[node] for node in results]}

    def _tensor(self, node: Node) -> str:
        """Store a value. A parameter goes under its own name, so that other programs can find it."""
        name = self._graph.name_of(node) if node.is_a(PARAMETER) else ""
        key = name if name.isprintable() and name not in ("", "__metadata__") else f"#{len(self.tensors)}"
        while key != name and key in self._graph:
            key += "#"
        self.tensors[key] = node.attrs["value"]
        return key

    def _gradient(self, node: Node, nesting: int) -> Record:
        """An op's own gradient rule is Python code, so what is saved is the nodes that it builds."""
        if nesting > MAX_GRADIENT_NESTING:
            raise ModelError("it uses an op whose own rule never ends; write it with built-in ops")
        upstream = stand_in(node)
        try:
            shares = [
                None if share is None else as_nodes([share, operand])[0]
                for share, operand in zip(shares_of(node, upstream), node.inputs)
            ]
            wanted = [share for share in shares if share is not None]
            records, numbers = self.records(wanted, [upstream, node, *node.inputs], nesting)
        except FwdGraphError as error:
            if nesting > 1:
                raise
            raise ModelError(
                f"the gradient rule of {node.op} {node.name!r} cannot be saved: {error}"
            ) from error
        return {"nodes": records, "shares": [None if share is None else numbers[share] for share in shares]}
