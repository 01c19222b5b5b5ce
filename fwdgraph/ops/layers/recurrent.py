"""Recurrent layers, unrolled over a sequence of known length."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import OPS, Kind, Node, Op
from fwdgraph.ir.sizes import free_names, product, resolve
from fwdgraph.ops.core import sigmoid
from fwdgraph.ops.define import traceable
from fwdgraph.ops.elementwise import tanh
from fwdgraph.ops.layers.define import layer_node, require_shape
from fwdgraph.ops.layers.normalization import affine
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import (
    broadcast_to,
    stack,
    swap_first_axes,
    window,
)

MAX_STEPS = 4096
RESULTS = ("output", "h_n", "c_n")  # attrs["result"] says which of these a layer's node is

State = tuple[Node, ...]  # the hidden values come first

OPS["gru"], OPS["lstm"] = Op("gru", Kind.COMPOSITE), Op("lstm", Kind.COMPOSITE)


@traceable
def gru(
    x: Any,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    h0: Any = None,
    *,
    batch_first: bool = False,
    name: str | None = None,
) -> tuple[Node, Node]:
    """One layer of `torch.nn.GRU` on x of shape (length, batch, features). Returns `output, h_n`.

    The weights are stacked by gate: reset, update, new. `h0` and `h_n` have shape (batch, hidden).
    """
    weights = {"weight_ih": weight_ih, "weight_hh": weight_hh, "bias_ih": bias_ih, "bias_hh": bias_hh}
    output, h_n = _recurrent("gru", {"x": x, **weights, "h0": h0}, batch_first, name)
    return output, h_n


@traceable
def lstm(
    x: Any,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    h0: Any = None,
    c0: Any = None,
    *,
    batch_first: bool = False,
    name: str | None = None,
) -> tuple[Node, tuple[Node, Node]]:
    """One layer of `torch.nn.LSTM` on x of shape (length, batch, features). Returns `output, (h_n, c_n)`.

    The weights are stacked by gate: input, forget, cell, output. Each state has shape (batch, hidden).
    """
    weights = {"weight_ih": weight_ih, "weight_hh": weight_hh, "bias_ih": bias_ih, "bias_hh": bias_hh}
    output, h_n, c_n = _recurrent("lstm", {"x": x, **weights, "h0": h0, "c0": c0}, batch_first, name)
    return output, (h_n, c_n)


def _gru_cell(fed: Node, recalled: Node, h: Node) -> State:
    both = fed + recalled
    reset, update = (sigmoid(gate) for gate in gates(both, 3)[:2])
    new = tanh(gates(fed, 3)[2] + reset * gates(recalled, 3)[2])
    return (new + update * (h - new),)


def _lstm_cell(fed: Node, recalled: Node, h: Node, c: Node) -> State:
    admit, keep, new, show = gates(fed + recalled, 4)
    c = sigmoid(keep) * c + sigmoid(admit) * tanh(new)
    return sigmoid(show) * tanh(c), c


# Each cell, with the numbers of its gates and of its states.
_CELLS: dict[str, tuple[Callable[..., State], int, int]] = {
    "gru": (_gru_cell, 3, 1),
    "lstm": (_lstm_cell, 4, 2),
}


def _recurrent(kind: str, values: Mapping[str, Any], batch_first: bool, name: str | None) -> list[Node]:
    """A node for the output and one for each last state. They share one body, so the steps run once."""
    cell, gate_count, state_count = _CELLS[kind]
    last: list[Node] = []

    def build(
        x: Node,
        weight_ih: Node,
        weight_hh: Node,
        bias_ih: Node | None = None,
        bias_hh: Node | None = None,
        h0: Node | None = None,
        c0: Node | None = None,
    ) -> Node:
        if x.ndim != 3 or weight_hh.ndim != 2 or free_names(weight_hh.shape):
            raise ShapeError("x must have three axes, and weight_hh two of fixed size")
        x = swap_first_axes(x) if batch_first else x
        state_shape, rows = (x.shape[1], weight_hh.shape[1]), product([gate_count, weight_hh.shape[1]])
        require_shape((rows, x.shape[2]), weight_ih=weight_ih)
        require_shape((rows, state_shape[1]), weight_hh=weight_hh)
        require_shape((rows,), bias_ih=bias_ih, bias_hh=bias_hh)
        require_shape(state_shape, h0=h0, c0=c0)
        fed = affine(x @ weight_ih.T, None, bias_ih)  # all steps in one product
        zeros, recurrent_weight = broadcast_to(scalar(0, fed.dtype), state_shape), weight_hh.T
        state = tuple(zeros if given is None else given for given in (h0, c0)[:state_count])
        hidden = []
        for step in steps(fed):
            state = cell(step, affine(state[0] @ recurrent_weight, None, bias_hh), *state)
            hidden.append(state[0])
        last.extend(state)
        return swap_first_axes(stack(hidden)) if batch_first else stack(hidden)

    output = layer_node(
        OPS[kind], build, values, {"batch_first": bool(batch_first), "result": RESULTS[0]}, name
    )
    return [output, *(_state_node(output, body, result) for result, body in zip(RESULTS[1:], last))]


def _state_node(output: Node, body: Node, result: str) -> Node:
    name = output.given_name and f"{output.given_name}.{result}"
    attrs = {**output.attrs, "result": result}
    return replace(output, body=body, shape=body.shape, dtype=body.dtype, attrs=attrs, given_name=name)


def steps(sequence: Node) -> list[Node]:
    """The slices of `sequence` along its first axis."""
    length = sequence.shape[0]
    if not isinstance(length, int):
        raise ShapeError(f"the length of the sequence must be known, got the free size {length}")
    if not 1 <= length <= MAX_STEPS:
        raise ShapeError(f"a sequence has 1 to {MAX_STEPS} steps, got {length}")
    return [sequence[step] for step in range(length)]


def gates(stacked: Node, number: int) -> list[Node]:
    """The last axis, cut into `number` equal parts."""
    width = resolve(stacked.shape[-1], {}) // number
    return [window("slice", stacked, -1, gate * width, 1, width) for gate in range(number)]
