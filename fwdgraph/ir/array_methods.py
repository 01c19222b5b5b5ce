"""The operators and methods that let a node act as an ndarray.

Each calls the NumPy function of the same meaning. NumPy hands that call back to `__array_ufunc__` or
`__array_function__`, which look up its op in `ops/ndarray`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from fwdgraph.errors import DTypeError
from fwdgraph.ir.arrays import DType
from fwdgraph.ir.shapes import Shape, show
from fwdgraph.ir.sizes import Size, product

if TYPE_CHECKING:
    from fwdgraph.ir.node import Node

type Axis = int | Sequence[int] | None


def _node(function: Callable[..., Any], *args: Any, **options: Any) -> Node:
    result: Node = function(*args, **options)
    return result


class ArrayMethods:
    __slots__ = ()
    shape: Shape
    dtype: DType

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        from fwdgraph.ops.ndarray.dispatch import call_ufunc

        return call_ufunc(ufunc, method, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Mapping[str, Any]) -> Any:
        from fwdgraph.ops.ndarray.dispatch import call_function

        return call_function(function, types, args, options)

    def __getitem__(self, key: Any) -> Node:
        from fwdgraph.ops.subscripts import subscript

        return _node(subscript, self, key)

    def __eq__(self, other: object) -> Any:
        from fwdgraph.ops.comparison import compared

        return _node(compared, self, other, negated=False)

    def __ne__(self, other: object) -> Any:
        from fwdgraph.ops.comparison import compared

        return _node(compared, self, other, negated=True)

    __hash__ = object.__hash__

    def __add__(self, other: Any) -> Node:
        return _node(np.add, self, other)

    def __radd__(self, other: Any) -> Node:
        return _node(np.add, other, self)

    def __sub__(self, other: Any) -> Node:
        return _node(np.subtract, self, other)

    def __rsub__(self, other: Any) -> Node:
        return _node(np.subtract, other, self)

    def __mul__(self, other: Any) -> Node:
        return _node(np.multiply, self, other)

    def __rmul__(self, other: Any) -> Node:
        return _node(np.multiply, other, self)

    def __truediv__(self, other: Any) -> Node:
        return _node(np.divide, self, other)

    def __rtruediv__(self, other: Any) -> Node:
        return _node(np.divide, other, self)

    def __floordiv__(self, other: Any) -> Node:
        return _node(np.floor_divide, self, other)

    def __rfloordiv__(self, other: Any) -> Node:
        return _node(np.floor_divide, other, self)

    def __mod__(self, other: Any) -> Node:
        return _node(np.remainder, self, other)

    def __rmod__(self, other: Any) -> Node:
        return _node(np.remainder, other, self)

    def __pow__(self, other: Any) -> Node:
        return _node(np.power, self, other)

    def __rpow__(self, other: Any) -> Node:
        return _node(np.power, other, self)

    def __matmul__(self, other: Any) -> Node:
        return _node(np.matmul, self, other)

    def __rmatmul__(self, other: Any) -> Node:
        return _node(np.matmul, other, self)

    def __and__(self, other: Any) -> Node:
        return _node(np.bitwise_and, self, other)

    def __rand__(self, other: Any) -> Node:
        return _node(np.bitwise_and, other, self)

    def __or__(self, other: Any) -> Node:
        return _node(np.bitwise_or, self, other)

    def __ror__(self, other: Any) -> Node:
        return _node(np.bitwise_or, other, self)

    def __xor__(self, other: Any) -> Node:
        return _node(np.bitwise_xor, self, other)

    def __rxor__(self, other: Any) -> Node:
        return _node(np.bitwise_xor, other, self)

    def __lt__(self, other: Any) -> Node:
        return _node(np.less, self, other)

    def __le__(self, other: Any) -> Node:
        return _node(np.less_equal, self, other)

    def __gt__(self, other: Any) -> Node:
        return _node(np.greater, self, other)

    def __ge__(self, other: Any) -> Node:
        return _node(np.greater_equal, self, other)

    def __neg__(self) -> Node:
        return _node(np.negative, self)

    def __pos__(self) -> Node:
        return _node(np.positive, self)

    def __abs__(self) -> Node:
        return _node(np.absolute, self)

    def __invert__(self) -> Node:
        return _node(np.invert, self)

    def __len__(self) -> int:
        if not self.shape or not isinstance(self.shape[0], int):
            raise DTypeError(f"a node of shape {show(self.shape)} has no fixed len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Node]:
        if not self.shape or not isinstance(self.shape[0], int):
            raise DTypeError(f"cannot iterate over {self!r}")
        return (self[row] for row in range(self.shape[0]))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise DTypeError("a node never changes; build the result with np.where or np.concatenate")

    def __bool__(self) -> bool:
        raise DTypeError(f"{self!r} has no value until its graph runs; choose with fg.where")

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise DTypeError(f"{self!r} has no value until its graph runs; read it from a run")

    @property
    def size(self) -> Size:
        """The number of elements, which may be a free size."""
        return product(self.shape)

    @property
    def T(self) -> Node:
        """The axes in reverse order."""
        return _node(np.transpose, self)

    @property
    def mT(self) -> Node:
        """The last two axes swapped."""
        return _node(np.matrix_transpose, self)

    def reshape(self, *shape: Any) -> Node:
        """The same elements in another shape, in which one size may be -1 for "the rest"."""
        return _node(np.reshape, self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Node:
        """The axes in another order; by default, reversed."""
        return _node(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Node:
        """The elements along one axis. In traced code it is a copy, where `ravel` gives a view."""
        return self.ravel().copy()

    def ravel(self) -> Node:
        """The elements along one axis."""
        return _node(np.ravel, self)

    def swapaxes(self, axis1: int, axis2: int) -> Node:
        """Two axes in each other's place."""
        return _node(np.swapaxes, self, axis1, axis2)

    def squeeze(self, axis: Axis = None) -> Node:
        """Without the axes that are fixed at 1, or without those given."""
        return _node(np.squeeze, self, axis)

    def take(self, indices: Any, axis: int | None = None) -> Node:
        """The entries at `indices` along `axis`; by default, of the flattened node."""
        return _node(np.take, self, indices, axis)

    def repeat(self, repeats: Any, axis: int | None = None) -> Node:
        """Each entry `repeats` times in a row."""
        return _node(np.repeat, self, repeats, axis)

    def copy(self) -> Node:
        """A new node with the same value."""
        return _node(np.copy, self)

    def astype(self, dtype: Any, *, copy: bool = True) -> Node:
        """The value in another dtype. A narrow integer wraps around, as in NumPy; `fg.cast` saturates."""
        return _node(np.astype, self, dtype, copy=copy)

    def dot(self, b: Any) -> Node:
        """The product with `b`, as `np.dot` defines it."""
        return _node(np.dot, self, b)

    def clip(self, min: Any = None, max: Any = None) -> Node:
        """The value held between two bounds, either of which may be None."""
        return _node(np.clip, self, min, max)

    def round(self, decimals: int = 0) -> Node:
        """The nearest number with so many decimals. A tie goes to the even one."""
        return _node(np.round, self, decimals)

    def sum(self, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
        """The sum over some axes or, by default, all."""
        return _node(np.sum, self, axis, dtype, keepdims=keepdims)

    def prod(self, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
        """The product over some axes of fixed size or, by default, all."""
        return _node(np.prod, self, axis, dtype, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: Any = None) -> Node:
        """The cumulative sum along an axis or, by default, of the flattened elements."""
        return _node(np.cumsum, self, axis, dtype)

    def mean(self, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
        """The mean over some axes or, by default, all."""
        return _node(np.mean, self, axis, dtype, keepdims=keepdims)

    def var(self, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
        """The variance over some axes or, by default, all."""
        return _node(np.var, self, axis, dtype, ddof=ddof, keepdims=keepdims)

    def std(self, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
        """The standard deviation over some axes or, by default, all."""
        return _node(np.std, self, axis, dtype, ddof=ddof, keepdims=keepdims)

    def max(self, axis: Axis = None, *, keepdims: bool = False) -> Node:
        """The largest element, or NaN if there is one."""
        return _node(np.max, self, axis, keepdims=keepdims)

    def min(self, axis: Axis = None, *, keepdims: bool = False) -> Node:
        """The smallest element, or NaN if there is one."""
        return _node(np.min, self, axis, keepdims=keepdims)

    def any(self, axis: Axis = None, *, keepdims: bool = False) -> Node:
        """Whether any element is not 0."""
        return _node(np.any, self, axis, keepdims=keepdims)

    def all(self, axis: Axis = None, *, keepdims: bool = False) -> Node:
        """Whether no element is 0."""
        return _node(np.all, self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Node:
        """The index of the first NaN, or else of the first largest element."""
        return _node(np.argmax, self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Node:
        """The index of the first NaN, or else of the first smallest element."""
        return _node(np.argmin, self, axis, keepdims=keepdims)
