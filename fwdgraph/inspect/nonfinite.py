"""Finding the node that made the first NaN or infinity of a pass."""

import linecache
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fwdgraph.eager.backward import Gradients
from fwdgraph.eager.inside import steps_of
from fwdgraph.eager.run import Run
from fwdgraph.inspect.causes import causes, equation
from fwdgraph.inspect.explain import formula
from fwdgraph.inspect.masks import COMPARISONS, is_deliberate, is_log_mask
from fwdgraph.inspect.numbers import is_finite, number
from fwdgraph.inspect.queries import Index, as_fed, first_index, varying_floats, with_batch_axis
from fwdgraph.inspect.text import subscript
from fwdgraph.inspect.working import backward_working, forward_working
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered
from fwdgraph.ir.provenance import Origin
from fwdgraph.ops import elementwise
from fwdgraph.ops.leaves import PARAMETER


@dataclass(frozen=True, eq=False, repr=False)
class NonFinite:
    """Where a NaN or an infinity began. Its text says so in whole sentences."""

    node: Node
    index: Index  # into the node's value, or in a backward pass into the gradient at `gradient_of`
    value: float
    operands: dict[str, Array]
    message: str
    gradient_of: Node | None = None
    steps: Index = ()  # if it began in a loop, the step of each loop around it, from the outermost

    @property
    def origin(self) -> Origin | None:
        """The line of code that built the node."""
        return self.node.origin

    def __repr__(self) -> str:
        if self.origin is None:
            return self.message
        code = linecache.getline(*self.origin).strip()
        return f"{self.message} The node was built at {self.origin}" + (f": `{code}`." if code else ".")


def first_nonfinite(source: Run | Gradients, /) -> NonFinite | None:
    if isinstance(source, Gradients):
        return _backward_fault(source)
    spoiled = _spoiled(source)
    harmful = _not_discarded(source, spoiled)
    if fault := next(_forward_faults(source, harmful), None) or _infinite_output(source):
        return fault
    if fault := next(_forward_faults(source, spoiled - harmful), None):
        note = "The forward pass discards it later, but it can still spoil gradients."
        return replace(fault, message=f"{fault.message} {note}")
    return None


def _spoiled(run: Run) -> set[Node]:
    return {node for node in run.graph.nodes if not is_finite(run[node])}


def _not_discarded(run: Run, spoiled: set[Node]) -> set[Node]:
    """The spoiled nodes, less those that end in a branch not taken, as in `where(x > 0, log(x), 0)`."""
    used = set(run.graph.outputs)
    for node in reversed(run.graph.nodes):
        if node in run.overridden or node.op in COMPARISONS:
            continue
        if node.is_a(elementwise.where):
            condition = with_batch_axis(run, node.inputs[0])
            for branch, taken in zip(node.inputs[1:], (condition, ~condition)):
                if node in used and not is_finite(np.where(taken, with_batch_axis(run, branch), 0)):
                    used.add(branch)
        elif node in used or node not in spoiled:
            used.update(node.inputs)
    return spoiled & used


def _forward_faults(run: Run, suspects: set[Node]) -> Iterator[NonFinite]:
    for node in filter(suspects.__contains__, run.graph.nodes):
        if node in run.overridden or not node.inputs:
            if not is_deliberate(run, node):
                yield _given_fault(run, node)
        elif not is_log_mask(run, node):
            yield from _computed_faults(run, node)


def _given_fault(run: Run, node: Node) -> NonFinite:
    value = run[node]
    index = first_index(np.isnan(value) if np.isnan(value).any() else np.isinf(value))
    name, count = run.graph.name_of(node), np.count_nonzero(~np.isfinite(value))
    subject = f"The value that update gave to {name!r}" if node.inputs else f"The {node.op} {name!r}"
    message = f"{subject} holds {number(value[index])}{_at(run, node, index)}"
    others = (
        f"; {count:,} of its {value.size:,} values are not finite."
        if count > 1 and run.first_row is None
        else "."
    )
    return NonFinite(node, index, float(value[index]), {}, message + others)


def _computed_faults(run: Run, node: Node) -> Iterator[NonFinite]:
    working = forward_working(run, node)
    for primitive, made, text, steps in causes(working):
        if (inner := run.graph.owner_of(primitive)) in run.graph.names.holders:
            yield _report_inside(run, inner, node, made, text, steps)
            continue
        flags = ~np.isfinite(working.value)
        if made.shape == flags.shape and (made & flags).any():  # the other infinities are a mask's
            flags = made & flags
        elif np.isnan(working.value).any():
            flags = np.isnan(working.value)
        yield _report(run, node, first_index(flags), text, steps)


def _report(run: Run, node: Node, index: Index, cause: str, steps: Index = ()) -> NonFinite:
    index = as_fed(run, node, index)
    value = float(run[node][index])
    message = f"{_described(run, node)} made {number(value)}{_at(run, node, index)}: {_in(steps)}{cause}."
    return NonFinite(node, index, value, _operands(run, node), message, steps=steps)


