"""The table of operators. Each is a function, whose signature says all that the importer needs to know.

    @rule("Squeeze")
    def squeeze(x: Node, axes: Ints | None = None) -> Node: ...

Positional parameters take the operator's inputs. Their annotations say in what form: `Node`, any `Value`,
or known at import as `Ints`, a `Shape` or an `Array`. Attributes come by name, so `axes` above serves both
the old opsets, where it is an attribute, and the new. An attribute that is not in the signature, or not
among the values of its `Literal`, is reported as unsupported. A parameter named `context` gets a `Context`.
"""

import inspect
import operator
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from types import NoneType
from typing import Any, Literal, NamedTuple

from fwdgraph.interop.onnx.batch import Batch
from fwdgraph.interop.onnx.values import Value


class Context(NamedTuple):
    name: str  # of the node's first output
    outputs: int
    opset: int
    freed: Batch | None
    run: Callable[[Any, Sequence[Value]], list[Value]]  # imports a subgraph, given its inputs


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    since: int
    whole: bool

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def forms(self) -> Mapping[str, Any]:
        """The annotation of each parameter, less any `| None`."""
        return {name: _required(each.annotation) for name, each in self.signature.parameters.items()}

    def is_optional(self, parameter: str) -> bool:
        return NoneType in typing.get_args(self.signature.parameters[parameter].annotation)

    def accepts(self, attribute: str, value: Any) -> bool:
        form = self.forms.get(attribute)
        if typing.get_origin(form) is list and isinstance(value, list):
            return all(_allows(typing.get_args(form)[0], item) for item in value)
        return attribute in self.signature.parameters and _allows(form, value)


def _required(hint: Any) -> Any:
    if typing.get_origin(hint) is not typing.Union:
        return hint
    return reduce(operator.or_, (each for each in typing.get_args(hint) if each is not NoneType))


def _allows(form: Any, value: Any) -> bool:
    return typing.get_origin(form) is not Literal or value in typing.get_args(form)


RULES: dict[str, list[Rule]] = {}


def rule[F: Callable[..., Any]](*operators: str, since: int = 1, whole: bool = True) -> Callable[[F], F]:
    """Import these operators with the decorated function, from the opset `since` until a later rule.

    What it builds becomes one node, named after the operator, unless `whole` is False.
    """

    def register(function: F) -> F:
        for name in operators:
            RULES.setdefault(name, []).append(Rule(function, since, whole))
        return function

    return register


def find_rule(name: str, opset: int) -> Rule | None:
    fitting = [each for each in RULES.get(name, ()) if each.since <= opset]
    return max(fitting, key=lambda each: each.since, default=None)
