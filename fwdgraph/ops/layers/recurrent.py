"""Recurrent layers: a scan of a cell along a sequence."""

from collections.abc import Callable, Sequence
from functools import partial

from fwdgraph.errors import GraphError, ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import free_names
from fwdgraph.ops.activations import relu
from fwdgraph.ops.checks import require_shape
from fwdgraph.ops.control import scan
from fwdgraph.ops.counts import arange
from fwdgraph.ops.define import Operand, composite
from fwdgraph.ops.elementwise import tanh, where
from fwdgraph.ops.indexing import check_indices
from fwdgraph.ops.layers.cells import Cell, State, gru_cell, lstm_cell, rnn_cell
from fwdgraph.ops.layers.normalization import affine
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, swap_first_axes, to_shape

RESULTS = ("output", "h_n", "c_n")  # attrs["result"] says which of these a layer's node is


@composite(results=RESULTS[:2])
def rnn(
    x: Operand,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand | None = None,
    bias_hh: Operand | None = None,
    h0: Operand | None = None,
    *,
    lengths: Operand | None = None,
    nonlinearity: str = "tanh",
    batch_first: bool = False,
    name: str | None = None,
) -> tuple[Node, Node]:
    """One layer of `torch.nn.RNN`, with "tanh" or "relu". Returns `output, h_n`, as `gru` does."""
    if nonlinearity not in ("tanh", "relu"):
        raise GraphError(f"nonlinearity is 'tanh' or 'relu', got {nonlinearity!r}")
    cell = partial(rnn_cell, activation=tanh if nonlinearity == "tanh" else relu)
    output, (h_n,) = _layer(cell, 1, x, weight_ih, weight_hh, bias_ih, bias_hh, [h0], lengths, batch_first)
    return output, h_n


@composite(results=RESULTS[:2])
def gru(
    x: Operand,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand | None = None,
    bias_hh: Operand | None = None,
    h0: Operand | None = None,
    *,
    lengths: Operand | None = None,
    batch_first: bool = False,
    name: str | None = None,
) -> tuple[Node, Node]:
    """One layer of `torch.nn.GRU` on x of shape (length, batch, features). Returns `output, h_n`.

    The weights are stacked by gate: reset, update, new. `h0` and `h_n` have the shape (batch, hidden) or
    (1, batch, hidden). Past its entry in `lengths`, a row keeps its state, and its output is zeros.
    """
    output, (h_n,) = _layer(
        gru_cell, 3, x, weight_ih, weight_hh, bias_ih, bias_hh, [h0], lengths, batch_first
    )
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
    lengths: Operand | None = None,
    batch_first: bool = False,
    name: str | None = None,
) -> tuple[Node, tuple[Node, Node]]:
    """One layer of `torch.nn.LSTM`, with arguments as for `gru`. Returns `output, (h_n, c_n)`.

    The weights are stacked by gate: input, forget, cell, output.
    """
    output, (h_n, c_n) = _layer(
        lstm_cell, 4, x, weight_ih, weight_hh, bias_ih, bias_hh, [h0, c0], lengths, batch_first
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
    lengths: Node | None,
    batch_first: bool,
) -> tuple[Node, State]:
    """The hidden values of every step, and the last state."""
    if x.ndim != 3 or weight_hh.ndim != 2 or free_names(weight_hh.shape):
        raise ShapeError("x must have three axes, and weight_hh two of fixed size")
    x = swap_first_axes(x) if batch_first else x
    shape, rows = (x.shape[1], weight_hh.shape[1]), gate_count * weight_hh.shape[1]
    given_shape = (1, *shape) if any(each is not None and each.ndim == 3 for each in initial) else shape
    require_shape((rows, x.shape[2]), weight_ih=weight_ih)
    require_shape((rows, shape[1]), weight_hh=weight_hh)
    require_shape((rows,), bias_ih=bias_ih, bias_hh=bias_hh)
    require_shape(given_shape, **dict(zip(("h0", "c0"), initial)))
    require_shape(shape[:1], lengths=lengths)

    x, running = without_padding(x, lengths)
    from_inputs = affine(x @ weight_ih.T, None, bias_ih)  # all steps in one product
    zeros = broadcast_to(scalar(0, from_inputs.dtype), shape)
    state = tuple(zeros if given is None else to_shape(given, shape) for given in initial)
    output, state = recur(make_cell(weight_hh, bias_hh), from_inputs, state, running=running)
    return swap_first_axes(output) if batch_first else output, tuple(to_shape(x, given_shape) for x in state)


def without_padding(x: Node, lengths: Node | None) -> tuple[Node, Node | None]:
    """`x` with zeros past each row's length, lest a NaN there spoil the gradients, and where the rows run."""
    if lengths is None:
        return x, None
    steps = x.shape[0]
    lengths = check_indices(lengths, steps + 1, wrap=False, cause="a length is negative, or longer than x")
    running = arange(steps)[:, None, None] < lengths[:, None]
    return where(running, x, 0), running


def recur(
    cell: Cell, from_inputs: Node, state: State, reverse: bool = False, running: Node | None = None
) -> tuple[Node, State]:
    """Run a cell along the first axis. Returns the hidden values of every step, and the last state.

    Where `running` is false, a row keeps its state, and its hidden values are given as zeros.
    """

    def step(state: State, given: tuple[Node, Node | None]) -> tuple[State, Node]:
        from_input, goes_on = given
        new = cell(from_input, *state)
        if goes_on is None:
            return new, new[0]
        return tuple(where(goes_on, *pair) for pair in zip(new, state)), where(goes_on, new[0], 0)

    state, output = scan(step, state, (from_inputs, running), reverse=reverse)
    return output, state
