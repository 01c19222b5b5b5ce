"""A part of a joined or padded array is stored there by the kernel that computes it, which saves a copy."""

from collections import defaultdict
from collections.abc import Sequence

from fwdgraph.compiler.estimates import estimate
from fwdgraph.compiler.passes.fuse import FusionGroup, is_fusible
from fwdgraph.compiler.passes.parts import UNSLICES, gaps_in, part_views
from fwdgraph.compiler.passes.views import IM2COL, View, Views, refines
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.shapes import Shape
from fwdgraph.ops.slices import concatenate, unslice

_MOST_PLACES = 2  # for one node; each keeps another array alive from then on
_SHORTEST_RUN = 8  # elements; shorter ones would spoil the vectors of the whole kernel


class Placement:
    def __init__(self, groups: Sequence[FusionGroup], views: Views) -> None:
        self._views = views
        self.places: dict[Node, list[View]] = defaultdict(list)  # where each node is stored as a part
        self.placed: set[tuple[Node, int]] = set()  # each array and the position of such a part
        self._shapes: dict[FusionGroup, Shape] = {}
        self._visit(groups)

    def loop_shape(self, group: FusionGroup) -> Shape:
        """The group's shape, with an axis split where windows or a place are not evenly spaced."""
        first = group.nodes[0]
        if first.kind is Kind.MATMUL and (windows := first.inputs[0]).is_a(IM2COL):
            return *windows.inputs[0].shape[: windows.attrs["row_axes"]], first.shape[-1]
        return self._shapes.get(group, group.shape)

    def _visit(self, groups: Sequence[FusionGroup]) -> None:
        group_of = {node: group for group in groups for node in group.nodes}
        for group in groups:
            for inside in group.inside:
                self._visit(inside)
            array = group.nodes[0]
            if not array.is_a(concatenate, unslice, UNSLICES) or gaps_in(array) is None:
                continue
            for at, (part, place) in enumerate(zip(array.inputs, part_views(array))):
                node = self._views[part].base
                source = group_of.get(node)
                if (
                    source
                    and source.stage == group.stage
                    and self._views[part].is_whole
                    and self._put(node, source, place)
                ):
                    self.placed.add((array, at))

    def _put(self, node: Node, group: FusionGroup, place: View) -> bool:
        is_matmul = group.nodes[0].kind is Kind.MATMUL
        is_long = bool(place.shape) and place.strides[-1] == 1 and estimate(place.shape[-1]) >= _SHORTEST_RUN
        if not (is_long and (is_matmul or is_fusible(node)) and len(self.places[node]) < _MOST_PLACES):
            return False
        if 0 in place.shape or (is_matmul and place.shape[-1] != node.shape[-1]):
            return False
        view = place.reshaped(node.shape if group.reduced_axes else self.loop_shape(group))
        if view is None:
            may_split = not group.reduced_axes and self.loop_shape(group) == group.shape
            is_first = not any(self.places.get(each) for each in group.nodes)
            if not (may_split and is_first and refines(place.shape, group.shape)):
                return False
            self._shapes[group], view = place.shape, place
        self.places[node].append(view)
        return True