def _report_inside(run: Run, node: Node, outer: Node, made: Array, cause: str, steps: Index) -> NonFinite:
    """For a node of a loop or a branch, whose result is `outer`."""
    own_steps = steps[: len(steps_of(run.graph.names.holders[node]))]
    values = np.asarray(run[node])[own_steps]
    flags = ~np.isfinite(values)
    index = first_index(flags & made.reshape(flags.shape) if made.size == flags.size else flags)
    place = f"{_at(run, node, index)} in {run.graph.describe(outer)}"
    message = f"{_described(run, node)} made {number(values[index])}{place}: {_in(steps)}{cause}."
    return NonFinite(
        node, (*own_steps, *index), float(values[index]), _operands(run, node), message, steps=steps
    )


def _in(steps: Index) -> str:
    return "".join(f"in {'its ' * bool(depth)}step {step}, " for depth, step in enumerate(steps))


def _infinite_output(run: Run) -> NonFinite | None:
    """A mask may show in an output as -inf among other values. It excuses no other infinite output."""

    def is_computed(node: Node) -> bool:
        return bool(node.inputs) and node not in run.overridden and not is_finite(run[node])

    for node in filter(is_computed, run.graph.outputs):
        infinity = -np.inf if run[node].size == 1 and run[node].item() < 0 else np.inf
        if not (run[node] == infinity).any():
            continue
        while earlier := [x for x in node.inputs if is_computed(x) and (run[x] == np.inf).any()]:
            node, infinity = earlier[0], np.inf
        flags = with_batch_axis(run, node) == infinity
        return _report(run, node, first_index(flags), equation(forward_working(run, node), node, flags))
    return None


def _backward_fault(gradients: Gradients) -> NonFinite | None:
    run = gradients.run
    spoiled = {node for node in run.graph.derived(varying_floats) if not is_finite(gradients[node])}
    # The 0/0 that a log mask hands to its zeros and ones does no harm, unless it gets to a weight.
    flags = [node.inputs[0] for node in run.graph.nodes if is_log_mask(run, node)]
    behind_masks = ordered(flags, lambda node: [operand for operand in node.inputs if operand in spoiled])
    if all(not node.is_a(PARAMETER) for node in behind_masks):
        spoiled.difference_update(behind_masks)
    if not spoiled:
        return None
    if earlier := next(_forward_faults(run, _not_discarded(run, _spoiled(run))), None):
        return earlier
    return next(_backward_faults(gradients, spoiled))


def _backward_faults(gradients: Gradients, spoiled: set[Node]) -> Iterator[NonFinite]:
    run = gradients.run
    for node in reversed(run.graph.nodes):
        if node in spoiled:  # and yet each share that its users handed to it was finite
            cause = "the upstream gradient holds it" if node in run.graph.outputs else "its shares overflow"
            yield _gradient_report(gradients, node, node, ~np.isfinite(gradients[node]), cause)
        if node not in gradients or node in run.overridden:
            continue
        for operand in filter(spoiled.__contains__, dict.fromkeys(node.inputs)):
            share = backward_working(gradients, node, operand)
            made = ~np.isfinite(share.value) & ~np.isfinite(gradients[operand])
            if made.any():
                inside = next((cause for cause in causes(share) if cause.steps), None)
                text = _in(inside.steps) + inside.text if inside else equation(share, share.result, made)
                report = _gradient_report(gradients, node, operand, made, text)
                yield replace(report, steps=inside.steps if inside else ())


def _gradient_report(gradients: Gradients, node: Node, operand: Node, made: Array, cause: str) -> NonFinite:
    run = gradients.run
    index = as_fed(run, operand, first_index(with_batch_axis(run, operand, np.asarray(made))))
    value = float(gradients[operand][index])
    place = f"the gradient of {run.graph.name_of(operand)!r}{_at(run, operand, index)}"
    if operand is node:
        message = f"In the backward pass, {place} is {number(value)}: {cause}."
    else:
        message = f"{_described(run, node)} made {number(value)} in the backward pass, in {place}: {cause}."
    return NonFinite(node, index, value, _operands(run, node), message, gradient_of=operand)


def _described(run: Run, node: Node) -> str:
    return f"Node {run.graph.name_of(node)!r} = {formula(run.graph, node)}"


def _operands(run: Run, node: Node) -> dict[str, Array]:
    return {run.graph.name_of(operand): run[operand] for operand in node.inputs}


def _at(run: Run, node: Node, index: Index) -> str:
    axes, first_row = run.graph.batch_axes(node), run.first_row or 0
    in_batch = tuple(at + first_row if axis in axes else at for axis, at in enumerate(index))
    return f" at {subscript(in_batch)}" if index else ""
