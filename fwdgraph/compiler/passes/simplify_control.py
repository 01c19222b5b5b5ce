"""Loops and branches as the later passes see them.

The nodes inside now use the nodes around them directly, so weights are folded and packed there too, and
whatever is the same in each step stays outside. Each result is an array with slots, and a value inside is
computed straight into its slot. A carry has two slots that take turns, or one for each step if all are read.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS
from fwdgraph.ir.order import downstream, ordered, sources_of
from fwdgraph.ir.requirements import requirements_of
from fwdgraph.ir.sizes import Name, Size
from fwdgraph.ir.subgraph import ARGUMENT, CARRY, Subgraph, outside, subgraphs_of
from fwdgraph.ops.control_primitives import COND, EVERY, RECORD, RESULT, WHILE, argument_like
from fwdgraph.ops.movement import reshape

if TYPE_CHECKING:
    from fwdgraph.compiler.passes.simplify import Simplifier


class Slot(NamedTuple):
    """The place of a node's value: in `array`, after `position` others of its size."""

    array: Node
    position: Size


def simplify_control(simplifier: Simplifier, control: Node, picks: Sequence[Node]) -> list[Node]:
    """What each pick from this loop or branch becomes."""
    if control.operation is COND:
        return _branch(simplifier, control, picks)
    if control.attrs.get("length") == 1:
        return _single_step(simplifier, control, picks)
    return _loop(simplifier, control, picks)


def _part(sequence: Node, start: Size, length: Size) -> Node:
    """With no check, since a loop of no steps never reads it."""
    attrs = {"axis": -sequence.ndim, "start": start, "step": 1, "length": length}
    return Node(OPS["slice"], (sequence,), (length, *sequence.shape[1:]), sequence.dtype, attrs)


def _entry(sequence: Node, index: Size) -> Node:
    return reshape(_part(sequence, index, 1), sequence.shape[1:])


def _bind(simplifier: Simplifier, loop: Node, carries: Sequence[Node], time: Size) -> None:
    """Give each argument of the step its value."""
    operands = [simplifier.simple[operand] for operand in loop.inputs[len(carries) :]]
    count = loop.attrs.get("sequences", 0)
    elements = simplifier.simplified([_entry(x, time) for x in operands[:count]])
    for argument, value in zip(subgraphs_of(loop)[0].arguments, [*carries, *elements, *operands[count:]]):
        simplifier.simple[argument] = simplifier.simple[value] = value


def _picked(loop: Node, pick: Node) -> Node:
    node: Node = pick.attrs["of"] if pick.is_a(EVERY) else subgraphs_of(loop)[0].results[pick.attrs["index"]]
    return node


def _single_step(simplifier: Simplifier, scan: Node, picks: Sequence[Node]) -> list[Node]:
    _bind(simplifier, scan, [simplifier.simple[x] for x in scan.inputs[: scan.attrs["carries"]]], 0)
    values = simplifier.simplified([_picked(scan, pick) for pick in picks])
    return simplifier.simplified([reshape(value, pick.shape) for value, pick in zip(values, picks)])


def _live_carries(loop: Node, picks: Sequence[Node]) -> list[int]:
    """The carries that the picks depend on, in some step."""
    (step,), carries = subgraphs_of(loop), range(loop.attrs["carries"])
    live = {pick.attrs["index"] for pick in picks if pick.is_a(RESULT)} | ({0} if loop.is_a(WHILE) else set())
    while True:
        wanted = [*(_picked(loop, pick) for pick in picks), *(step.results[at] for at in live)]
        needed = set(ordered(wanted, sources_of))
        if not (more := {at for at in carries if step.arguments[at] in needed} - live):
            return sorted(live)
        live |= more


