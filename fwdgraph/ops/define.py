"""How an op is written: one function from nodes to a node, under `@primitive` or `@composite`.

The arguments annotated `Operand` or `Indices` are the node's inputs, and the others are its options. The
decorator adds what all ops share. Arrays and numbers become constants, the result gets `name`, and an error
names the op and the shapes of its operands.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fwdgraph.errors import DTypeError, FwdGraphError, GraphError
from fwdgraph.ir.arrays import INT64, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import OPS, Kind, Op
from fwdgraph.ir.order import owners
from fwdgraph.ir.requirements import open_requirements
from fwdgraph.ir.shapes import Shape, show
from fwdgraph.ir.sizes import FreeSize
from fwdgraph.ops.leaves import INPUT, PARAMETER, constant, scalar
from fwdgraph.ops.traced import traceable

type Operand = Node | Any
"""A caller gives a node, an array or a number. The function under the decorator gets a node."""
type Indices = Node | Any
"""An operand that, even as a Python number, does not take on the dtype of the others."""

Builder = Callable[..., Node]
Gradient = Callable[..., Any]

_in_user_op = ContextVar("in_user_op", default=False)


def primitive[F: Callable[..., Any]](
    kind: Kind, compute: Callable[..., Any], gradient: Gradient | None, *, called: str = "", **traits: Any
) -> Callable[[F], F]:
    """An op that each engine implements. Its function is the type rule, and returns `node_of(...)`."""
    return lambda build: _op_function(Op(called or build.__name__, kind, compute, gradient, **traits), build)


def composite[F: Callable[..., Any]](
    gradient: Gradient | None = None, *, results: Sequence[str] = ()
) -> Callable[[F], F]:
    """An op made of other ops. It needs a gradient only where the chain rule would lose accuracy.

    One that returns a tuple gives a node for each of its `results`, whose name is in `attrs["result"]`.
    """
    return lambda build: _op_function(Op(build.__name__, Kind.COMPOSITE, None, gradient), build, results)


def node_of(op: str, inputs: Sequence[Node], shape: Shape, dtype: DType, /, **attrs: Any) -> Node:
    node = Node(OPS[op], tuple(inputs), shape, dtype, attrs)
    open_requirements(node)
    return node


def define_op(name: str, body: Builder, gradient: Gradient | None = None) -> Builder:
    """Make an op of your own from existing ops. It runs, compiles, differentiates and draws as one node.

    `body(*inputs, **options)` returns a node. `gradient(upstream, output, *inputs, **options)`, if given,
    replaces the chain rule through the body, and returns one node or None for each input.
    """
    if not (isinstance(name, str) and name and callable(body) and (gradient is None or callable(gradient))):
        raise DTypeError("define_op takes a name, a function and, optionally, a gradient function")
    op = Op(name, Kind.COMPOSITE, None, gradient)

    def function(*operands: Any, name: str | None = None, **options: Any) -> Node:
        def build(nodes: list[Node]) -> Node:
            token = _in_user_op.set(True)
            try:
                result = body(*nodes, **options)
            finally:
                _in_user_op.reset(token)
            if not isinstance(result, Node):
                raise DTypeError(f"the body must return one node, got {type(result).__name__}")
            return result

        node = _one_node(op, *_built(op, name, lambda: as_nodes(operands), build), options, name)
        for inner in owners([node]):
            if inner.is_a(INPUT, PARAMETER):
                raise GraphError(
                    f"{op.name}: the body uses {inner.op} {inner.name!r}; pass that in as an operand"
                )
        return node

    function.__name__, function.__doc__ = name, body.__doc__
    function.__dict__["operation"] = op
    return traceable(function)


def no_gradient(g: Node, y: Node, *operands: Node, **options: Any) -> list[None]:
    """The rule of an op that has no slope. A run then need not keep the values inside it."""
    return [None] * len(operands)


def as_nodes(values: Sequence[Any], weak: bool = True) -> list[Node]:
    """Make constants of what is not a node. As in NumPy, a number or a size adapts to the others."""
    strong = {
        position: value if isinstance(value, Node) else constant(value)
        for position, value in enumerate(values)
        if not (isinstance(value, FreeSize) or (weak and type(value) in (int, float)))
    }
    dtypes = [node.dtype for node in strong.values() if weak]
    return [strong[at] if at in strong else _adapted(value, dtypes) for at, value in enumerate(values)]


def _adapted(number: float | FreeSize, dtypes: list[DType]) -> Node:
    if isinstance(number, FreeSize):
        dtype = np.result_type(*dtypes, 0)
        dtype = dtype if dtype.kind == "f" else INT64
        return node_of("size", [], (), dtype, size=number, dtype=dtype)
    dtype = np.result_type(*dtypes, number)
    for candidate in (dtype, INT64):  # so that pixels of uint8 can be divided by 256
        try:
            return scalar(number, candidate)
        except OverflowError:
            continue
    raise DTypeError(f"the number {number} is too large for {dtype}")


def _op_function[F: Callable[..., Any]](op: Op, build: F, results: Sequence[str] = ()) -> F:
    OPS[op.name] = op
    signature = inspect.signature(build)
    annotations = {key: str(each.annotation) for key, each in signature.parameters.items()}
    forms = {key: form for key, form in annotations.items() if "Operand" in form or "Indices" in form}
    has_indices = any("Indices" in form for form in forms.values())
    has_optional = any("None" in form for form in forms.values())

    defaults = {key: each.default for key, each in signature.parameters.items()}
    positional = [key for key, each in signature.parameters.items() if each.kind is not each.KEYWORD_ONLY]
    required = {key for key in defaults if defaults[key] is signature.empty}

    def bound(args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        given = {**dict(zip(positional, args)), **keywords}
        if len(given) != len(args) + len(keywords) or not required <= given.keys() <= defaults.keys():
            signature.bind(*args, **keywords)  # it words the error, but is too slow for every call
        return defaults | given

    def call(arguments: dict[str, Any]) -> Any:
        name = arguments.pop("name", None)
        options = {key: _plain(value) for key, value in arguments.items() if key not in forms}
        given = {
            key: arguments[key] for key in forms if arguments[key] is not None or "None" not in forms[key]
        }
        listed = {key: _listed(key, value, forms[key]) for key, value in given.items()}

        def by_argument(nodes: list[Node]) -> Any:
            remaining = iter(nodes)
            taken = {key: [next(remaining) for _ in values] for key, values in listed.items()}
            return build(
                **{key: x if "Sequence" in forms[key] else x[0] for key, x in taken.items()}, **options
            )

        values = [value for each in listed.values() for value in each]
        operands, result = _built(op, name, lambda: as_nodes(values, weak=not has_indices), by_argument)
        attrs = {"operands": tuple(given), **options} if has_optional else options
        if not results:
            return _one_node(op, operands, result, attrs, name)
        names = [name, *(name and f"{name}.{each}" for each in results[1:])]
        parts = zip(_flattened(result), results, names)
        return _like(result, (_one_node(op, operands, x, {**attrs, "result": key}, n) for x, key, n in parts))

    @functools.wraps(build)
    def function(*args: Any, **keywords: Any) -> Any:
        try:
            return call(bound(args, keywords))
        except FwdGraphError:
            raise
        except (TypeError, ValueError) as error:  # an option is unknown, or of the wrong type
            raise DTypeError(f"{op.name}: {error}") from error

    function.__dict__["operation"] = op
    return cast(F, traceable(function))


def _listed(argument: str, value: Any, form: str) -> Sequence[Any]:
    if value is None:
        raise TypeError(f"{argument} cannot be None")
    if "Sequence" in form and not isinstance(value, list | tuple):
        raise TypeError(f"expected a list of one or more nodes, got {type(value).__name__}")
    return value if "Sequence" in form else [value]


def _plain(option: Any) -> Any:
    """An option as numbers and tuples, which a caller cannot change later."""
    if isinstance(option, np.ndarray | np.generic):
        option = option.tolist()
    return tuple(map(_plain, option)) if isinstance(option, list | tuple) else option


def _flattened(results: Any) -> list[Node]:
    return (
        [node for each in results for node in _flattened(each)] if isinstance(results, tuple) else [results]
    )


def _like(results: Any, nodes: Iterator[Node]) -> Any:
    return tuple(_like(each, nodes) for each in results) if isinstance(results, tuple) else next(nodes)


def _built(
    op: Op, name: str | None, make_operands: Callable[[], list[Node]], build: Callable[[list[Node]], Any]
) -> tuple[list[Node], Any]:
    """The operands, and what `build` makes of them. An error names the op and their shapes."""
    operands: list[Node] = []
    try:
        operands = make_operands()
        if any(node.dtype.kind == "U" for node in operands):
            raise DTypeError("text can only be an output of a graph")
        return operands, build(operands)
    except FwdGraphError as error:
        label = op.name if name is None else f"{op.name} {name!r}"
        described = " and ".join(f"{node.dtype} {show(node.shape)}" for node in operands)
        cause = error.__dict__.get("cause", str(error))  # the op that the user called, not one inside it
        renamed = type(error)(f"{label} of {described}: {cause}" if operands else f"{label}: {cause}")
        renamed.__dict__["cause"] = cause
        raise renamed from None


def _one_node(op: Op, operands: list[Node], result: Node, attrs: Mapping[str, Any], name: str | None) -> Node:
    """A node that stands in a graph as one `op`, whatever `result` is made of."""
    if _in_user_op.get():
        name = None  # the body is built anew for each use, and a name must be unique
    if result.operation is op and list(map(id, result.inputs)) == list(map(id, operands)):
        return result if name is None else replace(result, given_name=name)
    return Node(op, tuple(operands), result.shape, result.dtype, attrs, body=result, given_name=name)
