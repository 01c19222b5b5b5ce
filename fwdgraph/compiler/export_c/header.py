"""The header of an exported graph. A user's name is reduced to an identifier or quoted in a comment."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from fwdgraph.compiler.cpu.emit.c_function import Status
from fwdgraph.compiler.plan import FULL_TILE, MOST_TILE_BYTES, Plan
from fwdgraph.compiler.target import Target
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import Name, Size, evaluate, substitute

_HEADER = """\
// Made by fwdgraph for {target.triple}, processor {target.cpu}. Link with its object file and -lm.
#ifndef FWDGRAPH_{prefix}_H
#define FWDGRAPH_{prefix}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef FWDGRAPH_OK
{statuses}
#endif

#ifndef FWDGRAPH_MIN
#define FWDGRAPH_MIN(a, b) ((size_t)(a) < (size_t)(b) ? (size_t)(a) : (size_t)(b))
#endif

#ifdef __cplusplus
extern "C" {{
#endif

// The scratch memory that one call needs, at any alignment. The macro can size a static array.
size_t {prefix}_scratch_bytes({size_parameters});
#define {macro} ({scratch})

// Returns FWDGRAPH_OK, or else the outputs mean nothing. Arrays are dense and in row-major order.
// An output overlaps no other array. Calls that run at the same time each need their own scratch.
int {prefix}_predict(
{parameters}
    void *scratch,
    size_t scratch_bytes);

#ifdef __cplusplus
}}
#endif

#endif
"""


def header(graph: Graph, plan: Plan, target: Target, prefix: str) -> str:
    sizes = dict(zip(plan.sizes, _identifiers("n", plan.sizes)))
    parameters = [f"int64_t {each},  // {json.dumps(name)}" for name, each in sizes.items()]
    for role, qualifier, nodes in (("in", "const ", graph.inputs), ("out", "", graph.outputs)):
        names = list(map(graph.name_of, nodes))
        parameters += [
            f"{qualifier}{_c_type(node.dtype)} *{each},  // {json.dumps(name)} {_layout(node, sizes)}"
            for node, name, each in zip(nodes, names, _identifiers(role, names))
        ]
    return _HEADER.format(
        target=target,
        prefix=prefix,
        statuses="\n".join(f"#define FWDGRAPH_{status.name} {status.value}" for status in Status),
        size_parameters=", ".join(f"int64_t {each}" for each in sizes.values()) or "void",
        macro=f"{prefix.upper()}_SCRATCH_BYTES({', '.join(sizes.values())})",
        scratch=_c_size(plan.scratch_bytes, {**sizes, FULL_TILE: _rows_in_tile(plan, sizes)}),
        parameters="\n".join(f"    {line}" for line in parameters),
    )


def prefix_for(name: str) -> str:
    """What the functions of the file `name` start with: go1-policy gives go1_policy."""
    words = _words(name)
    return "_".join(words if words and words[0][0].isalpha() else ["model", *words])


def _words(name: str) -> list[str]:
    return re.findall("[A-Za-z0-9]+", name)


def _identifiers(role: str, names: Iterable[str]) -> Iterator[str]:
    """Distinct identifiers. The role in front keeps them clear of keywords and of the C library's macros."""
    seen: Counter[str] = Counter()
    for name in names:
        ending = "".join(f"_{word}" for word in _words(name))
        seen[ending] += 1
        yield f"{role}{seen[ending] if seen[ending] > 1 else ''}{ending}"


def _c_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return {"b": "bool", "U": "uint32_t"}.get(dtype.kind, f"{dtype.name}_t")


def _layout(node: Node, sizes: Mapping[Name, str]) -> str:
    shape = show(substitute(size, {name: Name(each) for name, each in sizes.items()}) for size in node.shape)
    if node.dtype.kind == "U":
        return f"{shape}, each {node.dtype.itemsize // 4} Unicode code points, padded with zeros"
    columns = node.attrs.get("columns")
    return shape if columns is None else f"{shape}, columns {json.dumps(columns)}"


def _rows_in_tile(plan: Plan, sizes: Mapping[Name, str]) -> str:
    rows = f"FWDGRAPH_MIN({sizes[plan.batch] if plan.batch else 1}, {plan.tile})"
    if plan.row_bytes:
        return f"FWDGRAPH_MIN({rows}, 1 + {MOST_TILE_BYTES} / (1 + {_c_size(plan.row_bytes, sizes)}))"
    return rows


class _Expression(str):
    """C's text for a number."""

    def __add__(self, other: str) -> _Expression:
        return _Expression(f"{self} + {other}")

    def __mul__(self, other: str) -> _Expression:  # type: ignore[override]
        return _Expression(f"{self} * {other}")


def _c_size(size: Size, sizes: Mapping[Name, str]) -> str:
    def floor(numerator: str, divisor: str) -> _Expression:
        return _Expression(f"(({divisor}) > 0 ? ({numerator}) / ({divisor}) : 0)")

    def number(text: object) -> _Expression:
        return _Expression(f"(size_t)({text})")

    return str(evaluate(size, lambda name: number(sizes[name]), number, floor))
