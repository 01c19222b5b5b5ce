"""Nested tuples, lists and dicts of nodes, as loops and branches take and give them."""

from collections.abc import Callable, Iterable
from typing import Any


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The tree with `function` applied to each leaf. None is a tree that has no leaves."""
    if isinstance(tree, dict):
        return {key: mapped(function, tree[key]) for key in sorted(tree)}
    if isinstance(tree, tuple | list):
        items = [mapped(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def like(tree: Any, new_leaves: Iterable[Any]) -> Any:
    remaining = iter(new_leaves)
    return mapped(lambda leaf: next(remaining), tree)


def structure(tree: Any) -> str:
    """Such as "(*, {'h': *})". Tuples and lists count as the same."""
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{key!r}: {structure(tree[key])}" for key in sorted(tree)) + "}"
    if isinstance(tree, tuple | list):
        return f"({', '.join(map(structure, tree))})"
    return "None" if tree is None else "*"
