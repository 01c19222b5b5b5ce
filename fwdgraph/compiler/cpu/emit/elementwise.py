"""The machine code for each elementwise primitive, and for a kernel's list of them."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from fwdgraph.compiler.cpu.emit import maths
from fwdgraph.compiler.cpu.emit.cursor import Cursor
from fwdgraph.compiler.cpu.emit.values import Value, Variable
from fwdgraph.compiler.kernels import PRODUCT, Instruction


def _unless_nan(b: Value, result: Value) -> Value:
    return b.equals(b).choose(result, b) if b.dtype.kind == "f" else result


def maximum(a: Value, b: Value) -> Value:
    return _unless_nan(b, (b > a).choose(b, a))


def minimum(a: Value, b: Value) -> Value:
    return _unless_nan(b, (b < a).choose(b, a))


def _abs(x: Value) -> Value:
    return x.call("fabs") if x.dtype.kind == "f" else (x < 0).choose(-x, x)


def _power(base: Value, exponent: Value) -> Value:
    if base.dtype.kind == "f":
        return base.call("pow", exponent)
    result, square, bits = Variable(base.like(1)), Variable(base), Variable(exponent)
    for _ in base.code.range(0, 8 * base.dtype.itemsize):
        result.set((bits.get() & 1).equals(1).choose(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return result.get()


def _floor(x: Value) -> Value:
    # With only SSE2 this calls the C library, which on Windows does not take a subnormal for 0.
    return x.equals(0).choose(x * 0, x.call("floor"))


def _floor_divide(a: Value, b: Value) -> Value:
    # The processor traps on a divisor of 0, and on the smallest integer over -1.
    if a.dtype.kind == "u":
        return b.equals(0).choose(0, a / b.equals(0).choose(1, b))
    traps = b.equals(0) | b.equals(-1)
    quotient = a / traps.choose(1, b)
    rounded_up = ~(quotient * b).equals(a) & ((a ^ b) < 0)
    return traps.choose(a * b, quotient - rounded_up.to(a.dtype))


OPERATIONS: dict[str, Callable[..., Value]] = {
    "copy": lambda x: x,
    "require": lambda x, condition: x,
    "where": Value.choose,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "fmod": Value.fmod,
    "power": _power,
    "maximum": maximum,
    "minimum": minimum,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "negative": operator.neg,
    "abs": _abs,
    **{name: operator.methodcaller("call", name) for name in ("sqrt", "rint")},
    "floor": _floor,
    **{
        name: getattr(maths, name)
        for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "erfc", "sin", "cos")
    },
}

REDUCTIONS: dict[str, Callable[[Value, Value], Value]] = {"sum": operator.add, "max": maximum, "min": minimum}


# For each op that can fail, where it does.
_FAILURES: dict[str, Callable[..., Value]] = {
    "require": lambda x, condition: ~condition,
    "power": lambda base, exponent: exponent < 0,
}


def evaluate(
    body: Sequence[Instruction], cursor: Cursor, product: Value | None = None, start: int = 0
) -> list[Value]:
    """The value of each instruction at the cursor. Those before `start` are skipped."""
    values = [] if product is None else [product] * start
    for instruction in body[start:]:
        op, arguments = instruction.op, [values[at] for at in instruction.arguments]
        if op is PRODUCT and product is not None:
            values.append(product)
        elif op.name in OPERATIONS:
            values.append(OPERATIONS[op.name](*arguments))
        else:
            values.append(_FROM_INSTRUCTION[op.name](instruction, cursor, *arguments))
        if instruction.can_fail:
            cursor.fail_where(_FAILURES[op.name](*arguments))
    return values


def _literal(instruction: Instruction, cursor: Cursor) -> Value:
    (number,) = np.frombuffer(instruction.literal, instruction.dtype)
    return cursor.code.constant(number, instruction.dtype, cursor.lanes.width)


def _size(instruction: Instruction, cursor: Cursor) -> Value:
    return (
        cursor.code.index(cursor.frame.size(instruction.size)).to(instruction.dtype).splat(cursor.lanes.width)
    )


# The ops that need more than their arguments.
_FROM_INSTRUCTION: dict[str, Callable[..., Value]] = {
    "literal": _literal,
    "size": _size,
    "load": lambda instruction, cursor: cursor.load(instruction.operand),
    "position": lambda instruction, cursor: cursor.code.iota(cursor.lanes.width) + cursor.offsets[0],
    "cast": lambda instruction, cursor, x: x.to(instruction.dtype),
}
