"""RNN, GRU and LSTM. ONNX orders the gates in its own way, and has more options than the layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from fwdgraph.interop.onnx.conflicts import require_broadcast, require_equal
from fwdgraph.interop.onnx.operators.elementwise import hard_sigmoid
from fwdgraph.interop.onnx.rules import rule
from fwdgraph.interop.onnx.values import fixed, require
from fwdgraph.ir.node import Node
from fwdgraph.ops import activations, elementwise
from fwdgraph.ops.core import sigmoid
from fwdgraph.ops.elementwise import tanh, where
from fwdgraph.ops.layers.normalization import affine
from fwdgraph.ops.layers.recurrent import State, gates, steps
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, swap_first_axes, transpose
from fwdgraph.ops.slices import stack

Direction = Literal["forward", "reverse", "bidirectional"]
Activation = Literal[
    "Sigmoid",
    "Tanh",
    "Relu",
    "Softsign",
    "Softplus",
    "HardSigmoid",
    "LeakyRelu",
    "Elu",
    "Affine",
    "ScaledTanh",
]
Function = Callable[[Node], Node]
Cell = Callable[..., State]  # (the step's input times W, *state) -> state

# Each function with the defaults of those of alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Node], tuple[float, ...]]] = {
    "Sigmoid": (sigmoid, ()),
    "Tanh": (tanh, ()),
    "Relu": (activations.relu, ()),
    "Softsign": (lambda x: x / (1 + abs(x)), ()),
    "Softplus": (activations.softplus, ()),
    "HardSigmoid": (lambda x, alpha, beta: hard_sigmoid(x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "LeakyRelu": (activations.leaky_relu, (0.01,)),
    "Elu": (activations.elu, (1.0,)),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "ScaledTanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, (1.0, 1.0)),
}


def _functions(
    names: list[Any], alphas: list[float] | None, betas: list[float] | None, clip: float | None
) -> list[Function]:
    """The activations. Each takes from `alphas` and `betas` only what it needs."""
    supplies = iter(alphas or ()), iter(betas or ())

    def bound(name: str) -> Function:
        function, defaults = _ACTIVATIONS[name]
        constants = [next(supply, default) for supply, default in zip(supplies, defaults)]
        return lambda x: function(x if clip is None else elementwise.clip(x, -clip, clip), *constants)

    return [bound(name) for name in names]


class Layer(NamedTuple):
    """What the three operators have in common."""

    x: Node
    w: Node
    r: Node
    lengths: Node | None
    initial: tuple[Node | None, ...]
    direction: Direction
    layout: int
    hidden_size: int | None

    def run(self, prepare: Callable[[int], tuple[Node | None, Cell]]) -> list[Node]:
        """Y and the last states. `prepare(way)` gives a direction's bias for the input, and its cell."""
        require(self.hidden_size in (None, self.r.shape[2]), "hidden_size does not fit the weights")
        require(
            self.w.shape[0] == (2 if self.direction == "bidirectional" else 1),
            "direction does not fit the weights",
        )
        require_equal(self.x.shape[2], self.w.shape[2])
        passes = [self._one_way(way, *prepare(way)) for way in range(fixed(self.w.shape[0]))]
        outputs, *states = zip(*passes)
        y, last = stack(outputs, 1), [stack(each) for each in states]
        return [transpose(y, (2, 0, 1, 3)), *map(swap_first_axes, last)] if self.layout else [y, *last]

    def _one_way(self, way: int, bias: Node | None, cell: Cell) -> list[Node]:
        x = swap_first_axes(self.x) if self.layout else self.x
        shape = (x.shape[1], self.r.shape[2])
        starts = [
            scalar(0, x.dtype) if each is None else each[:, way] if self.layout else each[way]
            for each in self.initial
        ]
        require_broadcast(shape, *(each.shape for each in starts))
        state = tuple(broadcast_to(each, shape) for each in starts)
        fed = x @ self.w[way].T
        order = list(enumerate(steps(fed if bias is None else fed + bias)))
        hidden = {}
        for time, step in reversed(order) if way or self.direction == "reverse" else order:
            new = cell(step, *state)
            hidden[time] = new[0]
            if self.lengths is not None:
                running = self.lengths[:, None] > time
                hidden[time] = where(running, new[0], 0)
                new = tuple(where(running, after, before) for after, before in zip(new, state))
            state = new
        if self.lengths is not None:
            state = tuple(where(self.lengths[:, None] > 0, each, 0) for each in state)
        return [stack([hidden[time] for time, _ in order]), *state]


