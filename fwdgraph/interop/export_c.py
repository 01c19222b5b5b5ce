"""A graph as an object file and a C header, for programs that have no Python."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from llvmlite import ir

from fwdgraph.compiler import engine
from fwdgraph.compiler.emit.c_function import emit_c_functions, emit_room_for_weights
from fwdgraph.compiler.emit.program import emit_program
from fwdgraph.compiler.planner import Program, make_program
from fwdgraph.compiler.target import Target, all_targets, choose
from fwdgraph.errors import ModelError
from fwdgraph.graph import Graph
from fwdgraph.interop.c_header import header, prefix_for
from fwdgraph.interop.files import write_atomically

MOST_WEIGHT_BYTES = 2_000_000_000  # code reaches its constants by 32-bit offsets


def export_c(graph: Graph, path: str | os.PathLike[str], *, target: str = "host") -> tuple[Path, Path]:
    """Write PATH.o, weights included, and PATH.h, and return both. Their name starts each function's."""
    base = Path(path).expanduser()
    if base.name in ("", "..") or os.fspath(path).endswith(("/", os.sep)):
        raise ModelError(f"cannot export to {os.fspath(path)!r}: end the path in a name, as in build/policy")
    name = base.stem if base.suffix in (".o", ".h") else base.name
    prefix, processor = prefix_for(name), choose(target, all_targets())
    program = make_program(graph, processor)
    if program.weights.size > MOST_WEIGHT_BYTES:
        raise ModelError(f"cannot export {program.weights.size:,} bytes of weights; the limit is 2 GB")
    text = header(graph, program.plan, processor, prefix)
    files = base.with_name(f"{name}.o"), base.with_name(f"{name}.h")
    write_atomically(files[0], _object_file(program, processor, prefix))
    write_atomically(files[1], text.encode("ascii"))
    return files


def _object_file(program: Program, target: Target, prefix: str) -> bytes:
    """LLVM only leaves room for the weights. As text in the IR they would be slow to write and to parse."""
    module, weights = ir.Module(), program.weights
    marker = hashlib.sha256(repr(program.plan).encode()).digest()
    emit_program(module, program.plan, target)
    emit_room_for_weights(module, marker, weights.size)
    emit_c_functions(module, program.plan, prefix)
    code = engine.object_code(str(module), target)
    start = code.index(marker)
    return b"".join([code[:start], weights.data, code[start + weights.size :]])
