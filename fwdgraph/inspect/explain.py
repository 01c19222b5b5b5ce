"""A forward or backward pass as text, worked as by hand."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fwdgraph.eager.backward import Gradients
from fwdgraph.eager.run import Run
from fwdgraph.errors import GraphError, OutOfRangeError
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.rows import along
from fwdgraph.inspect.arithmetic import ELLIPSIS, OPERATORS, summed, worked
from fwdgraph.inspect.numbers import number, statistics
from fwdgraph.inspect.queries import Index, first_index, users_of, varying_floats, with_batch_axis
from fwdgraph.inspect.text import abridged, is_literal, listed_nodes, subscript
from fwdgraph.inspect.working import backward_working, forward_working
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import resolve
from fwdgraph.ops import core, elementwise

Arithmetic = Callable[[Index], str]

_IN_FULL = 16  # a larger tensor gets statistics, and the arithmetic of its largest element
_MOST_WORKED = 800  # characters of arithmetic for one tensor
_LONGEST_OPTION = 24
_MOST_NAMED = 6  # operands in a formula, or users of a node
_SYMBOLS = {op: symbol for op, (symbol, _) in OPERATORS.items()}
_SYMBOLS |= {"multiply": "*", "power": "**", "matmul": "@", "greater": ">", "greater_equal": ">="}
_GAP = "... {:,} nodes are left out; choose with nodes=, or raise limit="


def explain(
    source: Run | Gradients,
    gradients: Gradients | None,
    row: int,
    nodes: str | Node | Iterable[str | Node] | None,
    limit: int | None,
) -> str:
    run = source if isinstance(source, Run) else source.run
    if gradients is not None and not (isinstance(gradients, Gradients) and gradients.run is run):
        raise GraphError("gradients= takes what backward() of the same run returned")
    page = _Page(run, row)
    chosen = None
    if nodes is not None:
        keys = [nodes] if isinstance(nodes, str | Node) else nodes
        chosen = {run.graph[key] for key in keys}
    backward = source if isinstance(source, Gradients) else gradients
    passes = [page.forward(chosen, limit)] if isinstance(source, Run) else []
    if backward is not None:
        passes.append(page.backward(backward, chosen, limit))
    return "\n\n".join(passes)


def formula(graph: Graph, node: Node, inlined: Node | None = None, options: bool = True) -> str:
    """A node in terms of its operands' names, such as `softmax(A2, axis=-1)` or `x @ W1 + b1`."""

    def spelled(operand: Node) -> str:
        if operand is inlined:
            return formula(graph, operand)
        return number(operand.attrs["value"]) if is_literal(operand) else graph.name_of(operand)

    operands = [spelled(operand) for operand in node.inputs[:_MOST_NAMED]]
    if node.op in _SYMBOLS and len(operands) == 2:
        return f" {_SYMBOLS[node.op]} ".join(operands)
    if node.op == "index" and "key" in node.attrs:
        return f"{operands[0]}[{node.attrs['key']}]"
    if len(node.inputs) > _MOST_NAMED:
        operands.append("...")
    return f"{node.op}({', '.join([*operands, *(_options(node) if options else [])])})"


def _options(node: Node) -> list[str]:
    """The options that are set and short to write. "operands" only names a layer's inputs."""
    texts = {
        key: number(value) if isinstance(value, float) else str(value)
        for key, value in node.attrs.items()
        if value is not None and value is not False and key != "operands"
    }
    return [f"{key}={text}" for key, text in texts.items() if len(text) <= _LONGEST_OPTION]


def _nested(array: Array) -> str:
    return f"[{', '.join(map(_nested, array))}]" if np.ndim(array) else number(array)


