"""A compiled function. Clean arrays never leave native code; anything else is put right here first."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NoReturn

import numpy as np

from fwdgraph.compiler.memory import aligned_bytes
from fwdgraph.compiler.pipeline import Stateful, make_program
from fwdgraph.compiler.plan import ROWS, guess
from fwdgraph.compiler.runtime import cpython
from fwdgraph.compiler.runtime.cache import library_for
from fwdgraph.compiler.runtime.entry import Slot
from fwdgraph.compiler.runtime.failure import failing_rows, raise_refusal
from fwdgraph.compiler.runtime.threads import most_work, share_rows, thread_count
from fwdgraph.compiler.target import choose, host_targets
from fwdgraph.errors import CompileError, FeedError
from fwdgraph.graph.feeds import Feeds
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.rows import along
from fwdgraph.ir.arrays import Array, DType
from fwdgraph.ir.sizes import resolve, show, substitute

_MOST_SCRATCH_KEPT = 64 << 20
_BYTES_CONVERTED_AT_ONCE = 1 << 21


def compile(graph: Graph, *, threads: int | None = None, target: str = "host") -> Callable[..., Any]:
    """Native code for the graph: a function from feeds, by position or by name, to the outputs.

    A large call uses up to `threads` threads; by default, every core that the process may use.
    """
    return Compiled(graph, threads, target).predict


@dataclass(frozen=True)
class _Recipe:
    """What a compiled function pickles as. It is compiled again where it lands, for that processor."""

    graph: Graph = field(compare=False)
    threads: int | None
    target: str
    identity: bytes = field(default_factory=lambda: os.urandom(16))


@functools.lru_cache(maxsize=8)  # a pool's worker is sent the same function with every task
def _unpickle(recipe: _Recipe) -> Compiled:
    compiled = Compiled(recipe.graph, recipe.threads, recipe.target)
    compiled._recipe = recipe
    return compiled


class Compiled(bytearray):
    """The `self` of a compiled function. Its bytes are the words that native code reads: see `Slot`."""

    def __init__(
        self, graph: Graph, threads: int | None, target: str = "host", stateful: Stateful | None = None
    ) -> None:
        self.graph, self._recipe, self._threads = (
            graph,
            _Recipe(graph, threads, target),
            thread_count(threads),
        )
        processor = choose(target, host_targets())
        self.plan, self._weights = make_program(graph, processor, stateful)
        self._library = library_for(self.plan, processor)
        likely = sum(guess(substitute(size, {ROWS: self.plan.tile})) for size in self.plan.scratch_bytes)
        self._scratch = aligned_bytes(min(likely, _MOST_SCRATCH_KEPT))

        names = graph.signature.names
        self._takes_out = "out" not in names and stateful is None
        keywords = ["_call_in_python", *map(str, names), "out" if self._takes_out else ""]
        self._objects = [*map(sys.intern, keywords), *(port.dtype for port in self.plan.outputs)]
        limit = most_work(self._threads) if self.plan.divisible else sys.maxsize
        words = [self._weights.ctypes.data, 0, 0, self._scratch.ctypes.data, self._scratch.size, limit]
        words += map(id, self._objects)
        # The definition is in these bytes too, since CPython still reads it while it frees the function.
        self._doc = f"Native code for {graph!r}".encode(errors="replace")
        definition = cpython.definition(b"predict", self._library.addresses["predict"], self._doc)
        super().__init__(struct.pack(f"{len(words)}Q", *words) + bytes(definition))
        self._definition = ctypes.addressof(ctypes.c_char.from_buffer(self, 8 * len(words)))
        exact = cpython.definition(b"run_exactly", self._library.addresses["run_exactly"])
        self._run_exactly = cpython.builtin(ctypes.addressof(exact), exact)

    @property
    def predict(self) -> Callable[..., Any]:
        return cpython.builtin(self._definition, self)

    def word(self, slot: Slot) -> int:
        return int(struct.unpack_from("Q", self, 8 * slot)[0])

    def set_word(self, slot: Slot, value: int) -> None:
        struct.pack_into("Q", self, 8 * slot, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _unpickle, (self._recipe,)

    def __dask_tokenize__(self) -> bytes:
        return self._recipe.identity

    def __repr__(self) -> str:
        return f"<Compiled {self.graph!r}>"

    def _call_in_python(self, /, *args: Any, **named: Any) -> Any:
        out = named.pop("out", None) if self._takes_out else None
        feeds = self.graph.signature.bind(args, named, copy=False, lazily=True)
        if out is None:
            return self._compute(feeds)
        places = list(out) if isinstance(out, tuple | list) else [out]
        self._check_out(places, feeds)
        direct = len(places) == 1 and self._cannot_fail(feeds) and _can_fill(places[0], feeds.arrays)
        results = self._compute(feeds, places if direct else ())
        for place, result in zip(() if direct else places, results if len(places) > 1 else [results]):
            np.copyto(place, result)
        return places[0] if len(places) == 1 else tuple(places)

    def _cannot_fail(self, feeds: Feeds) -> bool:
        """Feeds are converted piece by piece, so a value that does not fit may be found late."""
        pairs = zip(feeds.arrays, self.plan.inputs)
        return not self.plan.can_fail and all(np.can_cast(array.dtype, port.dtype) for array, port in pairs)

    def _shapes(self, feeds: Feeds) -> list[tuple[int, ...]]:
        return [
            tuple(
                resolve(size, feeds.sizes)
                for axis, size in enumerate(port.shape)
                if not (feeds.single_row and axis in port.batch_axes)
            )
            for port in self.plan.outputs
        ]

    def _check_out(self, places: Sequence[Any], feeds: Feeds) -> None:
        outputs = self.graph.template.outputs
        if len(places) != len(outputs):
            raise FeedError(f"out= expects {len(outputs)} arrays, one for each output, got {len(places)}")
        for place, node, shape in zip(places, outputs, self._shapes(feeds)):
            what = (
                f"out= for {self.graph.name_of(node)!r} expects a writable {node.dtype} array {show(shape)}"
            )
            if not isinstance(place, np.ndarray):
                raise FeedError(f"{what}, got {type(place).__name__}")
            if not place.flags.writeable:
                raise FeedError(f"{what}, got a read-only one")
            if place.shape != shape or place.dtype.newbyteorder("=") != node.dtype:
                raise FeedError(f"{what}, got {place.dtype} {show(place.shape)}")
        if any(np.shares_memory(a, b) for a, b in combinations(places, 2)):
            raise FeedError("the arrays in out= overlap each other")

    def _compute(self, feeds: Feeds, places: Sequence[Array] = ()) -> Any:
        plan, signature = self.plan, self.graph.signature
        if plan.divisible and plan.batch and feeds.sizes[plan.batch] > 1:
            rows, tile = feeds.sizes[plan.batch], plan.tile_for(feeds.sizes)
            work = sum(resolve(term, feeds.sizes) for term in plan.work)
            unclean = [x for x, port in zip(feeds.arrays, plan.inputs) if not _is_clean(x, port.dtype)]
            # The work of converting is counted so that a piece's copy is small.
            pieces = sum(4 * array.size for array in unclean) // _BYTES_CONVERTED_AT_ONCE
            if rows > tile and (work > most_work(self._threads) or pieces > 1):
                return self._compute_in_pieces(feeds, places, rows, tile, work, pieces)
        arrays = signature.cleaned(feeds.arrays)
        if feeds.single_row:
            arrays = [array[along(axes, 0)] for array, axes in zip(arrays, signature.batch_axes)]
        result = self._run_exactly(self, *arrays, *places)
        return self.explain_failure(feeds) if result is None else result

    def _compute_in_pieces(
        self, feeds: Feeds, places: Sequence[Array], rows: int, tile: int, work: int, pieces: int
    ) -> Any:
        plan, signature = self.plan, self.graph.signature
        places = places or [
            np.empty(shape, port.dtype) for shape, port in zip(self._shapes(feeds), plan.outputs)
        ]
        longest = tile * max(1, rows // max(pieces, 1) // tile)

        def compute(part: slice) -> bool:
            parts = [place[along(port.batch_axes, part)] for place, port in zip(places, plan.outputs)]
            dense = list(map(np.ascontiguousarray, parts))  # a copy unless the batch is the first axis
            if self._run_exactly(self, *signature.rows(feeds.arrays, part), *dense) is None:
                return False
            for place, result in zip(parts, dense):
                if result is not place:
                    place[...] = result
            return True

        def compute_share(share: slice) -> bool:
            starts = range(share.start, min(share.stop, rows), longest if pieces > 1 else rows)
            return all(compute(slice(start, min(start + starts.step, share.stop))) for start in starts)

        if not share_rows(compute_share, rows, tile, max(work, 1), self._threads):
            self.explain_failure(feeds)
        return places[0] if len(places) == 1 else tuple(places)

    def fails(self, arrays: Sequence[Array]) -> bool:
        return self._run_exactly(self, *arrays) is None

    def explain_failure(self, feeds: Feeds) -> NoReturn:
        if found := failing_rows(self.graph, feeds, self.fails):
            raise_refusal(self.graph, found[1])
        raise CompileError(
            "an index was out of range in compiled code, though not in the executor, which rounds differently"
        )


def _is_clean(array: Array, dtype: DType) -> bool:
    return array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned


def _can_fill(place: Array, inputs: Sequence[Array]) -> bool:
    clean = type(place) is np.ndarray and place.flags.carray and place.dtype.isnative
    return clean and all(
        place.size * array.size and not np.may_share_memory(place, array) for array in inputs
    )
