"""Builds the nodes for each call of a traced module, by its rule or by its decomposition."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from fwdgraph.errors import FwdGraphError, ModelError
from fwdgraph.interop.torch import operators  # noqa: F401  (fills the table)
from fwdgraph.interop.torch.aliases import Variable, View
from fwdgraph.interop.torch.decomposing import SYMBOLIC, decomposed, unsupported
from fwdgraph.interop.torch.naming import Namer, modules_of, origin_of, scope_of
from fwdgraph.interop.torch.scalars import on_scalars
from fwdgraph.interop.torch.sizes import Sizes
from fwdgraph.interop.torch.table import Call, array_of, dtype_of, find_rule
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind, Op
from fwdgraph.ir.order import ordered
from fwdgraph.ir.provenance import building_at
from fwdgraph.ir.shapes import show
from fwdgraph.ops.control import cond
from fwdgraph.ops.draw_keys import is_key
from fwdgraph.ops.elementwise import stop_gradient, to_dtype
from fwdgraph.ops.formulas import truth
from fwdgraph.ops.leaves import constant
from fwdgraph.ops.movement import to_shape
from fwdgraph.ops.placing import with_gradient_of

# These say where and how a result is stored, and its dtype is known anyway.
_STORAGE_OPTIONS = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator")
_ASSERTION = torch.ops.aten._assert_scalar.default
_DETACHING = (torch.ops.aten.detach.default, torch.ops.aten.detach_.default)


class Translator:
    def __init__(self, sizes: Sizes, namer: Namer, keeps_stops: bool) -> None:
        self._sizes, self._namer, self._keeps_stops = sizes, namer, keeps_stops
        self._decomposing: list[Any] = []
        self._has_gradients = True

    def run(self, module: Any, arguments: Sequence[Any]) -> Any:
        """The module's results. Tensors come and go as variables."""
        values: dict[Any, Any] = {}
        given = iter(arguments)
        for step in module.graph.nodes:
            args, kwargs = map_arg((step.args, step.kwargs), values.__getitem__)
            if step.op == "output":
                return args[0]
            if step.op == "placeholder":
                values[step] = next(given)
            elif step.op == "get_attr":
                held = operator.attrgetter(step.target)(module)
                values[step] = Variable(partial(constant, array_of(held))) if torch.is_tensor(held) else held
            elif self._decomposing:
                values[step] = self._step(step, args, kwargs)
            else:
                values[step] = self._users_step(step, args, kwargs)

    def _users_step(self, step: Any, args: Any, kwargs: Any) -> Any:
        try:
            with building_at(scope_of(step), origin_of(step)):
                return self._step(step, args, kwargs)
        except (FwdGraphError, TypeError) as error:  # the latter where a rule cannot take an argument
            if isinstance(step.target, torch._ops.HigherOrderOperator) and isinstance(error, ModelError):
                raise
            module = "".join(f" in {each!r}" for each in modules_of(step)[-1:])
            line = f" at {origin}" if (origin := origin_of(step)) else ""
            raise ModelError(f"{_name_of(step.target)}{module}{line}: {error}") from error

    def _step(self, step: Any, args: Any, kwargs: Any) -> Any:
        target, result = step.target, step.meta.get("val")
        if target is operator.getitem:
            return args[0][args[1]]
        if isinstance(target, type):  # a named tuple of results
            return args
        if isinstance(result, torch.SymInt) and self._sizes.knows(result):
            return self._sizes.of(result)
        if isinstance(target, torch._ops.HigherOrderOperator):
            return self._nested(target, args)
        if not isinstance(target, torch._ops.OpOverload):
            return on_scalars(target, _read(args), result)
        fakes, named_fakes = map_arg((step.args, step.kwargs), lambda each: each.meta.get("val"))
        if target is _ASSERTION and isinstance(fakes[0], torch.SymBool) and self._sizes.knows(fakes[0]):
            self._sizes.assume(fakes[0].node.expr)
        if result is None and not target._schema.is_mutable:  # an assertion
            return None
        namer = (lambda op: None) if self._decomposing else partial(self._namer.name, step, is_last=False)
        return self._operator(step, args, kwargs, Call(fakes, named_fakes, result, self._sizes, namer))

    def _nested(self, target: Any, args: Any) -> Any:
        if target.name() == "wrap_with_set_grad_enabled":
            before, self._has_gradients = self._has_gradients, args[0]
            results = self.run(args[1], args[2:])
            self._has_gradients = before
            return results
        if target.name() == "wrap_with_autocast" and not args[2]:
            return self.run(args[4], args[5:])
        if target.name() == "cond":
            flag, *branches, operands = args
            on_true, on_false = (lambda each=each: list(_read(self.run(each, operands))) for each in branches)
            return [_variable(x) for x in cond(to_shape(truth(_read(flag)), ()), on_true, on_false)]
        raise unsupported(target.name())

    def _operator(self, step: Any, args: Any, kwargs: Any, call: Call) -> Any:
        target, writes = _without_write(step.target)
        operands, options = _read(args), _read(kwargs)
        result = self._nodes(target, operands, options, call)
        result = _cast(result, call.dtype) if writes else result
        stops = self._keeps_stops and (step.target in _DETACHING or not self._has_gradients)
        if stops and not self._decomposing:
            result = map_aggregate(result, _stopped)
        if not self._decomposing:
            result = self._presented(step, target, result, tree_leaves((operands, options)))
        if writes and torch.Tag.inplace_view not in step.target.tags:  # unlike squeeze_, it changes elements
            args[0].write(with_gradient_of(operands[0], result) if stops else result)
            return args[0]

        def variable(at: int, value: Any, fake: Any) -> Any:
            if not (isinstance(value, Node) and torch.is_tensor(fake)):
                return value
            if not (args and isinstance(args[0], Variable) and _share_memory(fake, call.args[0])):
                return _variable(value)

            def look(base: Node) -> Node:
                seen: Node = tree_leaves(self._nodes(target, (base, *operands[1:]), options, call))[at]
                return _stopped(seen) if stops else seen

            return View(value, args[0], look, is_detached=stops)

        values, tree = tree_flatten(result)
        pairs = enumerate(zip(values, tree_leaves(call.result)))
        return tree_unflatten([variable(at, *pair) for at, pair in pairs], tree)

    def _nodes(self, target: Any, args: Any, kwargs: Any, call: Call) -> Any:
        rule, result = find_rule(target), NotImplemented
        if rule is not None:
            positional, named = _by_schema(target, args, kwargs)
            if rule.promotes:
                positional = map_aggregate(positional, lambda x: _cast(x, call.dtype))
            result = rule.function(*positional, **named, **({"call": call} if rule.takes_call else {}))
        if result is NotImplemented:
            result = self._by_decomposition(target, args, kwargs, call)
        if isinstance(result, list | tuple):
            return [_conformed(*pair, call) for pair in zip(result, call.result)]
        return _conformed(result, call.result, call)

    def _by_decomposition(self, target: Any, args: Any, kwargs: Any, call: Call) -> Any:
        if self._decomposing.count(target) > 2:  # it is defined by a primitive that is defined by it
            raise unsupported(target)
        pairs = zip(tree_leaves((args, dict(kwargs))), tree_leaves((call.args, dict(call.kwargs))))
        inputs = [
            _variable(x) if torch.is_tensor(fake) else x for x, fake in pairs if isinstance(fake, SYMBOLIC)
        ]
        self._decomposing.append(target)
        try:
            return _read(self.run(decomposed(target, call), inputs))
        finally:
            self._decomposing.pop()

    def _presented(self, step: Any, target: Any, result: Any, arguments: list[Any]) -> Any:
        """Each result of a call in `forward` as one named node, whatever it is made of."""
        operands = tuple(dict.fromkeys(x for x in arguments if isinstance(x, Node)))
        rule = find_rule(target)

        def presented(x: Any) -> Any:
            if not isinstance(x, Node) or x in operands:
                return x
            is_simple = all(each in operands or not each.inputs for each in x.inputs)
            if not is_simple and (rule is None or rule.is_one_node):
                inside = ordered([x], lambda node: () if node in operands else node.inputs)
                inputs = (*operands, *filter(is_key, inside))  # a random draw has a hidden input
                x = Node(Op(_name_of(target), Kind.COMPOSITE), inputs, x.shape, x.dtype, body=x)
            name = self._namer.name(step, x.op)
            return x if name is None else replace(x, given_name=name)

        return map_aggregate(result, presented)


