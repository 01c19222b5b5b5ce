"""A node is one operation applied to other nodes. It holds no computed value and never changes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError
from fwdgraph.ir.array_methods import ArrayMethods
from fwdgraph.ir.arrays import DType, read_only
from fwdgraph.ir.identity import AutomaticName, Identity, Serial
from fwdgraph.ir.op import Kind, Op
from fwdgraph.ir.provenance import Origin, current_scope, user_line
from fwdgraph.ir.shapes import Shape, show
from fwdgraph.ir.sizes import Name, free_names


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node(ArrayMethods):
    """A value in a network: an input, a parameter, a constant or the result of an op.

    It has the `inputs` that it is computed from, a `shape`, a `dtype`, the op's options in `attrs`, and the
    line that built it in `origin`. Operators, NumPy's functions and array methods build new nodes.
    """

    operation: Op
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: DType
    attrs: Mapping[str, Any] = field(default_factory=dict)
    body: Node | None = None  # for a composite, the same value in terms of other ops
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
    def op(self) -> str:
        """The name of the op, such as "matmul"."""
        return self.operation.name

    @property
    def kind(self) -> Kind:
        """The family of the op."""
        return self.operation.kind

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def serial(self) -> Serial:
        """A key that sorts nodes in their order of creation."""
        return self.identity.serial

    @property
    def sources(self) -> tuple[Node, ...]:
        """The nodes that the value is computed from: a composite's body, or else the inputs."""
        return self.inputs if self.body is None else (self.body,)

    @property
    def sizes_read(self) -> list[Name]:
        """The free sizes that the value is computed from, besides its sources."""
        options = [self.attrs[key] for key in self.operation.sizes] if self.body is None else []
        names = free_names(size for each in options for size in (each if isinstance(each, tuple) else [each]))
        for subgraph in self.attrs.get("subgraphs", ()) if self.kind is Kind.CONTROL else ():
            names += {name: None for x in subgraph.nodes for name in (*free_names(x.shape), *x.sizes_read)}
        return names

    def is_a(self, *ops: Op | Callable[..., Any]) -> bool:
        """Whether this is the result of one of these ops, as in `node.is_a(fg.relu)`."""
        for op in ops:  # noqa: SIM110 (a generator would take twice as long, and every pass asks this often)
            if op is self.operation or getattr(op, "operation", None) is self.operation:
                return True
        return False

    def __repr__(self) -> str:
        return f"<Node {self.name!r}: {self.op} {self.dtype} {show(self.shape)}>"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        from fwdgraph.draw import mimebundle

        return mimebundle(self)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = (self.inputs, self.shape, self.dtype, dict(self.attrs), self.body, self.given_name)
        return _unpickled, (self.identity, self.operation, *fields, self.scope, self.origin)

    def __deepcopy__(self, memo: Any) -> Node:
        return self


def as_node_tuple(nodes: Any, what: str) -> tuple[Node, ...]:
    """One node or several, as a tuple. `what` names them in an error."""
    found = tuple(nodes) if isinstance(nodes, Iterable) and not isinstance(nodes, Node | str) else (nodes,)
    for node in found:
        if not isinstance(node, Node):
            raise DTypeError(f"{what} must be nodes, got {type(node).__name__}")
    return found


def counterpart(node: Node, **changes: Any) -> Node:
    """The node with other weights in it or behind it. As a key, each stands for the other."""
    return _with_identity(replace(node, **changes), node.identity)


def _own_copy(option: Any) -> Any:
    if isinstance(option, np.ndarray) and option.flags.writeable:
        return read_only(option.copy())
    return list(option) if isinstance(option, list) else option


def _with_identity(node: Node, identity: Identity) -> Node:
    object.__setattr__(node, "identity", identity)
    return node


def _unpickled(identity: Identity, *fields: Any) -> Node:
    return _with_identity(Node(*fields), identity)
