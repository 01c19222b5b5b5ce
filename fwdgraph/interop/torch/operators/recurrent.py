"""RNN, GRU and LSTM, with any number of layers and both directions."""

from __future__ import annotations

from functools import partial
from typing import Any

from fwdgraph.errors import ModelError
from fwdgraph.interop.torch.table import Call, rule
from fwdgraph.ir.node import Node
from fwdgraph.ops.layers import gru, lstm, rnn
from fwdgraph.ops.slices import concatenate, stack
from fwdgraph.ops.subscripts import flipped


def _stacked(layer: Any, x: Node, initial: Any, weights: list[Node], *options: Any, call: Call) -> list[Node]:
    has_biases, depth, dropout, is_training, is_bidirectional, batch_first = options
    initial, directions = initial if isinstance(initial, list) else [initial], 1 + is_bidirectional
    count, time = len(weights) // (depth * directions), int(batch_first)
    if dropout and is_training:
        raise ModelError("its dropout acts; export the module after .eval()")
    if count % 2:
        raise ModelError("an LSTM with proj_size is not supported")
    last: list[Any] = []
    for _ in range(depth):
        outputs = []
        for is_reversed in range(directions):
            at = len(last)
            own = [*weights[at * count : (at + 1) * count], None, None][:4]
            steps = flipped(x, time) if is_reversed else x
            y, state = layer(steps, *own, *(each[at] for each in initial), batch_first=batch_first, name=call.name(f"l{at // directions}{'_reverse' * is_reversed}"))
            outputs.append(flipped(y, time) if is_reversed else y)
            last.append(state if isinstance(state, tuple) else (state,))
        x = concatenate(outputs, -1) if is_bidirectional else outputs[0]
    return [x, *map(stack, zip(*last))]


_LAYERS = {"lstm": lstm, "gru": gru, "rnn_tanh": rnn, "rnn_relu": partial(rnn, nonlinearity="relu")}
for name, layer in _LAYERS.items():
    rule(f"{name}.input", is_one_node=False)(partial(_stacked, layer))
