"""A compiled function that keeps its state. Native code reads it from a list, and replaces it there."""

import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fwdgraph.compiler.pipeline import Program
from fwdgraph.compiler.runtime import carried
from fwdgraph.compiler.runtime.carried import Values
from fwdgraph.compiler.runtime.entry import Slot
from fwdgraph.compiler.runtime.failure import check_sizes, explain
from fwdgraph.compiler.runtime.native import NativeCode, as_given
from fwdgraph.compiler.runtime.threads import thread_count
from fwdgraph.compiler.states import States, states_of
from fwdgraph.compiler.target import Target, choose, host_targets
from fwdgraph.errors import FeedError
from fwdgraph.graph.feeds import Feeds
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import show

_PAUSE_SECONDS = 5e-5


class Stream(functools.partial[Any]):  # a `__call__` in Python would cost more than a small network
    """A compiled graph that carries its state from call to call. `graph.stream` makes one.

        p = vad(input=chunk, sr=16000)

    A call takes the inputs that are not state, as a compiled function does, and returns the outputs that
    are not state. One that fails leaves the state as it was. Calls from several threads take turns.
    A copy or a pickle of a stream goes on from the same state, on its own.
    """

    _code: _StreamCode

    def __new__(cls, graph: Graph, state: Any, initial: Any, target: str, threads: int | None) -> Stream:
        code = _StreamCode(graph, states_of(graph, state), initial, target, threads)
        stream = super().__new__(cls, code.predict)
        stream._code = code
        stream.__doc__ = f"{stream!r}\n\n{cls.__doc__}"  # help() shows only an instance's own text
        return stream

    @property
    def state(self) -> dict[str, Array]:
        """A copy of each state, by its input's name. Until a call gives a size such as the batch, it is 1."""
        states = self._code.states
        unknown: dict[str, int] = {name: 1 for name in states.signature.sizes if name not in states.changing}
        values = carried.completed(states, self._code.values(), unknown)
        return {name: values[node].copy() for name, node in states.by_name.items()}

    def reset(self, initial: Mapping[Any, Any] | None = None) -> None:
        """Go back to the state that the stream was made with. `initial` gives other values, for this once."""
        code = self._code
        code.start_from(carried.initial_values(code.graph, code.states, initial, code.initial))

    def __get__(self, instance: Any, owner: Any = None) -> Stream:
        return self  # in a class, a partial would become a method

    def __reduce__(self) -> tuple[Any, ...]:
        code = self._code
        state = {node: code.graph[following] for node, following in code.states.following.items()}
        return _unpickle, (code.graph, state, code.initial, code.target, code.threads, code.values())

    def __repr__(self) -> str:
        graph, states = self._code.graph, self._code.states

        def listing(nodes: Any) -> str:
            return (
                ", ".join(f"{node.given_name or graph.name_of(node)} {show(node.shape)}" for node in nodes)
                or "nothing"
            )

        call = f"{listing(states.signature.inputs)} -> {listing(states.returned)}"
        return f"<Stream {call}, with state {listing(states.following)}>"


def _unpickle(
    graph: Graph, state: Mapping[Node, Node], initial: Values, target: str, threads: int | None, now: Values
) -> Stream:
    stream = Stream(graph, state, initial, target, threads)
    stream.reset(now)
    return stream


@dataclass
class _Shared:
    """The streams of one graph read one copy of its packed weights, which goes with the last of them."""

    program: Program


def _programs(graph: Graph) -> weakref.WeakValueDictionary[tuple[States, Target], _Shared]:
    return weakref.WeakValueDictionary()


class _StreamCode(NativeCode):
    def __init__(self, graph: Graph, states: States, initial: Any, target: str, threads: int | None) -> None:
        self.graph, self.states, self.target, self.threads = graph, states, target, threads
        self.initial = carried.initial_values(graph, states, initial, {})
        # The list that native code carries. Until a call has given the free sizes, the values to start from.
        self._held: list[Array] | Values = self.initial
        self._lock = threading.Lock()

        processor, programs = choose(target, host_targets()), graph.derived(_programs)
        self._shared = programs.get((states, processor)) or _Shared(states.program(graph, processor))
        programs[states, processor] = self._shared
        keywords = [*states.step.signature.names, ""]
        program = self._shared.program
        super().__init__(
            program,
            processor,
            states.signature,
            keywords,
            thread_count(threads),
            sys.maxsize,
            "",
            states.in_place,
        )

    def values(self) -> Values:
        held = self._held.copy()  # in one go, so all are from the same step
        return carried.values_in(self.states, held) if isinstance(held, list) else held

    def start_from(self, values: Values) -> None:
        self._in_turn(lambda: setattr(self, "_held", values))

    def call_in_python(self, /, *args: Any, **named: Any) -> Any:
        if kept := [name for name in named if name in self.states.by_name]:
            raise FeedError(f"{kept[0]!r} is a state, which the stream keeps; reset(initial=...) sets it")
        feeds = self.states.signature.bind(args, named, copy=False)
        return self._in_turn(lambda: self._step(feeds))

    def _in_turn(self, action: Callable[[], Any]) -> Any:
        """Native code hands every call to Python while it has no list. One that has begun is waited for."""
        with self._lock:
            try:
                self.context[Slot.CARRIED] = 0
                while self.context[Slot.BUSY]:
                    time.sleep(_PAUSE_SECONDS)
                return action()
            finally:
                self.context[Slot.CARRIED] = id(self._held) if isinstance(self._held, list) else 0

    def _step(self, feeds: Feeds) -> Any:
        states, held = self.states, self._held
        values = carried.completed(states, self.values(), feeds.sizes)
        sizes = carried.sizes_of(values)
        for name, size in feeds.sizes.items():
            if sizes.setdefault(name, size) != size:
                raise FeedError(
                    f"the feeds have {name} = {size}, but the stream's state has {name} = {sizes[name]}; "
                    "reset() starts again"
                )
        check_sizes(self.graph, sizes)
        arrays = held if isinstance(held, list) else carried.carried_from(states, values)
        arrays = carried.with_room(states, arrays, sizes)
        result = self.run_exactly(self, *as_given(states.signature, feeds), arrays)
        if result is None:
            values |= zip(states.signature.inputs, feeds.arrays)
            explain(self.graph, Feeds([values[node] for node in self.graph.signature.inputs], sizes, False))
        self._held = arrays
        return result
