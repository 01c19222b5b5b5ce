"""What traced code gets in place of arrays and of free sizes.

Unlike a node, a tracer can be written to, and has no identity for `==` to fall back on.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fwdgraph.errors import DTypeError, ShapeError
from fwdgraph.ir.arrays import BOOL, FLOAT64, INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered
from fwdgraph.ir.provenance import Origin, user_line
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import FreeSize, Size, free_names, is_nonnegative, substitute
from fwdgraph.ops.activations import identity
from fwdgraph.ops.counts import count
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.elementwise import cast, to_dtype, where
from fwdgraph.ops.movement import broadcast_to
from fwdgraph.ops.traced import Traced

_ARITHMETIC = (
    np.add,
    np.subtract,
    np.multiply,
    np.divide,
    np.floor_divide,
    np.remainder,
    np.power,
    np.negative,
)
_ON_SIZES: dict[np.ufunc, Callable[..., Size]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.negative: operator.neg,
}
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `function` applied to each item of the lists, tuples, dicts and slices in it."""
    if type(value) in (list, tuple):
        return type(value)(mapped(function, item) for item in value)
    if type(value) is dict:
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    return function(value)


class Call(NamedTuple):
    """One thing that the traced code did, in terms of nodes. The function takes arrays just as well."""

    function: Callable[..., Any]
    args: Sequence[Any]
    options: Mapping[str, Any]
    result: Any
    origin: Origin | None


class Trace:
    """The record of one call of a function on tracers."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.writes: dict[Node, Node] = {}  # the new value of each node that was written to
        self.needed_as_numbers: dict[str, Origin | None] = {}  # free sizes, and the line that needs each

    def call(self, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """Call `function` on the nodes behind the tracers, and give tracers for its results."""
        tracers: list[Tracer] = []

        def opened(value: Any) -> Any:
            if not isinstance(value, Tracer):
                return value
            tracers.append(value)
            return value.node if not isinstance(value, Count) or value.free_size is None else value.free_size

        def closed(value: Any) -> Any:
            if isinstance(value, Node):  # as in NumPy, a function may return the very array that it got
                return next((each for each in tracers if each.node is value), Tracer(self, value))
            return Count(self, count(value, dtype=INT64), value) if isinstance(value, FreeSize) else value

        args, options = mapped(opened, (tuple(args), dict(options)))
        try:
            result = function(*args, **options)
        except TypeError, ValueError:
            if counts := [each for each in tracers if isinstance(each, Count)]:
                self.need_numbers(counts)
            raise
        self.calls.append(Call(function, args, options, result, user_line()))
        return mapped(closed, result)

    def need_numbers(self, counts: Sequence[Count]) -> NoReturn:
        """Give up, so that the function can be traced again with these sizes fixed."""
        sizes = (name for node in ordered(each.node for each in counts) for name in node.sizes_read)
        names = dict.fromkeys(sizes, user_line())
        self.needed_as_numbers = names | self.needed_as_numbers
        raise DTypeError(f"the free size {' and '.join(names)} is needed as a plain number; give it an int")


class Tracer(NDArrayOperatorsMixin, Traced):
    """An array in traced code. NumPy's mixin sends every operator to `__array_ufunc__`."""

    def __init__(self, trace: Trace, node: Node) -> None:
        self.trace, self.node = trace, node

    def intercept(self, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return self.trace.call(function, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
        options = dict(options)
        out = options.pop("out", None)
        result = self.trace.call(function, args, options)
        return result if out is None else _written(out, result.node)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        (out,) = options.pop("out", [None])[:1]
        if all(isinstance(each, Count) or type(each) in (bool, int, float) for each in args):
            if ufunc in _COMPARISONS:
                return _compared(self.trace, ufunc, *args)
            if ufunc in _ARITHMETIC:
                return _counted(self.trace, ufunc, args)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        result = self.trace.call(function, _with_counts_adapted(args), options)
        is_number = isinstance(out, Tracer) and not out.node.shape  # for which `a += b` means `a = a + b`
        return result if out is None or is_number else _written(out, result.node)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "size", "T", "mT"):
            return self.trace.call(operator.attrgetter(name), [self], {})
        if name.startswith("_") or name == "node":
            raise AttributeError(name)
        if not hasattr(self.node, name):
            raise AttributeError(
                f"a traced array has no {name!r}; it acts as an ndarray, even for a DataFrame"
            )
        if not callable(attribute := getattr(self.node, name)):
            return attribute

        def method(x: Any, /, *args: Any, **options: Any) -> Any:
            return getattr(x, name)(*args, **options)

        def traced(*args: Any, out: Any = None, **options: Any) -> Any:
            result = self.trace.call(method, [self, *args], options)
            return result if out is None else _written(out, result.node)

        return traced

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            raise DTypeError("a traced array has no column names; pick a column by its place, as in x[:, 0]")
        return self.trace.call(operator.getitem, [self, key], {})

    def __setitem__(self, key: Any, value: Any) -> None:
        key, value = (each.node if isinstance(each, Tracer) else each for each in (key, value))
        node = self.node
        if key is ... or (isinstance(key, slice) and key == slice(None)):
            _written(self, broadcast_to(cast(value, node.dtype), node.shape))
        elif getattr(key, "dtype", None) == BOOL and key.shape == node.shape and np.ndim(value) == 0:
            _written(self, where(key, cast(value, node.dtype), node))
        else:
            raise DTypeError(
                "only a[mask] = number and a[:] = b can assign to a node; "
                "build the result with np.where, np.stack or np.concatenate"
            )

    def __len__(self) -> int:
        return operator.index(self.shape[0]) if self.node.shape else len(self.node)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.node)

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise DTypeError(
            "a traced array has no values to give to NumPy; leave out np.asarray, write np.stack for "
            "np.array, and fg.take(table, indices, axis=0) for table[indices]"
        )

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"<Traced {self.node.dtype} array {show(self.node.shape)}>"


