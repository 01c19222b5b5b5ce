"""The native code of the thread pool. It uses CPython's portable threads and locks, which need no GIL.

    share(team, piece, arguments, count, local, local_bytes)     runs the pieces, and says whether one failed

Each thread has a seat, and the caller's is the first. A seat gets a run of neighbouring pieces, so that a
thread meets the same data in layer after layer. One that has finished its own takes those of the others, so
the caller never waits for a worker that is late.
"""

import enum
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from fwdgraph.compiler.cpu.emit.program import float_mode, set_float_mode
from fwdgraph.compiler.cpu.emit.sharing import Team
from fwdgraph.compiler.cpu.emit.statements import nanoseconds
from fwdgraph.compiler.cpu.emit.values import INT32, POINTER, Code, Index, Value, Variable, divided
from fwdgraph.compiler.target import Target
from fwdgraph.ir.arrays import BOOL, INT64

MOST_THREADS = 256

# In nanoseconds: how long a thread spins before it sleeps, and how often a call looks for Ctrl-C.
_PATIENCE_IN_A_CALL, _PATIENCE_AFTER_IT, _BETWEEN_SIGNALS = 400_000, 50_000, 100_000_000
_BEFORE_YIELDING, _LEAST_PATIENCE = 5_000, 20_000

_MOST_LOCAL_BYTES_KEPT = 16 << 20


class Pool(enum.IntEnum):
    """The words of the pool. Groups that different threads write are 128 bytes apart."""

    SHARE = 0
    CALLS = 16  # that are running
    CLAIMED = 32  # by one of those
    WORKERS = 33
    PIECE = 48  # the job, up to FAILED
    ARGUMENTS = 49
    LOCAL_BYTES = 50
    THREADS = 51
    FLOAT_MODE = 52
    FAILED = 53
    SEATS = 64


class Seat(enum.IntEnum):
    STATE = 0
    LOCK = 1  # held, except to wake the thread
    LOCAL = 2  # its memory for pieces
    ROOM = 3  # the bytes of that
    NEXT = 16  # its pieces, up to STOP
    STOP = 17
    SIZE = 32


class State(enum.IntEnum):
    IDLE = 0
    ASLEEP = 1
    OFFERED = 2
    WORKING = 3
    AWAITED = 4  # it works, and the caller sleeps


POOL_WORDS = Pool.SEATS + MOST_THREADS * Seat.SIZE


def source_of_pool(target: Target) -> str:
    module = ir.Module()
    _emit_take_pieces(module)
    _emit_add_worker(module, _emit_worker(module, target))
    _emit_run_with_helpers(module, target)
    _emit_share(module)
    return str(module)


def signal_raised(code: Code) -> Value:
    """Runs Python's signal handlers. An exception from one, such as KeyboardInterrupt, stays set."""
    before = code.call("PyGILState_Ensure", INT32)
    status = code.call("PyErr_CheckSignals", INT32)
    code.call("PyGILState_Release", None, before)
    return status < 0


def _word(code: Code, word: Index) -> Value:
    return code.data("pool").at(word, INT64)


def _seat(code: Code, number: Index, word: Seat) -> Value:
    return _word(code, number * Seat.SIZE + (Pool.SEATS + word))


def _sleep(code: Code, seat: Index) -> None:
    code.call(
        "PyThread_acquire_lock", INT32, _seat(code, seat, Seat.LOCK).load(POINTER), code.constant(1, INT32)
    )


def _wake(code: Code, seat: Index) -> None:
    code.call("PyThread_release_lock", None, _seat(code, seat, Seat.LOCK).load(POINTER))


def _goes_on_waiting(state: Value, expected: State, start: Value, patience: Callable[[], Index]) -> Value:
    return state.atomic_load().equals(expected) & (nanoseconds(state.code) - start < patience())


def _spin_while(state: Value, expected: State, patience: Index, target: Target) -> None:
    code = state.code
    for _ in code.count_while(
        partial(_goes_on_waiting, state, expected, nanoseconds(code), lambda: patience)
    ):
        if target.is_x86:
            code.call("llvm.x86.sse2.pause", None)


def _emit_take_pieces(module: Any) -> None:
    code = Code(module, "take_pieces", None, [INT64, POINTER])
    own, local = code.arguments
    piece, arguments = (_word(code, word).load(POINTER) for word in (Pool.PIECE, Pool.ARGUMENTS))
    threads = _word(code, Pool.THREADS).load(INT64)
    for turn in code.range(own, own + threads):
        seat = (code.index(turn) < threads).choose(turn, turn - threads)
        following, stop = _seat(code, seat, Seat.NEXT), _seat(code, seat, Seat.STOP).load(INT64)
        for _ in code.count_while(lambda: following.atomic_load() < stop):  # noqa: B023
            number = following.atomic("add", 1)
            with code.when(number < stop), code.when(piece.call_address(BOOL, arguments, number, local)):
                _word(code, Pool.FAILED).atomic("xchg", 1)
    code.finish()


