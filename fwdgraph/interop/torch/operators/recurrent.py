"""RNN, GRU and LSTM, with any number of layers and both directions."""

from functools import partial
from typing import Any

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.table import Call, rule
from fwdgraph.ir.node import Node
from fwdgraph.ops.layers import gru, lstm, rnn
from fwdgraph.ops.layers.cells import State, lstm_cell
from fwdgraph.ops.layers.normalization import affine
from fwdgraph.ops.layers.recurrent import recur
from fwdgraph.ops.movement import swap_first_axes
from fwdgraph.ops.slices import concatenate, stack
from fwdgraph.ops.subscripts import flipped


def _stacked(layer: Any, x: Node, initial: Any, weights: list[Node], *options: Any, call: Call) -> list[Node]:
    has_biases, depth, dropout, is_training, is_bidirectional, batch_first = options
    initial, directions = initial if isinstance(initial, list) else [initial], 1 + is_bidirectional
    count, time = len(weights) // (depth * directions), int(batch_first)
    if dropout and is_training:
        raise ModelError("its dropout acts; export the module after .eval()")
    layer = _projected_lstm if count % 2 else layer
    last: list[Any] = []
    for _ in range(depth):
        outputs = []
        for is_reversed in range(directions):
            at = len(last)
            own: list[Node | None] = [*weights[at * count : (at + 1) * count]]
            own[2:2] = [] if has_biases else [None, None]
            name = call.name(f"l{at // directions}" + "_reverse" * is_reversed)
            steps = flipped(x, time) if is_reversed else x
            y, state = layer(steps, *own, *(each[at] for each in initial), batch_first=batch_first, name=name)
            outputs.append(flipped(y, time) if is_reversed else y)
            last.append(state if isinstance(state, tuple) else (state,))
        x = concatenate(outputs, -1) if is_bidirectional else outputs[0]
    return [x, *map(stack, zip(*last))]


def _projected_lstm(x: Node, *tensors: Any, batch_first: bool, name: str | None) -> tuple[Node, State]:
    """With `proj_size`, the hidden values of each step go through one more matrix."""
    weight_ih, weight_hh, bias_ih, bias_hh, projection, *initial = tensors
    plain = lstm_cell(weight_hh, bias_hh)

    def cell(from_input: Node, *state: Node) -> State:
        h, c = plain(from_input, *state)
        return h @ projection.T, c

    steps = swap_first_axes(x) if batch_first else x
    y, last = recur(cell, affine(steps @ weight_ih.T, None, bias_ih), tuple(initial))
    return swap_first_axes(y) if batch_first else y, last


_LAYERS = {"lstm": lstm, "gru": gru, "rnn_tanh": rnn, "rnn_relu": partial(rnn, nonlinearity="relu")}
for name, layer in _LAYERS.items():
    rule(f"{name}.input", is_one_node=False)(partial(_stacked, layer))
