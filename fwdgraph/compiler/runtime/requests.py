"""Native code that reads one row from a dict, as `graph.tables.read_table` would."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fwdgraph.compiler.cpu.emit.values import INT32, POINTER, Code, Value, Variable
from fwdgraph.compiler.plan import Port
from fwdgraph.compiler.runtime.ndarrays import Field
from fwdgraph.compiler.runtime.numbers import number_reader
from fwdgraph.graph.tables import Column
from fwdgraph.ir.arrays import BOOL, FLOAT64, INT64
from fwdgraph.ops.checks import fixed


@contextmanager
def dicts_as_rows(objects: Value, ports: Mapping[int, Port], tables: Value) -> Iterator[None]:
    """Within this, the feed of each of these ports is an array if it was a dict that could be read.

    `tables` is a Python tuple with the dtype and the `Column`s of each port.
    """
    code, rows = objects.code, []
    for number, (at, port) in enumerate(ports.items()):
        place, row = objects.at(at, POINTER), Variable(code.constant(None, POINTER))
        feed = place.load(POINTER)
        with code.when(~feed.equals(None)), code.when(_is_a(feed, "dict")):
            table = _item(tables, number)
            header = (code.data("PyArray_Type"), _item(table, 0), code.constant(1, INT32))
            shape, null = code.array_of([code.index(fixed(port.shape[-1]))], INT64), row.get()
            code.call("Py_IncRef", None, header[1])  # a new array takes its dtype
            rest = (shape, null, null, code.constant(0, INT32), null)
            row.set(code.call("PyArray_NewFromDescr", POINTER, *header, *rest))
            with code.when(row.get().equals(None), likely=False):
                code.call("PyErr_Clear", None)  # the call goes to Python, which runs out of memory too
            with code.when(~row.get().equals(None), likely=True):
                data = row.get().at(Field.DATA).load(POINTER)
                is_read = code.call(_row_reader(code.module, port), BOOL, feed, _item(table, 1), data)
                place.store(is_read.choose(row.get(), feed))
        rows.append(row)
    yield
    for row in rows:
        code.call("Py_DecRef", None, row.get())


def _is_a(value: Value, kind: str) -> Value:
    return value.at(Field.TYPE).load(POINTER).equals(value.code.data(f"type_{kind}"))


def _item(items: Value, at: Any) -> Value:
    return items.code.call("PyTuple_GetItem", POINTER, items, at)


def _row_reader(module: Any, port: Port) -> str:
    """The name of read(dict, columns, row), which says whether it filled the row. Python takes the rest."""
    function, dtype = f"dict_to_{port.dtype}", port.dtype
    if function in module.globals:
        return function
    code = Code(module, function, BOOL, [POINTER] * 3)
    code.function.linkage = "internal"
    request, columns, row = code.arguments
    none, refusal = code.data("_Py_NoneStruct"), code.constant(False, BOOL)
    for at in code.range(0, code.call("PyTuple_Size", INT64, columns)):
        column, place = _item(columns, at), row.at(at, dtype)
        name, codes = (_item(column, Column._fields.index(field)) for field in ("name", "codes"))
        place.store(code.constant(0, dtype))
        with code.when(~name.equals(none)):
            cell = code.call("PyDict_GetItem", POINTER, request, name)
            code.return_unless(~cell.equals(None), refusal)
            number, is_category = Variable(cell), _is_a(cell, "str") | cell.equals(none)
            with code.when(~codes.equals(none) & ~is_category):  # NaN is the only number for a text column
                code.return_unless(_is_a(cell, "float"), refusal)
                given = code.call("PyFloat_AsDouble", FLOAT64, cell)
                code.return_unless(~given.equals(given), refusal)
            with code.when(~codes.equals(none) & is_category):
                known = code.call("PyDict_GetItem", POINTER, codes, cell)
                number.set(known.equals(None).choose(_item(column, Column._fields.index("other")), known))
                code.return_unless(~number.get().equals(none), refusal)
            is_missing = number.get().equals(none) & (dtype.kind == "f")
            if dtype.kind == "f":
                place.store(code.constant(math.nan, dtype))
            with code.when(~is_missing):
                kind = number.get().at(Field.TYPE).load(POINTER)
                code.return_unless(
                    code.call(number_reader(module, dtype), BOOL, number.get(), kind, place), refusal
                )
    code.finish(code.constant(True, BOOL))
    return function
