"""Matrix products."""

from fwdgraph.interop.onnx.batch import with_rows_aligned
from fwdgraph.interop.onnx.conflicts import require_broadcast, require_equal
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import require
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import broadcast
from fwdgraph.ops.core import add_bias
from fwdgraph.ops.einsum import contract, diagonals, parse, stretched, with_matched_sizes
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.ops.movement import swap_last_axes


@rule("MatMul")
def matmul(a: Node, b: Node, *, context: Context) -> Node:
    a, b = with_rows_aligned([a, b], context.freed, own_axes=2)
    return _product(a, b)


def _product(a: Node, b: Node) -> Node:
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
    result = _product(swap_last_axes(a) if transA and a.ndim > 1 else a, b.T if transB else b)
    result = result if alpha == 1 else result * alpha
    if c is not None and beta != 0:
        require_broadcast(result.shape, c.shape)
        result = add_bias(result, c if beta == 1 else c * beta)
    return to_dtype(result, a.dtype)


@rule("Einsum")
def einsum(*operands: Node, equation: str) -> Node:
    terms, result = parse(equation, operands)
    for x, labels in terms:
        require(len(labels) == x.ndim, f"{equation!r} does not fit a tensor of {x.ndim} axes")
    terms = with_matched_sizes([diagonals(term) for term in terms])
    every = list(dict.fromkeys(label for term in terms for label in term.labels))
    shapes = [tuple(term.sizes.get(label, 1) for label in every) for term in terms]
    require_broadcast(*shapes)
    summed = {label: size for label, size in zip(every, broadcast(*shapes)) if label not in result}
    return to_dtype(contract([stretched(term, summed) for term in terms], result), operands[0].dtype)
