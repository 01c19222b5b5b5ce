"""Each primitive in ONNX's operators. A converter gets the model, the node and its operands' values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fwdgraph.interop.onnx_export import special
from fwdgraph.interop.onnx_export.writer import OnnxWriter
from fwdgraph.ir.arrays import INT64, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.shapes import replace_axis
from fwdgraph.ir.sizes import Size, product
from fwdgraph.ops import elementwise, reductions
from fwdgraph.ops.slices import unslice

Converter = Callable[..., str]

_BEFORE_THE_START = int(np.iinfo(INT64).min)


def operator(kind: str) -> Converter:
    return lambda model, node, *values: model.op(kind, *values)


def _floor_divide(model: OnnxWriter, node: Node, a: str, b: str) -> str:
    dtype = _working_dtype(node)
    by_zero = model.cast(model.op("Equal", b, dtype.type(0)), dtype)  # which gives 0, as in NumPy
    a, b = model.op("Sub", a, model.op("Mul", a, by_zero)), model.op("Add", b, by_zero)
    quotient = model.op("Div", a, b)  # Div rounds towards 0, and Mod goes with rounding down
    rest = model.op("Sub", a, model.op("Mul", quotient, b))
    too_large = model.op("Not", model.op("Equal", rest, model.op("Mod", a, b)))
    return model.op("Sub", quotient, model.cast(too_large, dtype))


def reduction(kind: str) -> Converter:
    def convert(model: OnnxWriter, node: Node, x: str) -> str:
        axes = np.arange(node.inputs[0].ndim)
        if node.attrs["axis"] is not None:
            axes = axes[np.array(node.attrs["axis"], INT64, ndmin=1)]
        return model.op(kind, x, axes, keepdims=int(bool(node.attrs["keepdims"]))) if len(axes) else x

    return convert


def _argmax(model: OnnxWriter, node: Node, x: str) -> str:
    axis = node.attrs["axis"][0] + node.inputs[0].ndim
    return model.op("ArgMax", x, axis=axis, keepdims=int(node.attrs["keepdims"]))


def _slice(model: OnnxWriter, node: Node, x: str) -> str:
    axis, start, step = (node.attrs[key] for key in ("axis", "start", "step"))
    size, length = node.inputs[0].shape[axis], node.shape[axis]

    def part(x: str, *bounds: Size) -> str:
        first, end, by = (model.sizes([each]) for each in bounds)
        return model.op("Slice", x, first, end, model.sizes([axis]), by)

    stop = start + step * length
    if isinstance(stop, int) and isinstance(start, int):
        return part(x, start, stop if stop >= 0 else _BEFORE_THE_START, step)
    if step < 0:  # a free end may come to be negative, and would then count from the other side
        x, start, step = part(x, -1, _BEFORE_THE_START, -1), size - 1 - start, -step
    return x if (start, step, length) == (0, 1, size) else part(x, start, start + step * length, step)


def _unslice(model: OnnxWriter, node: Node, x: str) -> str:
    axis, start, step = (node.attrs[key] for key in ("axis", "start", "step"))
    count: Any = node.inputs[0].shape[axis]
    size: Any = node.shape[axis]

    def padded(before: Any, after: Any) -> str:
        none = (0,) * node.ndim  # ONNX Runtime's optimiser overlooks Pad's own list of axes
        return model.op(
            "Pad", x, model.sizes(replace_axis(none, axis, before) + replace_axis(none, axis, after))
        )

    if step == 1:
        return padded(start, size - start - count)
    offsets = model.op("Sub", model.range(size), model.scalar_size(start))
    sources, zero = model.op("Div", offsets, np.int64(step)), model.scalar_size(count)
    is_hit = model.op("Equal", model.op("Mul", sources, np.int64(step)), offsets)
    is_inside = model.op("And", model.op("Less", np.int64(-1), sources), model.op("Less", sources, zero))
    sources = model.op("Where", model.op("And", is_hit, is_inside), sources, zero)
    return model.op(
        "Gather", padded(0, 1), sources, axis=axis
    )  # other places take the zero that is padded on


def _patches(model: OnnxWriter, node: Node, x: str) -> str:
    axis, size, step, dilation = (node.attrs[key] for key in ("axis", "size", "step", "dilation"))
    starts = model.op("Unsqueeze", model.range(node.shape[axis - 1], step), model.sizes([1]))
    return model.op("Gather", x, model.op("Add", starts, np.arange(size, dtype=INT64) * dilation), axis=axis)


def _arange(model: OnnxWriter, node: Node) -> str:
    return model.range(node.attrs["size"])


def _check_shape(model: OnnxWriter, node: Node, x: str) -> str:
    is_same = node.shape == node.inputs[0].shape
    return x if is_same else model.op("Reshape", x, model.sizes(node.shape), allowzero=1)


def _check_indices(model: OnnxWriter, node: Node, indices: str) -> str:
    # Gathering from 0, 1, 2 ... wraps a negative index, and fails on one that is out of range.
    indices = model.cast(indices, INT64)
    if not node.attrs["wrap"]:
        too_large = model.scalar_size(node.attrs["size"])
        indices = model.op("Where", model.op("Less", indices, np.int64(0)), too_large, indices)
    return model.op("Gather", _arange(model, node), indices)


def _scatter_add(model: OnnxWriter, node: Node, updates: str, indices: str) -> str:
    axis, count = node.attrs["axis"], product(node.inputs[1].shape)
    flat = replace_axis(node.shape, axis, count)
    places = model.op("Expand", model.reshape(indices, (count, *[1] * (-axis - 1))), model.sizes(flat))
    zeros = model.op("Expand", node.dtype.type(0), model.sizes(node.shape))
    return model.op(
        "ScatterElements", zeros, places, model.reshape(updates, flat), axis=axis, reduction="add"
    )


_SAME_NAME = "add abs floor exp log sqrt sin cos tanh less equal where"
_OPERATORS = {
    **{name: name.title() for name in _SAME_NAME.split()},
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    "rint": "Round",
    "matmul": "MatMul",
}

PRIMITIVES: dict[str, Converter] = {
    **{name: operator(kind) for name, kind in _OPERATORS.items()},
    "size": lambda model, node: model.cast(model.scalar_size(node.attrs["size"]), node.dtype),
    "arange": _arange,
    "cast": lambda model, node, x: model.cast(x, node.dtype),
    "floor_divide": _floor_divide,
    "fmod": lambda model, node, a, b: model.op("Mod", a, b, fmod=1),
    "expm1": special.expm1,
    "log1p": special.log1p,
    "erf": special.erf,
    "erfc": special.erfc,
    "sum": reduction("ReduceSum"),
    "max": reduction("ReduceMax"),
    "min": reduction("ReduceMin"),
    "argmax": _argmax,
    "reshape": lambda model, node, x: model.reshape(x, node.shape),
    "transpose": lambda model, node, x: model.op("Transpose", x, perm=node.attrs["axes"]) if node.ndim else x,
    "broadcast_to": lambda model, node, x: model.op("Expand", x, model.sizes(node.shape)),
    "concatenate": lambda model, node, *parts: model.op("Concat", *parts, axis=node.attrs["axis"]),
    "check_shape": _check_shape,
    "slice": _slice,
    "unslice": _unslice,
    "patches": _patches,
    "check_indices": _check_indices,
    "take": lambda model, node, x, indices: model.op("Gather", x, indices, axis=node.attrs["axis"]),
    "scatter_add": _scatter_add,
    "label": lambda model, node, indices: model.op("Gather", np.array(node.attrs["names"]), indices),
}

_COMPUTING = (Kind.ELEMENTWISE, Kind.REDUCE, Kind.MATMUL)
_ORDERING = (
    elementwise.less,
    elementwise.less_equal,
    elementwise.maximum,
    elementwise.minimum,
    elementwise.floor_divide,
    elementwise.abs,
)


def _working_dtype(node: Node) -> DType:
    """ONNX has no arithmetic on booleans, and runtimes have little on narrow or unsigned integers."""
    dtype = node.inputs[-1].dtype
    as_it_is = dtype.kind == "f" or dtype == np.int32 or (dtype == np.uint64 and node.is_a(*_ORDERING))
    return dtype if as_it_is else INT64


def write_primitive(model: OnnxWriter, node: Node, values: list[str]) -> str:
    computes = (node.kind in _COMPUTING and not node.is_a(elementwise.cast)) or node.is_a(unslice)
    if not computes or _working_dtype(node) == node.inputs[-1].dtype:
        return PRIMITIVES[node.op](model, node, *values)
    conditions = 1 if node.is_a(elementwise.where) else 0
    wide = [model.cast(value, INT64) for value in values[conditions:]]
    if node.inputs[-1].dtype == np.uint64 and node.is_a(reductions.max, reductions.min, reductions.argmax):
        shift = np.int64(np.iinfo(INT64).min)  # which keeps the order of values from 2**63 up
        result = PRIMITIVES[node.op](model, node, model.op("Add", *wide, shift))
        return (
            result if node.is_a(reductions.argmax) else model.cast(model.op("Add", result, shift), node.dtype)
        )
    return model.cast(PRIMITIVES[node.op](model, node, *values[:conditions], *wide), node.dtype)
