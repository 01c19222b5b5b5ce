"""Lowering a matmul and its epilogue to one GEMM kernel."""

from collections.abc import Iterator, Sequence

from fwdgraph.compiler.kernels import PRODUCT, B, Gemm, Im2col, Instruction
from fwdgraph.compiler.passes.fuse import FusionGroup
from fwdgraph.compiler.passes.kernel_builder import KernelBuilder, Launch, Storage
from fwdgraph.compiler.passes.views import IM2COL, PANELS, View, merged_axes
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import resolve


def lower_gemm(group: FusionGroup, storage: Storage) -> Iterator[Launch]:
    node = group.nodes[0]
    left, right = node.inputs
    a, b = storage.views[left], storage.views[right]
    builder = KernelBuilder.of_group(group, storage)
    builder.views += [a, b]
    builder.values[node] = builder.add(Instruction(PRODUCT, node.dtype))
    builder.compute_group()

    # Every operand gets the same axes: the outer ones, rows, columns and depth.
    whole, shape, im2col = (*node.shape, left.shape[-1]), (*builder.shape, left.shape[-1]), None
    if left.is_a(IM2COL):
        count = left.attrs["row_axes"]
        depth, (steps,) = merged_axes(a.shape[count:], [builder.strides_of(a)[count:]])
        im2col = Im2col(tuple(depth[:-1]), tuple(steps[:-1]), resolve(depth[-1], {}))
        a = View(a.base, shape, (*a.strides[:count], 0, 1), a.offset)
    else:
        a = a.with_new_axis(-2).broadcast(whole).split(shape)
    views = [
        a,
        b.with_last_axes_swapped().with_new_axis(-3).broadcast(whole).split(shape),
        *(view.with_new_axis(-1).broadcast(shape) for view in builder.views[2:]),
    ]
    extents, strides, row_axes = _with_rows_last(
        tuple(map(builder.extent_of, shape)), list(map(builder.strides_of, views))
    )
    panel_stride = builder.strides_of(storage.views[right.inputs[0]])[-3] if right.is_a(PANELS) else None
    operands, body, stores = builder.accesses(views, strides), tuple(builder.body), tuple(builder.stores)
    yield Launch(
        Gemm(extents, operands, body, stores, row_axes, im2col, panel_stride), views, group.stage, group
    )


def _with_rows_last(extents: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape], int]:
    """The leading axes, merged. Those that share one B are the rows, and their count comes last."""
    merged, steps = merged_axes(extents[:-2], [each[:-2] for each in strides])
    if 0 not in steps[B]:  # each B meets one row
        merged, steps = [*merged, 1], [[*each, 0] for each in steps]
    order = sorted(range(len(merged)), key=lambda axis: steps[B][axis] == 0)
    ordered = [
        (*(walk[axis] for axis in order), *each[-2:])
        for walk, each in zip([merged, *steps], [extents, *strides])
    ]
    return ordered[0], ordered[1:], steps[B].count(0)
