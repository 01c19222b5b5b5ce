"""Native code that takes a plain number for an input with no axes, where `ir.arrays.convert` would."""

from typing import Any

import numpy as np

from fwdgraph.compiler.cpu.emit.values import BYTE, INT32, POINTER, Code, Value
from fwdgraph.ir.arrays import BOOL, FLOAT32, FLOAT64, INT64, DType

SCALAR_DTYPES = (INT64, INT32, FLOAT64, FLOAT32)
SCALAR_VALUE = 16  # the offset of `obval` in NumPy's scalars, from its arrayscalars.h
TYPES = {f"type_{kind.__name__}": kind for kind in (int, bool, float, *(x.type for x in SCALAR_DTYPES))}


def number_reader(module: Any, dtype: DType) -> str:
    """The name of read(object, its type, place), which says whether it put the number in the place."""
    name = f"number_to_{dtype}"
    if name in module.globals:
        return name
    code = Code(module, name, BOOL, [POINTER] * 3)
    code.function.linkage = "internal"
    number, kind, place = code.arguments

    def is_a(expected: type) -> Value:
        return kind.equals(code.data(f"type_{expected.__name__}"))

    def finish(value: Value) -> None:
        result = value.to(dtype)
        place.store(result.to(BYTE) if dtype == BOOL else result)
        code.finish(_is_faithful(value, result))

    with code.when(is_a(int) | is_a(bool)):
        overflow = code.stack(INT32)
        whole = code.call("PyLong_AsLongLongAndOverflow", INT64, number, overflow)
        code.return_unless(overflow.load(INT32).equals(0), code.constant(False, BOOL))
        finish(whole)
    with code.when(is_a(float)):
        finish(code.call("PyFloat_AsDouble", FLOAT64, number))
    for given in SCALAR_DTYPES:
        with code.when(is_a(given.type)):
            finish(number.at(SCALAR_VALUE).load(given).to(FLOAT64 if given.kind == "f" else INT64))
    code.finish(code.constant(False, BOOL))
    return name


def _is_faithful(value: Value, result: Value) -> Value:
    """Whether the conversion surely did no more than round. Python decides the doubtful cases."""
    if result.dtype.kind == "f":
        return ~result.call("fabs").equals(np.inf) | result.to(value.dtype).equals(value)
    same = result.to(value.dtype).equals(value)
    if value.dtype.kind == "f":
        return same & (value.call("fabs") < 2.0**53)  # a larger one may have saturated, and rounded back
    return same & (value >= 0) if result.dtype.kind == "u" else same
