"""A compiled function. Clean arrays never leave native code; anything else is put right here first."""

import functools
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from fwdgraph.compiler.pipeline import Stateful, make_program
from fwdgraph.compiler.runtime.failure import check_sizes, explain, failing_rows
from fwdgraph.compiler.runtime.native import NativeCode, as_given
from fwdgraph.compiler.runtime.outputs import can_write_directly, check_out, output_shapes
from fwdgraph.compiler.runtime.threads import (
    most_work,
    piece_count,
    share_rows,
    thread_count,
)
from fwdgraph.compiler.target import choose, host_targets
from fwdgraph.graph.feeds import Feeds
from fwdgraph.graph.graph import Graph
from fwdgraph.graph.rows import along
from fwdgraph.ir.arrays import Array, is_clean
from fwdgraph.ir.sizes import resolve

_ELEMENTS_CONVERTED_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class _Recipe:
    """What a compiled function pickles as. It is compiled again where it lands, for that processor."""

    graph: Graph = field(compare=False)
    threads: int | None
    target: str
    token: bytes = field(default_factory=lambda: os.urandom(16))


@functools.lru_cache(maxsize=8)  # a pool's worker is sent the same function with every task
def _unpickle(recipe: _Recipe) -> Compiled:
    compiled = Compiled(recipe.graph, recipe.threads, recipe.target)
    compiled._recipe = recipe
    return compiled


class Compiled(NativeCode):
    def __init__(
        self,
        graph: Graph,
        threads: int | None,
        target: str = "host",
        stateful: Stateful | None = None,
        winograd: bool = True,
    ) -> None:
        self.graph = graph
        self._recipe = _Recipe(graph, threads, target)
        self._threads = thread_count(threads)
        self._takes_out = "out" not in graph.signature.names and stateful is None
        processor = choose(target, host_targets())
        program = make_program(graph, processor, stateful, winograd)
        super().__init__(
            program,
            processor,
            graph.signature,
            keywords=[*graph.signature.names, "out" if self._takes_out else ""],
            threads=self._threads,
            most_work=most_work(self._threads) if program.plan.divisible else sys.maxsize,
            doc=f"Native code for {graph!r}",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._recipe,)

    def __dask_tokenize__(self) -> bytes:
        return self._recipe.token

    def __repr__(self) -> str:
        return f"<Compiled {self.graph!r}>"

    def call_in_python(self, /, *args: Any, **named: Any) -> Any:
        out = named.pop("out", None) if self._takes_out else None
        feeds = self.graph.signature.bind(args, named, copy=False, lazily=True)
        check_sizes(self.graph, feeds.sizes)
        if out is None:
            return self._compute(feeds)
        places = list(out) if isinstance(out, tuple | list) else [out]
        check_out(places, self.graph, feeds)
        if len(places) == 1 and self._cannot_fail(feeds) and can_write_directly(places[0], feeds.arrays):
            return self._compute(feeds, places)
        results = self._compute(feeds)
        for place, result in zip(places, results if len(places) > 1 else [results]):
            np.copyto(place, result)
        return _returned(places)

    def _cannot_fail(self, feeds: Feeds) -> bool:
        """Feeds are converted piece by piece, so a value that does not fit may be found late."""
        pairs = zip(feeds.arrays, self.plan.inputs)
        return not self.plan.can_fail and all(np.can_cast(array.dtype, port.dtype) for array, port in pairs)

    def _compute(self, feeds: Feeds, places: Sequence[Array] = ()) -> Any:
        plan, signature = self.plan, self.graph.signature
        if plan.divisible and plan.batch and (rows := feeds.sizes[plan.batch]) > 1:
            pieces = self._pieces(feeds)
            if pieces > 1 and rows > (tile := plan.tile_for(feeds.sizes)):
                return self._compute_in_pieces(feeds, places, rows, tile, pieces)
        result = self.run_exactly(self, *as_given(signature, feeds), *places)
        return self._after_failure(feeds, places) if result is None else result

    def _pieces(self, feeds: Feeds) -> int:
        """Enough for the threads, and for the converted copy of each piece to be small."""
        work, elements = resolve(self.plan.work, feeds.sizes), self._elements_to_convert(feeds)
        return max(piece_count(work, self._threads, elements > 0), elements // _ELEMENTS_CONVERTED_AT_ONCE)

    def _elements_to_convert(self, feeds: Feeds) -> int:
        pairs = zip(feeds.arrays, self.plan.inputs)
        return sum(array.size for array, port in pairs if port.batch_axes and not is_clean(array, port.dtype))

    def _compute_in_pieces(
        self, feeds: Feeds, places: Sequence[Array], rows: int, tile: int, pieces: int
    ) -> Any:
        ports = self.plan.outputs
        if not places:
            places = [
                np.empty(shape, port.dtype) for shape, port in zip(output_shapes(self.graph, feeds), ports)
            ]

        # NumPy converts feeds, so that takes Python's threads. Otherwise the native pool shares each piece.
        threads = self._threads if self._elements_to_convert(feeds) else 1
        run = self.run_alone if threads > 1 else self.run_exactly

        def compute(piece: slice) -> bool:
            parts = [place[along(port.batch_axes, piece)] for place, port in zip(places, ports)]
            dense = list(map(np.ascontiguousarray, parts))  # a copy unless the batch is the first axis
            if run(self, *self.graph.signature.rows(feeds.arrays, piece), *dense) is None:
                return False
            for part, result in zip(parts, dense):
                if result is not part:
                    part[...] = result
            return True

        if not share_rows(compute, rows, tile, pieces, threads):
            return self._after_failure(feeds, places)
        return _returned(places)

    def _after_failure(self, feeds: Feeds, places: Sequence[Array]) -> Any:
        return (
            self._direct._compute(feeds, places) if self.plan.uses_winograd else self.explain_failure(feeds)
        )

    @functools.cached_property
    def _direct(self) -> Compiled:
        """For feeds that put NaN or infinity into a convolution."""
        return Compiled(self.graph, self._threads, self._recipe.target, winograd=False)

    def fails(self, arrays: Sequence[Array]) -> bool:
        return self.run_exactly(self, *arrays) is None

    def explain_failure(self, feeds: Feeds) -> NoReturn:
        found = failing_rows(self.graph, feeds, self.fails)
        explain(self.graph, found[1] if found else None)


def _returned(places: Sequence[Array]) -> Any:
    return places[0] if len(places) == 1 else tuple(places)
