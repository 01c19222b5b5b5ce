"""How an op is written: one function from nodes to a node, under a decorator.

The decorator adds what all ops share. Arrays and numbers become constants, `name=` is accepted, and an
error names the op and the shapes of its operands.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from fwdgraph.errors import DTypeError, FwdGraphError, GraphError
from fwdgraph.ir.arrays import INT64, DType
from fwdgraph.ir.node import OPS, Kind, Node, Op
from fwdgraph.ir.order import owners
from fwdgraph.ir.sizes import Shape, show
from fwdgraph.ops.leaves import INPUT, PARAMETER, constant, scalar

Builder = Callable[..., Node]
Gradient = Callable[..., Any]

F = TypeVar("F", bound=Callable[..., Any])

_in_user_op = ContextVar("in_user_op", default=False)


class OpFunction(Protocol):
    def __call__(self, *operands: Any, name: str | None = None, **options: Any) -> Node: ...


class Traced:
    """What `fg.trace` gives a function in place of an array. It takes over any op that it is given to."""

    def intercept(self, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """The result of the call, made on the nodes behind the traced arguments."""
        raise NotImplementedError


def traceable(function: F) -> F:
    """Let a function on nodes be called in traced code."""

    @functools.wraps(function)
    def dispatch(*args: Any, **options: Any) -> Any:
        for argument in (*args, *options.values()):
            for item in argument if isinstance(argument, list | tuple) else [argument]:
                if isinstance(item, Traced):
                    return item.intercept(function, args, options)
        return function(*args, **options)

    return cast(F, dispatch)


def as_nodes(values: Sequence[Any], weak: bool = True) -> list[Node]:
    """Make constants of what is not a node. As in NumPy, a Python number adapts to the other dtypes."""
    strong = {
        position: value if isinstance(value, Node) else constant(value)
        for position, value in enumerate(values)
        if not (weak and type(value) in (int, float))  # a bool never changes another's dtype anyway
    }
    dtypes = [node.dtype for node in strong.values()]
    return [strong[at] if at in strong else _adapted(value, dtypes) for at, value in enumerate(values)]


def _adapted(number: float, dtypes: list[DType]) -> Node:
    dtype = np.result_type(*dtypes, number)
    for candidate in (dtype, INT64):  # so that pixels of uint8 can be divided by 256
        try:
            return scalar(number, candidate)
        except OverflowError:
            continue
    raise DTypeError(f"the number {number} is too large for {dtype}")


def apply(op: Op, build: Builder, values: Sequence[Any], name: str | None, weak: bool = True) -> Node:
    """The node for `build(*values)`, which stands in a graph as one `op`, whatever it is made of."""
    operands: list[Node] = []
    try:
        operands = as_nodes(values, weak)
        if any(node.dtype.kind == "U" for node in operands):
            raise DTypeError("text can only be an output of a graph")
        result = build(*operands)
    except FwdGraphError as error:
        label = op.name if name is None else f"{op.name} {name!r}"
        described = " and ".join(f"{node.dtype} {show(node.shape)}" for node in operands)
        cause = error.__dict__.get("cause", str(error))  # the op that the user called, not one inside it
        renamed = type(error)(f"{label} of {described}: {cause}" if operands else f"{label}: {cause}")
        renamed.__dict__["cause"] = cause
        raise renamed from None
    if _in_user_op.get():
        name = None  # the body is built anew for each use, and a name must be unique
    if result.operation is op and result.inputs == tuple(operands):
        return replace(result, given_name=name)
    return Node(op, tuple(operands), result.shape, result.dtype, body=result, given_name=name)


def primitive(
    kind: Kind,
    compute: Callable[..., Any],
    gradient: Gradient | None,
    *,
    operands: int = 1,
    weak: bool = True,
) -> Callable[[Builder], OpFunction]:
    """An op that each engine implements. Its function is the type rule, and returns `node_of(...)`."""
    return lambda build: register(Op(build.__name__, kind, compute, gradient), build, operands, weak)


def composite(
    gradient: Gradient | None = None, *, operands: int = 1, weak: bool = True
) -> Callable[[Builder], OpFunction]:
    """An op made of other ops. It needs a gradient only where the chain rule would lose accuracy."""
    return lambda build: register(Op(build.__name__, Kind.COMPOSITE, None, gradient), build, operands, weak)


def node_of(op: str, inputs: Sequence[Node], shape: Shape, dtype: DType, /, **attrs: Any) -> Node:
    return Node(OPS[op], tuple(inputs), shape, dtype, attrs)


def register(op: Op, build: Builder, operands: int, weak: bool = True) -> OpFunction:
    """A built-in op whose first `operands` arguments are values, and the rest options."""

    def make(arguments: dict[str, Any], name: str | None) -> Node:
        options = dict(list(arguments.items())[operands:])
        node = apply(op, functools.partial(build, **options), list(arguments.values())[:operands], name, weak)
        return node if node.body is None else replace(node, attrs=options)

    return public_function(op, build, make)


def public_function(op: Op, build: Builder, make: Callable[[dict[str, Any], str | None], Node]) -> OpFunction:
    """A function with the arguments of `build`, and `name=`. It hands them all, by name, to `make`."""
    OPS[op.name] = op
    signature = inspect.signature(build)

    @functools.wraps(build)
    def function(*args: Any, name: str | None = None, **keywords: Any) -> Node:
        try:
            bound = signature.bind(*args, **keywords)
            bound.apply_defaults()
            return make(bound.arguments, name)
        except FwdGraphError:
            raise
        except (TypeError, ValueError) as error:  # an option is unknown, or of the wrong type
            raise DTypeError(f"{op.name}: {error}") from error

    name_option = inspect.Parameter("name", inspect.Parameter.KEYWORD_ONLY, default=None)
    function.__dict__["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), name_option]
    )
    return traceable(function)


def define_op(name: str, body: Builder, gradient: Gradient | None = None) -> OpFunction:
    """Make an op of your own from existing ops. It runs, compiles, differentiates and draws as one node.

    `body(*inputs, **options)` returns a node. `gradient(upstream, output, *inputs, **options)`, if given,
    replaces the chain rule through the body, and returns one node or None for each input.
    """
    if not (isinstance(name, str) and name and callable(body) and (gradient is None or callable(gradient))):
        raise DTypeError("define_op takes a name, a function and, optionally, a gradient function")
    op = Op(name, Kind.COMPOSITE, None, gradient)

    def function(*operands: Any, name: str | None = None, **options: Any) -> Node:
        def build(*nodes: Node) -> Node:
            token = _in_user_op.set(True)
            try:
                result = body(*nodes, **options)
            finally:
                _in_user_op.reset(token)
            if not isinstance(result, Node):
                raise DTypeError(f"the body must return one node, got {type(result).__name__}")
            return result

        node = apply(op, build, operands, name)
        for inner in owners([node]):
            if inner.operation in (INPUT, PARAMETER):
                raise GraphError(
                    f"{op.name}: the body uses {inner.op} {inner.name!r}; pass that in as an operand"
                )
        return replace(node, attrs=options)

    function.__name__, function.__doc__ = name, body.__doc__
    return traceable(function)
