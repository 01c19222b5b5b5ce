"""A loop that may never end now and then calls `i1 interrupted()`. Who runs the plan says what that means."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from fwdgraph.compiler.cpu.emit.values import Code, Value
from fwdgraph.ir.arrays import BOOL


def has_open_loops(module: Any) -> bool:
    """Whether the program in this module asks."""
    return "interrupted" in module.globals


def define_interrupted(module: Any, answer: Callable[[Code], Value]) -> None:
    """Give the function a body, if the program has declared it."""
    if not has_open_loops(module):
        return
    code = Code(module, "answer_interrupted", BOOL, [])
    code.finish(answer(code))
    declared = module.globals["interrupted"]
    builder = ir.IRBuilder(declared.append_basic_block())
    builder.ret(builder.call(code.function, []))
    declared.linkage = code.function.linkage = "internal"
    declared.attributes.add("nounwind")
