"""Loops and branches. Each builds its subgraphs by calling the functions that it is given, on nodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, FwdGraphError, ShapeError
from fwdgraph.ir.arrays import BOOL, FLOAT32, FLOAT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered
from fwdgraph.ir.shapes import as_shape, broadcast, show
from fwdgraph.ir.sizes import may_be_equal
from fwdgraph.ir.subgraph import ARGUMENT, CARRY, copies, outside
from fwdgraph.ops.control_primitives import (
    WHILE,
    argument_like,
    branch,
    element_of,
    every,
    is_number,
    loop,
    result,
    scan_over,
)
from fwdgraph.ops.define import as_nodes
from fwdgraph.ops.draw_keys import StepCounter
from fwdgraph.ops.elementwise import to_dtype
from fwdgraph.ops.leaves import scalar
from fwdgraph.ops.movement import broadcast_to, to_shape
from fwdgraph.ops.size_checks import matched_to, with_shape
from fwdgraph.ops.traced import traceable, untraced
from fwdgraph.ops.trees import leaves, like, mapped, structure

__all__ = ["cond", "scan", "while_loop"]


@traceable
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    *,
    name: str | None = None,
) -> tuple[Any, Any]:
    """Run `step(carry, x) -> (carry, y)` along the first axis of `xs`. Returns the last carry and all ys.

        total, running = fg.scan(lambda total, x: (total + x, total + x), 0.0, xs)

    Each may be a node, None, or nested tuples, lists and dicts of nodes. Without `xs`, `length` gives the
    number of steps. With `reverse`, the last step runs first, and ys keeps the order of xs.
    """
    with _errors_of("scan", name):
        _require_functions(step)
        sequences = _nodes(xs)
        if any(not x.shape for x in sequences) or (length is None and not sequences):
            raise ShapeError("it needs xs with a first axis to step along, or else length=")
        (steps,) = sequences[0].shape[:1] if length is None else as_shape([length])
        if not all(may_be_equal(x.shape[0], steps) for x in sequences):
            raise ShapeError(f"the lengths differ: {[x.shape[0] for x in sequences]}, for {steps} steps")
        sequences = [with_shape(x, (steps, *x.shape[1:])) for x in sequences]
    counter, elements = StepCounter(), list(map(element_of, sequences))

    def one_step(carry: Any) -> tuple[Any, Any]:
        returned = step(carry, like(xs, elements))
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            found = "one node" if isinstance(returned, Node) else structure(returned)
            raise DTypeError(f"scan: step must return a pair (carry, y), got {found}; y may be None")
        return returned[0], returned[1]

    first, carries, following, y = _settled("scan", name, init, one_step)
    starts, carries, results = counter.added(first, carries, [*following, *_nodes(y)])
    control = scan_over(starts, sequences, [*carries, *elements], results, steps, bool(reverse))
    names = _names(name)
    stacked = [
        every(control, node, next(names)) for node in control.attrs["subgraphs"][0].results[len(starts) :]
    ]
    return like(init, [result(control, at, next(names)) for at in range(len(first))]), like(y, stacked)


@traceable
def while_loop(
    going: Callable[[Any], Any], step: Callable[[Any], Any], init: Any, *, name: str | None = None
) -> Any:
    """Replace the carry by `step(carry)` for as long as `going(carry)` is true, and return the last one.

        root = fg.while_loop(lambda r: abs(r * r - a) > 1e-6, lambda r: (r + a / r) / 2, a)

    The carry is as for `scan`. No gradient passes through this loop.
    """
    with _errors_of("while_loop", name):
        _require_functions(going, step)
    counter = StepCounter()
    first, carries, following, _ = _settled("while_loop", name, init, lambda carry: (step(carry), None))
    flag = _as_flag("while_loop", "going must give", going(like(init, carries)))
    captured = {
        node: node
        for node in outside([flag], lambda node: node.serial > carries[0].serial and bool(node.inputs))
    }

    def flag_for(values: Sequence[Node]) -> Node:
        return copies([flag], captured | dict(zip(carries, values)))[flag]

    arguments = [argument_like(CARRY, flag), *carries]  # the first carry says whether to go on
    step_parts = counter.added([flag_for(first), *first], arguments, [flag_for(following), *following])
    control = loop(WHILE, *step_parts)
    names = _names(name)
    return like(init, [result(control, 1 + at, next(names)) for at in range(len(first))])


@traceable
def cond(
    flag: Any,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    *operands: Any,
    name: str | None = None,
) -> Any:
    """`if_true(*operands)` if the one boolean `flag` holds, and otherwise `if_false(*operands)`.

        y = fg.cond(fg.max(x) > 1, lambda x: x / fg.max(x), lambda x: x, x)

    Only the chosen branch runs. Both must give the same shapes, in the same tuples, lists or dicts.
    """
    with _errors_of("cond", name):
        _require_functions(if_true, if_false)
    chooser, given = _as_flag("cond", "the flag must be", flag), mapped(lambda x: _nodes(x)[0], operands)
    start = argument_like(ARGUMENT, chooser)
    yes, no = if_true(*given), if_false(*given)
    with _errors_of("cond", name):
        if structure(yes) != structure(no):
            raise ShapeError(f"one branch gives {structure(yes)}, and the other {structure(no)}")
        pairs = [_alike(*as_nodes(list(map(untraced, pair)))) for pair in zip(leaves(yes), leaves(no))]
    control, names = branch(chooser, [[pair[side] for pair in pairs] for side in (0, 1)], start), _names(name)
    return like(yes, [result(control, at, next(names)) for at in range(len(pairs))])


@contextmanager
def _errors_of(op: str, name: str | None) -> Iterator[None]:
    try:
        yield
    except FwdGraphError as error:
        raise type(error)(f"{op if name is None else f'{op} {name!r}'}: {error}") from None


def _require_functions(*functions: Any) -> None:
    for function in functions:
        if not callable(function):
            raise DTypeError(f"expected a function, such as lambda: x, got {type(function).__name__}")


def _names(name: str | None) -> Iterator[str | None]:
    """The first result has the name, and the others name.1, name.2 and so on."""
    return (name and (f"{name}.{at}" if at else name) for at in count())


def _nodes(tree: Any) -> list[Node]:
    nodes = as_nodes(list(map(untraced, leaves(tree))), weak=False)
    if any(node.dtype.kind == "U" for node in nodes):
        raise DTypeError("text can only be an output of a graph")
    return nodes


def _as_flag(op: str, what: str, flag: Any) -> Node:
    (node,) = as_nodes([untraced(flag)])
    problem = f"{op}: {what} one boolean, got {node.dtype} {show(node.shape)}"
    if node.dtype != BOOL:
        raise DTypeError(f"{problem}; compare it, as in x > 0")
    if node.size != 1:
        raise ShapeError(f"{problem}; reduce it with np.any or np.all, or choose by element with fg.where")
    return to_shape(node, ())


def _alike(a: Node, b: Node) -> list[Node]:
    """Both in one dtype and shape. A plain number fills the shape of the other."""
    dtype, shape = np.result_type(a.dtype, b.dtype), b.shape if is_number(a) else a.shape
    both = [
        to_dtype(broadcast_to(x, shape) if is_number(x) and shape else matched_to(x, shape), dtype)
        for x in (a, b)
    ]
    if both[0].shape != both[1].shape:
        raise ShapeError(f"one branch gives the shape {show(a.shape)}, and the other {show(b.shape)}")
    return both


def _settled(
    op: str, name: str | None, init: Any, step: Callable[[Any], tuple[Any, Any]]
) -> tuple[list[Node], list[Node], list[Node], Any]:
    """The first carries, the step's arguments for them, the next carries, and the step's other result.

    A first carry is promoted and broadcast to what the step makes of it, and the step is then built again.
    """
    given = leaves(init)
    with _errors_of(op, name):
        first = [scalar(x, FLOAT32) if type(x) is float else _nodes(x)[0] for x in given]
    for attempt in count():
        carries = [argument_like(CARRY, node) for node in first]
        carry, other = step(like(init, carries))
        with _errors_of(op, name):
            if structure(carry) != structure(init):
                raise ShapeError(
                    f"the carry starts as {structure(init)}, but a step makes it {structure(carry)}"
                )
            made = [as_nodes([untraced(x), old])[0] for x, old in zip(leaves(carry), carries)]
            made = [matched_to(x, old.shape) for x, old in zip(made, carries)]
            starts = first if attempt else _numbers_adapted(given, first, carries, made)
            wider = list(map(_widened, given, starts, starts if starts is not first else made))
            if all(map(lambda a, b: a is b, wider, first)):
                return first, carries, [_conformed(x, old) for x, old in zip(made, carries)], other
            if attempt > 2 * len(first) + 1:
                raise ShapeError(
                    f"the shape of the carry grows with each step, to {[show(x.shape) for x in made]}"
                )
            first = wider
    raise AssertionError


def _numbers_adapted(
    given: Sequence[Any], first: list[Node], carries: list[Node], made: list[Node]
) -> list[Node]:
    """A Python number that ends up as a float takes the dtype of the step's other floats, or else float64."""
    numbers = {
        carry
        for value, carry, x in zip(given, carries, made)
        if type(value) in (int, float) and x.dtype.kind == "f"
    }
    if not numbers:
        return first
    sources = ordered(made, lambda node: node.inputs if node.serial > carries[0].serial else ())
    others = (x for x in sources if (x.serial < carries[0].serial or not x.inputs) and x not in numbers)
    dtype = np.result_type(
        *([x.dtype for x in others if x.dtype.kind == "f" and not is_number(x)] or [FLOAT64])
    )
    adapted = [
        scalar(value, dtype) if carry in numbers and x.dtype != dtype else x
        for value, carry, x in zip(given, carries, first)
    ]
    return first if all(map(lambda a, b: a is b, adapted, first)) else adapted


def _widened(given: Any, start: Node, made: Node) -> Node:
    try:
        shape = broadcast(start.shape, made.shape)
    except ShapeError:
        raise ShapeError(
            f"a carry starts with the shape {show(start.shape)}, but a step makes it {show(made.shape)}"
        ) from None
    dtype = np.result_type(start.dtype, made.dtype)
    if (shape, dtype) == (start.shape, start.dtype):
        return start
    value = scalar(given, dtype) if type(given) in (int, float) else to_dtype(start, dtype)
    return value if value.shape == shape else broadcast_to(value, shape)


def _conformed(made: Node, carry: Node) -> Node:
    """A step may give a number in place of an array, but it is a mistake to lose an axis."""
    if made.shape != carry.shape and not is_number(made):
        raise ShapeError(
            f"a carry starts with the shape {show(carry.shape)}, but a step makes it {show(made.shape)}"
        )
    return to_dtype(made if made.shape == carry.shape else broadcast_to(made, carry.shape), carry.dtype)
