"""Random operators. Their `seed` is not used: a run's `seed=` decides every draw."""

from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.tensors import dtype_of
from fwdgraph.interop.onnx.values import Ints, Value, require
from fwdgraph.ir.arrays import DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import free_names
from fwdgraph.ops import random
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.ops.movement import broadcast_to


def _for_each_row(shape: Shape, context: Context) -> Shape:
    """Noise that was written for the exported batch must not be shared by the rows of a freed one."""
    batch = context.freed
    if batch and shape[:1] == (batch.exported,) and batch.name not in free_names(shape):
        return (batch.name, *shape[1:])
    return shape


def _like(x: Value, dtype: int | None, context: Context) -> tuple[Shape, DType]:
    return _for_each_row(x.shape, context), x.dtype if dtype is None else dtype_of(dtype)


def _spread(draw: Node, scale: float, shift: float) -> Node:
    draw = draw if scale == 1 else draw * scale
    return draw if shift == 0 else draw + shift


@rule("RandomNormal", whole=False)
def normal(
    *, shape: Ints, dtype: int = 1, mean: float = 0, scale: float = 1, seed: float = 0, context: Context
) -> Node:
    return _spread(random.normal(_for_each_row(tuple(shape), context), dtype_of(dtype)), scale, mean)


@rule("RandomNormalLike", whole=False)
def normal_like(
    x: Value,
    *,
    dtype: int | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float = 0,
    context: Context,
) -> Node:
    return _spread(random.normal(*_like(x, dtype, context)), scale, mean)


@rule("RandomUniform", whole=False)
def uniform(
    *, shape: Ints, dtype: int = 1, low: float = 0, high: float = 1, seed: float = 0, context: Context
) -> Node:
    return _spread(random.uniform(_for_each_row(tuple(shape), context), dtype_of(dtype)), high - low, low)


@rule("RandomUniformLike", whole=False)
def uniform_like(
    x: Value, *, dtype: int | None = None, low: float = 0, high: float = 1, seed: float = 0, context: Context
) -> Node:
    return _spread(random.uniform(*_like(x, dtype, context)), high - low, low)


@rule("Bernoulli", whole=False)
def bernoulli(p: Node, *, dtype: int | None = None, seed: float = 0, context: Context) -> Node:
    shape, result = _like(p, dtype, context)
    return to_dtype(random.uniform(shape, p.dtype) < p, result)


@rule("Multinomial", whole=False)
def multinomial(
    logits: Node, *, dtype: int = 6, sample_size: int = 1, seed: float = 0, context: Context
) -> Node:
    require(logits.ndim == 2, "its operand must have the shape (batch, classes)")
    rows, classes = _for_each_row(logits.shape, context)
    return to_dtype(
        random.categorical(broadcast_to(logits[:, None], (rows, sample_size, classes))), dtype_of(dtype)
    )
