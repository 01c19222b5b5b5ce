"""A plan says which kernels run, in what order, on which memory. It is plain data, and holds no weights.

Equal plans become the same machine code, and so do equal kernels within a plan.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from fwdgraph.ir.arrays import DType
from fwdgraph.ir.sizes import Shape, Size, factors, free_names, product, resolve, substitute

ROWS = ""
"""The name of the number of rows in the current tile. No user's size can have it."""

ALIGNMENT = 64

MOST_TILE_BYTES = 1 << 27
"""Free sizes can make a row very large. A tile then has fewer rows, so that it needs about this much."""

SPAN = 64
"""A matmul looks for zeros in this many elements at once."""

Sum: TypeAlias = tuple[Size, ...]


def added(terms: Iterable[Size]) -> Sum:
    """The terms of a sum, with like terms gathered."""
    gathered: Counter[tuple[str, ...]] = Counter()
    for term in map(factors, terms):
        gathered[term.names] += term.factor
    return tuple(product([factor, *names]) for names, factor in gathered.items() if factor)


def guess(size: Size) -> int:
    """A likely value of a size, for choices that affect only speed."""
    return resolve(size, dict.fromkeys(factors(size).names, 48))


class Access(NamedTuple):
    """How a kernel walks one operand: the stride, in elements, along each of the kernel's axes."""

    dtype: DType
    strides: Shape
    indexed_by: tuple[int, Size] | None = None  # an operand that holds an index, and that index's stride


class Instruction(NamedTuple):
    """An elementwise primitive on earlier instructions, or: load, constant, size, position, product."""

    op: str
    dtype: DType
    arguments: tuple[int, ...] = ()
    detail: Size | bytes = 0  # the operand to load, the constant's bytes, or the size


class Store(NamedTuple):
    operand: int
    instruction: int
    reduction: str | None = None  # "sum", "max" or "min" over the kernel's reduced axes
    accumulates: bool = False  # the result is combined with what is already there


class Loop(NamedTuple):
    """Nested loops around a list of instructions. The last `reduced` axes are those of the reductions."""

    extents: Shape
    operands: tuple[Access, ...]
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    reduced: int
    vector_axis: int


class Windows(NamedTuple):
    """A matrix whose rows and depth each stand for several axes: extents and strides, outermost first."""

    rows: tuple[tuple[Size, Size], ...]
    depth: tuple[tuple[Size, Size], ...]


class Matmul(NamedTuple):
    """Operand 0 times operand 1, then `body` on each element of the product.

    The axes are any number of outer ones, then rows, columns and the summed depth.
    """

    extents: Shape
    operands: tuple[Access, ...]
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    panel: int  # how many columns are computed at once
    packed: bool  # operand 1 is stored panel after panel, each padded to whole vectors
    skips_zeros: bool  # in operand 0, whenever it has enough of them
    reads_input: bool  # operand 0 is the caller's, and may be far from the cache
    windows: Windows | None  # how to walk operand 0, if one stride for each axis cannot


Kernel: TypeAlias = Loop | Matmul


class Region(enum.IntEnum):
    """A program's memory: these three, then its inputs, its outputs and its blocks of scratch."""

    WEIGHTS = 0
    STATE = 1
    NEXT_STATE = 2


class Address(NamedTuple):
    region: int
    offset: Sum  # in bytes
    row_stride: Size = 0  # bytes to move on for each row before the current tile


class Call(NamedTuple):
    kernel: Kernel
    addresses: tuple[Address, ...]


class Phase(NamedTuple):
    tiled: bool  # the calls run once for each tile of rows
    calls: tuple[Call, ...]


class Port(NamedTuple):
    """An array that the caller gives or gets."""

    dtype: DType
    shape: Shape
    batch_axes: tuple[int, ...]


class Plan(NamedTuple):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    sizes: tuple[str, ...]
    batch: str | None
    tile: int  # the most rows in a tile
    phases: tuple[Phase, ...]
    scratch: tuple[Size, ...]  # the bytes of each block, where ROWS stands for the rows in the first tile
    nonempty: tuple[Size, ...]  # sizes that must not be 0
    work: Sum  # roughly, arithmetic operations per call
    divisible: bool  # any run of rows can be computed by a call of its own
    stateful: bool
    flushes_subnormals: bool

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(call.kernel for phase in self.phases for call in phase.calls))

    @property
    def scratch_bytes(self) -> Sum:
        """Enough for every block at any alignment."""
        return added([*self.scratch, ALIGNMENT * (len(self.scratch) + 1)])

    @property
    def row_bytes(self) -> Sum:
        """The scratch that each row of a tile needs, if that depends on free sizes."""
        terms = added(substitute(size, {ROWS: 1}) for size in self.scratch if ROWS in free_names([size]))
        return terms if free_names(terms) else ()

    def tile_for(self, sizes: Mapping[str, int]) -> int:
        """The most rows in a tile at these sizes. Native code and C headers have the same formula."""
        row_bytes = sum(resolve(term, sizes) for term in self.row_bytes)
        return min(self.tile, 1 + MOST_TILE_BYTES // (1 + row_bytes))

    @property
    def can_fail(self) -> bool:
        return bool(self.nonempty) or any(map(can_fail, self.kernels))


def can_fail(kernel: Kernel) -> bool:
    return any(each.op == "require" or (each.op, each.dtype.kind) == ("power", "i") for each in kernel.body)


_COSTLY = frozenset(
    ["exp", "expm1", "log", "log1p", "tanh", "erf", "erfc", "sin", "cos", "power", "floor_divide"]
)


def cost(op: str) -> int:
    """Roughly, the machine instructions for one vector."""
    return 20 if op in _COSTLY else 8 if op in ("divide", "sqrt") else 0 if op == "constant" else 1
