"""The exporter's symbolic sizes as free sizes, and its guards as requirements that each call checks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import sympy

from fwdgraph.errors import ModelError, ShapeError
from fwdgraph.interop.torch.naming import line_of_guard
from fwdgraph.ir.node import Node
from fwdgraph.ir.requirements import Requirement
from fwdgraph.ir.shapes import Shape
from fwdgraph.ir.sizes import Name, Size, free_names, is_nonnegative, product, resolve, substitute, total
from fwdgraph.ops.size_checks import check_shape

_NO_BOUND = 2**31 - 1  # from here up, a guard is about the range of PyTorch's own integers
SHAPE_FROM_VALUES = (
    "its shape depends on the values of a tensor, and a graph's shapes cannot. "
    "Keep every element, and mask those that do not count with torch.where"
)


class FixedSizes(Exception):
    """The module was exported for only one value of these sizes."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = set(names)


class Sizes:
    def __init__(self) -> None:
        self._names: dict[Any, Name] = {}  # by symbol
        self._example: dict[Name, int] = {}
        self._inputs: list[tuple[Name, Any]] = []
        self._requirements: dict[Requirement, None] = {}

    def declare(self, wanted: Shape, exported: Sequence[Any]) -> Shape:
        """The shape of an input. Axes that the module needs to be equal get one name."""
        shape: list[Size] = []
        for name, size in zip(wanted, exported):
            if isinstance(name, Name):
                if isinstance(size, int) or size.node.expr.is_number:
                    raise FixedSizes([name])
                name = self._names.setdefault(size.node.expr, name)
                self._example[name] = int(size.node.hint)
                self._inputs.append((name, size.node))
            shape.append(name)
        return tuple(shape)

    def knows(self, value: Any) -> bool:
        """Whether it follows from the shapes of the inputs, and not from the elements of a tensor."""
        return isinstance(value, int) or value.node.has_hint()

    def of(self, value: Any) -> Size:
        if not self.knows(value):
            raise ModelError(SHAPE_FROM_VALUES)
        return value if isinstance(value, int) else self._size(value.node.expr)

    def _size(self, expression: Any) -> Size:
        if expression in self._names:
            return self._names[expression]
        if expression.is_Integer:
            return int(expression)
        kind = type(expression).__name__
        try:
            if kind in ("TruncToInt", "FloorToInt", "CeilToInt"):
                above, below = self._fraction(expression.args[0])
                return -(-above // below) if kind == "CeilToInt" else above // below
            match kind, [self._size(each) for each in expression.args]:
                case "Add", terms:
                    return total(terms)
                case "Mul", factors:
                    return product(factors)
                case "Pow" | "PowByNatural", [base, int(power)] if power >= 0:
                    return product([base] * power)
                case "FloorDiv" | "CleanDiv", [a, b]:
                    return a // b
                case "Mod" | "PythonMod", [a, b]:
                    return a - a // b * b
                case "Min" | "Max", options:
                    return self._extreme(options, 1 if kind == "Max" else -1)
        except ShapeError:
            pass
        raise self._fixed(expression)

    def _fraction(self, expression: Any) -> tuple[Size, Size]:
        """A float that is a ratio of sizes, such as `height * 0.5`."""
        if expression.is_number and math.log2((ratio := sympy.Rational(expression)).q) <= 16:
            return int(ratio.p), int(ratio.q)
        match type(expression).__name__, expression.args:
            case "ToFloat", [size]:
                return self._size(size), 1
            case "IntTrueDiv", [a, b]:
                return self._size(a), self._size(b)
            case "Mul", factors:
                above, below = zip(*map(self._fraction, factors))
                return product(above), product(below)
        raise ShapeError("not a ratio of sizes")

    def place(self, index: Size, length: Size) -> Size:
        """Where a slice starts. As in the example, a negative index counts from the end, and stops at 0."""
        if resolve(index, self._example) >= 0:
            self._require(0, index)
            return index
        self._require(index, -1)
        return self._extreme([index + length, 0], 1)

    def _extreme(self, options: list[Size], sign: int) -> Size:
        """The one that wins in the example, which must then win in every call."""
        winner = max(options, key=lambda size: sign * resolve(size, self._example))
        for other in options:
            low, high = (other, winner) if sign > 0 else (winner, other)
            self._require(low, high)
        return winner

    def _fixed(self, expression: Any) -> Exception:
        names = [name for key, name in self._names.items() if key.free_symbols & expression.free_symbols]
        return FixedSizes(names) if names else ModelError(f"the size {expression} cannot be imported")

    def assume(self, condition: Any, where: str = "") -> None:
        """Have each call check a condition that held in the export."""
        if isinstance(condition, sympy.And):
            for part in condition.args:
                self.assume(part, where)
        elif isinstance(condition, sympy.Or):
            values = {symbol: self._example[name] for symbol, name in self._names.items()}
            self.assume(next(part for part in condition.args if part.subs(values)), where)
        elif isinstance(condition, sympy.Rel):
            a, b = self._size(condition.lhs), self._size(condition.rhs)
            if any(isinstance(side, int) and abs(side) >= _NO_BOUND for side in (a, b)):
                return
            pairs = {"<=": (a, b), "<": (a + 1, b), ">=": (b, a), ">": (b + 1, a), "==": (a, b)}
            low, high = pairs.get(condition.rel_op) or (1, (a - b) * (a - b))
            unequal = f", where {a} != {b}" if condition.rel_op == "!=" else ""
            self._require(low, high, condition.rel_op == "==", where + unequal)
        elif condition is not sympy.true:
            raise self._fixed(condition)

    def _require(self, low: Size, high: Size, exact: bool = False, where: str = "") -> None:
        needed = Requirement(low, high, f"the module takes another path for these sizes{where}", exact)
        from_two = {name: name + 2 for name in free_names([low, high])}  # 1 is tried on the module itself
        is_known = any(each._replace(cause="") == needed._replace(cause="") for each in self._requirements)
        if not is_known and not all(is_nonnegative(substitute(each, from_two)) for each in needed.margins):
            self._requirements[needed] = None

    def requirements(self) -> list[Requirement]:
        """All that the export assumed. Decompositions assume more, so this comes after them."""
        if fixed := [name for name, size in self._inputs if size.expr.is_number]:
            raise FixedSizes(fixed)
        for _, size in self._inputs[:1]:  # all share one record of the guards
            for guard in size.shape_env.guards:
                condition, line = size.shape_env.replace(guard.expr), line_of_guard(guard)
                # PyTorch's own code rules out single sizes only to choose strides, as after each convolution.
                if line or not isinstance(condition, sympy.Ne):
                    self.assume(condition, f" at {line}" if line else "")
        for name, size in self._inputs:
            if size.expr.is_Symbol:
                bounds = size.shape_env.var_to_range[size.expr]
                self._require(int(bounds.lower), name)
                if bounds.upper < _NO_BOUND:
                    self._require(name, int(bounds.upper))
                self._require(name, self._size(size.expr), exact=True)
            else:  # the module needs it to follow from other sizes, as in 2 * n
                parts = Sizes()
                parts._names = {key: each for key, each in self._names.items() if key.is_Symbol}
                self._require(name, parts._size(size.expr), exact=True)
        return list(self._requirements)


def guarded(outputs: Sequence[Node], requirements: Sequence[Requirement]) -> list[Node]:
    """The outputs under their names, in a call that meets the requirements."""

    def checked(x: Node, name: str | None) -> Node:
        for low, high, cause, exact in requirements:
            x = check_shape(x, x.shape, (low, high) if exact else (0, 0), (low, high), cause)
        return replace(x, given_name=name)

    return [checked(replace(x, given_name=None), x.given_name) if requirements else x for x in outputs]
