"""Lowering a loop or a branch to statements around the kernels of its subgraphs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from fwdgraph.compiler.estimates import estimate
from fwdgraph.compiler.passes.fuse import FusionGroup
from fwdgraph.compiler.passes.kernel_builder import KernelBuilder, Launch, Storage
from fwdgraph.compiler.passes.views import View
from fwdgraph.compiler.plan import Check, For, If, While, leaves
from fwdgraph.ir.node import Node
from fwdgraph.ir.requirements import Requirement
from fwdgraph.ir.sizes import product, substitute
from fwdgraph.ir.subgraph import CARRY, subgraphs_of
from fwdgraph.ops.control_primitives import COND, WHILE

_WORK_BETWEEN_SIGNALS, _WORK_OF_A_CALL = 2e8, 1000  # some milliseconds, and some nanoseconds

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
        source = builder.operand(
            storage.views[value].split(carry.shape)
        )  # a result may be held in another shape
        builder.store(
            whole._replace(base=array, offset=first * carry.size), builder.load(source, carry.dtype)
        )
        return builder.loop()

    yield from map(copied, control.inputs, carries)
    if control.operation is WHILE:
        body = (*bodies[0], *map(copied, step.results, carries))
        work = sum(_WORK_OF_A_CALL + estimate(product(launch.kernel.extents)) for launch in leaves(body))
        yield While(View.of_whole(carries[0]), 1 << int(_WORK_BETWEEN_SIGNALS / work).bit_length(), body)
    else:
        yield For(control.attrs["length"], 1, control.attrs["step"], None, bodies[0])
