"""The entry points that Python calls: builtin functions, since a ctypes call costs more than a small network.

    predict(owner, *feeds, **named)          what the user calls
    run_exactly(owner, *inputs, *outputs)    what Python calls once it has cleaned the feeds
    run_alone(owner, *inputs, *outputs)      the same, with no help from the pool of threads

They take only arrays that are exactly right, and allocate any output that they are not given. For all
else, and for a call that fails, `predict` hands over to Python and `run_exactly` returns None.
`predict` also takes a dict for one row of each input in `tables`, the positions of those with column names.

A stream's last inputs and outputs are carried in a list, which a call changes only if it succeeds.
`predict` finds that list in the context, and `run_exactly` is given it after the other inputs.
"""

import enum
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fwdgraph.compiler.cpu.emit.cursor import size_of
from fwdgraph.compiler.cpu.emit.interrupts import define_interrupted, has_open_loops
from fwdgraph.compiler.cpu.emit.sharing import Team
from fwdgraph.compiler.cpu.emit.sizes import full_tile, in_floats, scratch_bytes
from fwdgraph.compiler.cpu.emit.values import INT32, POINTER, Code, Index, Value, Variable
from fwdgraph.compiler.plan import OWN_BUFFERS, Plan
from fwdgraph.compiler.runtime.ndarrays import Checker, Field
from fwdgraph.compiler.runtime.pool_code import Pool, signal_raised
from fwdgraph.compiler.runtime.requests import dicts_as_rows
from fwdgraph.ir.arrays import BOOL, FLOAT64, INT64
from fwdgraph.ir.sizes import is_nonnegative

type Carried = tuple[bool, ...]
"""For each array that a stream carries, whether the step writes into it instead of making a new one."""


class Slot(enum.IntEnum):
    """The words in the context of a builtin's owner. The first three are the plan's OWN_BUFFERS."""

    WEIGHTS = 0
    STATE = 1
    NEXT_STATE = 2
    SCRATCH = 3  # null while a call is using it
    SCRATCH_BYTES = 4
    MOST_WORK = 5  # a larger call of several tiles goes to Python, which cuts it up to see Ctrl-C
    CARRIED = 6  # a stream's list, or null while Python must take the calls
    BUSY = 7  # whether `predict` is using that list
    POOL = 8
    THREADS = 9
    HAND_OVER = 10  # the name of the owner's method that takes every other call
    TABLES = 11  # a tuple with the dtype and the columns of each input that takes a dict
    KEYWORDS = 12  # each input's name, then "out", then each output's dtype


ENTRY_POINTS = ("predict", "run_exactly", "run_alone")

_WORK_WORTH_THE_GIL, _WORK_WORTH_A_TEAM = 2e6, 8e6
_MOST_SCRATCH = 2.0**46


def emit_entry_points(module: Any, plan: Plan, carried: Carried, tables: tuple[int, ...]) -> None:
    define_interrupted(module, signal_raised)
    _Attempt(module, plan, carried).emit()
    _emit_predict(module, plan, carried, tables)
    _emit_run_exactly(module, "run_exactly", plan, carried)
    _emit_run_exactly(module, "run_alone", plan, carried)


def _word(context: Value, index: Index) -> Value:
    return context.at(index, POINTER)


def _context_of(owner: Value) -> Value:
    return owner.at(Field.CONTEXT).load(POINTER).at(Field.DATA).load(POINTER)


def _builtin(module: Any, name: str) -> Code:
    """A function with the signature of METH_FASTCALL | METH_KEYWORDS: self, args, nargs, kwnames."""
    return Code(module, name, POINTER, [POINTER, POINTER, INT64, POINTER])


def _gathered(arguments: Value, given: Index, plan: Plan) -> Value:
    """An object for each input and output: the given ones, then nulls."""
    code, count = arguments.code, len(plan.inputs) + len(plan.outputs)
    objects = code.stack(POINTER, count)
    for at in code.range(0, count):
        _word(objects, at).store(code.constant(None, POINTER))
        with code.when(code.index(at) < given):
            _word(objects, at).store(_word(arguments, at).load(POINTER))
    return objects


def _emit_run_exactly(module: Any, name: str, plan: Plan, carried: Carried) -> None:
    code = _builtin(module, name)
    _, arguments, given, _ = code.arguments
    context = _context_of(arguments.load(POINTER))
    objects = _gathered(_word(arguments, 1), given - 1, plan)
    states = _word(arguments, given - 1).load(POINTER) if carried else code.constant(None, POINTER)
    threads = 1 if name == "run_alone" else _word(context, Slot.THREADS).load(INT64)
    result = code.call("attempt", POINTER, context, objects, sys.maxsize, states, threads)
    with code.when(result.equals(code.data("_Py_NoneStruct"))):
        code.call("Py_IncRef", None, result)
    code.finish(result)


