"""The shapes of the inputs: as the file declares them, as the user asks, and as the nodes demand."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from fwdgraph.errors import DTypeError, ModelError, ShapeError
from fwdgraph.interop.onnx.batch import Batch
from fwdgraph.interop.onnx.conflicts import SizeConflict, solutions
from fwdgraph.interop.onnx.marks import INPUT_OPTIONS, marks_of
from fwdgraph.interop.onnx.tensors import dtype_of
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import Shape, as_shape, show
from fwdgraph.ir.sizes import Name, Size, free_names, substitute
from fwdgraph.ops.leaves import input

_MADE_UP_NAME = re.compile(r"unk__\d+|.*_dynamic_axes_\d+|None|\?|")


class Inputs:
    def __init__(self, declared: Sequence[onnx.ValueInfoProto], asked: Mapping[str, Any] | None) -> None:
        self._types = {each.name: each.type.tensor_type for each in declared}
        self.shapes = _declared(self._types)
        self.batch: Batch | None = None
        self._options = {each.name: json.loads(marks_of(each).get(INPUT_OPTIONS, "{}")) for each in declared}
        wanted = self._checked({} if asked is None else asked)
        self._chosen = set(free_names(size for shape in wanted.values() for size in shape))
        changes = [pair for name in wanted for pair in zip(self.shapes.get(name, ()), wanted[name])]
        self._substitute({old: new for old, new in changes if isinstance(old, Name)})
        self.shapes.update(wanted)
        for old, new in changes:
            if (
                isinstance(old, int)
                and isinstance(new, Name)
                and (new == "batch" or (old == 1 and not self.batch))
            ):
                self.batch = Batch(new, old)
        if unknown := [name for name in self._types if name not in self.shapes]:
            raise ModelError(f"the file gives no shape for the inputs {unknown}; pass shapes=")

    def _checked(self, asked: Mapping[str, Any]) -> dict[str, Shape]:
        if not isinstance(asked, Mapping):
            raise DTypeError(f"shapes= maps names to shapes; the inputs are {list(self._types)}")
        wanted = {}
        for name, given in asked.items():
            if name not in self._types:
                raise ModelError(f"shapes= names {name!r}, but the inputs are {list(self._types)}")
            shape = as_shape(given)
            declared = self.shapes.get(name, shape)
            if len(shape) != len(declared):
                raise ShapeError(
                    f"input {name!r} has shape {show(declared)}, but shapes= gives {show(shape)}"
                )
            # More rows than the one that the file was written for need the same care as a free batch.
            more_rows = declared[:1] == (1,) and isinstance(shape[0], int) and shape[0] != 1
            wanted[name] = (Name("batch"), *shape[1:]) if more_rows else shape
        return wanted

    def _substitute(self, values: Mapping[Name, Size]) -> None:
        for name, shape in self.shapes.items():
            self.shapes[name] = tuple(substitute(size, values) for size in shape)

    def nodes(self) -> list[Node]:
        return [
            input(name, self.shapes[name], dtype_of(kind.elem_type), **self._options[name])
            for name, kind in self._types.items()
        ]

    def settle(self, conflict: SizeConflict, reason: str) -> bool:
        """Pin or rename one of the file's free sizes so that the conflict goes, if that can be done."""
        order = free_names(size for shape in self.shapes.values() for size in shape)
        allowed = [each for each in solutions(*conflict.sizes) if each[0] not in self._chosen]
        if not allowed:
            return False
        name, size = max(allowed, key=lambda each: order.index(each[0]))  # the earlier name stays
        if isinstance(size, int):
            note = f"the size {name} can only be {size}, because of {reason}"
            for each, shape in self.shapes.items():
                if name in shape:
                    self._options[each]["note"] = note
        self._substitute({name: size})
        return True

    def hint(self) -> str:
        if self.batch:
            name, exported = self.batch
            return (
                f". The file was exported for {name} = {exported}; keep that, or export it with a free size"
            )
        free = [f"{name!r}: {shape}" for name, shape in self.shapes.items() if free_names(shape)]
        return f". To pin free sizes, pass shapes={{{', '.join(free)}}} with ints for them" if free else ""


def _declared(types: Mapping[str, Any]) -> dict[str, Shape]:
    """The shapes that the file gives. The first leading size without a real name is "batch"."""
    names = {dim.dim_param for kind in types.values() for dim in kind.shape.dim}
    renamed: dict[str, str] = {}

    def size(dim: Any, owner: str, axis: int) -> Size:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        if not _MADE_UP_NAME.fullmatch(dim.dim_param):
            return Name(dim.dim_param)
        place = f"{owner}_{axis}"
        fresh = "batch" if axis == 0 and "batch" not in (*names, *renamed.values()) else place
        return Name(renamed.setdefault(dim.dim_param if "_" in dim.dim_param else place, fresh))

    return {
        name: tuple(size(dim, name, axis) for axis, dim in enumerate(kind.shape.dim))
        for name, kind in types.items()
        if kind.HasField("shape")
    }
