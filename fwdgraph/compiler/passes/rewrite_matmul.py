"""Rules that bring the operands of a matmul into the forms that a GEMM reads fastest."""

from dataclasses import dataclass, replace

from fwdgraph.compiler.cpu.schedule_gemm import panel_width
from fwdgraph.compiler.estimates import estimate
from fwdgraph.compiler.passes.parts import APPEND
from fwdgraph.compiler.passes.rewrite import COPY, copy, is_known
from fwdgraph.compiler.passes.views import IM2COL, PANELS, Views, refines
from fwdgraph.compiler.target import Target
from fwdgraph.graph.rows import role_of
from fwdgraph.ir.arrays import BOOL, INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import RowRole
from fwdgraph.ir.sizes import Name, Size, common_factor, free_names, product
from fwdgraph.ops import reductions
from fwdgraph.ops.core import matmul
from fwdgraph.ops.elementwise import cast, divide, exp, subtract, to_dtype
from fwdgraph.ops.leaves import INPUT
from fwdgraph.ops.movement import reshape, swap_last_axes, transpose
from fwdgraph.ops.slices import unslice

_CLASHING_BYTES = 512  # rows that lie a multiple of this apart crowd into a few sets of the cache
_FEWEST_USES = 32  # of each element, for which it pays to put a matrix in order


@dataclass(frozen=True)
class MatmulRules:
    batch: Name | None
    target: Target
    is_training: bool

    def __call__(self, node: Node, views: Views) -> Node | None:
        if node.is_a(transpose):
            return _transposed_product(node, views)
        if not node.is_a(matmul):
            return None
        a, b = node.inputs
        if node.dtype == BOOL:
            return cast(cast(a, INT64) @ cast(b, INT64), BOOL)
        if a.shape[-1] == 1:
            return a * b
        if b.shape[-1] == 1:
            return to_dtype(_times_one_column(node, views), node.dtype)
        if views[b].is_transposed and views[b].base.is_a(APPEND) and not views[a].base.is_a(APPEND):
            return swap_last_axes(
                swap_last_axes(b) @ swap_last_axes(a)
            )  # so that a growing state is not copied
        if _is_softmax(a) and estimate(b.shape[-1]) < 4 * estimate(a.shape[-1]):
            return (a.inputs[0] @ b) / a.inputs[1]  # attention's result has fewer elements to divide
        if 0 in (*a.shape, *b.shape):
            return None
        if (unmerged := self._with_rows_unmerged(node)) is not None:
            return unmerged
        better = self._left(node, views), self._right(node, views)
        return None if better[0] is a and better[1] is b else replace(node, inputs=better)

    def _mixes_rows(self, node: Node) -> bool:
        return self.batch is not None and role_of(node, self.batch) is RowRole.MIXES

    def _with_rows_unmerged(self, node: Node) -> Node | None:
        """Merged into one axis, as PyTorch's attention has them, (time, batch) could not be tiled."""
        a, b = node.inputs
        if not (node.ndim == 2 and a.is_a(reshape) and self._mixes_rows(a)):
            return None
        (x,) = a.inputs
        leading = x.shape[: _row_axes(x, a) or 0]
        return reshape(reshape(x, (*leading, a.shape[1])) @ b, node.shape) if leading[1:] else None

    def _left(self, node: Node, views: Views) -> Node:
        a = node.inputs[0]
        windows = _as_im2col(a, views)
        if windows is not None and a.shape[:-1] == node.shape[:-1] and not self._mixes_rows(windows):
            return windows
        is_worth_turning = estimate(node.shape[-1]) >= 2 * _FEWEST_USES and not views[a].base.is_a(APPEND)
        is_turned = not a.is_a(IM2COL) and views[a].is_transposed
        return (
            copy(a)
            if is_turned and is_worth_turning and self._clashes(a, views[a].strides[-1], a.shape[-1])
            else a
        )

    def _right(self, node: Node, views: Views) -> Node:
        b = node.inputs[1]
        if b.is_a(PANELS):
            return b
        view, (depth, columns), width = views[b], b.shape[-2:], panel_width(b.dtype, self.target)
        needs_copy = view.strides[-1] != 1
        fits = self.batch not in free_names([columns]) and (
            not isinstance(columns, int) or columns % width == 0
        )
        if fits and not is_known(b) and columns != width:
            if needs_copy and isinstance(columns, int):
                return _in_panels(b, width)
            if (self.is_training or _is_reused(node, views)) and (
                needs_copy or self._clashes(b, view.strides[-2], depth)
            ):
                return _in_panels(b, width)
        return copy(b) if needs_copy else b

    def _clashes(self, x: Node, stride: Size, depth: Size) -> bool:
        gap = x.dtype.itemsize * common_factor(stride)
        is_large = not isinstance(depth, int) or gap * depth > 2 * self.target.usable_l1
        return gap > 0 and gap % _CLASHING_BYTES == 0 and is_large


