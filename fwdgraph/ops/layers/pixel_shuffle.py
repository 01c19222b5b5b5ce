"""Trading channels for square blocks of pixels, and back.

With `blocks_first`, a pixel's place in its block varies slowest along the channels, and otherwise fastest.
"""

from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import product
from fwdgraph.ops.movement import reshape, transpose
from fwdgraph.ops.size_checks import matched_to


def pixel_shuffle(x: Node, block: int, blocks_first: bool = False) -> Node:
    rows, channels, height, width = x.shape
    depth = channels // block**2
    parts: Shape
    if blocks_first:
        parts, order = (block, block, depth), (0, 3, 4, 1, 5, 2)
    else:
        parts, order = (depth, block, block), (0, 1, 4, 2, 5, 3)
    x = transpose(reshape(x, (rows, *parts, height, width)), order)
    return reshape(x, (rows, depth, product([height, block]), product([width, block])))


def pixel_unshuffle(x: Node, block: int, blocks_first: bool = False) -> Node:
    rows, channels, *space = x.shape
    height, width = (size // block for size in space)
    x = matched_to(x, (height * block, width * block))
    blocks = reshape(x, (rows, channels, height, block, width, block))
    order = (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(blocks, order), (rows, product([channels, block**2]), height, width))