def _emit_worker(module: Any, target: Target) -> Code:
    code = Code(module, "worker", None, [INT64])
    (own,) = code.arguments
    state = _seat(code, own, Seat.STATE)

    def patience() -> Value:
        return (_word(code, Pool.CALLS).atomic_load() > 0).choose(_PATIENCE_IN_A_CALL, _PATIENCE_AFTER_IT)

    for _ in code.count_while(lambda: code.constant(True, BOOL)):
        _spin_while(state, State.IDLE, _BEFORE_YIELDING, target)
        start = nanoseconds(code)
        # Where the cores are busy, it is best to lose this one now, and not in the middle of a piece.
        for _ in code.count_while(partial(_goes_on_waiting, state, State.IDLE, start, patience)):
            code.call("yield_core", INT32)
        with code.when(state.changes(State.IDLE, State.ASLEEP)):
            _sleep(code, own)
        with code.when(state.changes(State.OFFERED, State.WORKING)):
            # Without memory, it leaves its pieces to the others.
            with code.when(
                _word(code, Pool.LOCAL_BYTES).load(INT64) <= _seat(code, own, Seat.ROOM).load(INT64)
            ):
                set_float_mode(_word(code, Pool.FLOAT_MODE).load(INT32), target)
                code.call("take_pieces", None, own, _seat(code, own, Seat.LOCAL).load(POINTER))
            with code.when(state.atomic("xchg", State.IDLE).equals(State.AWAITED)):
                _wake(code, 0)
    code.finish()
    return code


def _emit_add_worker(module: Any, worker: Code) -> None:
    """It says whether the system gave it one."""
    code = Code(module, "add_worker", BOOL, [])
    number, refusal = _word(code, Pool.WORKERS).load(INT64) + 1, code.constant(False, BOOL)
    for seat in (0, number):
        lock = _seat(code, seat, Seat.LOCK)
        with code.when(lock.load(POINTER).equals(None)):
            lock.store(code.call("PyThread_allocate_lock", POINTER))
            code.return_unless(~lock.load(POINTER).equals(None), refusal)
            _sleep(code, seat)  # a new lock is free, so this only takes it
    # The result is an unsigned long, which has 32 bits on Windows, and -1 is a failure.
    code.return_unless(
        ~code.call("PyThread_start_new_thread", INT32, worker.address, number).equals(-1), refusal
    )
    _word(code, Pool.WORKERS).store(number)
    code.finish(~refusal)


def _replace_memory(code: Code, seat: Index, size: Index) -> None:
    """The caller does this. Under tracemalloc, a worker would wait for the GIL that a trainer holds."""
    local = _seat(code, seat, Seat.LOCAL)
    code.call("PyMem_RawFree", None, local.load(POINTER))
    local.store(code.call("PyMem_RawMalloc", POINTER, size))
    _seat(code, seat, Seat.ROOM).store(local.load(POINTER).equals(None).choose(0, size))


def _emit_run_with_helpers(module: Any, target: Target) -> None:
    code = Code(module, "run_with_helpers", BOOL, [INT64, POINTER, POINTER, INT64, POINTER, INT64])
    wanted, piece, arguments, count, local, local_bytes = code.arguments
    workers, refused = _word(code, Pool.WORKERS), Variable(code.constant(False, BOOL))
    for _ in code.count_while(lambda: (workers.load(INT64) + 1 < wanted) & ~refused.get()):
        refused.set(~code.call("add_worker", BOOL))
    threads = code.index(code.smaller(wanted, workers.load(INT64) + 1))

    job = (piece, arguments, local_bytes, threads, float_mode(code, target), code.index(0))
    for word, value in enumerate(job, Pool.PIECE):
        _word(code, word).store(value)
    for seat in code.range(0, threads):
        _seat(code, seat, Seat.NEXT).store(code.index(divided(count * seat, threads)))
        _seat(code, seat, Seat.STOP).store(code.index(divided(count * (seat + 1), threads)))
    for seat in code.range(1, threads):
        with code.when(_seat(code, seat, Seat.ROOM).load(INT64) < local_bytes, likely=False):
            _replace_memory(code, seat, local_bytes)
        with code.when(_seat(code, seat, Seat.STATE).atomic("xchg", State.OFFERED).equals(State.ASLEEP)):
            _wake(code, seat)

    start = nanoseconds(code)
    code.call("take_pieces", None, 0, local)
    # A worker that takes much longer than a piece has probably lost its core, and can have this one.
    patience = _LEAST_PATIENCE + divided(2 * threads * (nanoseconds(code) - start), count)
    for seat in code.range(1, threads):
        state = _seat(code, seat, Seat.STATE)
        with code.when(~state.changes(State.OFFERED, State.IDLE)):
            _spin_while(state, State.WORKING, patience, target)
            with code.when(state.changes(State.WORKING, State.AWAITED)):
                _sleep(code, 0)
        with code.when(local_bytes > _MOST_LOCAL_BYTES_KEPT, likely=False):
            _replace_memory(code, seat, 0)
    code.finish(_word(code, Pool.FAILED).load(INT64).to(BOOL))


def _emit_share(module: Any) -> None:
    code = Code(module, "share", BOOL, [POINTER, POINTER, POINTER, INT64, POINTER, INT64])
    team, *job = code.arguments
    piece, arguments, count, local, _ = job
    failure, last_look = code.constant(True, BOOL), team.at(Team.LAST_LOOK, INT64)
    now, before = nanoseconds(code), last_look.load(INT64)
    with code.when((before >= 0) & (now - before > _BETWEEN_SIGNALS), likely=False):
        last_look.store(now)
        with code.when(before > 0):
            code.return_unless(~signal_raised(code), failure)

    # Each other call that is running takes a core.
    others = (_word(code, Pool.CALLS).atomic_load() - 1).call("smax", 0)
    threads = code.index(code.smaller(team.at(Team.THREADS, INT64).load(INT64) - others, count))
    with code.when(threads > 1), code.when(_word(code, Pool.CLAIMED).changes(0, 1)):
        failed = code.call("run_with_helpers", BOOL, threads, *job)
        _word(code, Pool.CLAIMED).atomic("xchg", 0)
        code.finish(failed)
    for number in code.range(0, count):
        code.return_unless(~piece.call_address(BOOL, arguments, number, local), failure)
    code.finish(~failure)