def _emit_predict(module: Any, plan: Plan, carried: Carried, tables: tuple[int, ...]) -> None:
    code = _builtin(module, "predict")
    owner, arguments, given, keywords = code.arguments
    context = _context_of(owner)
    objects = _gathered(arguments, given, plan)
    fed = len(plan.inputs) - len(carried)
    # A failure must not leave `out` half written.
    takes_out = len(plan.outputs) == 1 and not (plan.can_fail or has_open_loops(module) or carried)
    unplaced = Variable((given > fed).to(INT64))
    with code.when(~keywords.equals(None)):
        for position in code.range(0, code.call("PyTuple_Size", INT64, keywords)):
            name = code.call("PyTuple_GetItem", POINTER, keywords, position)
            unplaced.set(unplaced.get() + 1)
            for at in code.range(given, fed + takes_out):
                # Names in source code are interned, so their addresses tell them apart.
                with code.when(name.equals(_word(context, at + Slot.KEYWORDS).load(POINTER))):
                    _word(objects, at).store(_word(arguments, given + position).load(POINTER))
                    unplaced.set(unplaced.get() - 1)
    states, busy = _word(context, Slot.CARRIED).load(POINTER), _word(context, Slot.BUSY)
    ready = unplaced.get().equals(0)
    if carried:
        ready &= ~states.equals(None) & busy.load(INT64).equals(0)
    with code.when(ready, likely=True):
        most_work = _word(context, Slot.MOST_WORK).load(INT64)
        if carried:
            busy.store(code.index(1))  # safe without atomics: this thread holds the GIL
        ports = {at: plan.inputs[at] for at in tables}
        with dicts_as_rows(objects, ports, _word(context, Slot.TABLES).load(POINTER)):
            threads = _word(context, Slot.THREADS).load(INT64)
            result = code.call("attempt", POINTER, context, objects, most_work, states, threads)
        if carried:
            busy.store(code.index(0))
        with code.when(~result.equals(code.data("_Py_NoneStruct")), likely=True):
            code.finish(result)
    method = code.call("PyObject_GetAttr", POINTER, owner, _word(context, Slot.HAND_OVER).load(POINTER))
    code.return_unless(~method.equals(None), method)
    result = code.call("PyObject_Vectorcall", POINTER, method, arguments, given, keywords)
    code.call("Py_DecRef", None, method)
    code.finish(result)


