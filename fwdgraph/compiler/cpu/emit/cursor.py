"""A place in a kernel's loops, and the loads and stores there. None touches memory outside its array."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fwdgraph.compiler.cpu.emit.values import BYTE, INT32, Code, Index, Value, Variable, divided, rounded_down
from fwdgraph.compiler.kernels import Kernel
from fwdgraph.compiler.target import Target
from fwdgraph.ir.arrays import BOOL, INT64
from fwdgraph.ir.sizes import Size, common_factor, evaluate


def size_of(size: Size, sizes: Mapping[str, Value]) -> Index:
    result: Index = evaluate(size, sizes.__getitem__, floor=_floor)
    return result


def _floor(numerator: Index, divisor: Index) -> Index:
    if isinstance(divisor, int):
        return divided(numerator, divisor)
    return divisor.equals(0).choose(0, divided(divisor.like(numerator), divisor.call("umax", 1)))


class Frame(NamedTuple):
    """What the code of one kernel is written against."""

    code: Code
    kernel: Kernel
    target: Target
    pointers: list[Value]
    sizes: Mapping[Size, Index]  # each free size, worked out ahead of the loops
    failed: Variable

    def size(self, size: Size) -> Index:
        return size if isinstance(size, int) else self.sizes[size]


class Lanes(NamedTuple):
    """A vector of `width` lanes, of which the first `used` hold elements."""

    width: int
    used: Index

    @staticmethod
    def fitting(used: int) -> Lanes:
        return Lanes(1 << (used - 1).bit_length(), used)

    @property
    def are_full(self) -> bool:
        return isinstance(self.used, int) and self.used == self.width

    def mask(self, code: Code) -> Value:
        return code.iota(self.width, INT32) < code.index(self.used).to(INT32)


ONE_LANE = Lanes(1, 1)


class Cursor(NamedTuple):
    frame: Frame
    offsets: tuple[Index, ...]  # for each operand, in elements
    vector_axis: int
    lanes: Lanes = ONE_LANE

    @staticmethod
    def at_start(frame: Frame, vector_axis: int) -> Cursor:
        return Cursor(frame, (0,) * len(frame.pointers), vector_axis)

    @property
    def code(self) -> Code:
        return self.frame.code

    def moved(self, axis: int, steps: Index, lanes: Lanes | None = None) -> Cursor:
        offsets = list(self.offsets)
        if not (isinstance(steps, int) and steps == 0):
            for at, operand in enumerate(self.frame.kernel.operands):
                if operand.strides[axis] != 0:
                    offsets[at] = offsets[at] + steps * self.frame.size(operand.strides[axis])
        return self._replace(offsets=tuple(offsets), lanes=lanes or self.lanes)

    def shifted(self, operand: int, elements: Index) -> Cursor:
        offsets = (offset + elements if at == operand else offset for at, offset in enumerate(self.offsets))
        return self._replace(offsets=tuple(offsets))

    def anchored(self, *operands: int) -> Cursor:
        """The same place, with the addresses of these operands worked out now."""
        pointers, offsets = list(self.frame.pointers), list(self.offsets)
        for operand in operands:
            pointers[operand], offsets[operand] = self.address(operand), 0
        return self._replace(frame=self.frame._replace(pointers=pointers), offsets=tuple(offsets))

    def along(self, axis: int) -> Iterator[Cursor]:
        for step in self.code.range(0, self.frame.size(self.frame.kernel.extents[axis])):
            yield self.moved(axis, step)

    def nest(self, axes: Sequence[int], widths: tuple[int, int] = (1, 1)) -> Iterator[Cursor]:
        """A loop along each axis, the first outermost."""
        if not axes:
            yield self
            return
        for place in self.in_vectors(*widths) if axes[0] == self.vector_axis else self.along(axes[0]):
            yield from place.nest(axes[1:], widths)

    def in_vectors(self, width: int, last_width: int) -> Iterator[Cursor]:
        """Along the vector axis: `width` at a time, then what is left."""
        code, axis, extent = self.code, self.vector_axis, self.frame.kernel.extents[self.vector_axis]
        count = self.frame.size(extent)
        whole = rounded_down(count, width)
        for step in code.range(0, whole, width):
            yield self.moved(axis, step, Lanes(width, width))
        if common_factor(extent) % width == 0:
            return
        if isinstance(count, int):
            yield self.moved(axis, whole, Lanes.fitting(count % width))
            return
        for step in code.range(whole, count, last_width):
            used = code.smaller(count - step, last_width) if last_width > 1 else 1
            yield self.moved(axis, step, Lanes(last_width, used))

    def address(self, operand: int) -> Value:
        access = self.frame.kernel.operands[operand]
        offset = self.offsets[operand]
        if access.indexed_by:
            index, stride = access.indexed_by
            offset = offset + self.address(index).load(INT64) * self.frame.size(stride)
        return self.frame.pointers[operand].at(offset, access.dtype)

    def load(self, operand: int) -> Value:
        access, lanes = self.frame.kernel.operands[operand], self.lanes
        dtype = BYTE if access.dtype == BOOL else access.dtype
        pointer, stride = self.address(operand), access.strides[self.vector_axis]
        if stride == 0 or lanes.width == 1:
            value = pointer.load(dtype).splat(lanes.width)
        elif stride != 1:
            value = self.code.vector(
                [each.load(dtype) for each in self._places(pointer, operand)], lanes.width
            )
        elif (count := self._plain_count()) is not None:
            value = pointer.load(dtype, count).padded(lanes.width, 0)
        else:
            zeros, alignment = self.code.constant(0, dtype, lanes.width), self.code.constant(1, INT32)
            name = f"llvm.masked.load.{zeros.type_name}.p0"
            value = self.code.call(
                name, dtype, pointer, alignment, lanes.mask(self.code), zeros, lanes=lanes.width
            )
        return value.to(access.dtype)

    def store(self, operand: int, value: Value) -> None:
        value = value.to(BYTE) if value.dtype == BOOL else value
        pointer = self.address(operand)
        if value.lanes > 1 and self.frame.kernel.operands[operand].strides[self.vector_axis] != 1:
            for lane, place in enumerate(self._places(pointer, operand)):
                place.store(value.lane(lane))
        elif (count := self._plain_count()) is not None:
            pointer.store(value.shuffled(range(count)))
        else:
            name, alignment = f"llvm.masked.store.{value.type_name}.p0", self.code.constant(1, INT32)
            self.code.call(name, None, value, pointer, alignment, self.lanes.mask(self.code))

    def _plain_count(self) -> int | None:
        """How many elements to move without a mask, which is slow unless masks have their own registers."""
        used = self.lanes.used
        plain = isinstance(used, int) and (self.lanes.are_full or not self.frame.target.has_mask_registers)
        return used if plain and isinstance(used, int) else None

    def _places(self, pointer: Value, operand: int) -> list[Value]:
        access, used = self.frame.kernel.operands[operand], self.lanes.used
        assert isinstance(used, int), "what is left of a strided walk of unknown length goes one by one"
        stride = self.frame.size(access.strides[self.vector_axis])
        return [pointer.at(lane * stride, access.dtype) for lane in range(used)]

    def where_used(self, value: Value, elsewhere: float) -> Value:
        return value if self.lanes.are_full else self.lanes.mask(self.code).choose(value, elsewhere)

    def fail_where(self, condition: Value) -> None:
        self.frame.failed.set(self.frame.failed.get() | self.where_used(condition, False).any())
