"""The primitives that made a value NaN or infinite, within a node and within its loops and branches."""

from collections.abc import Iterator
from typing import NamedTuple

from fwdgraph.inspect.arithmetic import worked
from fwdgraph.inspect.masks import faults_made, has_fully_masked_row
from fwdgraph.inspect.numbers import is_finite, number
from fwdgraph.inspect.queries import first_index
from fwdgraph.inspect.working import Working
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered
from fwdgraph.ir.subgraph import subgraphs_of
from fwdgraph.ops.control_primitives import COND, EVERY, RESULT


class Cause(NamedTuple):
    primitive: Node
    made: Array  # which of its elements are at fault
    text: str
    steps: tuple[int, ...] = ()  # in each loop around it, from the outermost


def causes(working: Working) -> Iterator[Cause]:
    """In the order in which they were computed."""
    nodes, values = _spoiled_on_the_way(working), working.values
    for node in nodes:
        if node.is_a(RESULT, EVERY):
            yield from _causes_inside(node, working)
        elif node.body is None and node.inputs and not subgraphs_of(node):
            if not (made := faults_made(node, values)).any():
                continue
            if any(has_fully_masked_row(each, values) for each in nodes):
                text = "every score in a row is masked with -inf, which leaves softmax nothing to choose"
            else:
                text = equation(working, node, made)
            yield Cause(node, made, text)


def _causes_inside(pick: Node, working: Working) -> Iterator[Cause]:
    (control,) = pick.inputs
    for number_, values in working.values[control].passes.items():
        subgraph = subgraphs_of(control)[number_ if control.operation is COND else 0]
        here = () if control.operation is COND else (number_,)
        picked = pick.attrs["of"] if pick.is_a(EVERY) else subgraph.results[pick.attrs["index"]]
        for result in dict.fromkeys([picked, *subgraph.results[: control.attrs.get("carries", 0)]]):
            if result in values and not is_finite(values[result]):
                inside = causes(Working(result, values, frozenset(subgraph.arguments)))
                yield from (cause._replace(steps=(*here, *cause.steps)) for cause in inside)


def _spoiled_on_the_way(working: Working) -> list[Node]:
    """The nodes by which something not finite got into the result. An overflow that healed is not one."""

    def spoiled_sources(node: Node) -> list[Node]:
        unknown = (x for x in node.sources if x not in working.given)
        return [x for x in unknown if subgraphs_of(x) or not is_finite(working.values[x])]

    return [] if working.result in working.given else ordered([working.result], spoiled_sources)


def equation(working: Working, node: Node, made: Array) -> str:
    index = first_index(made)
    arithmetic = worked(working._replace(result=node), index).text
    return f"{arithmetic} = {number(working.values[node][index])}"
