"""Loops and branches from their records, with the checks on which compiled code relies."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fwdgraph.errors import ModelError
from fwdgraph.ir.arrays import BOOL
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import as_shape
from fwdgraph.ir.subgraph import ARGUMENT, CARRY, Subgraph, subgraphs_of
from fwdgraph.ops.control_primitives import RECORD, argument_like, element_of, every, result
from fwdgraph.ops.define import node_of

Read = Callable[[Sequence[Node]], list[Node]]  # the results of one subgraph, given its arguments


def read_control(
    op: str, operands: Sequence[Node], options: Mapping[str, Any], reads: Sequence[Read]
) -> Node:
    if op == "cond":
        flag, captured = operands[0], operands[1:]
        yes, no = (_subgraph(read, [argument_like(ARGUMENT, x) for x in captured]) for read in reads)
        _require(_types([flag]) == [(BOOL, ())], "its flag must be one boolean")
        _require(
            _types(yes.results) == _types(no.results), "its branches must give the same shapes and dtypes"
        )
        return node_of(op, operands, (), RECORD, subgraphs=(yes, no))

    carries, sequences = options["carries"], options.get("sequences", 0)
    _require(min(carries, sequences) >= 0 and carries + sequences <= len(operands), "it has too few operands")
    first, xs, captured = operands[:carries], operands[carries:][:sequences], operands[carries + sequences :]
    arguments = [*(argument_like(CARRY, x) for x in first), *map(element_of, xs)]
    (step,) = (
        _subgraph(read, [*arguments, *(argument_like(ARGUMENT, x) for x in captured)]) for read in reads
    )
    _require(_types(step.results[:carries]) == _types(first), "its carries must keep their shapes and dtypes")
    if op == "while_loop":
        _require(_types(first[:1]) == [(BOOL, ())] and not xs, "its first carry must be one boolean")
        return node_of(op, operands, (), RECORD, subgraphs=(step,), carries=len(first))
    (length,) = as_shape([options["length"]])
    _require(op == "scan" and all(x.shape[:1] == (length,) for x in xs), "its sequences must have its length")
    attrs = {
        "carries": len(first),
        "sequences": len(xs),
        "length": length,
        "reverse": bool(options["reverse"]),
    }
    return node_of(op, operands, (), RECORD, subgraphs=(step,), **attrs)


def read_pick(op: str, control: Node, *, index: int) -> Node:
    results = subgraphs_of(control)[0].results
    if op == "every":
        return every(control, results[range(len(results)).index(index)])
    return result(control, range(control.attrs.get("carries", len(results))).index(index))


def _subgraph(read: Read, arguments: Sequence[Node]) -> Subgraph:
    return Subgraph(tuple(arguments), tuple(read(arguments)))


def _types(nodes: Sequence[Node]) -> list[Any]:
    return [(node.dtype, node.shape) for node in nodes]


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise ModelError(complaint)
