"""What the statements in one generated function can reach. Each such function says whether it failed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from fwdgraph.compiler.cpu.emit.cursor import size_of
from fwdgraph.compiler.cpu.emit.sizes import Sizes
from fwdgraph.compiler.cpu.emit.values import POINTER, Code, Index, Value
from fwdgraph.compiler.plan import ALIGNMENT, Address, Buffer, Plan, Role
from fwdgraph.ir.arrays import BOOL, INT64
from fwdgraph.ir.sizes import Size


def internal_function(module: Any, name: str, parameters: list[Any]) -> Code:
    code = Code(module, module.get_unique_name(name), BOOL, parameters)
    code.function.linkage = "internal"
    code.function.attributes.add("noinline")
    return code


@dataclass(frozen=True)
class Scope:
    code: Code
    plan: Plan
    team: Value  # see sharing.py
    given: Value  # a table of addresses, as is `scratch`
    scratch: Value
    sizes: Sizes
    local: Sequence[Value] = ()

    @property
    def words(self) -> list[Value]:
        """All that another function needs to be in the same scope."""
        return [self.team, self.given, self.scratch, *self.sizes.values()]

    def in_function(self, code: Code, words: Sequence[Value]) -> Scope:
        team, given, scratch, *sizes = words
        return Scope(code, self.plan, team, given, scratch, dict(zip(self.sizes, sizes)))

    @contextmanager
    def new_function(self, name: str) -> Iterator[Scope]:
        """Write a function that takes `words`. It succeeds if it comes to its end."""
        code = internal_function(self.code.module, name, [POINTER] * 3 + [INT64] * len(self.sizes))
        yield self.in_function(code, code.arguments)
        code.finish(code.constant(False, BOOL))

    def call(self, function: Code) -> None:
        self.fail_if(self.code.call(function.function.name, BOOL, *self.words))

    def fail_if(self, condition: Value) -> None:
        self.code.return_unless(~condition, self.code.constant(True, BOOL))

    def knowing(self, sizes: dict[Any, Index]) -> Scope:
        return replace(self, sizes={**self.sizes, **{name: self.code.index(n) for name, n in sizes.items()}})

    def size(self, size: Size) -> Value:
        return self.code.index(size_of(size, self.sizes))

    def entry(self, buffer: Buffer) -> Value:
        """The word of a table that holds the buffer's address."""
        if buffer.role is Role.SCRATCH:
            return self.scratch.at(buffer.number, POINTER)
        return self.given.at(self.plan.place_of(buffer), POINTER)

    def pointer(self, address: Address) -> Value:
        buffer, offset = address
        start = self.local[buffer.number] if buffer.role is Role.LOCAL else self.entry(buffer).load(POINTER)
        return start.at(size_of(offset, self.sizes))


def laid_out(start: Value, buffers: Sequence[Size], sizes: Sizes) -> Iterator[Value]:
    """The address of each of these buffers, in memory that has `room_for` them."""
    address = start.at(-start.as_number() & (ALIGNMENT - 1))
    for size in buffers:
        yield address
        address = address.at((size_of(size, sizes) + (ALIGNMENT - 1)) & -ALIGNMENT)
