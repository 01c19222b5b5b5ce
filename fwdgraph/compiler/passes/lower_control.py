"""Lowering a loop or a branch to statements around the kernels of its subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from fwdgraph.compiler.passes.fuse import FusionGroup
from fwdgraph.compiler.passes.kernel_builder import KernelBuilder, Launch, Storage
from fwdgraph.compiler.passes.views import View
from fwdgraph.compiler.plan import Check, For, If, While
from fwdgraph.ir.node import Node
from fwdgraph.ir.requirements import Requirement
from fwdgraph.ir.sizes import substitute
from fwdgraph.ir.subgraph import CARRY, subgraphs_of
from fwdgraph.ops.control_primitives import COND, WHILE

Lowered = Callable[[Sequence[FusionGroup]], tuple[Any, ...]]  # the statements for some groups


def size_checks(requirements: Iterable[Requirement]) -> tuple[Check, ...]:
    margins = dict.fromkeys(margin for each in requirements for margin in each.margins)
    return (Check(tuple(margins)),) if margins else ()


def lower_control(group: FusionGroup, storage: Storage, lowered: Lowered) -> Iterator[Any]:
    control, bodies = group.nodes[0], list(map(lowered, group.inside))
    if control.operation is COND:
        for expected, body, requirements in zip((True, False), bodies, control.attrs["requirements"]):
            yield If(storage.views[control.inputs[0]], expected, (*size_checks(requirements), *body))
        return

    (step,) = subgraphs_of(control)
    carries = [node for node in step.arguments if node.is_a(CARRY) and node not in control.inputs]

    def copied(value: Node, carry: Node) -> Launch:
        """A copy into the slot that the carry has in the first step."""
        array, index = storage.slots[carry]
        builder, whole = KernelBuilder(group, carry.shape, storage), View.of_whole(carry)
        first = substitute(index, {control.attrs["step"]: 0})
        builder.store(whole._replace(base=array, offset=first * carry.size), builder.value_of(value))
        return builder.loop()

    yield from map(copied, control.inputs, carries)
    if control.operation is WHILE:
        yield While(View.of_whole(carries[0]), (*bodies[0], *map(copied, step.results, carries)))
    else:
        yield For(control.attrs["length"], 1, control.attrs["step"], None, bodies[0])