class Count(Tracer):
    """A free size, or arithmetic on one. Like a Python number, it adapts to the dtype of an array."""

    def __init__(self, trace: Trace, node: Node, free_size: Size | None) -> None:
        super().__init__(trace, node)
        self.free_size = free_size  # set if this can stand in a shape

    def __index__(self, *args: Any, **options: Any) -> NoReturn:
        self.trace.need_numbers([self])

    __int__ = __float__ = __round__ = __hash__ = __array__ = __index__

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __repr__(self) -> str:
        return "<Traced number>" if self.free_size is None else str(self.free_size)


def _written(target: Any, value: Node) -> Tracer:
    """Put `value` in the place of `target`, by NumPy's rules for `out=`."""
    if not isinstance(target, Tracer):
        raise DTypeError(
            f"a node cannot be written into this {type(target).__name__}; "
            "give the result a name instead, as in a = a + b"
        )
    old = target.node
    if value.shape != old.shape:
        raise ShapeError(f"cannot write shape {show(value.shape)} into shape {show(old.shape)}")
    if not np.can_cast(value.dtype, old.dtype, "same_kind"):
        raise DTypeError(f"cannot write {value.dtype} into {old.dtype}")
    target.node = target.trace.writes[old] = identity(to_dtype(value, old.dtype))
    return target


def _with_counts_adapted(operands: Sequence[Any]) -> list[Any]:
    arrays = [each for each in operands if hasattr(each, "dtype") and not isinstance(each, Count)]

    def adapted(number: Count) -> Node:
        like = 0.0 if number.node.dtype.kind == "f" else 0
        dtype = np.result_type(*(each.dtype for each in arrays), like)
        return to_dtype(number.node, dtype if dtype.itemsize >= 4 else INT64)

    return [adapted(each) if isinstance(each, Count) else each for each in operands]


def _size_in(number: Any) -> Size | None:
    if isinstance(number, Count):
        return number.free_size
    return number if type(number) is int else None


def _counted(trace: Trace, ufunc: np.ufunc, numbers: Sequence[Any]) -> Count | int:
    """Python's arithmetic on sizes and numbers."""
    nodes = as_nodes([each.node if isinstance(each, Count) else each for each in numbers])
    exponent = _size_in(numbers[-1])
    if ufunc is np.power and (exponent is None or not is_nonnegative(exponent)):
        nodes = [to_dtype(node, FLOAT64) for node in nodes]  # a negative power of an int is a float
    sizes, size = list(map(_size_in, numbers)), None
    if ufunc in _ON_SIZES and None not in sizes:
        with contextlib.suppress(ShapeError):  # a quotient that only a run can work out is no size
            size = _ON_SIZES[ufunc](*sizes)
    return size if isinstance(size, int) else Count(trace, ufunc(*nodes), size)


def _compared(trace: Trace, ufunc: np.ufunc, a: Any, b: Any) -> bool:
    """A comparison that comes out the same for every size from 1 up. Any other needs the number itself."""
    left, right = (each.free_size if isinstance(each, Count) else each for each in (a, b))
    if left is not None and right is not None:
        answers = {bool(ufunc(sign, 0)) for sign in _signs_of_difference(left, right)}
        if len(answers) == 1:
            return answers.pop()
    trace.need_numbers([each for each in (a, b) if isinstance(each, Count)])


def _signs_of_difference(left: Any, right: Any) -> list[float]:
    """The signs that `left - right` may have, where each name is 1 or more."""
    if any(isinstance(each, float) and not math.isfinite(each) for each in (left, right)):
        return [left if isinstance(left, float) else -right]
    (a, b), (c, d) = ((x, 1) if isinstance(x, FreeSize) else x.as_integer_ratio() for x in (left, right))
    difference = a * d - c * b
    difference = substitute(difference, {name: name + 1 for name in free_names([difference])})
    is_ruled_out = {
        -1: is_nonnegative(difference),
        0: is_nonnegative(difference - 1) or is_nonnegative(-difference - 1),
        1: is_nonnegative(-difference),
    }
    return [sign for sign in is_ruled_out if not is_ruled_out[sign]]
