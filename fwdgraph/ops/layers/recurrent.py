"""Recurrent layers, unrolled over a sequence of known length."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import free_names, product
from fwdgraph.ops.checks import require_shape
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import where
from fwdgraph.ops.layers.cells import Cell, State, gru_cell, lstm_cell
from fwdgraph.ops.layers.normalization import affine
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, swap_first_axes
from fwdgraph.ops.slices import stack

MAX_STEPS = 4096
RESULTS = ("output", "h_n", "c_n")  # attrs["result"] says which of these a layer's node is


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
    output, (h_n,) = _layer(gru_cell, 3, x, weight_ih, weight_hh, bias_ih, bias_hh, [h0], batch_first)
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
    output, (h_n, c_n) = _layer(
        lstm_cell, 4, x, weight_ih, weight_hh, bias_ih, bias_hh, [h0, c0], batch_first
    )
    return output, (h_n, c_n)


def _layer(
    make_cell: Callable[[Node, Node | None], Cell],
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
    from_inputs = affine(x @ weight_ih.T, None, bias_ih)  # all steps in one product
    zeros = broadcast_to(scalar(0, from_inputs.dtype), state_shape)
    state = tuple(zeros if given is None else given for given in initial)
    output, state = unroll(make_cell(weight_hh, bias_hh), from_inputs, state)
    return swap_first_axes(output) if batch_first else output, state


def unroll(
    cell: Cell, from_inputs: Node, state: State, reverse: bool = False, lengths: Node | None = None
) -> tuple[Node, State]:
    """Run a cell along the first axis. Returns the hidden values of every step, and the last state.

    Past its entry in `lengths`, a row keeps its state, and its hidden values are given as zeros.
    """
    length = from_inputs.shape[0]
    if not isinstance(length, int):
        raise ShapeError(f"the length of the sequence must be known, got the free size {length}")
    if not 1 <= length <= MAX_STEPS:
        raise ShapeError(f"a sequence has 1 to {MAX_STEPS} steps, got {length}")
    hidden = {}
    for time in reversed(range(length)) if reverse else range(length):
        new = cell(from_inputs[time], *state)
        hidden[time] = new[0]
        if lengths is not None:
            running = lengths[:, None] > time
            hidden[time] = where(running, new[0], 0)
            new = tuple(where(running, after, before) for after, before in zip(new, state))
        state = new
    return stack([hidden[time] for time in range(length)]), state
