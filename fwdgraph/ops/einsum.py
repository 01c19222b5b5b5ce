"""Einstein summation as matmuls, for `np.einsum` and for ONNX. Each axis of an operand has a label."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fwdgraph.errors import ShapeError
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import Size, product
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.ops.gathering import positions
from fwdgraph.ops.movement import broadcast_to, to_shape, transpose
from fwdgraph.ops.reductions import sum
from fwdgraph.ops.size_checks import matched_to

Labels = list[Any]


class Term(NamedTuple):
    node: Node
    labels: Labels

    @property
    def sizes(self) -> dict[Any, Size]:
        return dict(zip(self.labels, self.node.shape))


def parse(equation: str, operands: Sequence[Node]) -> tuple[list[Term], Labels]:
    """The terms, and the labels of the result. The axes of "..." are labelled ... -2, -1."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = [Term(x, _labels(text, x.ndim)) for text, x in zip(left.split(","), operands, strict=True)]
    if not arrow:
        result = "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    unnamed = {label for term in terms for label in term.labels if isinstance(label, int)}
    return terms, _labels(result, len(result.replace("...", "")) + len(unnamed))


def _labels(text: str, rank: int) -> Labels:
    before, dots, after = text.partition("...")
    return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]


def contract(terms: Sequence[Term], result: Labels) -> Node:
    """Multiply the terms, matching axes by label, and sum over the labels that `result` lacks."""
    for x, labels in terms:
        if not len(labels) == len(set(labels)) == x.ndim:
            raise ShapeError(f"each axis of shape {show(x.shape)} needs a subscript of its own")
    terms = with_matched_sizes(terms)
    so_far = terms[0]
    for at, term in enumerate(terms[1:], 2):
        needed = {*result, *(label for later in terms[at:] for label in later.labels)}
        so_far = _pair(so_far, term, needed)
    return _arranged(so_far, [[label] for label in result])


def with_matched_sizes(terms: Sequence[Term]) -> list[Term]:
    """The terms with one size for each label, where their sizes may be equal."""
    sizes = {label: size for term in terms for label, size in term.sizes.items() if size != 1}
    return [Term(matched_to(x, tuple(sizes.get(each, 1) for each in labels)), labels) for x, labels in terms]


def _pair(a: Term, b: Term, needed: set[Any]) -> Term:
    """The product of two terms as one matmul: (*stacks, rows, inner) @ (*stacks, inner, columns)."""
    stacks = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels and label in needed]
    columns = [label for label in b.labels if label not in a.labels and label in needed]
    if any(a.sizes[label] != b.sizes[label] for label in inner):
        raise ShapeError(f"the summed axes of {show(a.node.shape)} and {show(b.node.shape)} differ in size")
    each = [[label] for label in stacks]
    result = _arranged(a, [*each, rows, inner]) @ _arranged(b, [*each, inner, columns])
    shape = (*result.shape[:-2], *(a.sizes[label] for label in rows), *(b.sizes[label] for label in columns))
    return Term(to_shape(result, shape), stacks + rows + columns)


def _arranged(term: Term, groups: Sequence[Labels]) -> Node:
    """The term with one axis for each group of labels, summed over the labels that are in no group."""
    x, labels = term
    wanted = [label for group in groups for label in group]
    if summed := [axis for axis, label in enumerate(labels) if label not in wanted]:
        x, labels = to_dtype(sum(x, summed), x.dtype), [label for label in labels if label in wanted]
    x = x if labels == wanted else transpose(x, [labels.index(label) for label in wanted])
    return to_shape(x, tuple(product(term.sizes[label] for label in group) for group in groups))


def diagonals(term: Term) -> Term:
    """The term with each repeated label taken along its diagonal, as `contract` needs it."""
    x, labels = term
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return term
    shape = tuple(x.shape[labels.index(label)] for label in distinct)
    return Term(x[tuple(positions(shape, distinct.index(label)) for label in labels)], distinct)


def stretched(term: Term, sizes: Mapping[Any, Size]) -> Term:
    """The term broadcast to `sizes`, since a matmul does not broadcast the axis that it sums over."""
    shape = tuple(sizes.get(label, size) for label, size in term.sizes.items())
    return term if shape == term.node.shape else Term(broadcast_to(term.node, shape), term.labels)
