"""What it takes for threads to run different tiles at once: scratch of their own, and sums of their own."""

from dataclasses import replace
from typing import Any

import numpy as np

from fwdgraph.compiler.cpu.schedule_loop import schedule_loop
from fwdgraph.compiler.estimates import estimate
from fwdgraph.compiler.kernels import LITERAL, LOAD, Access, Instruction, Loop, Store, work_of
from fwdgraph.compiler.memory import Layout
from fwdgraph.compiler.passes.allocate import Allocation
from fwdgraph.compiler.passes.kernel_builder import Storage
from fwdgraph.compiler.passes.lower import Tree
from fwdgraph.compiler.plan import (
    COPY_NUMBER,
    MOST_GROUPS,
    TILE_ROWS,
    TILE_START,
    Address,
    Buffer,
    Call,
    For,
    Parallel,
    PartialSum,
    Role,
    TileSharing,
    While,
    leaves,
    walk,
)
from fwdgraph.compiler.target import Target
from fwdgraph.graph.rows import row_axes
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS, Kind
from fwdgraph.ir.sizes import Size, resolve, substitute, total

_MOST_BYTES_OF_SUMS = 1 << 19  # with more, the kernels are large enough to be shared in pieces
# A group must outweigh filling and adding its sums. It has at least so many rows, or else a whole tile.
_LEAST_ROWS, _LEAST_WORK = 128, 400_000
_WORK_FOR_EACH_BYTE = 100


def with_shared_tiles(
    tree: Tree, allocation: Allocation, storage: Storage, tile: int, target: Target
) -> tuple[tuple[Any, ...], tuple[Size, ...]]:
    """The allocation's body and scratch, with `sharing` in each loop over tiles that allows it."""
    body, scratch = list(allocation.body), list(allocation.scratch)
    for at, (loop, addressed) in enumerate(zip(tree, allocation.body)):
        if not (isinstance(addressed, For) and loop.start == TILE_START):
            continue
        launches = list(leaves(loop.body))
        written = dict.fromkeys(storage.holder(node) for launch in launches for node in launch.written)
        sums = [node for node in written if node in storage.tiling.accumulated]
        if not _can_be_shared(
            loop,
            [node for node in written if node not in storage.tiling.accumulated],
            sums,
            allocation,
            storage,
        ):
            continue
        copies, layout = Buffer(Role.SCRATCH, len(scratch)), Layout(sums)
        scratch += [(MOST_GROUPS - 1) * layout.size] if sums else []
        places = [Address(copies, COPY_NUMBER * layout.size + layout.offsets[node]) for node in sums]
        pieces = [each.memory for each in walk(addressed.body) if isinstance(each, Parallel)]
        homes = [allocation.home(node).buffer for node in written if node in storage.tile_local]
        row_work = estimate(substitute(total(work_of(x.kernel) for x in launches), {TILE_ROWS: 1}))
        least_work = max(_LEAST_WORK, _WORK_FOR_EACH_BYTE * layout.size)
        sharing = TileSharing(
            private=tuple(dict.fromkeys(x for x in (*homes, *pieces) if x.role is Role.SCRATCH)),
            has_pieces=bool(pieces),
            sums=tuple(_partial_sum(x, allocation.home(x), copy, target) for x, copy in zip(sums, places)),
            least_rows=max(min(tile, _LEAST_ROWS), int(least_work / max(row_work, 1))),
        )
        body[at] = replace(addressed, sharing=sharing)
    return tuple(body), tuple(scratch)


def _can_be_shared(
    loop: For, arrays: list[Node], sums: list[Node], allocation: Allocation, storage: Storage
) -> bool:
    size = total(node.dtype.itemsize * node.size for node in sums)
    return (
        not any(isinstance(each, While) for each in walk(loop.body))  # only the caller can see Ctrl-C
        and all(node in storage.tile_local or row_axes(node.shape, str(loop.extent)) for node in arrays)
        and all(allocation.home(node).buffer.role in (Role.SCRATCH, Role.OUTPUT) for node in sums)
        and isinstance(size, int)
        and size <= _MOST_BYTES_OF_SUMS
    )


def _partial_sum(node: Node, home: Address, copy: Address, target: Target) -> PartialSum:
    def call(instruction: Instruction, store: Store, *addresses: Address) -> Call:
        operands = (Access(node.dtype, (1,)),) * len(addresses)
        kernel = Loop((resolve(node.size, {}),), operands, (instruction,), (store,), 0)
        return Call(kernel, schedule_loop(kernel, target), addresses)

    neutral = np.array(node.operation.neutral(node.dtype), node.dtype).tobytes()
    reduction = node.operation if node.kind is Kind.REDUCE else OPS["sum"]
    return PartialSum(
        home.buffer,
        fill=call(Instruction(LITERAL, node.dtype, literal=neutral), Store(0, 0), copy),
        add=call(Instruction(LOAD, node.dtype), Store(1, 0, reduction, accumulates=True), copy, home),
    )
