"""Arrays that are put together from parts: by joining, by padding, or as the gradient of slices."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

from fwdgraph.compiler.estimates import estimate
from fwdgraph.compiler.passes.views import View
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS, Kind, Op, RowRole
from fwdgraph.ir.sizes import Size, free_names, is_nonnegative, total
from fwdgraph.ops.elementwise import where
from fwdgraph.ops.leaves import CONSTANT
from fwdgraph.ops.movement import broadcast_to
from fwdgraph.ops.slices import concatenate, starts, unslice

type Place = tuple[tuple[int, Size, int], ...]  # for each axis that is padded: its number, a start and a step

_FEWEST_WITH_BORDERS = 8192  # elements; a smaller array is filled whole, by one kernel


def _rows_of_unslices(node: Node, position: int, axis: int, rows: Size) -> int | RowRole:
    windows = (window for place in places_in(node) for window in place)
    moves_rows = any(along == axis or rows in free_names([start]) for along, start, _ in windows)
    return RowRole.MIXES if moves_rows else axis


UNSLICES = Op("unslices", Kind.MOVEMENT, rows=_rows_of_unslices)
"""A sum of several, each along one or more axes. One alone may have another `fill` around it than 0."""
APPEND = replace(OPS["unslice"], name="append", compute=None, gradient=None, adds_terms=False)
"""An `unslice` into an output that the caller has filled: it writes its operand, and leaves the rest."""


def unslices(parts: Mapping[Place, Node], shape: tuple[Size, ...], fill: float = 0) -> Node:
    nodes = tuple(parts.values())
    return Node(UNSLICES, nodes, shape, nodes[0].dtype, {"places": tuple(parts), "fill": fill})


def places_in(node: Node) -> tuple[Place, ...]:
    """Where each operand goes."""
    attrs = node.attrs
    if node.is_a(concatenate):
        return tuple(((attrs["axis"], start, 1),) for start in starts(node.inputs, attrs["axis"])[:-1])
    return attrs.get("places") or (((attrs["axis"], attrs["start"], attrs["step"]),),)


def fill_of(node: Node) -> float:
    fill: float = node.attrs.get("fill", 0)
    return fill


def part_views(node: Node) -> Iterator[View]:
    """The place of each operand in the node's array."""
    for part, place in zip(node.inputs, places_in(node)):
        view = View.of_whole(node)
        for axis, start, step in place:
            view = view.sliced(axis, start, step, part.shape[axis])
        yield view


def summed_unslices(a: Node, b: Node) -> Node | None:
    """The gradients of many slices go into one array, and not each into zeros of its own."""
    if not (a.is_a(unslice, UNSLICES) and b.is_a(unslice, UNSLICES) and a.shape == b.shape):
        return None
    if fill_of(a) or fill_of(b) or {x for x, *_ in places_in(a)[0]} != {x for x, *_ in places_in(b)[0]}:
        return None
    return Node(UNSLICES, a.inputs + b.inputs, a.shape, a.dtype, {"places": places_in(a) + places_in(b)})


def padded_at_once(node: Node) -> Node | None:
    """Padding around padding, as one copy."""
    x = node.inputs[0]
    if not x.is_a(unslice, UNSLICES) or len(x.inputs + node.inputs) > 2 or fill_of(x) != fill_of(node):
        return None
    place = {axis: (start, step) for axis, start, step in places_in(x)[0]}
    for axis, start, step in places_in(node)[0]:
        inner_start, inner_step = place.get(axis, (0, 1))
        place[axis] = start + step * inner_start, step * inner_step
    return unslices(
        {tuple((axis, *rest) for axis, rest in place.items()): x.inputs[0]}, node.shape, fill_of(x)
    )


def padding_with_a_number(node: Node) -> tuple[Node, float] | None:
    """If this is how `pad_axis` pads with a number, the same padding with zeros, and that number."""
    if not node.is_a(where):
        return None
    inside, padded, fill = node.inputs
    if not (inside.is_a(unslice) and padded.is_a(unslice) and fill.is_a(CONSTANT) and fill.size == 1):
        return None
    ones, axis = inside.inputs[0], padded.attrs["axis"]
    is_true = (
        ones.is_a(broadcast_to) and ones.inputs[0].is_a(CONSTANT) and ones.inputs[0].attrs["value"].all()
    )
    fits = inside.attrs == padded.attrs and ones.shape[axis] == padded.inputs[0].shape[axis]
    number = fill.attrs["value"].item()
    return (padded, number) if is_true and fits and node.shape == padded.shape and number else None


def parts_overlap(node: Node) -> bool:
    """Whether two of them may have an element in common."""
    if node.is_a(concatenate):
        return False
    parts = [
        {axis: (start, step, x.shape[axis]) for axis, start, step in place}
        for x, place in zip(node.inputs, places_in(node))
    ]
    return len(parts) > 16 or not all(
        any(_are_apart(a[at], b[at]) for at in a) for a, b in combinations(parts, 2)
    )


def _are_apart(*walks: tuple[Size, int, Size]) -> bool:
    (start, step, count), (other_start, other_step, other_count) = walks
    gap = other_start - start
    if isinstance(gap, int) and gap % math.gcd(step, other_step):
        return True
    ends = gap - step * count, -gap - other_step * other_count
    return min(step, other_step) > 0 and any(map(is_nonnegative, ends))


def gaps_in(node: Node) -> list[View] | None:
    """Views of all that no part covers, or None if the whole array must be filled first."""
    if node.is_a(concatenate, APPEND):
        return []
    if parts_overlap(node):
        return None
    if total(part.size for part in node.inputs) == node.size:
        return []
    (place, *others), gaps = places_in(node), []
    if others or any(step != 1 for *_, step in place) or estimate(node.size) < _FEWEST_WITH_BORDERS:
        return None
    rest = View.of_whole(node)
    for axis, start, _ in sorted(place, key=lambda each: each[0]):
        length = node.inputs[0].shape[axis]
        gaps += [
            rest.sliced(axis, 0, 1, start),
            rest.sliced(axis, start + length, 1, node.shape[axis] - start - length),
        ]
        rest = rest.sliced(axis, start, 1, length)
    return [gap for gap in gaps if 0 not in gap.shape]
