"""A plan's machine code, tied to its weights and its scratch memory."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fwdgraph.compiler.memory import aligned_bytes
from fwdgraph.compiler.pipeline import Program
from fwdgraph.compiler.runtime import cpython
from fwdgraph.compiler.runtime.cache import library_for
from fwdgraph.compiler.runtime.entry import Carried, Slot
from fwdgraph.compiler.runtime.pool import pool_address
from fwdgraph.compiler.runtime.pool_code import MOST_THREADS
from fwdgraph.compiler.target import Target
from fwdgraph.graph.feeds import Feeds, Signature
from fwdgraph.graph.rows import along
from fwdgraph.ir.arrays import Array

_MOST_SCRATCH_KEPT = 64 << 20


class NativeCode(cpython.Owner):
    """The `self` of the builtin `predict`. Its `context` has the words that native code reads: see `Slot`.

    A call that native code does not take, such as one of more than `most_work`, goes to `call_in_python`.
    """

    def __init__(
        self,
        program: Program,
        target: Target,
        signature: Signature,
        keywords: Sequence[str],
        threads: int,
        most_work: int,
        doc: str,
        carried: Carried = (),
    ) -> None:
        self.plan, self._weights = program
        named = {at: node for at, node in enumerate(signature.inputs) if "columns" in node.attrs}
        tables = tuple((node.dtype, signature.tables[node]) for node in named.values())
        self._library = library_for(self.plan, target, carried, tuple(named))
        # With free sizes any amount may be needed, and pages that are never touched cost nothing.
        needed = self.plan.most_scratch_bytes
        kept = min(needed, _MOST_SCRATCH_KEPT) if isinstance(needed, int) else _MOST_SCRATCH_KEPT
        self._scratch = aligned_bytes(kept)
        hand_over, *names = (sys.intern(str(name)) for name in ("call_in_python", *keywords))
        self._objects = [hand_over, tables, *names, *(port.dtype for port in self.plan.outputs)]

        self.context = np.zeros(Slot.HAND_OVER + len(self._objects), np.uint64)
        self.context[Slot.WEIGHTS] = self._weights.ctypes.data
        self.context[Slot.SCRATCH] = self._scratch.ctypes.data
        self.context[Slot.SCRATCH_BYTES] = self._scratch.size
        self.context[Slot.MOST_WORK] = most_work
        self.context[Slot.POOL] = pool_address() if self.plan.shared_work else 0
        self.context[Slot.THREADS] = min(threads, MOST_THREADS)
        self.context[Slot.HAND_OVER :] = list(map(id, self._objects))

        self._doc = doc
        self.run_exactly, self.run_alone = (
            cpython.builtin(name, self._library.addresses[name], None)
            for name in ("run_exactly", "run_alone")
        )

    @property
    def predict(self) -> Callable[..., Any]:
        return cpython.builtin("predict", self._library.addresses["predict"], self, self._doc)

    def call_in_python(self, /, *args: Any, **named: Any) -> Any:
        raise NotImplementedError


def as_given(signature: Signature, feeds: Feeds) -> list[Array]:
    """Clean arrays for native code, which tells a single row by its lack of a batch axis."""
    arrays = signature.cleaned(feeds.arrays)
    if feeds.single_row:
        return [array[along(axes, 0)] for array, axes in zip(arrays, signature.batch_axes)]
    return arrays
