"""All use of LLVM itself: IR to an object file, and an object file to addresses in this process."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import llvmlite.binding as llvm

from fwdgraph.compiler.target import Target

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

# llvmlite's own lock, which it also takes to free an object. It is held across a fork, so that a child never
# inherits LLVM in the middle of another thread's work.
_lock = llvm.ffi.lib._lock._lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Passes(llvm.ModulePassManager):  # type: ignore[misc]
    _dispose = llvm.NewPassManager._dispose  # llvmlite's own class never frees itself


def loadable(target: Target) -> Target:
    """The same processor, in the object format that `Library` links. On Windows that is not the system's."""
    return replace(target, triple=f"{target.triple}-elf") if os.name == "nt" else target


def _machine(target: Target) -> Any:
    # Windows has no JITLink. The older linker puts sections anywhere, so addresses must have all 64 bits.
    reloc, codemodel = ("static", "large") if target.triple.endswith("-elf") else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc=reloc, codemodel=codemodel
    )


@contextmanager
def _optimised(source: str, target: Target) -> Iterator[tuple[Any, Any]]:
    with _lock, llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        machine = _machine(target)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        # The IR is already vectorised and unrolled, so a few quick passes are enough.
        passes = _Passes()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_arg_elimination_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        yield machine, module


def object_code(source: str, target: Target) -> bytes:
    with _optimised(source, target) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(source: str, target: Target) -> str:
    with _optimised(source, target) as (machine, module):
        return str(machine.emit_assembly(module))


class Library:
    """An object file for a `loadable` target, linked into this process for as long as this object lives."""

    def __init__(self, code: bytes, symbols: Mapping[str, int], functions: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in symbols.items():
            builder.import_symbol(name, address)
        for name in functions:
            builder.export_symbol(name)
        with _lock:
            # Unlike MCJIT, JITLink keeps code and constants within reach of 32-bit offsets.
            linker = llvm.create_lljit_compiler(use_jit_link=os.name != "nt")
            self.addresses = builder.link(linker, "fwdgraph")
