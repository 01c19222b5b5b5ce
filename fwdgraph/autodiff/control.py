"""The gradient of a scan is a scan in the other direction, and that of a branch is a branch."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from fwdgraph.errors import GradientError
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import downstream, ordered
from fwdgraph.ir.sizes import product
from fwdgraph.ir.subgraph import ARGUMENT, CARRY, ELEMENT, Subgraph, copies, needs_of, subgraphs_of
from fwdgraph.ops.control_primitives import (
    COND,
    RECORD,
    SCAN,
    argument_like,
    branch,
    element_of,
    every,
    result,
    scan_over,
)
from fwdgraph.ops.core import matmul
from fwdgraph.ops.elementwise import add
from fwdgraph.ops.indexing import scatter_add
from fwdgraph.ops.movement import full_like, reshape, swap_last_axes, to_shape, transpose
from fwdgraph.ops.reductions import sum

Upstream = Sequence[tuple[Node, Node]]  # picks from the record of a loop or branch, with their gradients
Backpropagate = Callable[[Mapping[Node, Node], Sequence[Node]], dict[Node, Node]]


def control_shares(
    control: Node, upstream: Upstream, wanted: Sequence[bool], backpropagate: Backpropagate
) -> list[Node | None]:
    """The gradient at each operand that is `wanted` and that any reaches."""
    if control.operation is SCAN:
        return _scan_shares(control, upstream, wanted, backpropagate)
    if control.operation is COND:
        return _cond_shares(control, upstream, wanted, backpropagate)
    if any(wanted):
        raise GradientError("while_loop has no gradient; use fg.scan with a length, or fg.stop_gradient")
    return [None] * len(wanted)


def _summed(pairs: Iterable[tuple[Node, Node]]) -> dict[Node, Node]:
    sums: dict[Node, Node] = {}
    for key, term in pairs:
        sums[key] = sums[key] + term if key in sums else term
    return sums


def _cond_shares(
    cond: Node, upstream: Upstream, wanted: Sequence[bool], backpropagate: Backpropagate
) -> list[Node | None]:
    """The branch that was taken runs again, so that nothing need be kept for the other."""
    flag, *operands = cond.inputs
    start, branches = argument_like(ARGUMENT, flag), []
    for subgraph in subgraphs_of(cond):
        seeds = _summed((subgraph.results[pick.attrs["index"]], g) for pick, g in upstream)
        found = backpropagate(seeds, [node for node, asked in zip(subgraph.arguments, wanted[1:]) if asked])
        given = {g: g for _, g in upstream} | dict(zip(subgraph.arguments, operands))
        made = copies(found.values(), given)
        branches.append(
            {at: made[found[node]] for at, node in enumerate(subgraph.arguments, 1) if node in found}
        )
    reached = sorted({*branches[0], *branches[1]})
    results = [
        [each[at] if at in each else full_like(cond.inputs[at], 0) for at in reached] for each in branches
    ]
    backward = branch(flag, results, start)
    return [result(backward, reached.index(at)) if at in reached else None for at in range(len(wanted))]


def _scan_shares(
    scan: Node, upstream: Upstream, wanted: Sequence[bool], backpropagate: Backpropagate
) -> list[Node | None]:
    (step,), carried = subgraphs_of(scan), scan.attrs["carries"]
    at_last = _summed(
        (step.arguments[pick.attrs["index"]], g) for pick, g in upstream if "index" in pick.attrs
    )
    at_steps = _summed((pick.attrs["of"], g) for pick, g in upstream if "of" in pick.attrs)

    # One step backward, from the gradients at the next carries and at the values that were stacked.
    moving = _downstream_across_steps(step, carried, [x for x, asked in zip(step.arguments, wanted) if asked])
    carries = {x: argument_like(CARRY, x) for x in step.arguments[:carried] if x in moving}
    elements = {node: argument_like(ELEMENT, node) for node in at_steps}
    at_next = [(after, carries[x]) for x, after in zip(step.arguments, step.results) if x in carries]
    targets = [x for x, asked in zip(step.arguments, wanted) if asked or x in carries]
    found = backpropagate(_summed([*at_next, *elements.items()]), targets)

    # The gradient of a weight is a sum over the steps. Most terms are better taken after the loop.
    terms = {x: list(_terms(found[x])) for x in found if x.is_a(ARGUMENT)}
    later = {term: _after_loop(term) for each in terms.values() for term in each}
    in_loop = {x: [term for term in terms[x] if later[term] is None] for x in terms}
    totals = {x: argument_like(CARRY, x) for x in terms if in_loop[x]}
    stacked = [found[x] for x in found if x.is_a(ELEMENT)]
    stacked += [part for each in later.values() if each for part in each.parts]
    results = [found[x] if x in found else full_like(x, 0) for x in carries]
    results += [functools.reduce(operator.add, in_loop[x], totals[x]) for x in totals]

    own = [*carries.values(), *totals.values(), *elements.values()]
    residuals = {x: _every(scan, x) for x in _residuals(step, [*results, *stacked])}
    reads = {x: element_of(sequence) for x, sequence in residuals.items()}
    captured = {x: operand for x, operand in zip(step.arguments, scan.inputs) if x.is_a(ARGUMENT)}
    made = copies([*results, *stacked], {x: x for x in own} | reads | captured)
    backward = scan_over(
        [at_last[x] if x in at_last else full_like(x, 0) for x in (*carries, *totals)],
        [*at_steps.values(), *residuals.values()],
        [*own, *reads.values()],
        [made[node] for node in (*results, *stacked)],
        scan.attrs["length"],
        not scan.attrs["reverse"],
    )

    inside = subgraphs_of(backward)[0].results[len(results) :]
    stacks = {node: _every(backward, each) for node, each in zip(stacked, inside)}
    shares = [(x, result(backward, at)) for at, x in enumerate((*carries, *totals))]
    shares += [(x, stacks[found[x]]) for x in found if x.is_a(ELEMENT)]
    for x in terms:
        for parts, combine in filter(None, map(later.get, terms[x])):
            shares.append((x, to_shape(combine(*(stacks[part] for part in parts)), x.shape)))
    return list(map(_summed(shares).get, step.arguments))


def _downstream_across_steps(step: Subgraph, carried: int, starts: Sequence[Node]) -> set[Node]:
    """The float arguments that depend on `starts` in some step."""
    found = set(starts)
    while True:
        reached = downstream(step.nodes, found, needs_of)
        more = {
            x
            for x, after in zip(step.arguments[:carried], step.results)
            if after in reached and x.dtype.kind == "f"
        }
        if more <= found:
            return found
        found |= more


def _residuals(step: Subgraph, backward: Sequence[Node]) -> list[Node]:
    """The values of the forward step that are kept. Views, and loops within the step, are made again."""
    varying = downstream(step.nodes, (x for x in step.arguments if not x.is_a(ARGUMENT)), needs_of)
    kept = {x for x in varying if x.dtype != RECORD and not (x.operation.is_view and x.body is None)}
    return [node for node in ordered(backward, lambda x: () if x in kept else needs_of(x)) if node in kept]


def _every(scan: Node, node: Node) -> Node:
    return (
        scan.inputs[subgraphs_of(scan)[0].arguments.index(node)] if node.is_a(ELEMENT) else every(scan, node)
    )


def _terms(total: Node) -> Iterator[Node]:
    pending = [total]
    while pending:
        node = pending.pop()
        if node.is_a(add) and node.body is None and all(each.shape == node.shape for each in node.inputs):
            pending += reversed(node.inputs)
        else:
            yield node


class _AfterLoop(NamedTuple):
    """A term's sum over all steps, as `combine` of its `parts` stacked."""

    parts: Sequence[Node]
    combine: Callable[..., Node]


def _after_loop(term: Node) -> _AfterLoop | None:
    while term.body is not None or term.is_a(reshape):
        if term.body is not None and not term.is_a(matmul, sum, reshape):
            return None
        term = term.sources[0]
    if term.is_a(matmul) and term.ndim == 2:
        a, b = term.inputs
        turned = a.inputs[0] if a.is_a(transpose) and a.attrs["axes"] == (1, 0) else swap_last_axes(a)
        return _AfterLoop([turned, b], lambda a, b: swap_last_axes(_as_rows(a)) @ _as_rows(b))
    if term.is_a(sum):
        return _AfterLoop(term.inputs, lambda x: sum(x, (0, *term.attrs["axis"])))
    if term.is_a(scatter_add) and term.attrs["axis"] == -term.ndim:
        return _AfterLoop(term.inputs, lambda updates, indices: scatter_add(updates, indices, **term.attrs))
    return None


def _as_rows(x: Node) -> Node:
    return reshape(x, (product(x.shape[:-1]), x.shape[-1]))
