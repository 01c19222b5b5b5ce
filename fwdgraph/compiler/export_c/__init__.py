"""A graph as an object file and a C header, for programs that have no Python."""

import hashlib
import os
import struct
from pathlib import Path
from typing import Any

from llvmlite import ir

from fwdgraph.compiler.cpu.emit.c_function import emit_c_functions, emit_room_for_weights
from fwdgraph.compiler.cpu.emit.program import emit_program
from fwdgraph.compiler.export_c.header import header
from fwdgraph.compiler.export_c.stream import stream_section
from fwdgraph.compiler.export_c.text import prefix_for
from fwdgraph.compiler.pipeline import Program, make_program
from fwdgraph.compiler.plan import ALIGNMENT
from fwdgraph.compiler.runtime import engine
from fwdgraph.compiler.states import states_of
from fwdgraph.compiler.target import Target, all_targets, choose
from fwdgraph.errors import ModelError
from fwdgraph.files import Parts, replacing
from fwdgraph.graph.graph import Graph

MOST_WEIGHT_BYTES = 2_000_000_000  # code reaches its constants by 32-bit offsets
_SIGN = b"Made by fwdgraph"
_EARLIER_SIGN = b"<string>\0"  # the name of the source in the object files of the first release


def export_c(graph: Graph, path: str | os.PathLike[str], target: str, state: Any = None) -> tuple[Path, Path]:
    base = Path(path).expanduser()
    if base.name in ("", "..") or os.fspath(path).endswith(("/", os.sep)):
        raise ModelError(f"cannot export to {os.fspath(path)!r}: end the path in a name, as in build/policy")
    name = base.stem if base.suffix in (".o", ".h") else base.name
    prefix, processor = prefix_for(name), choose(target, all_targets())
    files = base.with_name(f"{name}.o"), base.with_name(f"{name}.h")
    for file in files:
        if file.exists() and not _may_replace(file, prefix):
            raise ModelError(f"will not overwrite {file}, which fwdgraph did not write; choose another name")
    if state is None:
        program = make_program(graph, processor)
        text = header(graph, program.plan, processor, prefix)
    else:
        states = states_of(graph, state)
        program = states.program(graph, processor)
        text = header(states.step, program.plan, processor, prefix, stream_section(graph, states, prefix))
    if program.weights.size > MOST_WEIGHT_BYTES:
        raise ModelError(f"cannot export {program.weights.size:,} bytes of weights; the limit is 2 GB")
    with replacing(files[1]) as header_file, replacing(files[0]) as object_file:
        header_file.write(text.encode("ascii"))
        header_file.flush()  # a full disk must show before either file is replaced
        object_file.writelines(_object_file(program, processor, prefix))
    return files


def _may_replace(file: Path, prefix: str) -> bool:
    """Whether the file is ours, or empty. A header says so at its start, and an object file at its end."""
    size = file.stat().st_size
    with file.open("rb") as opened:
        if file.suffix == ".h":
            return not size or opened.readline().startswith(b"// " + _SIGN)
        opened.seek(max(size - 2**20, 0))
        end = opened.read()
    return not size or end.endswith(_SIGN) or (_EARLIER_SIGN in end and f"{prefix}_predict".encode() in end)


def _object_file(program: Program, target: Target, prefix: str) -> Parts:
    """LLVM only marks the place of the weights. It would be slow with them, and copy them several times."""
    module, weights, is_elf = ir.Module(), program.weights.data, "linux" in target.triple
    marker = hashlib.sha256(repr(program.plan).encode()).digest()
    emit_program(module, program.plan, target)
    emit_room_for_weights(module, marker, 0 if is_elf else len(weights))
    if is_elf:
        module.get_global("weights").section = ".rodata.weights"
    emit_c_functions(module, program.plan, prefix)
    code = engine.object_code(str(module), target)
    start = code.index(marker)
    if not is_elf:
        return [code[:start], weights, code[start + len(weights) :], _SIGN]
    # The weights go after the code, and the offset and size of their section are changed to say so.
    code = code.replace(marker, bytes(len(marker))) + bytes(-len(code) % ALIGNMENT)
    (section_headers,) = struct.unpack_from("<Q", code, 0x28)
    at = code.index(struct.pack("<2Q", start, len(marker)), section_headers)
    return [code[:at], struct.pack("<2Q", len(code), len(weights)), code[at + 16 :], weights, _SIGN]
