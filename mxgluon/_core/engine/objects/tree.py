"""Nested arguments and results. csrc/python/signature.cc walks them in the same order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .facets import copied


def rebuild(like: Any, items: list[Any]) -> Any:
    """A container of the type of `like`, with these items. A subclass keeps its attributes too."""
    kind = type(like)
    if kind is slice:
        return slice(*items)
    if kind in (tuple, list):
        return kind(items)
    contents = dict(zip(like, items, strict=True) if isinstance(like, dict) else enumerate(items))
    return contents if kind is dict else copied(like, contents)


def children(tree: Any) -> Any:
    """The items of a tuple, list, dict or slice; None for a leaf."""
    if isinstance(tree, (tuple, list)):
        return tree
    if isinstance(tree, dict):
        return tree.values()
    return (tree.start, tree.stop, tree.step) if isinstance(tree, slice) else None


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same structure, with `function` applied to each leaf."""
    if type(tree) is tuple:  # Every call's arguments come this way.
        return tuple([map_leaves(function, item) for item in tree])
    if type(tree) is dict:
        return {key: map_leaves(function, item) for key, item in tree.items()}
    items = children(tree)
    return function(tree) if items is None else rebuild(tree, [map_leaves(function, item) for item in items])


def leaves(tree: Any) -> list[Any]:
    """The leaves, in order."""
    items = children(tree)
    return [tree] if items is None else [leaf for item in items for leaf in leaves(item)]
