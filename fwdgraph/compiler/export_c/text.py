"""Names, types and sizes in C. A user's name is reduced to an identifier or quoted in a comment."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import Name, Size, evaluate, substitute


def size_parameters(sizes: Mapping[Name, str]) -> list[str]:
    return [f"int64_t {each},  // {json.dumps(name)}" for name, each in sizes.items()]


def array_parameters(
    graph: Graph, role: str, nodes: Sequence[Node], sizes: Mapping[Name, str]
) -> dict[str, str]:
    """The line that declares each array, by its identifier. `role` is "in" or "out"."""
    names, qualifier = [x.given_name or graph.name_of(x) for x in nodes], "const " if role == "in" else ""
    return {
        each: f"{qualifier}{c_type(node.dtype)} *{each},  // {json.dumps(name)} {layout(node, sizes)}"
        for node, name, each in zip(nodes, names, identifiers(role, names))
    }


def category_lines(graph: Graph) -> str:
    """Comments that give the code of each category, for the inputs that have text columns."""
    lines = []
    for node, columns in graph.signature.tables.items():
        owner = json.dumps(graph.name_of(node))
        for at, (name, codes, other) in enumerate(columns):
            if codes:
                called = f" {json.dumps(name)}" if isinstance(name, str) else ""
                lines += [
                    f"// Column {at}{called} of {owner} holds the code of a category:",
                    *(f"//   {code} {json.dumps(each)}" for each, code in codes.items()),
                    *([] if other is None else [f"//   {other} any other"]),
                    "//   NAN a missing value\n",
                ]
    return "".join(f"{line}\n" for line in lines)


def indented(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def prefix_for(name: str) -> str:
    """What the functions of the file `name` start with: go1-policy gives go1_policy."""
    words = _words(name)
    return "_".join(words if words and words[0][0].isalpha() else ["model", *words])


def _words(name: str) -> list[str]:
    return re.findall("[A-Za-z0-9]+", name)


def identifiers(role: str, names: Iterable[str]) -> Iterator[str]:
    """Distinct identifiers. The role in front keeps them clear of keywords and of the C library's macros."""
    seen: Counter[str] = Counter()
    for name in names:
        ending = "".join(f"_{word}" for word in _words(name))
        seen[ending] += 1
        yield f"{role}{seen[ending] if seen[ending] > 1 else ''}{ending}"


def c_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return {"b": "bool", "U": "uint32_t"}.get(dtype.kind, f"{dtype.name}_t")


def layout(node: Node, sizes: Mapping[Name, str]) -> str:
    shape = show(substitute(size, {name: Name(each) for name, each in sizes.items()}) for size in node.shape)
    if node.dtype.kind == "U":
        return f"{shape}, each {node.dtype.itemsize // 4} Unicode code points, padded with zeros"
    columns = node.attrs.get("columns")
    return shape if columns is None else f"{shape}, columns {json.dumps(columns)}"


class _Expression(str):
    """C's text for a number."""

    def __add__(self, other: str) -> _Expression:
        return _Expression(f"{self} + {other}")

    def __mul__(self, other: str) -> _Expression:  # type: ignore[override]
        return _Expression(f"{self} * {other}")


def c_size(size: Size, sizes: Mapping[Name, str]) -> str:
    def floor(numerator: str, divisor: str) -> _Expression:
        return _Expression(f"(({divisor}) > 0 ? ({numerator}) / ({divisor}) : 0)")

    def number(text: object) -> _Expression:
        return _Expression(f"(size_t)({text})")

    return str(evaluate(size, lambda name: number(sizes[name]), number, floor))
