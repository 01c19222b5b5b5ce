"""A plan is a tree of statements over buffers. It is plain data, and holds no weights and no LLVM.

Equal plans become the same machine code, and so do equal kernels within a plan.
"""

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fwdgraph.compiler.kernels import Kernel, can_fail
from fwdgraph.compiler.schedules import Schedule
from fwdgraph.ir.arrays import DType
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Name, Size, free_names, resolve, substitute, total

# The sizes that tiling brings in. No user's name starts with a null.
FULL_TILE = Name("\0full tile")  # the rows in each tile but the last, which is at most the batch
TILE_START = Name("\0tile start")  # the first row of the current tile
TILE_ROWS = Name("\0tile rows")  # how many rows it has
COPY_NUMBER = Name("\0copy")

ALIGNMENT = 64
MOST_GROUPS = 16  # of tiles that have sums of their own

MOST_TILE_BYTES = 1 << 27
"""Free sizes can make a row very large. A tile then has fewer rows, so that it needs about this much."""


class Role(enum.Enum):
    WEIGHTS = enum.auto()
    STATE = enum.auto()  # a trainer's weights and the optimiser's memory
    NEXT_STATE = enum.auto()
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    SCRATCH = enum.auto()
    LOCAL = enum.auto()  # scratch that each thread has for the piece that it runs


class Buffer(NamedTuple):
    role: Role
    number: int = 0


OWN_BUFFERS = (Buffer(Role.WEIGHTS), Buffer(Role.STATE), Buffer(Role.NEXT_STATE))


class Address(NamedTuple):
    buffer: Buffer
    offset: Size  # in bytes


class Call(NamedTuple):
    kernel: Kernel
    schedule: Schedule
    addresses: tuple[Address, ...]  # one for each of the kernel's operands


class PartialSum(NamedTuple):
    """A sum over the rows. Each group of tiles but the first adds to a copy, which COPY_NUMBER picks."""

    buffer: Buffer
    fill: Call  # of the copy
    add: Call  # of the copy to the buffer


class TileSharing(NamedTuple):
    private: tuple[Buffer, ...]  # the scratch that each thread needs for itself
    has_pieces: bool  # whether threads can also share the kernels of one tile
    sums: tuple[PartialSum, ...]
    least_rows: int  # in a group


@dataclass(frozen=True)
class For:
    """Runs `body` for each `step` places of `extent`. In it, the sizes `start` and `length` say which."""

    extent: Size
    step: Size
    start: Name
    length: Name | None
    body: tuple[Any, ...]
    sharing: TileSharing | None = None


@dataclass(frozen=True)
class If:
    """Runs `body` if the boolean at `flag` is as `expected`."""

    flag: Any
    expected: bool
    body: tuple[Any, ...]


@dataclass(frozen=True)
class While:
    flag: Any
    patience: int  # the steps after which it looks for Ctrl-C again: a power of two
    body: tuple[Any, ...]


class Cut(NamedTuple):
    """`extent`, in parts of `step`. In a piece, the sizes `start` and `length` say which part it has."""

    extent: Size
    step: int
    start: Name
    length: Size


@dataclass(frozen=True)
class Parallel:
    """Runs the calls in `body` for each piece that the cuts make, in any order and on any thread."""

    cuts: tuple[Cut, ...]
    work: Size  # of all pieces
    body: tuple[Any, ...]
    local: tuple[Size, ...] = ()  # the bytes of each local buffer
    memory: Buffer = OWN_BUFFERS[0]  # where the calling thread has those
    can_stay_whole: bool = False  # one piece of everything would give the same bits

    @property
    def local_bytes(self) -> Size:
        return room_for(self.local) if self.local else 0


@dataclass(frozen=True)
class Check:
    """Fails if one of these sizes is negative."""

    margins: tuple[Size, ...]


Block = For | If | While | Parallel
type Statement = Call | Block | Check


def walk(statements: Sequence[Any]) -> Iterator[Any]:
    """Every statement, at any depth."""
    for statement in statements:
        yield statement
        yield from walk(statement.body) if isinstance(statement, Block) else ()


def leaves(statements: Sequence[Any]) -> Iterator[Any]:
    """The calls or, before addresses are given, the launches."""
    return (each for each in walk(statements) if not isinstance(each, Block | Check))


class Port(NamedTuple):
    """An array that the caller gives or gets."""

    dtype: DType
    shape: Shape
    batch_axes: tuple[int, ...]


class Plan(NamedTuple):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    sizes: tuple[Name, ...]
    batch: Name | None
    body: tuple[Statement, ...]
    scratch: tuple[Size, ...]  # the bytes of each buffer
    tile: int  # the most rows in a tile
    work: Size  # roughly, arithmetic operations per call
    shared_work: Size  # the part of that which threads can share
    divisible: bool  # any run of rows can be computed by a call of its own
    stateful: bool
    uses_winograd: bool  # so it also fails where a convolution is not finite
    flushes_subnormals: bool

    @property
    def given_buffers(self) -> list[Buffer]:
        """The buffers whose addresses the caller passes, in their order."""
        inputs = (Buffer(Role.INPUT, number) for number in range(len(self.inputs)))
        outputs = (Buffer(Role.OUTPUT, number) for number in range(len(self.outputs)))
        return [*OWN_BUFFERS, *inputs, *outputs]

    def place_of(self, buffer: Buffer) -> int:
        """Its position among `given_buffers`."""
        if buffer in OWN_BUFFERS:
            return OWN_BUFFERS.index(buffer)
        return len(OWN_BUFFERS) + buffer.number + (len(self.inputs) if buffer.role is Role.OUTPUT else 0)

    @property
    def kernels(self) -> list[tuple[Kernel, Schedule]]:
        sums = (
            each for loop in self.body if isinstance(loop, For) and loop.sharing for each in loop.sharing.sums
        )
        calls = (*leaves(self.body), *(call for each in sums for call in (each.fill, each.add)))
        return list(dict.fromkeys((call.kernel, call.schedule) for call in calls))

    @property
    def can_fail(self) -> bool:
        return any(isinstance(each, Check | While) for each in walk(self.body)) or any(
            can_fail(call.kernel) for call in leaves(self.body)
        )

    @property
    def scratch_bytes(self) -> Size:
        return room_for(self.scratch)

    @property
    def most_scratch_bytes(self) -> Size:
        """The same for a batch of any size."""
        return substitute(self.scratch_bytes, {FULL_TILE: self.tile})

    @property
    def row_bytes(self) -> Size:
        """The scratch that each row of a tile needs, if that depends on free sizes."""
        size = scratch_per_row(self.scratch)
        return 0 if isinstance(size, int) else size

    def tile_for(self, sizes: Mapping[str, int]) -> int:
        """The most rows in a tile at these sizes. Native code and C headers have the same formula."""
        return min(self.tile, 1 + MOST_TILE_BYTES // (1 + resolve(self.row_bytes, sizes)))


def room_for(buffers: Sequence[Size]) -> Size:
    """Enough bytes for buffers of these sizes, at any alignment."""
    return total([*buffers, ALIGNMENT * (len(buffers) + 1)])


def scratch_per_row(scratch: Sequence[Size]) -> Size:
    return total(substitute(size, {FULL_TILE: 1}) for size in scratch if FULL_TILE in free_names([size]))
