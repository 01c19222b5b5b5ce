"""Recurrent layers, unrolled over a sequence of known length."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import free_names, product, resolve
from fwdgraph.ops.core import sigmoid
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import tanh
from fwdgraph.ops.layers.normalization import affine
from fwdgraph.ops.layers.windows import require_shape
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, swap_first_axes
from fwdgraph.ops.slices import stack, strided_slice

MAX_STEPS = 4096
RESULTS = ("output", "h_n", "c_n")  # attrs["result"] says which of these a layer's node is

State = tuple[Node, ...]  # the hidden values come first


@composite(results=RESULTS[:2])
def gru(
    x: Operand,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand | None = None,
    bias_hh: Operand | None = None,
    h0: Operand | None = None,
    *,
    batch_first: bool = False,
    name: str | None = None,
) -> tuple[Node, Node]:
    """One layer of `torch.nn.GRU` on x of shape (length, batch, features). Returns `output, h_n`.

    The weights are stacked by gate: reset, update, new. `h0` and `h_n` have shape (batch, hidden).
    """
    output, (h_n,) = _unrolled(_gru_cell, 3, x, weight_ih, weight_hh, bias_ih, bias_hh, [h0], batch_first)
    return output, h_n


@composite(results=RESULTS)
def lstm(
    x: Operand,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand | None = None,
    bias_hh: Operand | None = None,
    h0: Operand | None = None,
    c0: Operand | None = None,
    *,
    batch_first: bool = False,
    name: str | None = None,
) -> tuple[Node, tuple[Node, Node]]:
    """One layer of `torch.nn.LSTM` on x of shape (length, batch, features). Returns `output, (h_n, c_n)`.

    The weights are stacked by gate: input, forget, cell, output. Each state has shape (batch, hidden).
    """
    output, (h_n, c_n) = _unrolled(
        _lstm_cell, 4, x, weight_ih, weight_hh, bias_ih, bias_hh, [h0, c0], batch_first
    )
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


def _unrolled(
    cell: Callable[..., State],
    gate_count: int,
    x: Node,
    weight_ih: Node,
    weight_hh: Node,
    bias_ih: Node | None,
    bias_hh: Node | None,
    initial: Sequence[Node | None],
    batch_first: bool,
) -> tuple[Node, State]:
    """The hidden values of every step, and the last state."""
    if x.ndim != 3 or weight_hh.ndim != 2 or free_names(weight_hh.shape):
        raise ShapeError("x must have three axes, and weight_hh two of fixed size")
    x = swap_first_axes(x) if batch_first else x
    state_shape, rows = (x.shape[1], weight_hh.shape[1]), product([gate_count, weight_hh.shape[1]])
    require_shape((rows, x.shape[2]), weight_ih=weight_ih)
    require_shape((rows, state_shape[1]), weight_hh=weight_hh)
    require_shape((rows,), bias_ih=bias_ih, bias_hh=bias_hh)
    require_shape(state_shape, **dict(zip(("h0", "c0"), initial)))
    fed = affine(x @ weight_ih.T, None, bias_ih)  # all steps in one product
    zeros, recurrent_weight = broadcast_to(scalar(0, fed.dtype), state_shape), weight_hh.T
    state = tuple(zeros if given is None else given for given in initial)
    hidden = []
    for step in steps(fed):
        state = cell(step, affine(state[0] @ recurrent_weight, None, bias_hh), *state)
        hidden.append(state[0])
    return swap_first_axes(stack(hidden)) if batch_first else stack(hidden), state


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
    return [strided_slice(stacked, -1, gate * width, 1, width) for gate in range(number)]
