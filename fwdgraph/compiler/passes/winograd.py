"""Winograd's F(2x2, 3x3): a 3x3 convolution with 16 multiplications for each 2x2 tile of the result, not 36.

Along one axis, four pixels d and three taps g give two results:

    m = (d0 - d2, d1 + d2, d2 - d1, d1 - d3) * (g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2)
    y = (m0 + m1 + m2, m1 - m2 - m3)

Summed over the channels, each product is a matmul. Larger tiles would save more, but round several times
worse. The differences turn an infinity into NaN. So the call fails unless every result is finite, and the
caller then runs a program without this rule.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fwdgraph.compiler.passes.parts import Place, unslices
from fwdgraph.compiler.passes.rewrite import COPY, is_known, require
from fwdgraph.compiler.passes.views import Views
from fwdgraph.compiler.target import Target
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import Size
from fwdgraph.ops.core import matmul
from fwdgraph.ops.movement import reshape, transpose
from fwdgraph.ops.slices import patches, strided_slice

_FEWEST_CHANNELS = 16  # with fewer, the sums around the matmuls cost more than is saved

type Square = Sequence[Sequence[Node]]


def _pixels(d: Sequence[Node]) -> list[Node]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _taps(g: Sequence[Node]) -> list[Node]:
    ends = g[0] + g[2]
    return [g[0], (ends + g[1]) * 0.5, (ends - g[1]) * 0.5, g[2]]


def _results(m: Sequence[Node]) -> list[Node]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def _along_both_axes(transform: Callable[[Sequence[Node]], list[Node]], square: Square) -> Square:
    return list(zip(*map(transform, zip(*map(transform, square)))))


@dataclass
class Winograd:
    target: Target
    is_used: bool = False

    def __call__(self, node: Node, views: Views) -> Node | None:
        image = _image_of(node) if node.is_a(matmul) and node.dtype.kind == "f" else None
        if image is None or not is_known(node.inputs[1]) or not self._pays(image, node):
            return None
        self.is_used = True
        return _convolved(image, node.inputs[1], node)

    def _pays(self, image: Node, node: Node) -> bool:
        channels, filters = image.shape[3], node.shape[1]
        if not (isinstance(channels, int) and isinstance(filters, int)):
            return False
        sides = [side - 2 if isinstance(side, int) else 64 for side in image.shape[1:3]]
        tiles = math.prod((side + 1) // 2 for side in sides)
        # The weights grow by 16/9. If they come from beyond the cache, enough tiles must share them.
        are_far = 16 * channels * filters * node.dtype.itemsize > self.target.usable_l2
        fewest_tiles = 2 * self.target.lanes(node.dtype) if are_far else 9
        saves = 16 * tiles < 0.7 * 9 * math.prod(sides)
        return min(channels, filters) >= _FEWEST_CHANNELS and tiles >= fewest_tiles and saves


def _image_of(node: Node) -> Node | None:
    """The padded image, if the matmul is a 3x3 convolution with a stride of 1."""
    steps = [node.inputs[0]]
    for op in (reshape, COPY, transpose, patches, patches):
        if not steps[-1].is_a(op):
            return None
        steps.append(steps[-1].inputs[0])
    matrix, _, turned, across, down, image = steps
    slides = all(
        x.attrs == {"axis": axis, "size": 3, "step": 1, "dilation": 1}
        for x, axis in ((across, -2), (down, -3))
    )
    fits = node.ndim == 2 and matrix.shape[1] == 9 * image.shape[-1]
    return image if slides and fits and turned.attrs["axes"] == (0, 1, 3, 2, 4, 5) else None


def _convolved(image: Node, weights: Node, node: Node) -> Node:
    (rows, height, width, channels), filters = image.shape, weights.shape[1]
    down, across = (height - 1) // 2, (width - 1) // 2
    whole = (rows, 2 * down + 2, 2 * across + 2, channels)
    if whole != image.shape:
        image = unslices({((-3, 0, 1), (-2, 0, 1)): image}, whole)

    def every(x: Node, top: int, left: int, step: int, counts: tuple[Size, Size]) -> Node:
        return strided_slice(strided_slice(x, -3, top, step, counts[0]), -2, left, step, counts[1])

    pixels = [[every(image, i, j, 2, (down, across)) for j in range(4)] for i in range(4)]
    taps = [
        [strided_slice(weights, -2, (3 * i + j) * channels, 1, channels) for j in range(3)] for i in range(3)
    ]
    pairs = zip(_along_both_axes(_pixels, pixels), _along_both_axes(_taps, taps))
    # With no epilogues, all 16 are the same kernel, which is compiled once.
    products = [[replace(d @ g, attrs={"is_bare": True}) for d, g in zip(*pair)] for pair in pairs]
    parts: dict[Place, Node] = {
        ((-3, i, 2), (-2, j, 2)): require(y, abs(y) < math.inf)
        for i, row in enumerate(_along_both_axes(_results, products))
        for j, y in enumerate(row)
    }
    result = unslices(parts, (rows, 2 * down, 2 * across, filters))
    return reshape(every(result, 0, 0, 1, (height - 2, width - 2)), node.shape)
