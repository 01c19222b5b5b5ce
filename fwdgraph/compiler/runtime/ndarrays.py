"""Native code that checks a caller's NumPy arrays against a plan's ports, and makes new ones."""

import enum
from typing import Any

import numpy as np

from fwdgraph.compiler.cpu.emit.cursor import size_of
from fwdgraph.compiler.cpu.emit.values import BYTE, INT32, POINTER, Code, Index, Value, Variable
from fwdgraph.compiler.plan import Port
from fwdgraph.compiler.runtime.numbers import number_reader
from fwdgraph.ir.arrays import BOOL, FLOAT32, FLOAT64, INT64, DType


class Field(enum.IntEnum):
    """Offsets in NumPy 2's PyArrayObject and PyArray_Descr, from its ndarraytypes.h."""

    CONTEXT = 16  # in a `cpython.Owner`, whose one slot follows the object's header
    TYPE = 8
    DATA = 16
    RANK = 24
    SHAPE = 32
    DTYPE = 56
    FLAGS = 64
    KIND = 24
    BYTE_ORDER = 26
    ITEM_SIZE = 40


CLEAN, WRITABLE = 0x101, 0x400  # flags: C-contiguous and aligned; writable

# A small feed of one of these types for a float input is converted on the stack, and never meets Python.
_CONVERTED = (FLOAT64, FLOAT32, INT64, BYTE)
_CONVERSION_BYTES = 16384


class Checker:
    """Writes checks into a function, which returns `refusal` if one fails, and learns the free sizes."""

    def __init__(self, code: Code, refusal: Value) -> None:
        self.code, self._refusal = code, refusal
        self.sizes: dict[str, Value] = {}
        self._single_row: Value | None = None
        self._spans: list[tuple[Value, Value]] = []

    def expect(self, condition: Value) -> None:
        self.code.return_unless(condition, self._refusal)

    def input(self, feed: Value, port: Port, inputs: int) -> Value:
        """The address of the feed's elements, in the port's dtype. So many `inputs` share the stack."""
        code = self.code
        self.expect(~feed.equals(None))
        room = _CONVERSION_BYTES // port.dtype.itemsize // inputs if port.dtype.kind == "f" else 0
        if port.shape:
            return self._elements(feed, port, room)
        held = BYTE if port.dtype == BOOL else port.dtype
        place, kind = code.stack(held), feed.at(Field.TYPE).load(POINTER)
        is_array = kind.equals(code.data("PyArray_Type"))
        with code.when(is_array):
            place.store(self._elements(feed, port, min(room, 2)).load(held))
            self._spans.pop()  # the copy overlaps no output
        with code.when(~is_array):
            self.expect(code.call(number_reader(code.module, port.dtype), BOOL, feed, kind, place))
        return place

    def state(self, array: Value, port: Port) -> Value:
        """As `input`, for an array that a stream made, and that needs no conversion."""
        return self._elements(array, port, room=0)

    def _elements(self, array: Value, port: Port, room: int) -> Value:
        code = self.code
        tag, elements = self._check(array, port, CLEAN)
        data = Variable(array.at(Field.DATA).load(POINTER))
        self._spans.append((data.get(), data.get().at(elements * (tag >> 8))))
        with code.when(~tag.equals(_tag(port.dtype)), likely=False):
            self.expect(elements < room)
            if room:
                copy = code.stack(port.dtype, room)
                self.expect(
                    code.call(_converter(code.module, port.dtype), BOOL, data.get(), tag, elements, copy)
                )
                data.set(copy)
        return data.get()

    def output(self, array: Value, port: Port) -> None:
        tag, elements = self._check(array, port, CLEAN | WRITABLE)
        self.expect(tag.equals(_tag(port.dtype)))
        start = array.at(Field.DATA).load(POINTER)
        for first, end in self._spans:
            self.expect((end <= start) | (start.at(elements * port.dtype.itemsize) <= first))

    def new_array(self, port: Port, dtype: Value) -> Value:
        code, axes = self.code, port.batch_axes
        sizes = [code.index(size_of(size, self.sizes)) for size in port.shape]
        if axes and self._single_row is not None:
            of_one_row = [size for axis, size in enumerate(sizes) if axis not in axes]
            sizes[: len(of_one_row)] = map(self._single_row.choose, of_one_row, sizes)
        rank = code.index(len(sizes) - self._left_out(len(axes))).to(INT32)
        header = (code.data("PyArray_Type"), dtype, rank, code.array_of(sizes, INT64))
        null = code.constant(None, POINTER)
        return code.call("PyArray_NewFromDescr", POINTER, *header, null, null, code.constant(0, INT32), null)

    def _left_out(self, batch_axes: int) -> Index:
        """How many of this many batch axes an array lacks: all if the feeds are a single row, or none."""
        return self._single_row.choose(batch_axes, 0) if batch_axes and self._single_row is not None else 0

    def _check(self, array: Value, port: Port, flags: int) -> tuple[Value, Value]:
        """Check all but the dtype. Gives the dtype's tag, and the number of elements."""
        code = self.code
        self.expect(array.at(Field.TYPE).load(POINTER).equals(code.data("PyArray_Type")))
        dtype, rank = array.at(Field.DTYPE).load(POINTER), array.at(Field.RANK).load(INT32).to(INT64)
        if port.batch_axes and self._single_row is None:
            self._single_row = rank < len(port.shape)
        self.expect(
            (array.at(Field.FLAGS).load(INT32) & flags).equals(flags)
            & (rank + self._left_out(len(port.batch_axes))).equals(len(port.shape))
            & ~dtype.at(Field.BYTE_ORDER).load(BYTE).equals(ord(">"))
        )
        shape, elements = array.at(Field.SHAPE).load(POINTER), code.index(1)
        fits = code.constant(True, BOOL)
        for axis, size in enumerate(port.shape):
            place = shape.at(axis - self._left_out(sum(each < axis for each in port.batch_axes)), INT64)
            if axis in port.batch_axes and self._single_row is not None:
                place = self._single_row.choose(code.data("one", np.int64(1).tobytes()), place)
            found = place.load(INT64)
            if isinstance(size, str):
                self.sizes.setdefault(size, found)
            fits, elements = fits & found.equals(size_of(size, self.sizes)), elements * found
        self.expect(fits)
        return dtype.at(Field.ITEM_SIZE).load(INT64) << 8 | dtype.at(Field.KIND).load(BYTE).to(
            INT64
        ), elements


def _tag(dtype: DType) -> int:
    return dtype.itemsize << 8 | ord(dtype.kind)


def _converter(module: Any, dtype: DType) -> str:
    """The name of convert(source, tag, elements, copy), which says whether it did."""
    name = f"convert_to_{dtype}"
    if name in module.globals:
        return name
    code = Code(module, name, BOOL, [POINTER, INT64, INT64, POINTER])
    code.function.linkage = "internal"
    source, tag, elements, copy = code.arguments
    for given in (given for given in _CONVERTED if given != dtype):
        with code.when(tag.equals(_tag(given))):
            infinite = Variable(code.constant(False, BOOL))
            for start, stop, lanes in ((0, elements & -8, 8), (elements & -8, elements, 1)):
                for at in code.range(start, stop, lanes):
                    value = source.at(at, given).load(given, lanes).to(dtype)
                    infinite.set(infinite.get() | value.call("fabs").equals(np.inf).any())
                    copy.at(at, dtype).store(value)
            code.finish(~infinite.get())  # Python tells an infinity that was given from a value too large
    code.finish(code.constant(False, BOOL))
    return name
