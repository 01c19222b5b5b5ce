"""Matrix products."""

from __future__ import annotations

import string
from collections.abc import Collection

from fwdgraph.interop.onnx.inputs import require_broadcast, require_equal
from fwdgraph.interop.onnx.operators.indexing import positions
from fwdgraph.interop.onnx.rules import rule
from fwdgraph.interop.onnx.values import require
from fwdgraph.node import Node
from fwdgraph.ops.core import add_bias
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.ops.movement import broadcast_to, reshape, swap_last_axes, transpose
from fwdgraph.ops.reductions import sum
from fwdgraph.shapes import broadcast, product


@rule("MatMul")
def matmul(a: Node, b: Node) -> Node:
    require_equal(a.shape[-1], b.shape[-2 if b.ndim > 1 else -1])
    require_broadcast(a.shape[:-2], b.shape[:-2])
    return a @ b


@rule("Gemm", whole=False)
def gemm(
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    result = matmul(swap_last_axes(a) if transA and a.ndim > 1 else a, b.T if transB else b)
    result = result if alpha == 1 else result * alpha
    if c is not None and beta != 0:
        require_broadcast(result.shape, c.shape)
        result = add_bias(result, c if beta == 1 else c * beta)
    return to_dtype(result, a.dtype)


Term = tuple[Node, str]  # a tensor, and a letter for each of its axes


@rule("Einsum")
def einsum(*operands: Node, equation: str) -> Node:
    terms, wanted = _parsed(equation, operands)
    terms = [_diagonals(*term) for term in terms]
    result = terms[0]
    for at, term in enumerate(terms[1:], 2):
        result = _contracted(result, term, {*wanted, *"".join(letters for _, letters in terms[at:])})
    return to_dtype(_arranged(result, wanted), operands[0].dtype)


def _parsed(equation: str, operands: tuple[Node, ...]) -> tuple[list[Term], str]:
    """The terms and the letters of the result, with "..." spelled out in digits."""
    left, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, widest = [], ""
    for x, letters in zip(operands, left.split(","), strict=True):
        spare = string.digits[: x.ndim - len(letters) + 3][::-1] if "..." in letters else ""
        terms.append((x, letters.replace("...", spare)))
        widest = max(widest, spare, key=len)
        require(len(terms[-1][1]) == x.ndim, f"{letters!r} does not fit a tensor of {x.ndim} axes")
    if not arrow:
        wanted = "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    return terms, wanted.replace("...", widest)


def _diagonals(x: Node, letters: str) -> Term:
    """A term in which no letter repeats."""
    distinct = "".join(dict.fromkeys(letters))
    if distinct == letters:
        return x, letters
    shape = tuple(x.shape[letters.index(each)] for each in distinct)
    return x[tuple(positions(shape, distinct.index(each)) for each in letters)], distinct


def _arranged(term: Term, wanted: str) -> Node:
    """The term's axes in the order `wanted`, summed over the others."""
    x, letters = term
    if summed := [axis for axis, each in enumerate(letters) if each not in wanted]:
        x, letters = sum(x, summed), "".join(each for each in letters if each in wanted)
    return transpose(x, [letters.index(each) for each in wanted]) if letters != wanted else x


def _contracted(left: Term, right: Term, needed: Collection[str]) -> Term:
    """The product of two terms as one matmul: (shared, only left, summed) @ (shared, summed, only right)."""
    shared = "".join(each for each in left[1] if each in right[1] and each in needed)
    summed = "".join(each for each in left[1] if each in right[1] and each not in needed)
    rows = "".join(each for each in left[1] if each not in right[1] and each in needed)
    columns = "".join(each for each in right[1] if each not in left[1] and each in needed)
    a, b = _arranged(left, shared + rows + summed), _arranged(right, shared + summed + columns)
    stack = len(shared)
    height, width = a.shape[stack : stack + len(rows)], b.shape[stack + len(summed) :]
    depth = broadcast(a.shape[stack + len(rows) :], b.shape[stack : stack + len(summed)])
    a = reshape(
        broadcast_to(a, (*a.shape[:stack], *height, *depth)),
        (*a.shape[:stack], product(height), product(depth)),
    )
    b = reshape(
        broadcast_to(b, (*b.shape[:stack], *depth, *width)),
        (*b.shape[:stack], product(depth), product(width)),
    )
    result = matmul(a, b)
    return reshape(result, (*result.shape[:stack], *height, *width)), shared + rows + columns
