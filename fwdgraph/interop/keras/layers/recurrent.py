"""Recurrent layers: the cells of the ops, with Keras's order of gates and its masks."""

from collections.abc import Callable
from typing import Any

from fwdgraph.errors import ModelError
from fwdgraph.interop.keras.description import flattened
from fwdgraph.interop.keras.layers.activations import activation
from fwdgraph.interop.keras.layers.core import biased
from fwdgraph.interop.keras.rules import Masked, Use, rule
from fwdgraph.ir.node import Node
from fwdgraph.ops.control import scan
from fwdgraph.ops.elementwise import where
from fwdgraph.ops.layers.cells import Cell, State, gru_cell, lstm_cell, rnn_cell
from fwdgraph.ops.layers.recurrent import recur
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, swap_first_axes
from fwdgraph.ops.slices import concatenate

_GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}
_MERGERS: dict[str | None, Callable[[Node, Node], list[Node]]] = {
    "concat": lambda a, b: [concatenate([a, b], -1)],
    "sum": lambda a, b: [a + b],
    "ave": lambda a, b: [(a + b) / 2],
    "mul": lambda a, b: [a * b],
    None: lambda a, b: [a, b],
}


def _cell(layer: Use, width: int) -> tuple[Cell, Node | None]:
    """The cell, and the bias of its input."""
    weight, new = layer.weight("recurrent_kernel", (layer["units"], width)).T, activation(layer)
    has_two_biases = bool(layer.get("reset_after"))
    bias = layer.optional_weight("bias", (2, width) if has_two_biases else (width,))
    bias, recurrent_bias = (bias[0], bias[1]) if has_two_biases and bias is not None else (bias, None)
    if layer.kind == "SimpleRNN":
        return rnn_cell(weight, None, new), bias
    gate = activation(layer, "recurrent_activation")
    if layer.kind == "LSTM":
        return lstm_cell(weight, None, gate, new, new), bias
    return gru_cell(weight, recurrent_bias, gate, new, order="zrn", reset_after=has_two_biases), bias


def _split(sequences: Any, initial_state: Any) -> tuple[Node, list[Node]]:
    """Keras 2 lists the initial state after the input."""
    x, *state = flattened(sequences)
    return x, state or [each for each in flattened(initial_state) if each is not None]


@rule(" ".join(_GATES), "kernel recurrent_kernel bias?use_bias")
def _recurrent(layer: Use, sequences: Any, initial_state: Any = None) -> list[Any]:
    layer.ignore("unroll implementation unit_forget_bias use_cudnn")
    if layer["stateful"]:
        raise ModelError(
            "a graph keeps no state. Call the layer with initial_state= and return_state=True, not "
            "stateful=True, and let graph.stream carry the state"
        )
    (x, given), mask = _split(sequences, initial_state), flattened(layer.mask)[0]
    rows, _, features = x.shape
    width, backwards = _GATES[layer.kind] * layer["units"], bool(layer["go_backwards"])
    kernel = layer.weight("kernel", (features, width))
    cell, bias = _cell(layer, width)
    from_inputs = biased(swap_first_axes(x) @ kernel, bias)
    zeros = broadcast_to(scalar(0, x.dtype), (rows, layer["units"]))
    state = tuple(given) or (zeros,) * (2 if layer.kind == "LSTM" else 1)
    gives_zeros = layer.get("zero_output_for_mask")

    def masked_step(carry: State, step: tuple[Node, Node]) -> tuple[State, Node]:
        """A masked step keeps the state, and repeats the last output or gives zeros."""
        (last, *old), (from_input, goes_on) = carry, step
        new = cell(from_input, *old)
        output = where(goes_on, new[0], 0 if gives_zeros else last)
        return (output, *(where(goes_on, *pair) for pair in zip(new, old))), output

    if mask is None:
        outputs, state = recur(cell, from_inputs, state, backwards)
        last = state[0]
    else:
        running = mask.T[:, :, None]
        steps = where(running, from_inputs, 0), running  # the padding may hold NaN
        (last, *state), outputs = scan(masked_step, (zeros, *state), steps, reverse=backwards)
    y = Masked(
        swap_first_axes(outputs[::-1] if backwards else outputs),
        mask if layer.release.sequence_layers_keep_masks else None,
    )
    return [y if layer["return_sequences"] else last, *(state if layer["return_state"] else ())]


@rule("Bidirectional")
def _bidirectional(
    layer: Use, sequences: Any, initial_state: Any = None, constants: None = None
) -> list[Any]:
    (x, given), mask = _split(sequences, initial_state), flattened(layer.mask)[0]
    half, results = len(given) // 2, []
    for (key, part), state in zip(layer.layer.parts.items(), (given[:half], given[half:])):
        gives_sequences = part.options["zero_output_for_mask"] = part.options["return_sequences"]
        label = f"{key.removesuffix('layer')}{part.name.removeprefix('forward_').removeprefix('backward_')}"
        results.append(layer.context.apply(part, label, x, initial_state=state, mask=mask))
    (forward, *forward_state), (backward, *backward_state) = results
    merged = _MERGERS[layer["merge_mode"]](forward, backward[:, ::-1] if gives_sequences else backward)
    mask = mask if gives_sequences and layer.release.sequence_layers_keep_masks else None
    return [*(Masked(y, mask) for y in merged), *forward_state, *backward_state]
