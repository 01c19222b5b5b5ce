"""Lowering a matmul and its epilogue to one GEMM kernel."""

from collections.abc import Iterator, Sequence

from fwdgraph.compiler.estimates import estimate
from fwdgraph.compiler.kernels import PRODUCT, B, Gemm, Im2col, Instruction, Walk
from fwdgraph.compiler.passes.fuse import FusionGroup
from fwdgraph.compiler.passes.kernel_builder import KernelBuilder, Launch, Storage
from fwdgraph.compiler.passes.views import IM2COL, View, merged_axes
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Size, resolve


def lower_gemm(group: FusionGroup, storage: Storage) -> Iterator[Launch]:
    node = group.nodes[0]
    left = node.inputs[0]
    a, b = (storage.views[operand] for operand in node.inputs)
    builder = KernelBuilder(group, node.shape, storage)
    builder.views += [a, b]
    builder.values[node] = builder.add(Instruction(PRODUCT, node.dtype))
    builder.compute_group()

    im2col = _im2col(a, left.attrs["row_axes"], builder) if left.is_a(IM2COL) else None
    matrix = a._replace(shape=left.shape, strides=(0, 1)) if im2col else a  # its rows are found by `im2col`
    # Every operand gets the same axes: the outer ones, rows, columns and depth.
    shape = (*node.shape, left.shape[-1])
    views = [
        matrix.with_new_axis(-2).broadcast(shape),
        b.with_last_axes_swapped().with_new_axis(-3).broadcast(shape),
        *(view.with_new_axis(-1).broadcast(shape) for view in builder.views[2:]),
    ]
    extents, strides = _with_rows_merged(
        tuple(map(builder.extent_of, shape)), list(map(builder.strides_of, views))
    )
    kernel = Gemm(
        extents, builder.accesses(views, strides), tuple(builder.body), tuple(builder.stores), im2col
    )
    yield Launch(kernel, [a, *views[1:]] if im2col else views, group.stage, group)


def _with_rows_merged(extents: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The outer axes and the rows, merged. The longest along which the same B serves becomes the rows."""
    merged, merged_strides = merged_axes(extents[:-2], [each[:-2] for each in strides])
    sharing_b = [axis for axis, stride in enumerate(merged_strides[B]) if stride == 0]
    if sharing_b:
        rows = max(sharing_b, key=lambda axis: estimate(merged[axis]))
        for sizes in (merged, *merged_strides):
            sizes.append(sizes.pop(rows))
    else:  # each B meets one row
        merged.append(1)
        for sizes in merged_strides:
            sizes.append(0)
    return (*merged, *extents[-2:]), [(*outer, *each[-2:]) for outer, each in zip(merged_strides, strides)]


def _im2col(windows: View, row_axes: int, builder: KernelBuilder) -> Im2col:
    """The first `row_axes` axes of the windows make the rows, and the others the depth."""
    extents, strides = tuple(map(builder.extent_of, windows.shape)), builder.strides_of(windows)
    rows, (row_strides,) = merged_axes(extents[:row_axes], [strides[:row_axes]])
    depth, (depth_strides,) = merged_axes(extents[row_axes:], [strides[row_axes:]])
    return Im2col(_walk(rows, row_strides), _walk(depth[:-1], depth_strides[:-1]), resolve(depth[-1], {}))


def _walk(extents: Sequence[Size], strides: Sequence[Size]) -> Walk:
    return Walk(tuple(strides), tuple(extents[1:]))