def _transposed_product(node: Node, views: Views) -> Node | None:
    """The gradient of W in `x @ W.T` is one, and can be computed in the order that W has."""
    (x,) = node.inputs
    if not (x.is_a(matmul) and node.attrs["axes"] == (1, 0)):
        return None
    a, b = (
        each.inputs[0] if each.is_a(COPY) else each.attrs["of"] if each.is_a(PANELS) else each
        for each in x.inputs
    )
    return swap_last_axes(b) @ swap_last_axes(a) if views[a].is_transposed and not a.is_a(IM2COL) else None


def _is_reused(node: Node, views: Views) -> bool:
    """Whether B surely meets many rows. A cache of keys, or weights that are fed, may meet only one."""
    b, rows = node.inputs[1], product(node.shape[:-1] if node.inputs[1].ndim == 2 else node.shape[-2:-1])
    if isinstance(rows, int):
        return rows >= _FEWEST_USES
    return set(free_names(b.shape[-2:])) <= set(free_names([rows])) and not views[b].base.is_a(INPUT, APPEND)


def _in_panels(b: Node, width: int) -> Node:
    """A copy of `b` that lies as packed weights do. A free number of columns is padded first."""
    *outer, depth, columns = b.shape
    count, whole = (columns + width - 1) // width, b
    if count * width != columns:
        whole = swap_last_axes(unslice(swap_last_axes(b), -2, 0, 1, count * width))
    split, rank = reshape(whole, (*outer, depth, count, width)), b.ndim
    panels = copy(transpose(split, (*range(rank - 2), rank - 1, rank - 2, rank)))
    return Node(PANELS, (panels,), b.shape, b.dtype, {"of": b})


def _is_softmax(node: Node) -> bool:
    """Along the last axis. Its powers are at most 1, so they are safe to multiply before dividing."""
    if not node.is_a(divide):
        return False
    powers, total = node.inputs
    if not (powers.is_a(exp) and powers.inputs[0].is_a(subtract)):
        return False
    scores, largest = powers.inputs[0].inputs
    total = total.inputs[0] if total.is_a(cast) else total
    pairs = ((largest, reductions.max, scores), (total, reductions.sum, powers))
    return all(
        x.is_a(op) and x.inputs[0] is of and x.attrs == {"axis": (-1,), "keepdims": True}
        for x, op, of in pairs
    )


def _times_one_column(node: Node, views: Views) -> Node:
    """As a sum of products, since a GEMM would use one lane of each vector."""
    a, b = node.inputs
    windows = _as_im2col(a, views)
    if windows is None or node.ndim > 2:
        return reductions.sum(a * swap_last_axes(b), -1, keepdims=True)
    (x,), count = windows.inputs, windows.attrs["row_axes"]
    return reshape(reductions.sum(x * reshape(b, x.shape[count:]), tuple(range(count, x.ndim))), node.shape)


def _row_axes(x: Node, matrix: Node) -> int | None:
    """How many of the first axes of `x` become the rows of the matrix that it is reshaped to."""
    return next((at for at in range(x.ndim) if product(x.shape[at:]) == matrix.shape[-1]), None)


def _as_im2col(matrix: Node, views: Views) -> Node | None:
    """A matrix that is gathered from contiguous runs, such as a convolution's windows, as they lie."""
    if not matrix.is_a(reshape) or not matrix.inputs[0].is_a(COPY):
        return None
    (x,) = matrix.inputs[0].inputs
    count, steps = _row_axes(x, matrix), [step for size, step in zip(x.shape, views[x].strides) if size != 1]
    if count is None or steps[-1:] != [1] or free_names(matrix.shape[-1:]):
        return None
    if not refines(x.shape[:count], matrix.shape[:-1]):
        return None
    return Node(IM2COL, (x,), matrix.shape, x.dtype, {"shape": matrix.shape, "row_axes": count})
