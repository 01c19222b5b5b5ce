"""Matching a caller's arrays to a graph's inputs. Every engine checks its feeds here."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.errors import FeedError, GraphError
from fwdgraph.graph.rows import Axes, along, batch_axes, with_batch
from fwdgraph.graph.tables import columns_of, is_row, is_table, read_table
from fwdgraph.ir.arrays import Array, as_numbers, convert
from fwdgraph.ir.node import Node
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import Name, Size, free_names, resolve
from fwdgraph.ops.draw_keys import is_seed
from fwdgraph.ops.leaves import INPUT


class Feeds(NamedTuple):
    arrays: list[Array]
    sizes: dict[str, int]
    single_row: bool  # the batch axis was left out, so results leave it out too


class Signature:
    """The inputs of a graph, their free sizes, and where the batch lies in each."""

    def __init__(self, inputs: Sequence[Node], names: Sequence[str], keys: Mapping[Node, Any] = {}) -> None:
        """`keys` says what the key of each random draw adds to the seed."""
        self.keys = keys
        self.inputs, self.names = tuple(inputs), tuple(names)
        self.seed = next(filter(is_seed, inputs), None)  # the last input, if the graph has random draws
        self._name_set = frozenset(names)
        self.sizes = tuple(dict.fromkeys(free_names(size for node in inputs for size in node.shape)))
        self.batch = _batch_of(inputs, self.sizes)
        self.batch_axes = tuple(batch_axes(node.shape, self.batch) for node in inputs)
        self.tables = {node: columns_of(node) for node in inputs if is_table(node)}
        self._checks = tuple(zip(inputs, (f"input {name!r}" for name in names), self.batch_axes))

    def free_batch(self, purpose: str) -> Name:
        """The free size that counts independent examples, for a `purpose` that cannot do with a guess."""
        if not isinstance(self.batch, Name):
            raise GraphError(f"{purpose} needs inputs with the free size 'batch', such as ('batch', 784)")
        shapes = [node.shape for node in self.inputs if free_names(node.shape)]
        in_every_input = [size for size in self.sizes if all(size in shape for shape in shapes)]
        if not _says_batch(self.batch) and in_every_input != [self.batch]:
            raise GraphError(
                f"{purpose} cannot tell which of the free sizes {list(self.sizes)} is the batch; "
                "name that one 'batch' in the shapes of the inputs"
            )
        return self.batch

    def arrange(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """One value for each input, from values given by position, by name or as one dict."""
        if self.seed is not None:
            return self._with_seed(args, dict(named))
        if len(args) == 1 and isinstance(args[0], Mapping) and not named:
            if self.tables and len(self.names) == 1 and is_row(args[0], self.inputs[0], self.names[0]):
                return args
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

    def _with_seed(self, args: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        """The other feeds, and then the seed: a fresh one, unless it is given."""
        seed = named.pop("seed", None)
        if len(args) == 1 and isinstance(args[0], Mapping):
            args = [dict(args[0])]
            seed = args[0].pop("seed", seed)
        elif len(args) == len(self.names) and seed is None:
            *args, seed = args
        return [*self._unseeded.arrange(args, named), int.from_bytes(os.urandom(8)) if seed is None else seed]

    @functools.cached_property
    def _unseeded(self) -> Signature:
        return Signature(self.inputs[:-1], self.names[:-1])

    def _mismatch(self, problem: str) -> FeedError:
        return FeedError(f"{problem}; the inputs are {list(self.names)}")

    def bind(
        self, args: Sequence[Any], named: Mapping[str, Any], *, copy: bool, lazily: bool = False
    ) -> Feeds:
        """The feeds, checked and clean. `lazily` leaves those with a batch to be cleaned a part at a time."""
        arrays: list[Array] = []
        sizes: dict[str, int] = {}
        single_row = self.batch is not None
        for (node, what, axes), given in zip(self._checks, self.arrange(args, named)):
            value = self.untabled(given, node, what) if self.tables else given
            array = (
                as_numbers(value, what) if lazily and axes else convert(value, node.dtype, what, copy=copy)
            )
            single_row = single_row and (not axes or array.ndim < len(node.shape))
            arrays.append(fitted(array, node, sizes, what, axes))
        return Feeds(arrays, sizes, single_row)

    def by_node(self, arrays: Sequence[Array]) -> dict[Node, Array]:
        """The value of each input, and of each random draw's key."""
        values = dict(zip(self.inputs, arrays))
        if self.seed is not None:
            values |= {key: np.add(values[self.seed], offset) for key, offset in self.keys.items()}
        return values

    def untabled(self, value: Any, node: Node, what: str) -> Any:
        """A value for a node, with its columns in order and its text as codes if the node says how."""
        return read_table(value, node, self.tables[node], what) if node in self.tables else value

    def cleaned(self, arrays: Sequence[Array]) -> list[Array]:
        """An array for each input, or for some of its rows, in C order and in the input's dtype."""
        return [convert(x, node.dtype, what, copy=False) for x, (node, what, _) in zip(arrays, self._checks)]

    def rows(self, arrays: Sequence[Array], part: slice) -> list[Array]:
        """Clean feeds for a part of the batch."""
        return self.cleaned([array[along(axes, part)] for array, axes in zip(arrays, self.batch_axes)])


def _says_batch(name: str) -> bool:
    return "batch" in name.lower()


def _batch_of(inputs: Sequence[Node], sizes: Sequence[Name]) -> Size | None:
    """The size "batch"; or else one such as "batch_size", the first free leading size, or a leading 1."""
    if "batch" in sizes:
        return Name("batch")
    leading = [node.shape[0] for node in inputs if node.shape]
    candidates = [*filter(_says_batch, sizes), *(size for size in leading if isinstance(size, Name))]
    return candidates[0] if candidates else 1 if 1 in leading else None


def fitted(array: Array, node: Node, sizes: dict[str, int], what: str, axes: Axes = ()) -> Array:
    """`array`, checked against the node's shape, with its batch `axes`. New free sizes join `sizes`."""
    shape = node.shape
    whole = array if array.ndim == len(shape) else with_batch(array, node, axes)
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
