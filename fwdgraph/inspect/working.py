"""One node worked again on its own, with every value inside it or inside its gradient rule."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fwdgraph.autodiff.reverse import backpropagate
from fwdgraph.eager.backward import Gradients
from fwdgraph.eager.executor import Values, execute
from fwdgraph.eager.run import Run
from fwdgraph.inspect.queries import values_of, with_batch_axis
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ops.leaves import stand_in


class Working(NamedTuple):
    """A result, with every value on the way to it from some given ones."""

    result: Node
    values: Values
    given: frozenset[Node]

    @property
    def value(self) -> Array:
        return np.asarray(self.values[self.result])


def _working(run: Run, result: Node, given: Values) -> Working:
    return Working(result, execute([result], given, run.sizes), frozenset(given))


def forward_working(run: Run, node: Node, start: Iterable[Node] | None = None) -> Working:
    """How a node follows from its operands, or from the nodes in `start`."""
    return _working(run, node, values_of(run, node.inputs if start is None else start))


def backward_working(gradients: Gradients, user: Node, operand: Node) -> Working:
    """How the share of the gradient that `user` hands to `operand` follows from its own gradient."""
    run = gradients.run
    upstream = stand_in(user)
    (share,) = backpropagate({user: upstream}, [operand], stop=set(user.inputs))
    given = values_of(run, [user, *user.inputs])
    return _working(run, share, {**given, upstream: with_batch_axis(run, user, gradients[user])})
