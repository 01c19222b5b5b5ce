"""Signs of a layer that cannot learn: saturated sigmoids and dead ReLUs."""

import numpy as np

from fwdgraph.eager.run import Run
from fwdgraph.inspect.numbers import counted, number, statistics
from fwdgraph.inspect.queries import users_of, with_batch_axis
from fwdgraph.ir.node import Node
from fwdgraph.ops import activations, elementwise

# Outputs beyond which the slope is under 4% of its peak.
_STEEP_BETWEEN = {"sigmoid": (0.01, 0.99), "tanh": (-0.98, 0.98)}


def diagnosis(run: Run, node: Node) -> str | None:
    """A sentence on what is wrong with this node's values, if anything is."""
    if not run[node].size or not node.inputs:
        return None
    if node.op in _STEEP_BETWEEN:
        return _saturation(run, node)
    return _dead_units(run, node) if node.is_a(activations.relu) else None


def _saturation(run: Run, node: Node) -> str | None:
    low, high = _STEEP_BETWEEN[node.op]
    share = np.mean((run[node] < low) | (run[node] > high))
    if share <= 0.5 or _is_part_of_silu(run, node):
        return None
    sums = statistics(run[node.inputs[0]])
    return (
        f"{run.graph.name_of(node)} is saturated: {share:.0%} of its values are below {low} or above {high}, "
        f"where {node.op} is flat and passes almost no gradient. Its input runs from {number(sums.min)} "
        f"to {number(sums.max)}; scale down the data or the weights before it."
    )


def _is_part_of_silu(run: Run, node: Node) -> bool:
    """Exporters write SiLU as `x * sigmoid(x)`, which passes its gradient when the sigmoid is 1."""
    users = run.graph.derived(users_of)[node]
    return any(user.is_a(elementwise.multiply) and node.inputs[0] in user.inputs for user in users)


def _dead_units(run: Run, node: Node) -> str | None:
    value = np.atleast_2d(with_batch_axis(run, node))
    unit_axis = 1 if value.ndim >= 4 else -1  # the unit of an image is a channel
    by_unit = np.moveaxis(value, unit_axis, 0).reshape(value.shape[unit_axis], -1)
    units, samples = by_unit.shape
    dead = int(np.count_nonzero(~by_unit.any(axis=1)))
    # A healthy unit is 0 about half of the time, so in a few rows some are 0 throughout by chance.
    by_chance = units * 0.5**samples
    if dead <= 4 * by_chance and not (dead == units and value.size >= 4):
        return None
    return (
        f"{run.graph.name_of(node)} has dead ReLUs: {dead:,} of {counted(units, 'unit')} gave only 0 in this "
        "run, and so passed no gradient. Look for a negative bias, or too large a learning rate."
    )
