"""What a kernel computes: nested loops around some instructions, or a GEMM followed by some.

How it goes about that is its schedule, which is in `schedules.py`.
"""

from itertools import takewhile
from typing import NamedTuple

from fwdgraph.ir.arrays import DType
from fwdgraph.ir.op import Kind, Op
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Size, product

# The instructions that are no op of a graph.
LOAD = Op("load", Kind.LEAF)
LITERAL = Op("literal", Kind.LEAF, cost=0)
POSITION = Op("position", Kind.LEAF)  # the index of the element that is being stored
PRODUCT = Op("product", Kind.LEAF)  # a finished sum, with which an epilogue begins

# A GEMM's last two axes, and its first two operands.
COLUMNS, DEPTH = -2, -1
A, B = 0, 1


class Access(NamedTuple):
    """How a kernel walks one operand: the stride, in elements, along each of the kernel's axes."""

    dtype: DType
    strides: Shape
    indexed_by: tuple[int, Size] | None = None  # an operand that holds an index, and that index's stride


class Instruction(NamedTuple):
    op: Op
    dtype: DType
    arguments: tuple[int, ...] = ()  # earlier instructions
    operand: int = 0  # for LOAD
    literal: bytes = b""  # for LITERAL
    size: Size = 0  # for `free_size`
    can_fail: bool = False


class Store(NamedTuple):
    operand: int
    instruction: int
    reduction: Op | None = None  # taken over the kernel's reduced axes
    accumulates: bool = False  # the result is combined with what is already there


class Loop(NamedTuple):
    """Nested loops around a list of instructions. The last `reduced` axes are those of the reductions.

    Any instructions from a PRODUCT on are an epilogue. They run once for each sum of that one's argument.
    """

    extents: Shape
    operands: tuple[Access, ...]
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    reduced: int

    @property
    def first_reduced(self) -> int:
        return len(self.extents) - self.reduced


class Im2col(NamedTuple):
    """A convolution's windows, read where they lie. Each row of A is several contiguous runs."""

    extents: Shape  # of the axes along which the runs lie
    strides: Shape
    run_length: int


class Gemm(NamedTuple):
    """Operand A times operand B, and then the epilogue `body` on each element of the product.

    The axes are any number of outer ones, then those that make up the rows, COLUMNS and the summed DEPTH.
    """

    extents: Shape
    operands: tuple[Access, ...]
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    row_axes: int
    im2col: Im2col | None  # how to walk the depth of A, if one stride cannot
    panel_stride: Size | None  # from one panel of B to the next, if a kernel has put it in panels
    columns: tuple[Size, Size] | None = None  # the first and the count, if it computes only some

    @property
    def outer_axes(self) -> int:
        return len(self.extents) + COLUMNS - self.row_axes

    @property
    def matrices(self) -> Size:
        return product(self.extents[: self.outer_axes])

    @property
    def rows(self) -> Size:
        return product(self.extents[self.outer_axes : COLUMNS])


type Kernel = Loop | Gemm


def can_fail(kernel: Kernel) -> bool:
    return any(instruction.can_fail for instruction in kernel.body)


def before_epilogue(kernel: Kernel) -> tuple[Instruction, ...]:
    return tuple(takewhile(lambda instruction: instruction.op is not PRODUCT, kernel.body))


def is_window_sum(kernel: Kernel) -> bool:
    """Whether it only sums products over several axes, as a depthwise convolution does."""
    is_sum = isinstance(kernel, Loop) and kernel.reduced > 1
    return is_sum and [each.op.name for each in before_epilogue(kernel)] == ["load", "load", "multiply"]


def work_of(kernel: Kernel) -> Size:
    """Roughly, in multiply-adds. Reading a matrix takes as long as multiplying a few rows by it."""
    if isinstance(kernel, Gemm):
        return product([kernel.matrices, kernel.rows + 4, *kernel.extents[COLUMNS:]])
    each = (
        2
        if is_window_sum(kernel)
        else 4 + sum(instruction.op.cost for instruction in before_epilogue(kernel))
    )
    return product([each, *kernel.extents])


def flops_of(kernel: Kernel) -> Size:
    """Two for each multiply-add of a GEMM, or one for each op of a loop."""
    if isinstance(kernel, Gemm):
        columns = kernel.columns[1] if kernel.columns else kernel.extents[COLUMNS]
        return product([2, *kernel.extents[:COLUMNS], columns, kernel.extents[DEPTH]])
    ops = sum(
        bool(each.arguments) and each.op.name not in ("copy", "cast") for each in before_epilogue(kernel)
    )
    return product([ops + bool(kernel.reduced), *kernel.extents])


def sizes_in(kernel: Kernel) -> list[Size]:
    """The free sizes that the kernel's code needs."""
    sizes = [*kernel.extents, *(instruction.size for instruction in kernel.body)]
    for operand in kernel.operands:
        sizes += [*operand.strides, operand.indexed_by[1] if operand.indexed_by else 0]
    if isinstance(kernel, Gemm):
        sizes += [kernel.rows, kernel.panel_stride or 0, *(kernel.columns or ())]
        sizes += kernel.im2col.strides if kernel.im2col else ()
    return [size for size in dict.fromkeys(sizes) if not isinstance(size, int)]
