"""How a kernel runs: every choice that affects only its speed, as plain data that the emitter follows."""

from typing import NamedTuple

SPAN = 64
"""A sparse GEMM looks for zeros in this many depths at once: one for each bit of a mask."""


class WindowBlock(NamedTuple):
    """Neighbouring places of a sliding window, whose sums stay in registers together."""

    axis: int
    places: int
    taps: int  # the extent of the innermost reduced axis if it is unrolled, or else 1


class LoopSchedule(NamedTuple):
    order: tuple[int, ...]  # the kernel's axes, outermost first
    vector_axis: int
    width: int  # the elements that one step along that axis takes
    tail_width: int  # the same for what is left of a free extent
    block: WindowBlock | None = None


class TransposeSchedule(NamedTuple):
    """A copy that turns squares of `side` vectors in registers."""

    source_axis: int  # along which the source is contiguous
    result_axis: int
    side: int
    interleaves: bool = False  # the result's axis is only an image's few channels, so no square is needed


class MicroKernel(NamedTuple):
    """A block of the product that stays in registers from its first term to its store."""

    rows: int
    vectors: int
    splits: int = 1  # how many partial sums each element has, to keep the FMA units busy
    prefetches: bool = False


class SparseSchedule(NamedTuple):
    """How a GEMM skips the zeros of A. It does so if its first rows have enough of them."""

    probed_rows: int
    most_nonzeros: int  # in those rows together
    always_up_to: int  # for so few rows, any zeros are enough
    rows_at_once: int
    strip: int  # columns
    micro_kernels: tuple[MicroKernel, ...]
    prefetches_a: bool
    prefetch_above: int  # rows


class GemmSchedule(NamedTuple):
    lanes: int
    mr: tuple[int, ...]  # the heights of the blocks of rows: each is used for as long as it fits
    nr: int  # the columns in a panel
    nc: int  # the columns whose part of B stays in cache while all rows go by
    kc: int | None  # a deeper sum is taken in parts of this depth
    kc_is_outermost: bool  # each part goes through all rows and columns, and is added to them in memory
    micro_kernels: tuple[MicroKernel, ...]  # one for each height and each width of a panel
    packed: bool  # B is stored panel after panel, each padded to whole vectors
    prefetch: int | None  # how many bytes ahead B is fetched
    sparse: SparseSchedule | None


type Schedule = LoopSchedule | TransposeSchedule | GemmSchedule
