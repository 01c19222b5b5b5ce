"""How a layer is written: as a composite whose operands may be left out.

A layer's node lists in `attrs["operands"]` the arguments that its inputs were given as. Its other attrs
are the options.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fwdgraph.errors import DTypeError, ShapeError
from fwdgraph.ir.node import Kind, Node, Op
from fwdgraph.ir.sizes import Shape, show
from fwdgraph.ops.define import Builder, OpFunction, apply, public_function


def layer(*operands: str) -> Callable[[Builder], OpFunction]:
    """Make an op of a function. The arguments named here are values or None, and the rest are options."""

    def register(build: Builder) -> OpFunction:
        op = Op(build.__name__, Kind.COMPOSITE)

        def make(arguments: dict[str, Any], name: str | None) -> Node:
            options = {key: _plain(value) for key, value in arguments.items() if key not in operands}
            values = {key: arguments[key] for key in operands}
            return layer_node(op, functools.partial(build, **options), values, options, name)

        return public_function(op, build, make)

    return register


def layer_node(
    op: Op, build: Builder, values: Mapping[str, Any], options: Mapping[str, Any], name: str | None
) -> Node:
    """The node for `build(**values)`, with those values that are not None as its inputs."""
    given = {key: value for key, value in values.items() if value is not None}

    def body(*nodes: Node) -> Node:
        needed = [
            key for key, each in inspect.signature(build).parameters.items() if each.default is each.empty
        ]
        if missing := [key for key in needed if key not in given]:
            raise DTypeError(f"{missing[0]} cannot be None")
        return build(**dict(zip(given, nodes)))

    node = apply(op, body, list(given.values()), name)
    return replace(node, attrs={"operands": tuple(given), **options})


def _plain(option: Any) -> Any:
    """An option as numbers and tuples, which a caller cannot change later."""
    if isinstance(option, np.ndarray | np.generic):
        option = option.tolist()
    return tuple(map(_plain, option)) if isinstance(option, list | tuple) else option


def require_shape(shape: Shape, **nodes: Node | None) -> None:
    for what, node in nodes.items():
        if node is not None and node.shape != shape:
            raise ShapeError(f"{what} must have shape {show(shape)}, got {show(node.shape)}")
