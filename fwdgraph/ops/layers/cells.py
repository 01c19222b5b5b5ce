"""The cells of recurrent layers. Each function here takes the recurrent weights and returns a cell.

A cell is `cell(from_input, *state) -> state`, where `from_input` is one step's input times its weights, plus
its bias. The weights are stacked by gate, and `order` has a letter for each gate. The defaults are PyTorch's.
"""

from collections.abc import Callable, Mapping

from fwdgraph.ir.node import Node
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.core import sigmoid
from fwdgraph.ops.elementwise import tanh
from fwdgraph.ops.layers.normalization import affine
from fwdgraph.ops.slices import strided_slice

State = tuple[Node, ...]  # the hidden values come first
Cell = Callable[..., State]
Activation = Callable[[Node], Node]


def gates(stacked: Node, order: str) -> dict[str, Node]:
    """The last axis, cut into an equal part for each letter."""
    width = fixed(stacked.shape[-1]) // len(order)
    return {gate: strided_slice(stacked, -1, at * width, 1, width) for at, gate in enumerate(order)}


def rnn_cell(weight_hh: Node, bias_hh: Node | None, activation: Activation = tanh) -> Cell:
    weight = weight_hh.T
    return lambda from_input, h: (activation(from_input + affine(h @ weight, None, bias_hh)),)


def gru_cell(
    weight_hh: Node,
    bias_hh: Node | None,
    gate_activation: Activation = sigmoid,
    new_activation: Activation = tanh,
    *,
    order: str = "rzn",
    reset_after: bool = True,
) -> Cell:
    """The gates are r (reset), z (update) and, last, n (new). The reset acts after the matmul, or before."""
    weight, gated = weight_hh.T, 2 * fixed(weight_hh.shape[1])
    gate_weight, new_weight = weight[:, :gated], weight[:, gated:]

    def cell(from_input: Node, h: Node) -> State:
        if reset_after:
            from_hidden = affine(h @ weight, None, bias_hh)
            sums = gates(from_input + from_hidden, order)
            reset, update = gate_activation(sums["r"]), gate_activation(sums["z"])
            remembered = reset * gates(from_hidden, order)["n"]
        else:
            from_input = affine(from_input, None, bias_hh)
            both = gates(gate_activation(from_input[:, :gated] + h @ gate_weight), order[:2])
            reset, update = both["r"], both["z"]
            remembered = (reset * h) @ new_weight
        new = new_activation(gates(from_input, order)["n"] + remembered)
        return (new + update * (h - new),)

    return cell


def lstm_cell(
    weight_hh: Node,
    bias_hh: Node | None,
    gate_activation: Activation = sigmoid,
    new_activation: Activation = tanh,
    output_activation: Activation = tanh,
    *,
    order: str = "ifgo",
    peepholes: Mapping[str, Node] | None = None,
    coupled: bool = False,
) -> Cell:
    """The gates are i (input), f (forget), g (new) and o (output). If they are `coupled`, f is 1 - i.

    `peepholes` holds, for each of i, f and o, the weights with which that gate sees the cell state.
    """
    weight = weight_hh.T

    def cell(from_input: Node, h: Node, c: Node) -> State:
        sums = gates(from_input + affine(h @ weight, None, bias_hh), order)

        def gate(letter: str, seen: Node) -> Node:
            return gate_activation(sums[letter] + peepholes[letter] * seen if peepholes else sums[letter])

        input_gate = gate("i", c)
        forget_gate = 1 - input_gate if coupled else gate("f", c)
        c = forget_gate * c + input_gate * new_activation(sums["g"])
        return gate("o", c) * output_activation(c), c

    return cell
