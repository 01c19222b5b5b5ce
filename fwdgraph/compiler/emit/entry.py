"""The entry points that Python calls: builtin functions, since a ctypes call costs more than a small network.

    predict(self, *feeds, **named)        what the user calls
    run_exactly(owner, *inputs, *outputs) what Python calls once it has cleaned the feeds

Both take only arrays that are exactly right, and allocate any output that they are not given. For all
else, and for a call that fails, `predict` hands over to Python and `run_exactly` returns None.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from fwdgraph.arrays import BOOL, FLOAT32, FLOAT64, INT64, DType
from fwdgraph.compiler.emit.cursor import size_of
from fwdgraph.compiler.emit.program import scratch_bytes, total_of
from fwdgraph.compiler.emit.values import BYTE, INT32, POINTER, Code, Index, Value, Variable
from fwdgraph.compiler.plan import Plan, Port


class Slot(enum.IntEnum):
    """The words in the bytearray that is the builtin's `self`. The first three are the plan's `Region`s."""

    WEIGHTS = 0
    STATE = 1
    NEXT_STATE = 2
    SCRATCH = 3  # null while a call is using it
    SCRATCH_BYTES = 4
    MOST_WORK = 5  # a larger call goes to Python, which shares it among threads
    OBJECTS = 6  # the name of the method to hand over to, each input's name, "out", each output's dtype


class Field(enum.IntEnum):
    """Offsets in NumPy 2's PyArrayObject and PyArray_Descr, from its ndarraytypes.h."""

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
WORK_WORTH_THE_GIL = 2e6
_NARROWED_ELEMENTS = 4096  # float64 feeds for float32 inputs are converted on the stack, up to this many
_MOST_SCRATCH = 2.0**46


def emit_entry_points(module: Any, plan: Plan) -> None:
    _Attempt(module, plan).emit()
    _emit_predict(module, plan)
    _emit_run_exactly(module, plan)


def _slot(words: Value, index: int) -> Value:
    return words.at(index, POINTER)


def _builtin(module: Any, name: str) -> Code:
    """A function with the signature of METH_FASTCALL | METH_KEYWORDS: self, args, nargs, kwnames."""
    return Code(module, name, POINTER, [POINTER, POINTER, INT64, POINTER])


def _gathered(arguments: Value, given: Value, most: int, count: int) -> Value:
    """Up to `most` of the given arguments, in an array of `count` objects that is null from there on."""
    code = arguments.code
    objects = code.array_of([code.constant(None, POINTER)] * count, POINTER)
    for at in range(most):
        with code.when(given > at):
            _slot(objects, at).store(_slot(arguments, at).load(POINTER))
    return objects


def _emit_run_exactly(module: Any, plan: Plan) -> None:
    code = _builtin(module, "run_exactly")
    count = len(plan.inputs) + len(plan.outputs)
    _, arguments, given, _ = code.arguments
    words = code.call("PyByteArray_AsString", POINTER, arguments.load(POINTER))
    result = code.call(
        "attempt", POINTER, words, _gathered(_slot(arguments, 1), given - 1, count, count), 2**63 - 1
    )
    none = code.data("_Py_NoneStruct")
    with code.when(result.equals(none)):
        code.call("Py_IncRef", None, none)
    code.finish(result)


def _emit_predict(module: Any, plan: Plan) -> None:
    code = _builtin(module, "predict")
    owner, arguments, given, keywords = code.arguments
    inputs = len(plan.inputs)
    words = code.call("PyByteArray_AsString", POINTER, owner)
    objects = _gathered(arguments, given, inputs, inputs + len(plan.outputs))
    # A call that can fail must not leave `out` half written.
    takes_out = len(plan.outputs) == 1 and not plan.can_fail
    unplaced = Variable((given > inputs).to(INT64))
    with code.when(~keywords.equals(None)):
        for position in code.range(0, code.call("PyTuple_Size", INT64, keywords)):
            name = code.call("PyTuple_GetItem", POINTER, keywords, position)
            unplaced.set(unplaced.get() + 1)
            for at in range(inputs + takes_out):  # names in source code are interned, so compare by address
                with code.when(
                    name.equals(_slot(words, Slot.OBJECTS + 1 + at).load(POINTER)) & (given <= at)
                ):
                    _slot(objects, at).store(arguments.at(given + position, POINTER).load(POINTER))
                    unplaced.set(unplaced.get() - 1)
    with code.when(unplaced.get().equals(0), likely=True):
        result = code.call("attempt", POINTER, words, objects, _slot(words, Slot.MOST_WORK).load(INT64))
        with code.when(~result.equals(code.data("_Py_NoneStruct")), likely=True):
            code.finish(result)
    method = code.call("PyObject_GetAttr", POINTER, owner, _slot(words, Slot.OBJECTS).load(POINTER))
    code.return_unless(~method.equals(None), method)
    result = code.call("PyObject_Vectorcall", POINTER, method, arguments, given, keywords)
    code.call("Py_DecRef", None, method)
    code.finish(result)