def _name_of(target: Any) -> str:
    return str(target.__name__).partition(".")[0].strip("_")


def _variable(node: Node) -> Variable:
    return Variable(lambda: node)


def _read(values: Any) -> Any:
    return map_aggregate(values, lambda x: x.read() if isinstance(x, Variable) else x)


def _cast(x: Any, dtype: Any) -> Any:
    return to_dtype(x, dtype) if isinstance(x, Node) else x


def _stopped(x: Any) -> Any:
    return stop_gradient(x) if isinstance(x, Node) and x.dtype.kind == "f" else x


def _share_memory(a: Any, b: Any) -> bool:
    return torch.is_tensor(b) and a.untyped_storage() is b.untyped_storage()


def _without_write(target: Any) -> tuple[Any, bool]:
    """The operator that returns what this one writes to its first argument: add for add_."""
    name, first = target.overloadpacket.__name__, target._schema.arguments[:1]
    if any(each.is_out for each in target._schema.arguments):
        raise ModelError("out= is not supported; use the result of the call")
    if not (first and first[0].is_write):
        return target, False
    if find_rule(target):
        return target, True
    plain = getattr(torch.ops.aten, name.replace("__i", "__") if name[:3] == "__i" else name[:-1], None)
    for overload in plain.overloads() if plain else ():
        if _argument_types(getattr(plain, overload)) == _argument_types(target):
            return getattr(plain, overload), True
    raise unsupported(target)


def _argument_types(target: Any) -> list[str]:
    return [str(each.type) for each in target._schema.arguments]


def _by_schema(target: Any, args: Any, kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    later = [each for each in target._schema.arguments[len(args) :] if not each.kwarg_only]
    skipped = [*_STORAGE_OPTIONS, *(each.name for each in later)]
    positional = [*args, *(kwargs.get(each.name, each.default_value) for each in later)]
    return positional, {key: value for key, value in kwargs.items() if key not in skipped}


def _conformed(x: Any, fake: Any, call: Call) -> Any:
    if not (isinstance(x, Node) and torch.is_tensor(fake)):
        return x
    known = [pair for pair in zip(x.shape, fake.shape) if all(isinstance(size, int) for size in pair)]
    if x.ndim != fake.ndim or any(ours != theirs for ours, theirs in known):
        raise ModelError(
            f"these arguments are not supported: they give {show(x.shape)} for {show(fake.shape)}"
        )
    is_view = any(_share_memory(fake, each) for each in call.args[:1])  # which also serves to look at indices
    return x if is_view else to_dtype(x, dtype_of(fake.dtype))