class _Page:
    """The text for one row of one run."""

    def __init__(self, run: Run, row: Any) -> None:
        self.run, self.graph = run, run.graph
        self.users = run.graph.derived(users_of)
        batch = run.graph.signature.batch
        self.rows = 1 if batch is None else resolve(batch, run.sizes)
        if not hasattr(row, "__index__") or not -self.rows <= row < max(self.rows, 1):
            raise OutOfRangeError(f"row: expected an int with 0 <= row < {self.rows}, got {row!r}")
        self.row = operator.index(row) % max(self.rows, 1)

    def forward(self, chosen: set[Node] | None, limit: int | None) -> str:
        if chosen is None:
            nodes = [node for node in listed_nodes(self.graph) if not self._is_inlined(node)]
        else:
            nodes = [node for node in self.graph.nodes if node in chosen]
        return self._pass("Forward pass", abridged(nodes, limit, self._value, _GAP))

    def backward(self, gradients: Gradients, chosen: set[Node] | None, limit: int | None) -> str:
        if chosen is None:
            chosen = {node for node in self.graph.derived(varying_floats) if not self._is_inlined(node)}
        nodes = [node for node in reversed(self.graph.nodes) if node in chosen and node in gradients]
        blocks = abridged(nodes, limit, lambda node: self._gradient(gradients, node), _GAP)
        return self._pass("Backward pass", blocks)

    def _pass(self, title: str, blocks: list[list[str]]) -> str:
        heading = f"{title}, row {self.row} of {self.rows:,}" if self.rows > 1 else title
        return "\n".join([heading, "", *(line for block in blocks for line in block)])

    def _is_inlined(self, node: Node) -> bool:
        """Whether this is the nameless product in `x @ W + b`, which reads better as part of that sum."""
        if node.kind is not Kind.MATMUL or node.given_name or len(self.users[node]) != 1:
            return False
        (user,) = self.users[node]
        is_sum = user.is_a(elementwise.add, core.add_bias) and user.inputs[0] is node
        return is_sum and node not in self.graph.outputs and self.run.overridden.isdisjoint([node, user])

    def _inlined_in(self, node: Node) -> Node | None:
        return node.inputs[0] if self._is_inlined(node.inputs[0]) else None

    def _definition(self, node: Node) -> str:
        if self._is_inlined(node):
            (node,) = self.users[node]
        return (
            f"{self.graph.name_of(node)} = {formula(self.graph, node, self._inlined_in(node), options=False)}"
        )

    def _value(self, node: Node) -> list[str]:
        name = self.graph.name_of(node)
        if node in self.run.overridden or not node.inputs:
            what = "set by update" if node in self.run.overridden else node.op
            return self._block(node, name, what, self.run[node], None)
        inlined = self._inlined_in(node)
        start = node.inputs if inlined is None else (*inlined.inputs, node.inputs[1])
        working = forward_working(self.run, node, start)

        def arithmetic(index: Index) -> str:
            return worked(working, index, least_depth=1 if inlined is None else 2).text

        return self._block(node, name, formula(self.graph, node, inlined), self.run[node], arithmetic)

    def _gradient(self, gradients: Gradients, node: Node) -> list[str]:
        label, gradient = f"grad {self.graph.name_of(node)}", gradients[node]
        users = [user for user in self.users[node] if user in gradients and user not in self.run.overridden]
        if not users:
            what = "the upstream gradient" if node in self.graph.outputs else "no gradient reaches it"
            return self._block(node, label, what, gradient, None)
        if len(users) > _MOST_NAMED:
            return self._block(node, label, f"the sum over its {len(users):,} uses", gradient, None)
        shares = [backward_working(gradients, user, node) for user in users]

        def arithmetic(index: Index) -> str:
            return summed([worked(share, index) for share in shares]).text

        # An output has an upstream gradient too, and a user that nothing reaches hands on nothing.
        with np.errstate(all="ignore"):
            terms = np.array([share.value for share in shares])
            slack = 1e-4 * np.nan_to_num(np.abs(terms).sum(axis=0))
            complete = np.isclose(terms.sum(axis=0), gradient, atol=slack, equal_nan=True).all()
        what = f"through {' and '.join(map(self._definition, users))}"
        return self._block(node, label, what, gradient, arithmetic if complete else None)

    def _block(
        self, node: Node, label: str, what: str, array: Array, arithmetic: Arithmetic | None
    ) -> list[str]:
        """A heading, and under it the values in the chosen row, with their arithmetic if they have any."""
        axes = self.graph.batch_axes(node) if self.rows else ()
        shown = np.asarray(with_batch_axis(self.run, node, array)[along(axes, self.row)])

        def in_batch(index: Index) -> Index:
            rest = iter(index)
            return tuple(self.row if axis in axes else next(rest) for axis in range(node.ndim))

        heading = f"{label}: {what}" + (f", shape {show(shown.shape)}" if shown.size != 1 else "")
        lines = _lines(
            label, shown, None if arithmetic is None else lambda index: arithmetic(in_batch(index))
        )
        return [heading, *(f"  {line}" for line in lines)]


def _lines(label: str, array: Array, arithmetic: Arithmetic | None) -> list[str]:
    """Every element worked out, if that is short. Otherwise an overview, and the largest worked out."""
    is_small = 0 < array.size <= _IN_FULL
    listing = array.squeeze() if array.size == 1 else array
    overview = f"{label} = {_nested(listing)}" if is_small else str(statistics(array))
    if arithmetic is None or not array.size or array.dtype.kind == "U":
        return [overview]

    def equation(index: Index) -> list[str]:
        element = label + subscript(index if array.size > 1 else ())
        text, value = arithmetic(index), number(array[index])
        return [element, value] if text == value else [element, text, value]

    if is_small:
        equations = [equation(index) for index in np.ndindex(array.shape)]
        if all(len(sides) == 2 for sides in equations):  # the elements were only copied
            return [overview]
        written = "".join(sides[1] for sides in equations)
        if array.size == 1 or (ELLIPSIS not in written and len(written) <= _MOST_WORKED):
            return [" = ".join(sides) for sides in equations]
    largest = equation(first_index(np.abs(np.where(np.isinf(array), 0, array))))
    return [overview, " = ".join(largest)] if len(largest) > 2 else [overview]
