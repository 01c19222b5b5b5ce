"""One element of a result, written out as by hand: `95 x 0.01 + 4 x 0.02 + 4 x 0.03 + 0.001`.

The text is read off the primitives that computed the element, so it needs no rule for a composite, for a
user's own op or for a gradient.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fwdgraph.inspect.numbers import number
from fwdgraph.inspect.queries import Index
from fwdgraph.inspect.working import Working
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ops import elementwise, movement, reductions

ELLIPSIS = "..."
_WIDTH = 90  # a longer expression gives way to one with its inner parts already evaluated
_DEEPEST = 8
_ALL_TERMS = 8  # a longer sum shows only its largest terms
_LARGEST_TERMS = 3
_WRITTEN_AS_CALLS = ("sigmoid", "softplus", "relu")


class Binding(enum.IntEnum):
    COMPARISON = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    POWER = enum.auto()
    ATOM = enum.auto()


OPERATORS = {
    "add": ("+", Binding.SUM),
    "add_bias": ("+", Binding.SUM),
    "subtract": ("-", Binding.SUM),
    "multiply": ("x", Binding.PRODUCT),
    "divide": ("/", Binding.PRODUCT),
    "power": ("^", Binding.POWER),
    "less": ("<", Binding.COMPARISON),
    "less_equal": ("<=", Binding.COMPARISON),
    "equal": ("==", Binding.COMPARISON),
    "not_equal": ("!=", Binding.COMPARISON),
}


class Term(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM


def infix(left: Term, symbol: str, binding: Binding, right: Term) -> Term:
    loose = left.binding < binding or (binding is Binding.POWER and left.binding is binding)
    first = f"({left.text})" if loose else left.text
    second = f"({right.text})" if right.binding <= binding or right.text[0] == "-" else right.text
    return Term(f"{first} {symbol} {second}", binding)


def summed(terms: list[Term]) -> Term:
    total = terms[0] if terms else Term("0")
    for term in terms[1:]:
        total = infix(total, "+", Binding.SUM, term)
    return total


def _literal(value: Array) -> Term:
    text = number(value)
    return Term(text, Binding.PRODUCT if text.startswith("-") else Binding.ATOM)


def worked(working: Working, index: Index, least_depth: int = 1) -> Term:
    """The arithmetic behind one element, taken as deep as fits on a line."""
    writer = _Writer(working)
    best = writer.term(working.result, index, least_depth)
    for depth in range(least_depth + 1, _DEEPEST):
        deeper = writer.term(working.result, index, depth)
        if len(deeper.text) > _WIDTH:
            break
        best = deeper
    return best


class _Writer:
    def __init__(self, working: Working) -> None:
        self.result, self.values, self.given = working

    def term(self, node: Node, index: Index, depth: int) -> Term:
        """The element as an expression of at most `depth` levels."""
        value = self.values[node][index]
        while node not in self.given and (source := self._copied_from(node, index)):
            node, index = source
        if depth == 0 or node in self.given:
            return _literal(value)
        if node.kind is Kind.MATMUL:
            return self._dot_product(node, index, depth - 1)
        if node.is_a(reductions.sum) or (node.kind is Kind.REDUCE and node is self.result):
            return self._reduction(node, index, depth - 1)
        if node.kind is Kind.ELEMENTWISE or node.body is not None:
            return self._elementwise(node, index, depth - 1)
        return _literal(value)

    def _within(self, operand: Node, index: Index) -> Index:
        """The element of an operand that broadcasting puts at `index`."""
        shape = np.shape(self.values[operand])
        return tuple(0 if size == 1 else at for size, at in zip(shape, index[len(index) - len(shape) :]))

    def _copied_from(self, node: Node, index: Index) -> tuple[Node, Index] | None:
        """The element that this one is a mere copy of, if any."""
        if node.is_a(elementwise.not_equal):  # which reads better than its body
            return None
        if node.body is not None:
            return None if node.op in _WRITTEN_AS_CALLS and node is not self.result else (node.body, index)
        if node.is_a(elementwise.where) and node is not self.result:
            condition, chosen, other = node.inputs
            source = chosen if self.values[condition][self._within(condition, index)] else other
            return source, self._within(source, index)
        if node.is_a(movement.broadcast_to) or (node.is_a(elementwise.cast) and node.dtype.kind == "f"):
            return node.inputs[0], self._within(node.inputs[0], index)
        if node.is_a(movement.transpose):
            return node.inputs[0], tuple(index[at] for at in np.argsort(node.attrs["axes"]))
        if node.is_a(movement.reshape):
            flat = np.ravel_multi_index(index, np.shape(self.values[node])) if index else 0
            return node.inputs[0], _unravel(int(flat), np.shape(self.values[node.inputs[0]]))
        return None

    def _elementwise(self, node: Node, index: Index, depth: int) -> Term:
        terms = [self.term(operand, self._within(operand, index), depth) for operand in node.inputs]
        if node.is_a(elementwise.multiply) and terms[0] == terms[1] and " " in terms[0].text:
            return infix(terms[0], "^", Binding.POWER, Term("2"))
        if node.is_a(elementwise.add) and terms[0] == terms[1] and " " in terms[0].text:
            return infix(Term("2"), "x", Binding.PRODUCT, terms[0])
        if node.op in OPERATORS:
            return infix(terms[0], *OPERATORS[node.op], terms[1])
        if node.is_a(elementwise.negative):
            text, binding = terms[0]
            if text == "0":
                return terms[0]
            return Term(f"-{text}" if binding is Binding.ATOM else f"-({text})", Binding.PRODUCT)
        return Term(f"{node.op}({', '.join(term.text for term in terms)})")

    def _dot_product(self, node: Node, index: Index, depth: int) -> Term:
        a, b = node.inputs
        row, column = self._within(a, index)[:-1], self._within(b, index)
        before, after = column[:-2], column[-1:]

        def product(at: int) -> Term:
            left, right = self.term(a, (*row, at), depth), self.term(b, (*before, at, *after), depth)
            return infix(left, "x", Binding.PRODUCT, right)

        with np.errstate(all="ignore"):
            products = self.values[a][row] * self.values[b][(*before, slice(None), *after)]
        return summed(_largest(products, product))

    def _reduction(self, node: Node, index: Index, depth: int) -> Term:
        (operand,) = node.inputs
        axes = [axis + operand.ndim for axis in node.attrs["axis"]]
        kept = iter(at for axis, at in enumerate(index) if not (node.attrs["keepdims"] and axis in axes))
        key = [slice(None) if axis in axes else next(kept) for axis in range(operand.ndim)]
        elements = np.asarray(self.values[operand][tuple(key)])

        def element(flat: int) -> Term:
            along = iter(_unravel(flat, elements.shape))
            return self.term(operand, tuple(at if isinstance(at, int) else next(along) for at in key), depth)

        if node.is_a(reductions.sum):
            return summed(_largest(elements.ravel(), element))
        if elements.size > _ALL_TERMS:
            return Term(f"{node.op}({elements.size:,} values)")
        return Term(f"{node.op}({', '.join(element(at).text for at in range(elements.size))})")


def _unravel(flat: int, shape: tuple[int, ...]) -> Index:
    return tuple(map(int, np.unravel_index(flat, shape)))


def _largest(values: Array, write: Callable[[int], Term]) -> list[Term]:
    """The terms of a sum in their order; of a long one, those that matter most, with NaN counting most."""
    if len(values) <= _ALL_TERMS:
        return [write(at) for at in range(len(values))]
    if len(nonzero := np.flatnonzero(values)) <= _LARGEST_TERMS:
        return [write(int(at)) for at in nonzero]
    largest = np.argpartition(np.abs(values.astype(float)), -_LARGEST_TERMS)[-_LARGEST_TERMS:]
    rest = Term(f"{ELLIPSIS} {len(values) - _LARGEST_TERMS:,} more")
    return [*(write(int(at)) for at in sorted(largest)), rest]