class _Attempt:
    """attempt(words, objects, most_work) gives the result, or null after an error, or a borrowed None."""

    def __init__(self, module: Any, plan: Plan) -> None:
        self.plan = plan
        self.code = code = Code(module, "attempt", POINTER, [POINTER, POINTER, INT64])
        code.function.linkage = "internal"
        self.words = code.arguments[0]
        self.null, self.none = code.constant(None, POINTER), code.data("_Py_NoneStruct")
        self.sizes: dict[str, Value] = {}
        self.single_row: Value | None = None
        self.spans: list[tuple[Value, Value]] = []

    def emit(self) -> None:
        code, plan = self.code, self.plan
        objects = [
            _slot(code.arguments[1], at).load(POINTER) for at in range(len(plan.inputs) + len(plan.outputs))
        ]
        given = objects[len(plan.inputs) :]
        data = [self._input(array, port) for array, port in zip(objects, plan.inputs)]
        work = total_of(plan.work, code, self.sizes)
        self._expect(work <= code.arguments[2].to(FLOAT64))
        for array, port in zip(given, plan.outputs):
            with code.when(~array.equals(None)):
                self._check_output(array, port)

        results: list[Value] = []
        for at, (array, port) in enumerate(zip(given, plan.outputs)):
            results.append(self._output(array, port, at))
            self._release_unless(~results[-1].equals(None), results[:-1], self.null)
        regions = [_slot(self.words, at).load(POINTER) for at in (Slot.WEIGHTS, Slot.STATE, Slot.NEXT_STATE)]
        data += [array.at(Field.DATA).load(POINTER) for array in results]
        self._release_unless(self._run([*regions, *data], work, results), results, self.none)
        if plan.stateful:  # a training step: the new state takes over, and the loss is a plain float
            _slot(self.words, Slot.STATE).store(regions[Slot.NEXT_STATE])
            _slot(self.words, Slot.NEXT_STATE).store(regions[Slot.STATE])
            loss = data[-1].load(plan.outputs[0].dtype).to(FLOAT64)
            code.call("Py_DecRef", None, results[0])
            code.finish(code.call("PyFloat_FromDouble", POINTER, loss))
        elif len(results) == 1:
            code.finish(results[0])
        else:
            together = code.call("PyTuple_New", POINTER, len(results))
            self._release_unless(~together.equals(None), results, self.null)
            for at, array in enumerate(results):
                code.call("PyTuple_SetItem", INT32, together, at, array)
            code.finish(together)

    def _expect(self, condition: Value) -> None:
        self.code.return_unless(condition, self.none)

    def _release_unless(self, condition: Value, arrays: list[Value], result: Value) -> None:
        with self.code.when(~condition, likely=False):
            for array in arrays:
                self.code.call("Py_DecRef", None, array)
            self.code.finish(result)

    def _missing_axes(self, port: Port) -> Index:
        return self.single_row if port.batched and self.single_row is not None else 0

    def _check_array(self, array: Value, port: Port, flags: int) -> tuple[Value, Value]:
        """Check all but the size of an element. Gives that, and the number of elements."""
        code = self.code
        self._expect(array.at(Field.TYPE).load(POINTER).equals(code.data("PyArray_Type")))
        dtype, rank = array.at(Field.DTYPE).load(POINTER), array.at(Field.RANK).load(INT32).to(INT64)
        if port.batched and self.single_row is None:
            self.single_row = (rank < len(port.shape)).to(INT64)
        missing = self._missing_axes(port)
        self._expect(
            (array.at(Field.FLAGS).load(INT32) & flags).equals(flags)
            & (rank + missing).equals(len(port.shape))
            & dtype.at(Field.KIND).load(BYTE).equals(ord(port.dtype.kind))
            & ~dtype.at(Field.BYTE_ORDER).load(BYTE).equals(ord(">"))
        )
        shape, elements = array.at(Field.SHAPE).load(POINTER), code.index(1)
        for axis, size in enumerate(port.shape):
            place = shape.at(axis - missing, INT64)
            if axis == 0 and isinstance(missing, Value):
                place = missing.equals(1).choose(code.data("one", np.int64(1).tobytes()), place)
            found = place.load(INT64)
            if isinstance(size, str) and size not in self.sizes:
                self.sizes[size] = found
            self._expect(found.equals(size_of(size, self.sizes)))
            elements = elements * found
        return dtype.at(Field.ITEM_SIZE).load(INT64), elements

    def _input(self, array: Value, port: Port) -> Value:
        code = self.code
        self._expect(~array.equals(None))
        item_size, elements = self._check_array(array, port, CLEAN)
        data = Variable(array.at(Field.DATA).load(POINTER))
        self.spans.append((data.get(), data.get().at(elements * item_size)))
        with code.when(~item_size.equals(port.dtype.itemsize), likely=False):
            room = _NARROWED_ELEMENTS // len(self.plan.inputs) * (port.dtype == FLOAT32)
            self._expect(item_size.equals(8) & (elements < room))
            data.set(self._narrowed(data.get(), elements, room, FLOAT32))
        return data.get()

    def _narrowed(self, source: Value, elements: Value, room: int, dtype: DType) -> Value:
        code = self.code
        copy, overflow = code.stack(dtype, room), Variable(code.constant(False, BOOL))
        for start, stop, lanes in ((0, elements & -8, 8), (elements & -8, elements, 1)):
            for at in code.range(start, stop, lanes):
                narrow = source.at(at, FLOAT64).load(FLOAT64, lanes).to(dtype)
                overflow.set(overflow.get() | narrow.call("fabs").equals(np.inf).any())
                copy.at(at, dtype).store(narrow)
        self._expect(~overflow.get())  # Python tells an infinity that was given from a value too large
        return copy

    def _check_output(self, array: Value, port: Port) -> None:
        item_size, elements = self._check_array(array, port, CLEAN | WRITABLE)
        self._expect(item_size.equals(port.dtype.itemsize))
        start = array.at(Field.DATA).load(POINTER)
        for first, end in self.spans:
            self._expect((end <= start) | (start.at(elements * item_size) <= first))

    def _output(self, given: Value, port: Port, position: int) -> Value:
        code, null = self.code, self.null
        dtype = _slot(self.words, Slot.OBJECTS + 2 + len(self.plan.inputs) + position).load(POINTER)
        result = Variable(given)
        code.call("Py_IncRef", None, given.equals(None).choose(dtype, given))  # a new array takes its dtype's
        with code.when(given.equals(None), likely=True):
            missing = self._missing_axes(port)
            shape = code.array_of([code.index(size_of(size, self.sizes)) for size in port.shape], INT64)
            rank, no_flags = code.index(len(port.shape) - missing).to(INT32), code.constant(0, INT32)
            header = (code.data("PyArray_Type"), dtype, rank, shape.at(missing, INT64))
            result.set(code.call("PyArray_NewFromDescr", POINTER, *header, null, null, no_flags, null))
        return result.get()

    def _run(self, regions: list[Value], work: Value, results: list[Value]) -> Value:
        """Whether the plan ran without failing."""
        code, own = self.code, _slot(self.words, Slot.SCRATCH)
        needed = scratch_bytes(self.plan, code, self.sizes)
        scratch = Variable(own.load(POINTER))
        borrows = ~scratch.get().equals(None) & (
            needed <= _slot(self.words, Slot.SCRATCH_BYTES).load(INT64).to(FLOAT64)
        )
        own.store(borrows.choose(self.null, scratch.get()))  # safe without atomics: this thread holds the GIL
        with code.when(~borrows, likely=False):
            scratch.set(
                code.call("PyMem_RawMalloc", POINTER, (needed < _MOST_SCRATCH).choose(needed.to(INT64), -1))
            )
            with code.when(scratch.get().equals(None)):
                self._release_unless(
                    code.constant(False, BOOL), results, code.call("PyErr_NoMemory", POINTER)
                )
        # A trainer keeps the GIL, so that two threads cannot be in one step.
        releases, thread = (work > WORK_WORTH_THE_GIL) & (not self.plan.stateful), Variable(self.null)
        with code.when(releases):
            thread.set(code.call("PyEval_SaveThread", POINTER))
        sizes = code.array_of([self.sizes[name] for name in self.plan.sizes], INT64)
        status = code.call("run", INT32, code.array_of(regions, POINTER), sizes, scratch.get())
        with code.when(releases):
            code.call("PyEval_RestoreThread", None, thread.get())
        own.store(borrows.choose(scratch.get(), own.load(POINTER)))
        with code.when(~borrows, likely=False):
            code.call("PyMem_RawFree", None, scratch.get())
        return status.equals(0)
