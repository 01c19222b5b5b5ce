"""The code that offers pieces of kernels, or tiles, to other threads.

    piece(words, number, local_memory)                             runs one of them
    share(team, piece, words, count, local_memory, local_bytes)    runs them all: see runtime/pool_code.py

Without a team, as in exported C, they run one after another. The results are the same either way.
"""

import enum
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from fwdgraph.compiler.cpu.emit.scope import Scope, internal_function, laid_out
from fwdgraph.compiler.cpu.emit.values import POINTER, Code, Index, Value, Variable, divided
from fwdgraph.compiler.plan import (
    COPY_NUMBER,
    FULL_TILE,
    MOST_GROUPS,
    Address,
    Call,
    Cut,
    Parallel,
    TileSharing,
    room_for,
)
from fwdgraph.ir.arrays import BOOL, INT64
from fwdgraph.ir.sizes import Name

_WORK_WORTH_A_HANDOVER = 400_000

FIRST_ROW, STOP_ROW = Name("\0first row"), Name("\0stop row")

type EmitCalls = Callable[[Sequence[Call], Scope], None]


class Team(enum.IntEnum):
    """The words that a call has for the pool of threads. A call that is too small for it has a null team."""

    SHARE = 0
    THREADS = 1
    LAST_LOOK = 2  # when it last looked for Ctrl-C: 0 at first, and -1 if it must never


def _threads(scope: Scope) -> Value:
    threads = Variable(scope.code.index(1))
    with scope.code.when(~scope.team.equals(None)):
        threads.set(scope.team.at(Team.THREADS, INT64).load(INT64))
    return threads.get()


@contextmanager
def _piece_function(scope: Scope) -> Iterator[tuple[Scope, Value, Value]]:
    """Gives its scope, the number of the piece, and its local memory."""
    code = internal_function(scope.code.module, "piece", [POINTER, INT64, POINTER])
    words, number, local = code.arguments
    loaded = [words.at(at, INT64).load(word.dtype) for at, word in enumerate(scope.words)]
    yield scope.in_function(code, loaded), number, local
    code.finish(code.constant(False, BOOL))


def _share(scope: Scope, piece: Code, count: Value, local: Value, local_bytes: Value) -> None:
    code = scope.code
    words = code.array_of(replace(scope, team=code.constant(None, POINTER)).words, INT64)
    share = scope.team.at(Team.SHARE, INT64).load(POINTER)
    scope.fail_if(share.call_address(BOOL, scope.team, piece.address, words, count, local, local_bytes))


def _one_by_one(scope: Scope, piece: Code, first: Index, stop: Value, local: Value) -> None:
    words = scope.code.array_of(scope.words, INT64)
    for number in scope.code.range(first, stop):
        scope.fail_if(scope.code.call(piece.function.name, BOOL, words, number, local))


def _part_count(cut: Cut, scope: Scope) -> Value:
    return scope.code.index(divided(scope.size(cut.extent) + (cut.step - 1), cut.step))


def emit_parallel(parallel: Parallel, scope: Scope, emit_calls: EmitCalls) -> None:
    with _piece_function(scope) as (inner, number, local):
        for cut in reversed(parallel.cuts):
            parts = _part_count(cut, inner)
            outer = inner.code.index(divided(number, parts))
            start, number = (number - outer * parts) * cut.step, outer
            length = inner.code.smaller(inner.size(cut.extent) - start, cut.step)
            inner = inner.knowing(
                {cut.start: start} | ({} if isinstance(cut.length, int) else {cut.length: length})
            )
        emit_calls(parallel.body, replace(inner, local=list(laid_out(local, parallel.local, inner.sizes))))

    code, count = scope.code, scope.code.index(1)
    for cut in parallel.cuts:
        count = count * _part_count(cut, scope)
    local = scope.pointer(Address(parallel.memory, 0))
    is_shared = is_large = ~scope.team.equals(None) & (scope.size(parallel.work) > _WORK_WORTH_A_HANDOVER)
    if parallel.can_stay_whole:
        is_shared &= _threads(scope) > 1
    with code.when(is_large):  # with no pieces, the pool only looks for Ctrl-C
        _share(scope, inner.code, is_shared.choose(count, 0), local, scope.size(parallel.local_bytes))
    with code.when(~is_shared):
        if parallel.can_stay_whole:
            (cut,) = parallel.cuts
            emit_calls(parallel.body, scope.knowing({cut.start: 0, cut.length: scope.size(cut.extent)}))
        else:
            _one_by_one(scope, inner.code, 0, count, local)