class _Attempt:
    """attempt(context, objects, most_work, states, threads) gives the result, null on an error, or None."""

    def __init__(self, module: Any, plan: Plan, carried: Carried) -> None:
        self.plan, self.carried = plan, carried
        self.returned = len(plan.outputs) - len(carried)
        self.code = code = Code(module, "attempt", POINTER, [POINTER, POINTER, INT64, POINTER, INT64])
        code.function.linkage = "internal"
        self.context, self.objects, self.most_work, self.states, self.threads = code.arguments
        self.null, self.none = code.constant(None, POINTER), code.data("_Py_NoneStruct")
        self.checker = Checker(code, refusal=self.none)
        self.results = _word(self.objects, len(plan.inputs))
        self.buffers = code.stack(POINTER, len(plan.given_buffers))

    def emit(self) -> None:
        code, plan, checker = self.code, self.plan, self.checker
        self._check_inputs()
        work = in_floats(plan.work, code, checker.sizes)
        with code.when(work > self.most_work.to(FLOAT64), likely=False):
            rows = checker.sizes[plan.batch] if plan.batch else code.index(1)
            checker.expect((work < sys.maxsize) & (rows <= full_tile(plan, code, checker.sizes)))
        for size in dict.fromkeys(size for port in plan.outputs for size in port.shape):
            if not is_nonnegative(size):
                checker.expect(code.index(size_of(size, checker.sizes)) >= 0)
        if len(plan.outputs) == 1:  # several are given only by Python, which made them
            with code.when(~self.results.load(POINTER).equals(None)):
                checker.output(self.results.load(POINTER), plan.outputs[0])
        self._allocate_outputs()
        for slot in range(len(OWN_BUFFERS)):
            _word(self.buffers, slot).store(_word(self.context, slot).load(POINTER))
        succeeded = self._run(work)
        if has_open_loops(code.module) or plan.shared_work:
            with code.when(~succeeded, likely=False):  # Ctrl-C may have ended it
                self._give_up_unless(code.call("PyErr_Occurred", POINTER).equals(None), self.null)
        self._give_up_unless(succeeded, self.none)
        result = self._step_taken() if plan.stateful else self._returned()
        for at in range(len(self.carried)):  # the list takes over each reference
            following = _word(self.results, self.returned + at).load(POINTER)
            code.call("PyList_SetItem", INT32, self.states, at, following)
        code.finish(result)

    def _check_inputs(self) -> None:
        ports, addresses = self.plan.inputs, _word(self.buffers, len(OWN_BUFFERS))
        fed = len(ports) - len(self.carried)
        for at in range(fed):
            _word(addresses, at).store(
                self.checker.input(_word(self.objects, at).load(POINTER), ports[at], fed)
            )
        for at, in_place in enumerate(self.carried):
            array = self.code.call("PyList_GetItem", POINTER, self.states, at)
            _word(addresses, fed + at).store(self.checker.state(array, ports[fed + at]))
            if in_place:
                _word(self.results, self.returned + at).store(array)

    def _give_up_unless(self, condition: Value, result: Value, made: Index | None = None) -> None:
        with self.code.when(~condition, likely=False):
            for at in self.code.range(0, len(self.plan.outputs) if made is None else made):
                self.code.call("Py_DecRef", None, _word(self.results, at).load(POINTER))
            self.code.finish(result)

    def _allocate_outputs(self) -> None:
        code, inputs = self.code, len(self.plan.inputs)
        for at, port in enumerate(self.plan.outputs):
            result = _word(self.results, at)
            given = result.load(POINTER)
            dtype = _word(self.context, Slot.KEYWORDS + inputs + 1 + at).load(POINTER)
            code.call(
                "Py_IncRef", None, given.equals(None).choose(dtype, given)
            )  # a new array takes its dtype
            with code.when(given.equals(None), likely=True):
                result.store(self.checker.new_array(port, dtype))
            self._give_up_unless(~result.load(POINTER).equals(None), self.null, made=at)
            _word(self.buffers, len(OWN_BUFFERS) + inputs + at).store(
                result.load(POINTER).at(Field.DATA).load(POINTER)
            )

    def _run(self, work: Value) -> Value:
        """Whether the plan ran without failing."""
        code, own, sizes = self.code, _word(self.context, Slot.SCRATCH), self.checker.sizes
        needed, room = (
            scratch_bytes(self.plan, code, sizes),
            _word(self.context, Slot.SCRATCH_BYTES).load(INT64),
        )
        scratch = Variable(own.load(POINTER))
        borrows = ~scratch.get().equals(None) & (needed <= room.to(FLOAT64))
        own.store(borrows.choose(self.null, scratch.get()))  # safe without atomics: this thread holds the GIL
        with code.when(~borrows, likely=False):
            asked = (needed < _MOST_SCRATCH).choose(needed.to(INT64), -1)
            scratch.set(code.call("PyMem_RawMalloc", POINTER, asked))
            with code.when(scratch.get().equals(None)):
                self._give_up_unless(code.constant(False, BOOL), code.call("PyErr_NoMemory", POINTER))
        # A trainer keeps the GIL, so that two threads cannot be in one step.
        is_long = (work > _WORK_WORTH_THE_GIL) | has_open_loops(code.module)
        releases, thread = is_long & (not self.plan.stateful), Variable(self.null)
        with code.when(releases):
            thread.set(code.call("PyEval_SaveThread", POINTER))
        size_array = code.array_of([sizes[name] for name in self.plan.sizes], INT64)
        with self._team() as team:
            status = code.call("run", INT32, self.buffers, size_array, scratch.get(), team)
        with code.when(releases):
            code.call("PyEval_RestoreThread", None, thread.get())
        own.store(borrows.choose(scratch.get(), own.load(POINTER)))
        with code.when(~borrows, likely=False):
            code.call("PyMem_RawFree", None, scratch.get())
        return status.equals(0)

    @contextmanager
    def _team(self) -> Iterator[Value]:
        """The words that `Team` lists, or null if the call is too small to wake a thread for."""
        if not self.plan.shared_work:
            yield self.null
            return
        code, pool = self.code, _word(self.context, Slot.POOL).load(POINTER)
        is_large = in_floats(self.plan.shared_work, code, self.checker.sizes) > _WORK_WORTH_A_TEAM
        team = code.stack(INT64, len(Team))
        with code.when(is_large):
            # A signal's handler could start another step in the middle of a trainer's.
            last_look = code.index(-1 if self.plan.stateful else 0)
            for word, value in zip(Team, (_word(pool, Pool.SHARE).load(POINTER), self.threads, last_look)):
                _word(team, word).store(value)
            _word(pool, Pool.CALLS).atomic("add", 1)
        yield is_large.choose(team, self.null)
        with code.when(is_large):
            _word(pool, Pool.CALLS).atomic("sub", 1)

    def _step_taken(self) -> Value:
        """The new state takes over, and the loss becomes a plain float."""
        _word(self.context, Slot.STATE).store(_word(self.buffers, Slot.NEXT_STATE).load(POINTER))
        _word(self.context, Slot.NEXT_STATE).store(_word(self.buffers, Slot.STATE).load(POINTER))
        array = self.results.load(POINTER)
        loss = array.at(Field.DATA).load(POINTER).load(self.plan.outputs[0].dtype).to(FLOAT64)
        self.code.call("Py_DecRef", None, array)
        return self.code.call("PyFloat_FromDouble", POINTER, loss)

    def _returned(self) -> Value:
        code, count = self.code, self.returned
        if count == 1:
            return self.results.load(POINTER)
        together = code.call("PyTuple_New", POINTER, count)
        self._give_up_unless(~together.equals(None), self.null)
        for at in code.range(0, count):
            code.call("PyTuple_SetItem", INT32, together, at, _word(self.results, at).load(POINTER))
        return together
