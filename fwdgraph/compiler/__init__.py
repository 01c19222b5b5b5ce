"""From a graph to native code: passes make a plan, `emit` writes its IR, and `engine` has LLVM build it."""

from fwdgraph.compiler.runtime.function import compile

__all__ = ["compile"]
