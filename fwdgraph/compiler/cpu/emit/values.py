"""A thin layer over llvmlite, so that generated code reads like the arithmetic that it performs.

`a * b + 1` on values writes two instructions. `for i in code.range(0, n):` writes a loop around
whatever its body writes, and runs that body once.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from fwdgraph.ir.arrays import BOOL, INT64, DType

POINTER = np.dtype(object)
BYTE, INT32 = np.dtype("uint8"), np.dtype("int32")

type Index = int | Value


def ir_type(dtype: DType | None, lanes: int = 1) -> Any:
    if dtype is None:
        return ir.VoidType()
    if dtype.kind == "O":
        return ir.PointerType()
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _operator(real: str, signed: str, unsigned: str = "", boolean: str = "") -> Callable[[Value, Any], Value]:
    names = {"f": real, "i": signed, "u": unsigned or signed, "b": boolean or signed}

    def operate(a: Value, b: Any) -> Value:
        return a.holding(getattr(a.code.builder, names[a.dtype.kind])(a.ir, a.like(b).ir))

    return operate


def _comparison(symbol: str) -> Callable[[Value, Any], Value]:
    def compare(a: Value, b: Any) -> Value:
        method = {"f": "fcmp_ordered", "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return a.holding(getattr(a.code.builder, method)(symbol, a.ir, a.like(b).ir), BOOL)

    return compare


class Value:
    """A number, a vector of numbers or a pointer, in the function that is being written."""

    __slots__ = ("code", "dtype", "ir", "lanes")

    def __init__(self, code: Code, value: Any, dtype: DType, lanes: int = 1) -> None:
        self.code, self.ir, self.dtype, self.lanes = code, value, dtype, lanes

    def holding(self, value: Any, dtype: DType | None = None) -> Value:
        return Value(self.code, value, self.dtype if dtype is None else dtype, self.lanes)

    def like(self, other: Any) -> Value:
        """A number or a value, with as many lanes as this one."""
        if isinstance(other, Value):
            return other.splat(self.lanes)
        return self.code.constant(other, self.dtype, self.lanes)

    __add__ = __radd__ = _operator("fadd", "add", boolean="or_")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul", "mul", boolean="and_")
    __truediv__ = _operator("fdiv", "sdiv", "udiv")  # integers round towards 0
    fmod = _operator("frem", "")
    __and__, __or__, __xor__ = _operator("", "and_"), _operator("", "or_"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__, equals = map(_comparison, ("<", "<=", ">", ">=", "=="))

    def __rsub__(self, other: Any) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.holding(self.code.builder.fneg(self.ir)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ True

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when the generated code runs")

    def choose(self, if_true: Any, if_false: Any) -> Value:
        """One of two things, lane by lane. At least one of them is a value, unless both are indices."""
        model = next((each for each in (if_true, if_false) if isinstance(each, Value)), None)
        model = self.code.constant(0, INT64, self.lanes) if model is None else model
        return model.holding(
            self.code.builder.select(self.ir, model.like(if_true).ir, model.like(if_false).ir)
        )

    def call(self, intrinsic: str, *others: Any) -> Value:
        """An LLVM intrinsic whose operands and result are all of this value's type."""
        arguments = [self, *map(self.like, others)]
        return self.code.call(f"llvm.{intrinsic}.{self.type_name}", self.dtype, *arguments, lanes=self.lanes)

    def times_plus(self, factor: Any, term: Any) -> Value:
        """In one instruction, with one rounding, where the processor has it."""
        return self.call("fmuladd", factor, term) if self.dtype.kind == "f" else self * factor + term

    def shifted_down(self, count: Index) -> Value:
        """As `>>`, but with zeros coming in whatever the sign."""
        return self.holding(self.code.builder.lshr(self.ir, self.like(count).ir))

    @property
    def type_name(self) -> str:
        element = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def bits_as(self, dtype: DType) -> Value:
        return self.holding(self.code.builder.bitcast(self.ir, ir_type(dtype, self.lanes)), dtype)

    def to(self, dtype: DType) -> Value:
        """As NumPy's `astype`, except that a float saturates as an integer and NaN becomes 0."""
        source, builder = self.dtype, self.code.builder
        if source == dtype:
            return self
        if dtype == BOOL:
            return ~self.equals(0)
        wider = source == BOOL or dtype.itemsize > source.itemsize
        if source.kind == "f" and dtype.kind != "f":
            name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{self.holding(None, dtype).type_name}"
            return self.code.call(f"{name}.{self.type_name}", dtype, self, lanes=self.lanes)
        if source.kind == "f":
            convert = builder.fpext if wider else builder.fptrunc
        elif dtype.kind == "f":
            convert = builder.sitofp if source.kind == "i" else builder.uitofp
        else:
            convert = builder.trunc if not wider else builder.sext if source.kind == "i" else builder.zext
        return self.holding(convert(self.ir, ir_type(dtype, self.lanes)), dtype)

    def lane(self, index: int) -> Value:
        if self.lanes == 1:
            return self
        return Value(self.code, self.code.builder.extract_element(self.ir, ir.IntType(32)(index)), self.dtype)

    def shuffled(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """These lanes, of this vector followed by `other`."""
        if list(indices) == list(range(self.lanes)):
            return self
        if len(indices) == 1:
            return self.lane(indices[0])
        first, second = self._as_vector(), (self if other is None else other)._as_vector()
        mask = ir.Constant(ir_type(INT32, len(indices)), list(indices))
        return Value(
            self.code, self.code.builder.shuffle_vector(first, second, mask), self.dtype, len(indices)
        )

    def _as_vector(self) -> Any:
        if self.lanes > 1:
            return self.ir
        empty = ir.Constant(ir.VectorType(self.ir.type, 1), ir.Undefined)
        return self.code.builder.insert_element(empty, self.ir, ir.IntType(32)(0))

    def splat(self, lanes: int) -> Value:
        return self if self.lanes == lanes else self.shuffled([0] * lanes)

    def padded(self, lanes: int, filler: Any) -> Value:
        return self.shuffled([min(lane, self.lanes) for lane in range(lanes)], self.like(filler))

    def as_bit_mask(self) -> Value:
        """A vector of booleans as the bits of an integer."""
        builder = self.code.builder
        return Value(
            self.code, builder.zext(builder.bitcast(self.ir, ir.IntType(self.lanes)), ir.IntType(64)), INT64
        )

    def any(self) -> Value:
        return self if self.lanes == 1 else self.as_bit_mask().to(BOOL)

    def as_number(self) -> Value:
        return self.holding(self.code.builder.ptrtoint(self.ir, ir.IntType(64)), INT64)

    def at(self, index: Index, dtype: DType = BYTE) -> Value:
        """This pointer, moved on by `index` elements."""
        if isinstance(index, int) and index == 0:
            return self
        element = ir_type(BYTE if dtype == BOOL else dtype)
        return self.holding(self.code.builder.gep(self.ir, [self.code.index(index).ir], source_etype=element))

    def load(self, dtype: DType, lanes: int = 1) -> Value:
        loaded = self.code.builder.load(self.ir, typ=ir_type(dtype, lanes), align=dtype.itemsize)
        return Value(self.code, loaded, dtype, lanes)

    def prefetch(self) -> None:
        """Start to bring this cache line into the second-level cache. Any address is harmless."""
        read, locality, data = (self.code.constant(number, INT32) for number in (0, 2, 1))
        self.code.call("llvm.prefetch.p0", None, self, read, locality, data)

    def store(self, value: Value) -> None:
        self.code.builder.store(value.ir, self.ir, align=value.dtype.itemsize)

    def atomic_load(self) -> Value:
        return self.holding(self.code.builder.load_atomic(self.ir, "acquire", 8, typ=ir_type(INT64)), INT64)

    def atomic(self, operation: str, number: int) -> Value:
        """Change the word at this address in one step, and give what it was."""
        operand = self.code.index(number).ir
        return self.holding(self.code.builder.atomic_rmw(operation, self.ir, operand, "seq_cst"), INT64)

    def changes(self, old: int, new: int) -> Value:
        """Compare and swap: whether the word at this address was `old`, and is now `new`."""
        builder, index = self.code.builder, self.code.index
        pair = builder.cmpxchg(self.ir, index(old).ir, index(new).ir, "seq_cst")
        return self.holding(builder.extract_value(pair, 1), BOOL)

    def call_address(self, result: DType, *arguments: Index) -> Value:
        """Call the function at this address."""
        operands = [self.code.index(argument).ir for argument in arguments]
        callee = ir.FormattedConstant(self.ir.type, self.ir.get_reference())
        callee.function_type = ir.FunctionType(ir_type(result), [each.type for each in operands])
        return self.holding(self.code.builder.call(callee, operands), result)


class Variable:
    """A value that changes in a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._model = initial
        self._slot = initial.code.stack(initial.dtype, lanes=initial.lanes)
        self.set(initial)

    def get(self) -> Value:
        return self._model.holding(self._model.code.builder.load(self._slot.ir, typ=self._model.ir.type))

    def set(self, value: Any) -> None:
        self._model.code.builder.store(self._model.like(value).ir, self._slot.ir)


class Code:
    """One function while it is being written."""

    def __init__(self, module: Any, name: str, result: DType | None, parameters: Sequence[DType]) -> None:
        self.module = module
        self.function = ir.Function(
            module, ir.FunctionType(ir_type(result), list(map(ir_type, parameters))), name
        )
        self.function.attributes.add("nounwind")
        self.arguments = [Value(self, *pair) for pair in zip(self.function.args, parameters)]
        self._loops = 0
        self._prologue = ir.IRBuilder(self.function.append_basic_block())
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._prologue.position_before(self._prologue.branch(self.builder.block))

    @property
    def address(self) -> Value:
        return Value(self, ir.FormattedConstant(ir_type(POINTER), self.function.get_reference()), POINTER)

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Value:
        if dtype == POINTER:
            return Value(self, ir.Constant(ir_type(dtype), None), dtype)
        whole = bool(number) if dtype == BOOL else number  # an estimate of a size is a float, and is refused
        one = ir.Constant(ir_type(dtype), float(number) if dtype.kind == "f" else int(operator.index(whole)))
        every = one if lanes == 1 else ir.FormattedConstant(one.type, f"splat ({one})")
        every.type = ir_type(dtype, lanes)  # given to the constructor, it would spell out every lane
        return Value(self, every, dtype, lanes)

    def index(self, index: Index) -> Value:
        return index if isinstance(index, Value) else self.constant(index, INT64)

    def iota(self, lanes: int, dtype: DType = INT64) -> Value:
        return Value(
            self, ir.Constant(ir_type(dtype, lanes), list(range(lanes)) if lanes > 1 else 0), dtype, lanes
        )

    def vector(self, elements: Sequence[Value], lanes: int) -> Value:
        """The elements side by side, followed by zeros."""
        if lanes == 1:
            return elements[0]
        result = self.constant(0, elements[0].dtype, lanes)
        for lane, element in enumerate(elements):
            result = result.holding(self.builder.insert_element(result.ir, element.ir, ir.IntType(32)(lane)))
        return result

    def smaller(self, a: Index, b: Index) -> Index:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self.index(a).call("smin", b)

    def stack(self, dtype: DType, count: int = 1, lanes: int = 1) -> Value:
        slot = self._prologue.alloca(ir.ArrayType(ir_type(dtype, lanes), count))
        slot.type = ir_type(POINTER)
        return Value(self, slot, POINTER)

    def array_of(self, values: Sequence[Value], dtype: DType) -> Value:
        array = self.stack(dtype, max(len(values), 1))
        for position, value in enumerate(values):
            array.at(position, dtype).store(value)
        return array

    def data(self, name: str, content: bytes | None = None) -> Value:
        """The address of some constant bytes, or of a symbol that is defined elsewhere."""
        if name not in self.module.globals:
            kind = ir.ArrayType(ir.IntType(8), len(content or b""))
            variable = ir.GlobalVariable(self.module, kind, name)
            variable.type = ir_type(POINTER)
            if content is not None:
                variable.initializer = ir.Constant(kind, bytearray(content))
                variable.global_constant, variable.linkage, variable.align = True, "private", 64
        return Value(self, self.module.globals[name], POINTER)

    def call(self, name: str, result: DType | None, *arguments: Index, lanes: int = 1) -> Value:
        operands = [self.index(argument).ir for argument in arguments]
        if name not in self.module.globals:
            ir.Function(
                self.module, ir.FunctionType(ir_type(result, lanes), [x.type for x in operands]), name
            )
        called = self.builder.call(self.module.globals[name], operands)
        return Value(self, called, POINTER if result is None else result, lanes)

    def finish(self, result: Value | None = None) -> None:
        if result is None:
            self.builder.ret_void()
        else:
            self.builder.ret(result.ir)

    @contextmanager
    def when(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        inside, after = self.function.append_basic_block(), self.function.append_basic_block()
        branch = self.builder.cbranch(condition.ir, inside, after)
        if likely is not None:
            branch.set_weights([99, 1] if likely else [1, 99])
        self.builder.position_at_end(inside)
        yield
        if not self.builder.block.is_terminated:
            self.builder.branch(after)
        self.builder.position_at_end(after)

    def return_unless(self, condition: Value, result: Value) -> None:
        with self.when(~condition, likely=False):
            self.finish(result)

    def range(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Index]:
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and stop - start <= step
        ):
            yield from range(start, stop, step)
            return
        yield from self._loop(
            self.index(start), lambda counter: counter < stop, lambda counter: counter + step
        )

    def count_while(self, goes_on: Callable[[], Value]) -> Iterator[Value]:
        yield from self._loop(self.index(0), lambda counter: goes_on(), lambda counter: counter + 1)

    def set_bits(self, mask: Value) -> Iterator[Value]:
        """The position of each bit that is set, from the lowest."""
        for left in self._loop(mask, lambda left: left.to(BOOL), lambda left: left & (left - 1)):
            yield self.call("llvm.cttz.i64", INT64, left, self.constant(True, BOOL))

    def _loop(
        self, first: Value, goes_on: Callable[[Value], Value], advance: Callable[[Value], Value]
    ) -> Iterator[Value]:
        with self.when(goes_on(first)):
            before, body = self.builder.block, self.function.append_basic_block()
            self.builder.branch(body)
            self.builder.position_at_end(body)
            counter = first.holding(self.builder.phi(first.ir.type))
            loops_before = self._loops = self._loops + 1
            yield counter
            following = advance(counter)
            counter.ir.add_incoming(first.ir, before)
            counter.ir.add_incoming(following.ir, self.builder.block)
            done = self.function.append_basic_block()
            is_innermost = self._loops == loops_before
            branch = self.builder.cbranch(goes_on(following).ir, body, done)
            if is_innermost:
                branch.set_metadata("llvm.loop", self._alignment())
            self.builder.position_at_end(done)

    def _alignment(self) -> Any:
        """A loop that starts on a cache line takes up to a tenth less time than one that falls badly."""
        node = self.module.add_metadata([self.module.add_metadata(["llvm.loop.align", ir.IntType(32)(64)])])
        if len(node.operands) == 1:
            node.operands = (node, *node.operands)  # LLVM wants a loop's node to start with itself
        return node


def divided(count: Index, divisor: Index) -> Index:
    """`count // divisor`, for a count that is not negative."""
    if isinstance(count, int):
        return count // divisor if isinstance(divisor, int) else divided(divisor.like(count), divisor)
    return count.holding(count.code.builder.udiv(count.ir, count.like(divisor).ir))


def rounded_down(count: Index, multiple: int) -> Index:
    return divided(count, multiple) * multiple