def _loop(simplifier: Simplifier, loop: Node, picks: Sequence[Node]) -> list[Node]:
    (subgraph,), live, simple = subgraphs_of(loop), _live_carries(loop, picks), simplifier.simple
    step = Name(f"\0step {next(simplifier.loop_numbers)}")
    length, reverse = loop.attrs.get("length", 0), loop.attrs.get("reverse", False)
    start = argument_like(ARGUMENT, loop).serial  # no earlier node can be inside
    time = length - 1 - step if reverse else step
    every_carry = [argument_like(CARRY, x) for x in loop.inputs[: loop.attrs["carries"]]]
    _bind(simplifier, loop, every_carry, time)
    carries, stacked = [every_carry[at] for at in live], [x.attrs["of"] for x in picks if x.is_a(EVERY)]
    values = simplifier.simplified([*(subgraph.results[at] for at in live), *stacked])
    following, stacked = values[: len(live)], list(dict.fromkeys(values[len(live) :]))
    alone = [node for node in stacked if node not in {*carries, *following}]

    order = ordered(values, lambda node: node.inputs if node.serial > start else ())
    inside = downstream(order, [*carries, *(node for node in order if step in node.sizes_read)])
    results = simplifier.own_nodes([*following, *alone], inside.__contains__)
    captured = outside(results, lambda node: node in inside or node in results)
    attrs = {"subgraphs": (Subgraph((*carries, *captured), tuple(results)),), "step": step, "length": length}
    control = Node(loop.operation, (*(simple[loop.inputs[at]] for at in live), *captured), (), RECORD, attrs)

    slots: Size
    end: Size
    last: dict[int, Node] = {}
    every: dict[Node, Node] = {}
    for at, carry, value, node in zip(live, carries, following, results):
        is_kept = carry in stacked or value in stacked
        if loop.is_a(WHILE):  # each step copies the second slot to the first
            slots, now, then, end = 2, cast(Size, 0), cast(Size, 1), 0
        elif is_kept:
            slots, now, then, end = length + 1, time + reverse, time + (not reverse), 0 if reverse else length
        else:
            slots, now, then, end = 2, step % 2, (step + 1) % 2, length % 2
        array = _array(simplifier, control, value, slots)
        simplifier.slots |= {carry: Slot(array, now), node: Slot(array, then)}
        last[at] = _entry(array, end)
        if is_kept:
            every |= {
                carry: _part(array, int(reverse), length),
                value: _part(array, int(not reverse), length),
            }
    for value, node in zip(alone, results[len(live) :]):
        every[value] = _array(simplifier, control, value, length)
        simplifier.slots[node] = Slot(every[value], time)
    return simplifier.simplified(
        [every[simple[x.attrs["of"]]] if x.is_a(EVERY) else last[x.attrs["index"]] for x in picks]
    )


def _branch(simplifier: Simplifier, cond: Node, picks: Sequence[Node]) -> list[Node]:
    flag, *operands = (simplifier.simple[operand] for operand in cond.inputs)
    indices, start = sorted({pick.attrs["index"] for pick in picks}), argument_like(ARGUMENT, flag).serial
    branches = []
    for subgraph in subgraphs_of(cond):
        simplifier.simple.update(zip(subgraph.arguments, operands))
        with simplifier.sharing_nothing():
            values = simplifier.simplified([subgraph.results[at] for at in indices])
        branches.append(simplifier.own_nodes(values, lambda node: node.serial > start))
    captured = outside([*branches[0], *branches[1]], lambda node: node.serial > start)
    attrs: dict[str, Any] = {"subgraphs": tuple(Subgraph(tuple(captured), tuple(each)) for each in branches)}
    attrs["requirements"] = tuple(tuple(requirements_of(each.computed)) for each in subgraphs_of(cond))
    control = Node(COND, (flag, *captured), (), RECORD, attrs)
    arrays = {}
    for at, yes, no in zip(indices, *branches):
        arrays[at] = _array(simplifier, control, subgraphs_of(cond)[0].results[at])
        simplifier.slots |= dict.fromkeys([yes, no], Slot(arrays[at], 0))
    return [arrays[pick.attrs["index"]] for pick in picks]


def _array(simplifier: Simplifier, control: Node, like: Node, *slots: Size) -> Node:
    array = Node(RESULT, (control,), (*slots, *like.shape), like.dtype)
    simplifier.simple[array] = array
    return array
