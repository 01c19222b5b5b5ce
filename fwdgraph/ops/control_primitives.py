"""What loops and branches are made of.

A loop or a branch is one hidden node, whose value is the record of its passes through its subgraphs.
`result` and `every` pick arrays from that record. Since `every` can pick any node of a loop's step, a
gradient reads the values that it needs without a second forward loop. Gradients are in `autodiff/control.py`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.errors import happened_in
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node, counterpart
from fwdgraph.ir.op import OPS, Kind, Op
from fwdgraph.ir.order import downstream, ordered
from fwdgraph.ir.requirements import Requirement, requirements_of
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Size
from fwdgraph.ir.subgraph import ARGUMENT, CARRY, ELEMENT, Subgraph, copies, outside, subgraphs_of
from fwdgraph.ops.define import node_of

RECORD = np.dtype(object)


class Pass(NamedTuple):
    """One evaluation of a subgraph, with as many of its values as the executor keeps."""

    results: Sequence[Array]
    values: Mapping[Node, Any]


class Record(NamedTuple):
    results: Sequence[Array]  # the last carries, or the results of the branch that was taken
    passes: Mapping[int, Mapping[Node, Any]]  # values in the order of running, by step or by branch


Evaluate = Callable[[Sequence[Array]], Pass]  # the executor gives one for each subgraph


def _scan(
    *operands: Array, subgraphs: Sequence[Evaluate], carries: int, sequences: int, length: int, reverse: bool
) -> Record:
    carry, xs, others = operands[:carries], operands[carries:][:sequences], operands[carries + sequences :]
    passes = {}
    for step in reversed(range(length)) if reverse else range(length):
        results, passes[step] = _step(subgraphs[0], [*carry, *(x[step, ...] for x in xs), *others], step)
        carry = tuple(results[:carries])
    return Record(carry, passes)


def _while(*operands: Array, subgraphs: Sequence[Evaluate], carries: int) -> Record:
    carry, others = operands[:carries], operands[carries:]
    passes: dict[int, Mapping[Node, Any]] = {}
    while carry[0]:
        results, passes[len(passes)] = _step(subgraphs[0], [*carry, *others], len(passes))
        carry = tuple(results[:carries])
    return Record(carry, passes)


def _step(evaluate: Evaluate, arguments: Sequence[Array], step: int) -> Pass:
    try:
        return evaluate(arguments)
    except (ValueError, IndexError) as error:
        raise happened_in(error, f"step {step}") from None


def _cond(flag: Array, *operands: Array, subgraphs: Sequence[Evaluate]) -> Record:
    branch = 0 if flag else 1
    taken = subgraphs[branch](operands)
    return Record(taken.results, {branch: taken.values})


def _every(record: Record, of: Node, shape: Any) -> Array:
    stacked = np.empty(shape, of.dtype)
    for step, values in record.passes.items():
        stacked[step] = values[of]
    return stacked


def _primitives_in(control: Node) -> Iterable[Node]:
    return (node for each in subgraphs_of(control) for node in each.computed if node.body is None)


def _can_fail(control: Node) -> bool:
    inside = list(_primitives_in(control))
    return any(node.operation.can_fail(node) for node in inside) or bool(requirements_of(inside))


def _of_every_step(loop: Node) -> list[Requirement]:
    """A branch has no such list, since its requirements count only if it is taken."""
    return [
        *requirements_of(_primitives_in(loop)),
        Requirement(0, loop.attrs.get("length", 0), "the length is negative"),
    ]


def _control(name: str, compute: Callable[..., Any], **traits: Any) -> Op:
    OPS[name] = Op(name, Kind.CONTROL, compute, **traits)
    return OPS[name]


SCAN = _control("scan", _scan, sizes=("length",), requires=_of_every_step, can_fail=_can_fail)
WHILE = _control("while_loop", _while, requires=_of_every_step, can_fail=_can_fail)
COND = _control("cond", _cond, can_fail=_can_fail)
RESULT = _control("result", lambda record, index: record.results[index])
EVERY = _control("every", _every, sizes=("shape",))


def argument_like(op: Op, node: Node, shape: Shape | None = None) -> Node:
    return Node(op, (), node.shape if shape is None else shape, node.dtype)


def element_of(sequence: Node) -> Node:
    return argument_like(ELEMENT, sequence, sequence.shape[1:])


def is_number(node: Node) -> bool:
    """A plain constant or size, of which a subgraph has its own."""
    return node.op in ("constant", "size") and not (node.inputs or node.shape or node.given_name)


def closed(arguments: Sequence[Node], results: Sequence[Node], captured: Sequence[Node]) -> Subgraph:
    """The subgraph that takes, after its `arguments`, one for each node that it has `captured`."""
    given = {node: node for node in arguments} | {node: argument_like(ARGUMENT, node) for node in captured}
    inside = copies(
        results, given, counterpart
    )  # as keys of a run, the nodes that the user built still serve
    return Subgraph(tuple(given.values()), tuple(inside[node] for node in results))


def loop(
    op: Op, operands: Sequence[Node], arguments: Sequence[Node], results: Sequence[Node], **attrs: Any
) -> Node:
    """A loop whose step makes `results`, the next carries first. What never varies stays outside."""
    varying = downstream(
        ordered(results, lambda node: node.inputs if _is_newer(node, arguments) else ()), arguments
    )
    captured = outside(results, lambda node: node in varying or is_number(node))
    carries = sum(node.is_a(CARRY) for node in arguments)
    step = closed(arguments, results, captured)
    return node_of(op.name, [*operands, *captured], (), RECORD, subgraphs=(step,), carries=carries, **attrs)


def _is_newer(node: Node, arguments: Sequence[Node]) -> bool:
    """Only such a node can depend on them, which spares a walk through all that came before the loop."""
    return any(node.serial > each.serial for each in arguments)


def scan_over(
    init: Sequence[Node],
    xs: Sequence[Node],
    arguments: Sequence[Node],
    results: Sequence[Node],
    length: Size,
    reverse: bool,
) -> Node:
    return loop(SCAN, [*init, *xs], arguments, results, sequences=len(xs), length=length, reverse=reverse)


def branch(flag: Node, branches: Sequence[Sequence[Node]], since: Node) -> Node:
    """A choice between two lists of results. The nodes made `since` that one run only if they are chosen."""

    def is_inside(node: Node) -> bool:
        return is_number(node) or (node.serial > since.serial and node.op not in ("input", "parameter"))

    captured = outside([node for results in branches for node in results], is_inside)
    subgraphs = tuple(closed((), results, captured) for results in branches)
    return node_of("cond", [flag, *captured], (), RECORD, subgraphs=subgraphs)


def result(control: Node, index: int, name: str | None = None) -> Node:
    """The last value of a carry, or a result of the branch that is taken."""
    like = subgraphs_of(control)[0].results[index]
    return _shown(node_of("result", [control], like.shape, like.dtype, index=index), name)


def every(scan: Node, of: Node, name: str | None = None) -> Node:
    """The values that a node of the step has, along a new first axis."""
    shape = (scan.attrs["length"], *of.shape)
    return _shown(node_of("every", [scan], shape, of.dtype, of=of, shape=shape), name)


def _shown(pick: Node, name: str | None) -> Node:
    """In a graph, each result stands as one node whose inputs are the operands of the loop or branch."""
    (control,) = pick.inputs
    return Node(control.operation, control.inputs, pick.shape, pick.dtype, body=pick, given_name=name)
