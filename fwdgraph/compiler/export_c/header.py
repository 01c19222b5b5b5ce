"""The header of an exported graph."""

from collections.abc import Mapping

from fwdgraph.compiler.cpu.emit.c_function import Status
from fwdgraph.compiler.export_c.text import (
    array_parameters,
    c_size,
    category_lines,
    identifiers,
    indented,
    size_parameters,
)
from fwdgraph.compiler.plan import FULL_TILE, MOST_TILE_BYTES, Plan
from fwdgraph.compiler.target import Target
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.sizes import Name

_HEADER = """\
// Made by fwdgraph for {target.triple}, processor {target.cpu}. Link with its object file and -lm.
#ifndef FWDGRAPH_{prefix}_H
#define FWDGRAPH_{prefix}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

{statuses}

#ifndef FWDGRAPH_MIN
#define FWDGRAPH_MIN(a, b) ((size_t)(a) < (size_t)(b) ? (size_t)(a) : (size_t)(b))
#endif

#ifdef __cplusplus
extern "C" {{
#endif

// The scratch memory that one call needs, at any alignment. The macro can size a static array.
size_t {prefix}_scratch_bytes({size_parameters});
#define {macro} ({scratch})

{categories}// Returns FWDGRAPH_OK, or else the outputs mean nothing. Arrays are dense and in row-major order.
// An output overlaps no other array. Calls that run at the same time each need their own scratch.
int {prefix}_predict(
{parameters}
    void *scratch,
    size_t scratch_bytes);
{stream}
#ifdef __cplusplus
}}
#endif

#endif
"""

# One by one, since a header from an earlier release may have defined only some.
_STATUS = "#ifndef FWDGRAPH_{status.name}\n#define FWDGRAPH_{status.name} {status.value}\n#endif"


def header(graph: Graph, plan: Plan, target: Target, prefix: str, stream: str = "") -> str:
    sizes = dict(zip(plan.sizes, identifiers("n", plan.sizes)))
    parameters = [
        *size_parameters(sizes),
        *array_parameters(graph, "in", graph.signature.inputs, sizes).values(),
        *array_parameters(graph, "out", graph.template.outputs, sizes).values(),
    ]
    return _HEADER.format(
        target=target,
        prefix=prefix,
        statuses="\n".join(_STATUS.format(status=status) for status in Status),
        size_parameters=", ".join(f"int64_t {each}" for each in sizes.values()) or "void",
        macro=f"{prefix.upper()}_SCRATCH_BYTES({', '.join(sizes.values())})",
        scratch=c_size(plan.scratch_bytes, {**sizes, FULL_TILE: _rows_in_tile(plan, sizes)}),
        parameters=indented(parameters),
        categories=category_lines(graph),
        stream=stream,
    )


def _rows_in_tile(plan: Plan, sizes: Mapping[Name, str]) -> str:
    rows = f"FWDGRAPH_MIN({sizes[plan.batch] if plan.batch else 1}, {plan.tile})"
    if plan.row_bytes:
        return f"FWDGRAPH_MIN({rows}, 1 + {MOST_TILE_BYTES} / (1 + {c_size(plan.row_bytes, sizes)}))"
    return rows
