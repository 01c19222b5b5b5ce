"""A node is one operation applied to other nodes. It holds no computed value and never changes."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from fwdgraph.errors import DTypeError, FwdGraphError
from fwdgraph.ir.arrays import DType, read_only
from fwdgraph.ir.identity import AutomaticName, Identity, Serial
from fwdgraph.ir.provenance import Origin, current_scope, user_line
from fwdgraph.ir.sizes import Shape, show


class Kind(enum.Enum):
    LEAF = enum.auto()
    ELEMENTWISE = enum.auto()
    REDUCE = enum.auto()
    MATMUL = enum.auto()
    MOVEMENT = enum.auto()
    INDEXING = enum.auto()
    COMPOSITE = enum.auto()


@dataclass(frozen=True, eq=False)
class Op:
    """What a node does.

    A primitive has `compute(*arrays, **attrs)`. A composite has none: each of its nodes has a body of
    other ops. `gradient(upstream, output, *inputs, **attrs)` gives one node or None for each input.
    """

    name: str
    kind: Kind
    compute: Callable[..., Any] | None = None
    gradient: Callable[..., Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if OPS.get(self.name) is self:
            return _built_in, (self.name,)
        return Op, (self.name, self.kind, self.compute, self.gradient)


OPS: dict[str, Op] = {}
"""The built-in ops by name."""


def _built_in(name: str) -> Op:
    return OPS[name]


def _own_copy(option: Any) -> Any:
    if isinstance(option, np.ndarray) and option.flags.writeable:
        return read_only(option.copy())
    return list(option) if isinstance(option, list) else option


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """A value in a network: an input, a parameter, a constant or the result of an op."""

    operation: Op
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: DType
    attrs: Mapping[str, Any] = field(default_factory=dict)
    body: Node | None = None
    given_name: str | None = None
    scope: tuple[str, ...] = field(default_factory=current_scope.get)
    origin: Origin | None = field(default_factory=user_line)
    identity: Identity = field(default_factory=Identity, init=False)

    def __post_init__(self) -> None:
        if self.given_name is not None and not (isinstance(self.given_name, str) and self.given_name):
            raise DTypeError(f"a name is a non-empty string, got {self.given_name!r}")
        attrs = {key: _own_copy(value) for key, value in self.attrs.items()}
        object.__setattr__(self, "attrs", MappingProxyType(attrs))

    @property
    def name(self) -> str:
        """The name that the user gave, or else the one that it has in the largest graph that holds it."""
        names = self.identity.names
        if self.given_name or not names:
            return self.given_name or self.op
        return AutomaticName(max(names, key=names.__getitem__), self.identity)

    @property
    def serial(self) -> Serial:
        return self.identity.serial

    @property
    def op(self) -> str:
        return self.operation.name

    @property
    def kind(self) -> Kind:
        return self.operation.kind

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def sources(self) -> tuple[Node, ...]:
        """The nodes that the value is computed from: a composite's body, or else the inputs."""
        return self.inputs if self.body is None else (self.body,)

    def counterpart(self, **changes: Any) -> Node:
        """This node with other weights in it or behind it. As a key, each stands for the other."""
        return _with_identity(replace(self, **changes), self.identity)

    def __repr__(self) -> str:
        return f"<Node {self.name!r}: {self.op} {self.dtype} {show(self.shape)}>"

    def __bool__(self) -> bool:
        raise DTypeError(f"node {self.name!r} has no value until its graph runs; choose with fg.where")

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise DTypeError(f"node {self.name!r} has no value until its graph runs; read it from a run")

    def __iter__(self) -> Iterator[Node]:
        if not self.shape or not isinstance(self.shape[0], int):
            raise DTypeError(f"cannot iterate over node {self.name!r} of shape {show(self.shape)}")
        return (self[row] for row in range(self.shape[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        fields = (self.inputs, self.shape, self.dtype, dict(self.attrs), self.body, self.given_name)
        return _unpickled, (self.identity, self.operation, *fields, self.scope, self.origin)

    def __deepcopy__(self, memo: Any) -> Node:
        return self

    if TYPE_CHECKING:  # attached in wiring.py, since the ops are built on this module

        def __add__(self, other: Any) -> Node: ...
        def __neg__(self) -> Node: ...
        def __len__(self) -> int: ...
        def reshape(self, *args: Any, **options: Any) -> Node: ...
        @property
        def T(self) -> Node: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __getitem__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __and__ = __or__ = __xor__ = __add__
        __abs__ = __pos__ = __invert__ = __neg__
        transpose = swapaxes = squeeze = ravel = flatten = astype = copy = dot = take = repeat = reshape
        sum = mean = var = std = max = min = argmax = argmin = any = all = clip = round = reshape


def _with_identity(node: Node, identity: Identity) -> Node:
    object.__setattr__(node, "identity", identity)
    return node


def _unpickled(identity: Identity, *fields: Any) -> Node:
    return _with_identity(Node(*fields), identity)


class Comparison(Node):
    """`a == b` or `a != b` of two nodes. Its truth is whether they are the same node, which `in` relies on.

    Python compares a node with every item of a list, of any shape, so the op is built only on first use.
    """

    __slots__ = ("_build", "_truth")
    _build: Callable[[], Node]
    _truth: bool

    @staticmethod
    def of(build: Callable[[], Node], truth: bool) -> Comparison:
        comparison = object.__new__(Comparison)
        known = {"given_name": None, "scope": current_scope.get(), "origin": user_line()}
        comparison._fill({**known, "identity": Identity(), "_build": build, "_truth": truth})
        return comparison

    def _fill(self, fields: Mapping[str, Any]) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        fields = ("operation", "inputs", "shape", "dtype", "attrs", "body")
        if name not in fields:
            raise AttributeError(f"a node has no attribute {name!r}")
        try:
            built = self._build()
        except FwdGraphError as error:  # worded for the comparison, and not for the op that first uses it
            raise type(error)(str(error)) from None
        self._fill({each: getattr(built, each) for each in fields})
        return getattr(built, name)

    def __bool__(self) -> bool:
        return self._truth if hasattr(self, "_truth") else super().__bool__()
