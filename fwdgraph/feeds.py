"""Matching a caller's arrays to a graph's inputs. Every engine checks its feeds here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fwdgraph.arrays import Array, as_numbers, convert
from fwdgraph.errors import FeedError
from fwdgraph.node import Node
from fwdgraph.ops.leaves import INPUT
from fwdgraph.shapes import Size, free_names, resolve, show


class Feeds(NamedTuple):
    arrays: list[Array]
    sizes: dict[str, int]
    single_row: bool  # the batch axis was left out, so results leave it out too


class Signature:
    """The inputs of a graph, their free sizes, and which of them have a batch axis."""

    def __init__(self, inputs: Sequence[Node], names: Sequence[str]) -> None:
        self.inputs, self.names = tuple(inputs), tuple(names)
        self._name_set = frozenset(names)
        self.sizes = tuple(dict.fromkeys(free_names(size for node in inputs for size in node.shape)))
        leading = [node.shape[0] for node in inputs if node.shape]
        free = [size for size in leading if isinstance(size, str)]
        self.batch: Size | None = free[0] if free else 1 if 1 in leading else None
        self.batched = tuple(node.shape[:1] == (self.batch,) for node in inputs)
        self._checks = tuple(zip(inputs, (f"input {name!r}" for name in names), self.batched))

    def arrange(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """One value for each input, from values given by position, by name or as one dict."""
        if len(args) == 1 and isinstance(args[0], dict) and not named:
            named = {key.name if isinstance(key, Node) else key: value for key, value in args[0].items()}
            args = ()
        if len(args) == len(self.names) and not named:
            return args
        if len(args) > len(self.names):
            raise self._mismatch(f"got {len(args)} feeds")
        values = dict(zip(self.names, args))
        for name in named:
            if name not in self._name_set:
                raise self._mismatch(f"there is no input {name!r}")
            if name in values:
                raise FeedError(f"input {name!r} was given both by position and by name")
        values.update(named)
        try:
            return [values[name] for name in self.names]
        except KeyError as error:
            raise self._mismatch(f"input {error} is missing") from None

    def _mismatch(self, problem: str) -> FeedError:
        return FeedError(f"{problem}; the inputs are {list(self.names)}")

    def bind(self, args: Sequence[Any], named: Mapping[str, Any], *, copy: bool) -> Feeds:
        arrays: list[Array] = []
        sizes: dict[str, int] = {}
        single_row = self.batch is not None
        for (node, what, batched), value in zip(self._checks, self.arrange(args, named)):
            array = converted_for(node, value, what, copy=copy)
            single_row = single_row and (not batched or array.ndim < len(node.shape))
            arrays.append(fitted(array, node, sizes, what, batched))
        return Feeds(arrays, sizes, single_row)


def converted_for(node: Node, value: Any, what: str, *, copy: bool) -> Array:
    """`value` as a clean array of the node's dtype. `what` names it in an error."""
    if node.operation is INPUT and "columns" in node.attrs:
        value = _by_column_name(value, node.attrs["columns"], what)
    return convert(value, node.dtype, what, copy=copy)


def _by_column_name(value: Any, columns: tuple[str | None, ...], what: str) -> Any:
    """A DataFrame, or one row of it, with the columns that the input names, in its order."""
    found = list(value.keys() if hasattr(value, "iloc") else getattr(value, "columns", ()))
    if found == list(columns) or not any(isinstance(name, str) for name in found):
        return value
    read = [name for name in columns if name is not None]
    if missing := [name for name in read if name not in found]:
        raise FeedError(f"{what} is missing the columns {missing}; got {found}")
    if len(found) != len(set(read)):  # others, which may hold anything
        value, found = value[read], read
    numbers, places = as_numbers(value, what), {name: at for at, name in enumerate(found)}
    if numbers.shape[-1] != len(found):
        raise FeedError(f"{what} has more than one column of the same name")
    # NumPy reorders columns far sooner than pandas. One that is not read gets any numbers.
    return numbers[..., [places.get(name, 0) for name in columns]]


def fitted(array: Array, node: Node, sizes: dict[str, int], what: str, batched: bool = False) -> Array:
    """`array`, checked against the node's shape, with its batch axis. New free sizes join `sizes`."""
    shape = node.shape
    whole = array[None] if batched and array.ndim == len(shape) - 1 else array
    if whole.ndim != len(shape):
        raise _misfit(array, node, what)
    for size, found in zip(shape, whole.shape):
        if size == found:
            continue
        expected = sizes.setdefault(size, found) if isinstance(size, str) else resolve(size, sizes)
        if expected != found:
            known = "" if isinstance(size, int) else f" with {size} = {expected} like the other values"
            raise _misfit(array, node, what, known)
    return whole


def _misfit(array: Array, node: Node, what: str, known: str = "") -> FeedError:
    note = f": {node.attrs['note']}" if node.operation is INPUT and "note" in node.attrs else ""
    return FeedError(f"{what} expects shape {show(node.shape)}{known}, got {show(array.shape)}{note}")
