"""Images stay channels last from one convolution to the next.

A layer gives its result as a transposed view with the channels first. An op that would write such a view out
in that order works on the channels-last array instead, and its result is transposed in turn.
"""

from dataclasses import replace

from fwdgraph.compiler.estimates import estimate
from fwdgraph.compiler.passes.parts import UNSLICES, places_in
from fwdgraph.compiler.passes.rewrite import COPY, REQUIRE, is_known
from fwdgraph.compiler.passes.views import Views
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import product
from fwdgraph.ops.indexing import take
from fwdgraph.ops.layers.windows import channels_first, channels_last
from fwdgraph.ops.movement import reshape, to_shape, transpose
from fwdgraph.ops.slices import concatenate, unslice

_FEWEST_CHANNELS = 8  # fewer would leave vectors part empty


def in_channels_last(node: Node, views: Views) -> Node | None:
    if node.is_a(reshape):
        return _reshaped(node, views)
    if node.ndim < 3 or not node.inputs:
        return None
    if node.is_a(concatenate):
        votes = (estimate(x.size) * (1 if _lies_channels_last(x, views) else -1) for x in node.inputs)
        is_better = sum(votes) > 0
    elif node.kind is Kind.ELEMENTWISE and not node.is_a(COPY, REQUIRE):
        whole = [x for x in node.inputs if x.shape == node.shape and not is_known(x)]
        is_better = bool(whole) and all(_lies_channels_last(x, views) for x in whole)
    elif node.is_a(take):
        is_better = node.inputs[1].ndim == 1 and _lies_channels_last(node.inputs[0], views)
    elif node.is_a(unslice, UNSLICES):
        pads_channels = any(axis == 1 - node.ndim for place in places_in(node) for axis, *_ in place)
        is_better = not pads_channels and all(_lies_channels_last(x, views) for x in node.inputs)
    else:
        return None
    return _turned(node) if is_better else None


def _lies_channels_last(x: Node, views: Views) -> bool:
    view = views[x]
    return view.is_transposed and view.strides[1] == 1 and estimate(x.shape[1]) >= _FEWEST_CHANNELS


def _turned(node: Node) -> Node:
    rank, attrs = node.ndim, dict(node.attrs)

    def moved(axis: int) -> int:
        return axis if axis == -rank else -1 if axis == 1 - rank else axis - 1

    if "axis" in attrs:
        attrs["axis"] = moved(attrs["axis"])
    if "places" in attrs:
        attrs["places"] = tuple(tuple((moved(axis), *rest) for axis, *rest in x) for x in attrs["places"])
    images = node.inputs[:1] if node.is_a(take) else node.inputs
    turned = [channels_last(to_shape(x, (1,) * (rank - x.ndim) + x.shape)) if x.ndim else x for x in images]
    shape = (node.shape[0], *node.shape[2:], node.shape[1])
    return channels_first(
        replace(node, inputs=(*turned, *node.inputs[len(images) :]), shape=shape, attrs=attrs)
    )


def _reshaped(node: Node, views: Views) -> Node | None:
    """An image that must be copied to be reshaped, as in upsampling or shuffling channels."""
    (x,) = node.inputs
    if node.ndim < 4 or x.is_a(reshape) or estimate(node.shape[1]) < _FEWEST_CHANNELS:
        return None
    view, first, stop = (
        views[x],
        _axes_holding(x.shape, node.shape[:1]),
        _axes_holding(x.shape, node.shape[:2]),
    )
    if first is None or stop is None or view.reshaped(node.shape) is not None:
        return None
    if 1 not in view.strides[first:stop] or 1 in view.strides[stop:]:
        return None
    turned = transpose(x, (*range(first), *range(stop, x.ndim), *range(first, stop)))
    return channels_first(reshape(turned, (node.shape[0], *node.shape[2:], node.shape[1])))


def _axes_holding(shape: Shape, leading: Shape) -> int | None:
    """How many of the first axes have as many elements as `leading`."""
    return next((count for count in range(len(shape)) if product(shape[:count]) == product(leading)), None)
