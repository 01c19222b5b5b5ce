"""What a kernel computes: nested loops around some instructions, or a GEMM followed by some.

How it goes about that is its schedule, which is in `schedules.py`.
"""

from typing import NamedTuple

from fwdgraph.ir.arrays import DType
from fwdgraph.ir.op import Kind, Op
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Size, product

# The instructions that are no op of a graph.
LOAD = Op("load", Kind.LEAF)
LITERAL = Op("literal", Kind.LEAF, cost=0)
POSITION = Op("position", Kind.LEAF)  # the index of the element that is being stored
PRODUCT = Op("product", Kind.LEAF)  # a GEMM's finished sum

# A GEMM's last three axes, and its first two operands.
ROWS, COLUMNS, DEPTH = -3, -2, -1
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
    """Nested loops around a list of instructions. The last `reduced` axes are those of the reductions."""

    extents: Shape
    operands: tuple[Access, ...]
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    reduced: int

    @property
    def first_reduced(self) -> int:
        return len(self.extents) - self.reduced


class Walk(NamedTuple):
    """Several axes taken as one, outermost first. The extent of the outermost plays no part."""

    strides: Shape
    inner_extents: Shape


class Im2col(NamedTuple):
    """A matrix of a convolution's windows, read where they lie. Each row is several contiguous runs."""

    rows: Walk
    runs: Walk
    run_length: int


class Gemm(NamedTuple):
    """Operand A times operand B, and then the epilogue `body` on each element of the product.

    The axes are any number of outer ones, then ROWS, COLUMNS and the summed DEPTH.
    """

    extents: Shape
    operands: tuple[Access, ...]
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    im2col: Im2col | None  # how to walk A, if one stride for each axis cannot
    columns: tuple[Size, Size] | None = None  # the first and the count, if it computes only some


type Kernel = Loop | Gemm


def can_fail(kernel: Kernel) -> bool:
    return any(instruction.can_fail for instruction in kernel.body)


def work_of(kernel: Kernel) -> Size:
    """Roughly, in multiply-adds. Reading a matrix takes as long as multiplying a few rows by it."""
    if isinstance(kernel, Gemm):
        return product([*kernel.extents[:ROWS], kernel.extents[ROWS] + 4, *kernel.extents[COLUMNS:]])
    return product([4 + sum(instruction.op.cost for instruction in kernel.body), *kernel.extents])


def flops_of(kernel: Kernel) -> Size:
    """Two for each multiply-add of a GEMM, or one for each op of a loop."""
    if isinstance(kernel, Gemm):
        columns = kernel.columns[1] if kernel.columns else kernel.extents[COLUMNS]
        return product([2, *kernel.extents[:COLUMNS], columns, kernel.extents[DEPTH]])
    ops = sum(bool(each.arguments) and each.op.name not in ("copy", "cast") for each in kernel.body)
    return product([ops + sum(bool(store.reduction) for store in kernel.stores), *kernel.extents])


def sizes_in(kernel: Kernel) -> list[Size]:
    """The free sizes that the kernel's code needs."""
    sizes = [*kernel.extents, *(instruction.size for instruction in kernel.body)]
    for operand in kernel.operands:
        sizes += [*operand.strides, operand.indexed_by[1] if operand.indexed_by else 0]
    if isinstance(kernel, Gemm) and kernel.columns:
        sizes += kernel.columns
    if isinstance(kernel, Gemm) and kernel.im2col:
        rows, runs, _ = kernel.im2col
        sizes += [*rows.strides, *rows.inner_extents, *runs.strides]
    return [size for size in dict.fromkeys(sizes) if not isinstance(size, int)]
