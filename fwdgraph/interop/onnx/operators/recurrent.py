"""RNN, GRU and LSTM. ONNX orders the gates in its own way, and has more options than the layers."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from fwdgraph.interop.onnx.conflicts import require_broadcast, require_equal
from fwdgraph.interop.onnx.rules import rule
from fwdgraph.interop.onnx.values import require
from fwdgraph.ir.node import Node
from fwdgraph.ops import activations, elementwise
from fwdgraph.ops.activation_formulas import hard_sigmoid, softsign
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.core import sigmoid
from fwdgraph.ops.elementwise import tanh, where
from fwdgraph.ops.layers.cells import Activation, Cell, gates, gru_cell, lstm_cell, rnn_cell
from fwdgraph.ops.layers.normalization import affine
from fwdgraph.ops.layers.recurrent import recur, without_padding
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, swap_first_axes, transpose
from fwdgraph.ops.slices import stack

Direction = Literal["forward", "reverse", "bidirectional"]
ActivationName = Literal[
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

# Each function with the defaults of those of alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Node], tuple[float, ...]]] = {
    "Sigmoid": (sigmoid, ()),
    "Tanh": (tanh, ()),
    "Relu": (activations.relu, ()),
    "Softsign": (softsign, ()),
    "Softplus": (activations.softplus, ()),
    "HardSigmoid": (hard_sigmoid, (0.2, 0.5)),
    "LeakyRelu": (activations.leaky_relu, (0.01,)),
    "Elu": (activations.elu, (1.0,)),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "ScaledTanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, (1.0, 1.0)),
}


def _functions(
    names: list[Any], alphas: list[float] | None, betas: list[float] | None, clip: float | None
) -> list[Activation]:
    """The activations. Each takes from `alphas` and `betas` only what it needs."""
    supplies = iter(alphas or ()), iter(betas or ())

    def bound(name: str) -> Activation:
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
        x, running = without_padding(x, self.lengths)
        from_inputs = affine(x @ self.w[way].T, None, bias)
        reverse = way == 1 or self.direction == "reverse"
        output, state = recur(cell, from_inputs, state, reverse, running)
        if self.lengths is not None:
            state = tuple(where(self.lengths[:, None] > 0, each, 0) for each in state)
        return [output, *state]


def _biases(b: Node | None, way: int, merged: bool = True) -> tuple[Node | None, Node | None]:
    """The biases for the input and for the hidden values. Merged into the first, they are added only once."""
    if b is None:
        return None, None
    bias_ih, bias_hh = gates(b[way], "ih").values()
    return (bias_ih + bias_hh, None) if merged else (bias_ih, bias_hh)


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
    activations: list[ActivationName] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Node]:
    functions = _functions(activations or ["Tanh"] * 2, activation_alpha, activation_beta, clip)

    def prepare(way: int) -> tuple[Node | None, Cell]:
        bias, _ = _biases(b, way)
        return bias, rnn_cell(r[way], None, functions[way])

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
    activations: list[ActivationName] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Node]:
    functions = _functions(activations or ["Sigmoid", "Tanh"] * 2, activation_alpha, activation_beta, clip)
    reset_after = bool(linear_before_reset)

    def prepare(way: int) -> tuple[Node | None, Cell]:
        bias_ih, bias_hh = _biases(b, way, merged=not reset_after)
        for_gates, for_new = functions[2 * way : 2 * way + 2]
        return bias_ih, gru_cell(r[way], bias_hh, for_gates, for_new, order="zrn", reset_after=reset_after)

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
    activations: list[ActivationName] | None = None,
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
        bias_ih, bias_hh = _biases(b, way)
        chosen = functions[3 * way], functions[3 * way + 1], unclipped[3 * way + 2]
        by_gate = None if peepholes is None else gates(peepholes[way], "iof")
        return bias_ih, lstm_cell(
            r[way], bias_hh, *chosen, order="iofg", peepholes=by_gate, coupled=bool(input_forget)
        )

    return Layer(x, w, r, sequence_lens, (initial_h, initial_c), direction, layout, hidden_size).run(prepare)
