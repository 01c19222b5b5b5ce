"""A stream in C: a struct and two inline functions over NAME_predict, for the end of the header."""

import json
from collections.abc import Iterator, Mapping

from fwdgraph.compiler.export_c.text import (
    array_parameters,
    c_size,
    c_type,
    identifiers,
    indented,
    layout,
    size_parameters,
)
from fwdgraph.compiler.memory import bytes_of
from fwdgraph.compiler.plan import ALIGNMENT
from fwdgraph.compiler.states import States
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Name

_STREAM = """
// A stream carries the state from step to step. Call {prefix}_reset and {prefix}_step, not {prefix}_predict.
// Between steps, the elements of the state and each size that has a capacity may be read and written.
typedef struct {{
{fields}
}} {prefix}_stream;

// The memory that holds one stream's state, and the scratch that its steps need, at any alignment.
#define {upper}_STATE_BYTES({limits}) ({state_bytes})
#define {upper}_STEP_SCRATCH_BYTES({step_limits}) {upper}_SCRATCH_BYTES({largest})

// Starts a stream in `memory`, which it uses from then on. The state is zeros, and a size that changes is 0.
static inline int {prefix}_reset(
    {prefix}_stream *stream,
{reset_parameters}
{{
{reset}
    return FWDGRAPH_OK;
}}

// Returns FWDGRAPH_OK, or else the outputs mean nothing and the state is as it was.
static inline int {prefix}_step(
    {prefix}_stream *stream,
{step_parameters}
{{
{step}
    return FWDGRAPH_OK;
}}
"""


def stream_section(graph: Graph, states: States, prefix: str) -> str:
    return _Section(graph, states, prefix).text()


class _Section:
    """A state that grows has one array. Any other has a spare, and the two swap when a step succeeds."""

    def __init__(self, graph: Graph, states: States, prefix: str) -> None:
        self.states, self.prefix = states, prefix
        self.sizes = dict(zip(graph.signature.sizes, identifiers("n", graph.signature.sizes)))
        self.capacities = dict(zip(states.changing, identifiers("capacity", states.changing)))
        self.kept = {name: self.sizes[name] for name in states.next_sizes}
        self.fed = {name: each for name, each in self.sizes.items() if name not in self.kept}
        self.limits = self.kept | self.capacities  # the most that each size of the state can be

        self.arrays = dict(zip(states.following, identifiers("state", states.by_name)))
        spares = zip(states.following, identifiers("spare", states.by_name))
        self.spares = {node: each for node, each in spares if node not in states.growing}
        self.inputs = array_parameters(graph, "in", states.signature.inputs, self.sizes)
        self.outputs = array_parameters(graph, "out", states.returned, self.sizes)

    def text(self) -> str:
        rooms = (self._room(node) for node in (*self.arrays, *self.spares))
        most = self.limits | self.fed
        arrays = [*self.inputs.values(), *self.outputs.values()]
        return _STREAM.format(
            prefix=self.prefix,
            upper=self.prefix.upper(),
            fields=indented(self._fields()),
            limits=", ".join(self.limits.values()),
            state_bytes=" + ".join([str(ALIGNMENT), *rooms]),
            step_limits=", ".join(most.values()),
            largest=", ".join(self._step_sizes(most, self.capacities)),
            reset_parameters=indented(
                [*size_parameters(self.limits), "void *memory,", "size_t memory_bytes)"]
            ),
            reset=indented(self._reset()),
            step_parameters=indented(
                [*size_parameters(self.fed), *arrays, "void *scratch,", "size_t scratch_bytes)"]
            ),
            step=indented(self._step()),
        )

    def _room(self, node: Node) -> str:
        return f"({c_size(bytes_of(node), self.limits)} + {ALIGNMENT - 1}) / {ALIGNMENT} * {ALIGNMENT}"

    def _step_sizes(self, sizes: Mapping[Name, str], capacities: Mapping[Name, str]) -> list[str]:
        """The sizes that NAME_predict takes."""
        known = {**sizes, **{name: capacities[length] for length, name in self.states.capacities.items()}}
        return [known[name] for name in self.states.step.signature.sizes]

    def _fields(self) -> Iterator[str]:
        for name, each in self.kept.items():
            yield f"int64_t {each};  // {json.dumps(name)}"
        for name, each in self.capacities.items():
            yield f"int64_t {each};  // the most that {self.sizes[name]} can be"
        for node, each in self.arrays.items():
            shape = layout(node, self.sizes)
            if (axis := self.states.growing.get(node)) is not None:
                length = Name(node.shape[axis])
                shape += (
                    f", at the start of an array {layout(node, self.sizes | {length: self.limits[length]})}"
                )
            yield f"{c_type(node.dtype)} *{each};  // {json.dumps(node.name)} {shape}"
        for node, each in self.spares.items():
            yield f"{c_type(node.dtype)} *{each};"

    def _reset(self) -> Iterator[str]:
        for each in self.limits.values():
            yield f"if ({each} < 0) return FWDGRAPH_NEGATIVE_SIZE;"
        yield f"size_t needed = {self.prefix.upper()}_STATE_BYTES({', '.join(self.limits.values())});"
        yield "if (!memory || memory_bytes < needed) return FWDGRAPH_STATE_TOO_SMALL;"
        yield "char *at = (char *)memory;"
        yield "for (size_t i = 0; i < needed; i++) at[i] = 0;"
        yield f"at += ({ALIGNMENT} - (uintptr_t)at % {ALIGNMENT}) % {ALIGNMENT};"
        for node, each in (*self.arrays.items(), *self.spares.items()):
            yield f"stream->{each} = ({c_type(node.dtype)} *)(void *)at;"
            yield f"at += {self._room(node)};"
        for each in self.limits.values():
            yield f"stream->{each} = {each};"
        for name in self.capacities:
            yield f"stream->{self.sizes[name]} = 0;"

    def _step(self) -> Iterator[str]:
        sizes = self.fed | {name: f"stream->{each}" for name, each in self.kept.items()}
        capacities = {name: f"stream->{each}" for name, each in self.capacities.items()}
        for name, capacity in capacities.items():
            following = f"next_{self.sizes[name]}"
            yield f"int64_t {following} = (int64_t)({c_size(self.states.next_sizes[name], sizes)});"
            yield f"if ({sizes[name]} > {capacity} || {following} > {capacity}) return FWDGRAPH_STATE_FULL;"
        lengths = ["NULL"] * len(self.states.capacities)  # arrays without elements
        now, then = (
            [f"stream->{x}" for x in each.values()] for each in (self.arrays, self.arrays | self.spares)
        )
        arguments = [*self._step_sizes(sizes, capacities), *self.inputs, *now, *lengths]
        arguments += [*self.outputs, *then, *lengths, "scratch", "scratch_bytes"]
        yield f"int status = {self.prefix}_predict({', '.join(arguments)});"
        yield "if (status != FWDGRAPH_OK) return status;"
        if self.spares:
            yield f"{self.prefix}_stream before = *stream;"
        for node, spare in self.spares.items():
            yield f"stream->{self.arrays[node]} = before.{spare};"
            yield f"stream->{spare} = before.{self.arrays[node]};"
        for name in capacities:
            yield f"{sizes[name]} = next_{self.sizes[name]};"