def _both_biases(b: Node | None, way: int) -> Node | None:
    if b is None:
        return None
    for_input, for_state = gates(b[way], 2)
    return for_input + for_state


@rule("RNN")
def rnn(
    x: Node,
    w: Node,
    r: Node,
    b: Node | None = None,
    sequence_lens: Node | None = None,
    initial_h: Node | None = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[Activation] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Node]:
    functions = _functions(activations or ["Tanh"] * 2, activation_alpha, activation_beta, clip)

    def prepare(way: int) -> tuple[Node | None, Cell]:
        recall = r[way].T
        return _both_biases(b, way), lambda fed, h: (functions[way](fed + h @ recall),)

    return Layer(x, w, r, sequence_lens, (initial_h,), direction, layout, hidden_size).run(prepare)


@rule("GRU")
def gru(
    x: Node,
    w: Node,
    r: Node,
    b: Node | None = None,
    sequence_lens: Node | None = None,
    initial_h: Node | None = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[Activation] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Node]:
    functions = _functions(activations or ["Sigmoid", "Tanh"] * 2, activation_alpha, activation_beta, clip)
    width = fixed(r.shape[2])

    def prepare(way: int) -> tuple[Node | None, Cell]:
        squash, activate = functions[2 * way : 2 * way + 2]
        for_input, for_state = (None, None) if b is None else gates(b[way], 2)
        recall = r[way].T
        recall_gates, recall_new = recall[:, : 2 * width], recall[:, 2 * width :]

        def reset_after_product(fed: Node, h: Node) -> State:
            recalled = affine(h @ recall, None, for_state)
            update, reset = map(squash, gates(fed + recalled, 3)[:2])
            new = activate(fed[:, 2 * width :] + reset * recalled[:, 2 * width :])
            return (new + update * (h - new),)

        def reset_before_product(fed: Node, h: Node) -> State:
            update, reset = gates(squash(fed[:, : 2 * width] + h @ recall_gates), 2)
            new = activate(fed[:, 2 * width :] + (reset * h) @ recall_new)
            return (new + update * (h - new),)

        return (
            (for_input, reset_after_product)
            if linear_before_reset
            else (_both_biases(b, way), reset_before_product)
        )

    return Layer(x, w, r, sequence_lens, (initial_h,), direction, layout, hidden_size).run(prepare)


@rule("LSTM")
def lstm(
    x: Node,
    w: Node,
    r: Node,
    b: Node | None = None,
    sequence_lens: Node | None = None,
    initial_h: Node | None = None,
    initial_c: Node | None = None,
    peepholes: Node | None = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[Activation] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Node]:
    names = activations or ["Sigmoid", "Tanh", "Tanh"] * 2
    functions, unclipped = (
        _functions(names, activation_alpha, activation_beta, each) for each in (clip, None)
    )

    def prepare(way: int) -> tuple[Node | None, Cell]:
        squash, activate, emit = functions[3 * way], functions[3 * way + 1], unclipped[3 * way + 2]
        recall, peeps = r[way].T, None if peepholes is None else gates(peepholes[way], 3)

        def cell(fed: Node, h: Node, c: Node) -> State:
            sums = gates(fed + h @ recall, 4)

            def gate(number: int, memory: Node) -> Node:  # input, output, forget
                return squash(sums[number] if peeps is None else sums[number] + peeps[number] * memory)

            admit = gate(0, c)
            c = (1 - admit if input_forget else gate(2, c)) * c + admit * activate(sums[3])
            return gate(1, c) * emit(c), c

        return _both_biases(b, way), cell

    return Layer(x, w, r, sequence_lens, (initial_h, initial_c), direction, layout, hidden_size).run(prepare)