def emit_tiles(sharing: TileSharing, tiles: Code, scope: Scope, emit_calls: EmitCalls) -> None:
    """`tiles` runs those from FIRST_ROW to STOP_ROW, which are all of them in this scope."""
    rows = scope.sizes[STOP_ROW]
    if sharing.sums:  # the order of the terms must not depend on the threads, so the team plays no part
        in_pieces = rows >= 2 * sharing.least_rows
    else:
        in_pieces = ~scope.team.equals(None) & (rows > scope.sizes[FULL_TILE])
    with scope.new_function("shared_tiles") as inner:
        _tiles_in_pieces(sharing, tiles, inner, emit_calls)
    with scope.code.when(in_pieces, likely=False):
        scope.call(inner.code)
    with scope.code.when(~in_pieces):
        scope.call(tiles)


def _tiles_in_pieces(sharing: TileSharing, tiles: Code, scope: Scope, emit_calls: EmitCalls) -> None:
    """A piece is a tile or, with sums, a group of them."""
    rows = scope.sizes[STOP_ROW]
    code, count_name, tile = scope.code, Name("\0pieces"), scope.sizes[FULL_TILE]
    if sharing.sums:
        count = code.index(2)
        for more in (1 << power for power in range(2, MOST_GROUPS.bit_length())):
            count = (rows >= more * sharing.least_rows).choose(more, count)
    else:
        count = code.index(divided(rows + tile - 1, tile))

    sizes = [scope.plan.scratch[buffer.number] for buffer in sharing.private]
    with _piece_function(scope.knowing({count_name: count})) as (inner, number, local):
        total, groups, tile = (inner.sizes[name] for name in (STOP_ROW, count_name, FULL_TILE))
        first, stop = (divided(total * n, groups) if sharing.sums else tile * n for n in (number, number + 1))
        own = _with_own_tables(inner).knowing({COPY_NUMBER: number - 1})
        with own.code.when(~local.equals(None)):  # the caller has the scratch itself
            for buffer, address in zip(sharing.private, laid_out(local, sizes, own.sizes)):
                own.entry(buffer).store(address)
        with own.code.when(number > 0):
            for each in sharing.sums:
                own.entry(each.buffer).store(own.pointer(each.fill.addresses[0]))
            emit_calls([each.fill for each in sharing.sums], own)
        same_names = replace(own, sizes={name: own.sizes[name] for name in scope.sizes})
        same_names.knowing({FIRST_ROW: first, STOP_ROW: own.code.smaller(stop, total)}).call(tiles)

    # Those that would leave some threads idle take turns instead, if their own kernels can be shared.
    scope, threads, null = scope.knowing({count_name: count}), _threads(scope), code.constant(None, POINTER)
    whole = count if sharing.sums else divided(scope.sizes[STOP_ROW], scope.sizes[FULL_TILE])
    shared = (threads > 1).choose(divided(whole, threads) * threads if sharing.has_pieces else count, 0)
    with code.when(shared > 0):
        _share(scope, inner.code, shared, null, scope.size(room_for(sizes)))
    _one_by_one(scope, inner.code, shared, count, null)
    for copy in code.range(0, count - 1) if sharing.sums else ():
        emit_calls([each.add for each in sharing.sums], scope.knowing({COPY_NUMBER: copy}))


def _with_own_tables(scope: Scope) -> Scope:
    code, plan = scope.code, scope.plan
    own = replace(
        scope,
        given=code.stack(POINTER, len(plan.given_buffers)),
        scratch=code.stack(POINTER, len(plan.scratch)),
    )
    for source, copy, count in (
        (scope.given, own.given, len(plan.given_buffers)),
        (scope.scratch, own.scratch, len(plan.scratch)),
    ):
        for at in code.range(0, count):
            copy.at(at, POINTER).store(source.at(at, POINTER).load(POINTER))
    return own
