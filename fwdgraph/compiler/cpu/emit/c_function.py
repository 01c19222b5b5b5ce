"""The entry points that C calls, and the room for the weights in their object file.

size_t NAME_scratch_bytes(int64_t sizes...);
int    NAME_predict(int64_t sizes..., inputs..., outputs..., void *scratch, size_t scratch_bytes);
"""

import enum
from typing import Any

import numpy as np
from llvmlite import ir

from fwdgraph.compiler.cpu.emit.interrupts import define_interrupted
from fwdgraph.compiler.cpu.emit.sizes import scratch_bytes
from fwdgraph.compiler.cpu.emit.values import BYTE, INT32, POINTER, Code, ir_type
from fwdgraph.compiler.plan import ALIGNMENT, OWN_BUFFERS, Plan, Role
from fwdgraph.ir.arrays import BOOL, INT64

_SIZE_T = np.dtype("uint64")
_STACK_BYTES = 32768  # for scratch, where malloc would take longer than a small network


class Status(enum.IntEnum):
    OK = 0
    OUT_OF_RANGE = 1  # as `run` reports it
    NEGATIVE_SIZE = 2
    SCRATCH_TOO_SMALL = 3
    STATE_TOO_SMALL = 4  # these two come from a stream's functions, in the header
    STATE_FULL = 5


def emit_c_functions(module: Any, plan: Plan, prefix: str) -> None:
    define_interrupted(module, lambda code: code.constant(False, BOOL))
    code = Code(module, f"{prefix}_scratch_bytes", _SIZE_T, [INT64] * len(plan.sizes))
    code.finish(scratch_bytes(plan, code, dict(zip(plan.sizes, code.arguments))).to(_SIZE_T))

    pointers = [POINTER] * (len(plan.inputs) + len(plan.outputs) + 1)
    code = Code(module, f"{prefix}_predict", INT32, [*[INT64] * len(plan.sizes), *pointers, _SIZE_T])
    sizes, (*arrays, scratch, room) = code.arguments[: len(plan.sizes)], code.arguments[len(plan.sizes) :]
    for size in sizes:
        code.return_unless(size >= 0, code.constant(Status.NEGATIVE_SIZE, INT32))
    needed = code.call(f"{prefix}_scratch_bytes", _SIZE_T, *sizes)
    code.return_unless(
        (needed <= room) & ~scratch.equals(None), code.constant(Status.SCRATCH_TOO_SMALL, INT32)
    )
    null = code.constant(None, POINTER)
    own = [code.data("weights") if buffer.role is Role.WEIGHTS else null for buffer in OWN_BUFFERS]
    buffers = code.array_of([*own, *arrays], POINTER)
    code.finish(code.call("run", INT32, buffers, code.array_of(sizes, INT64), scratch, null))


def emit_allocating_function(module: Any, plan: Plan, prefix: str) -> None:
    """int NAME_call(int64_t sizes..., inputs..., outputs...) is NAME_predict with scratch of its own."""
    arrays = [POINTER] * (len(plan.inputs) + len(plan.outputs))
    code = Code(module, f"{prefix}_call", INT32, [*[INT64] * len(plan.sizes), *arrays])
    needed = code.call(f"{prefix}_scratch_bytes", _SIZE_T, *code.arguments[: len(plan.sizes)])
    with code.when(needed <= _STACK_BYTES):
        code.finish(
            code.call(f"{prefix}_predict", INT32, *code.arguments, code.stack(BYTE, _STACK_BYTES), needed)
        )
    # Python's allocator needs no GIL, and a Windows process has several functions called malloc.
    scratch = code.call("PyMem_RawMalloc", POINTER, needed)
    status = code.call(f"{prefix}_predict", INT32, *code.arguments, scratch, needed)  # it refuses a null
    code.call("PyMem_RawFree", None, scratch)
    code.finish(status)


def emit_room_for_weights(module: Any, marker: bytes, size: int) -> None:
    """Read-only zeros that start with `marker`, by which they can be found in the object file."""
    start, rest = (ir.ArrayType(ir_type(BYTE), count) for count in (len(marker), max(size - len(marker), 0)))
    content = ir.Constant.literal_struct([start(bytearray(marker)), rest(None)])
    room = ir.GlobalVariable(module, content.type, "weights")
    room.type, room.initializer, room.align = ir_type(POINTER), content, ALIGNMENT
    # LLVM must not compute with the zeros. llvmlite has no field for that, but writes the linkage verbatim.
    room.global_constant, room.linkage = True, "private externally_initialized"
