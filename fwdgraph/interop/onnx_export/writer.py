"""An ONNX graph under construction. A value is the name of a tensor."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from fwdgraph.errors import ModelError
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import INT64, Array, DType
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Name, Size, evaluate

MAX_WEIGHT_BYTES = 2 * 10**9  # a protobuf message ends at 2 GiB


def tensor_type(dtype: DType) -> int:
    return onnx.TensorProto.STRING if dtype.kind == "U" else onnx.helper.np_dtype_to_tensor_dtype(dtype)


class OnnxWriter:
    def __init__(self, graph: Graph) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.stored: dict[str, Array] = {}
        self.shared: dict[Any, list[str]] = {}  # the results of operators that serve several nodes
        self._taken = set(map(graph.name_of, graph.nodes))
        self._counts: Counter[str] = Counter()
        self._weight_bytes = 0
        self._sizes: dict[Size, str] = {}
        self._name, self._first = "", 0
        self._axis_with: dict[Size, tuple[str, int]] = {
            size: (graph.name_of(node), axis) for node in graph.inputs for axis, size in enumerate(node.shape)
        }

    def unused_name(self, stem: str) -> str:
        while (name := f"{stem}.{self._counts[stem]}") in self._taken:
            self._counts[stem] += 1
        self._taken.add(name)
        return name

    def begin(self, name: str) -> None:
        """Start on the operators that compute the value `name`."""
        self._name, self._first = name, len(self.nodes)

    def finish(self, result: str) -> None:
        """Give `result` the name that `begin` was given."""
        if result == self._name:
            return
        if len(self.nodes) == self._first or self.nodes[-1].output != [result]:
            self.op("Identity", result)
        self.nodes[-1].name = self.nodes[-1].output[0] = self._name

    @contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        """The operators that are added meanwhile go to this list. Their values are not seen outside."""
        outer = self.nodes, self.shared, self._sizes, self._name, self._first
        self.nodes, self.shared, self._sizes = [], dict(self.shared), dict(self._sizes)
        yield self.nodes
        self.nodes, self.shared, self._sizes, self._name, self._first = outer

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operator. An input is a value, an array or, if it is left out, None."""
        return self.op_with_results(1, kind, *inputs, **attributes)[0]

    def op_with_results(self, count: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        operands = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs]
        while operands and not operands[-1]:
            operands.pop()
        results = [self.unused_name(self._name) for _ in range(count)]
        self.nodes.append(onnx.helper.make_node(kind, operands, results, results[0], **attributes))
        return results

    def constant(self, value: Any, name: str | None = None) -> str:
        array, name = np.asarray(value), name or self.unused_name(self._name)
        self._weight_bytes += array.nbytes
        if self._weight_bytes > MAX_WEIGHT_BYTES:
            raise ModelError("an ONNX file holds at most 2 GB of weights; save it as .safetensors")
        self.stored[name] = array
        return name

    def cast(self, value: str, dtype: DType) -> str:
        return self.op("Cast", value, to=tensor_type(dtype))

    def sizes(self, sizes: Sequence[Size]) -> str:
        """The sizes as a vector. A free one is read from the shape of an input."""
        if all(isinstance(size, int) for size in sizes):
            return self.constant(np.array(sizes, INT64))
        parts = list(map(self._size, sizes))
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def _size(self, size: Size) -> str:
        if size not in self._sizes:
            self._sizes[size] = evaluate(size, self._axis, self._number, _Vector.floor).value
        return self._sizes[size]

    def _axis(self, name: Name) -> _Vector:
        value, axis = self._axis_with[name]
        return _Vector(self, self.op("Shape", value, start=axis, end=axis + 1))

    def _number(self, number: int) -> _Vector:
        return _Vector(self, self.constant(np.array([number], INT64)), number)

    def scalar_size(self, size: Size) -> Any:
        return np.int64(size) if isinstance(size, int) else self.op("Squeeze", self._size(size))

    def range(self, count: Size, step: int = 1) -> str:
        """The first `count` multiples of `step`."""
        return self.op("Range", np.int64(0), self.scalar_size(count * step), np.int64(step))

    def reshape(self, value: str, shape: Shape) -> str:
        if sum(not isinstance(size, int) for size in shape) == 1 and 0 not in shape:
            shape = tuple(size if isinstance(size, int) else -1 for size in shape)
        return self.op(
            "Reshape", value, self.sizes(shape), **({"allowzero": 1} if _may_be_empty(shape) else {})
        )


@dataclass(frozen=True)
class _Vector:
    """A size as a tensor of one element, with the arithmetic that `evaluate` needs."""

    model: OnnxWriter
    value: str
    known: int | None = None

    def _with(self, kind: str, other: _Vector | int) -> _Vector:
        operand = other.value if isinstance(other, _Vector) else self.model.sizes([other])
        return _Vector(self.model, self.model.op(kind, self.value, operand))

    def __add__(self, other: _Vector | int) -> _Vector:
        return self._with("Add", other)

    def __mul__(self, other: _Vector | int) -> _Vector:
        return self._with("Mul", other)

    def floor(self, divisor: _Vector) -> _Vector:
        """Neither is negative, so Div rounds down. A divisor of 0 gives 0."""
        if divisor.known:
            return self._with("Div", divisor)
        is_zero = _Vector(self.model, self.model.sizes([1]))._with("Div", divisor + 1)
        return self._with("Div", divisor + is_zero) * (is_zero * -1 + 1)


def _may_be_empty(shape: Shape) -> bool:
    """Whether a size may be 0, which Reshape would otherwise take to mean "as in the operand"."""
    return any(size == 0 or not isinstance(size, int) for size in shape)
