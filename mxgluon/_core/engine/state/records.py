"""What a watch keeps of each object that it meets, and what it learns from one trace for the next."""

from __future__ import annotations

import collections
import functools
import re
import types
from collections.abc import Collection
from typing import Any

import numpy

from ..array import Array
from ..objects.code import Use
from ..objects.facets import (
    Closure,
    Contents,
    Facet,
    Globals,
    Singular,
    are_plain,
    changed_keys,
    hidden,
    is_same,
)

MANY = 64  # Of a container with more items, the plain ones are not told apart.
NUMBERS = int, float, numpy.float64  # those for which a symbol can stand in
_MOST_REMEMBERED = 20_000


class Variety:
    """What one function's traces have learnt of which places change between calls."""

    def __init__(self) -> None:
        self._last: dict[str, Any] = {}
        self._changes: collections.Counter[str] = collections.Counter()
        self.counters: set[str] = set()  # numbers that the function's own Python steps

    def changes_of(self, path: str, value: Any) -> int:
        """How often the place has been found with something else than the time before."""
        if len(self._last) > _MOST_REMEMBERED:
            self._last.clear()
        summary = value if type(value) in NUMBERS else (id(value),)
        last = self._last.get(path)
        if type(last) is type(summary) and not is_same(last, summary):
            self._changes[path] += 1
        self._last[path] = summary
        return 0 if path in self.counters else self._changes[path]

    def expect_changes(self, path: str) -> None:
        self._changes[path] += 2


class Node:
    """An object that the call can reach. `real` is the caller's own, if the call was given a copy."""

    def __init__(self, x: Any, real: Any, path: str, name: str) -> None:
        self.object, self.real, self.path = x, real, path
        self.name = name  # the last attribute or variable on the way to it
        self.records: list[Record] = []
        self.use = Use.NONE
        self.prefixes: tuple[str, ...] = ()  # of the attributes that code may use without naming them
        self.is_given = False  # whether it is part of an argument
        self.varies = False  # whether it is expected to be another object in each call
        self.is_pinned = issubclass(type(x), (Singular, type, types.ModuleType))
        self.is_array = issubclass(type(x), Array) and not x._is_sparse
        # For an array: whether the trace has read its shape, and the bytes that Python has seen.
        self.is_measured = False
        self.contents: bytes | None = None
        self.line = ""  # where it has seen them

    @property
    def is_open(self) -> bool:
        return bool(self.prefixes)


class Record:
    """One facet of a node: what it held before the call, as the call began, and after it."""

    def __init__(self, node: Node, facet: Facet) -> None:
        self.node, self.facet = node, facet
        self.before = facet.read(node.real)
        # The same, but for the tracers, symbolic numbers and copies that stand in.
        self.start = self.before if node.real is node.object else facet.read(node.object)
        self.after: Contents | None = None  # None if nothing changed
        self.uses: dict[Any, Use] = {}  # of the keys that are followed
        self.namesakes: set[str] = set()  # of methods that the code calls on other objects
        self.varying: set[Any] = set()
        self.module: types.ModuleType | None = None  # of globals that code also has as attributes

    @property
    def tells_apart(self) -> bool:
        """Whether each key has a path of its own in what traces learn and tell."""
        return len(self.start) <= MANY or self.facet.is_named

    @functools.cached_property
    def is_bulk(self) -> bool:
        """Whether it has many items that lead nowhere, as a vocabulary has."""
        return not self.tells_apart and are_plain(self.start.values())

    def path(self, key: Any) -> str:
        if isinstance(self.facet, Closure):
            return f"{self.node.path}.{key}" if key.startswith("__") else hidden(hash(self.node.path)) + key
        return self.node.path + self.facet.step(key)

    def name(self, key: Any) -> str:
        return key if self.facet.is_named or isinstance(self.facet, Closure) else self.node.name

    def now(self, attributes: Collection[str]) -> Contents:
        contents = self.facet.read(self.node.object)
        if not isinstance(self.facet, Globals):
            return contents
        # Imports and other threads change a module's other names.
        named = {*self.uses, *(attributes if self.module else ())}
        named -= {key for key in named if isinstance(contents.get(key), types.ModuleType)} - self.start.keys()
        kept = {key: x for key, x in self.start.items() if key not in named}
        return kept | {key: contents[key] for key in named if key in contents}

    def changed(self) -> list[Any]:
        return [] if self.after is None else changed_keys(self.start, self.after)


def readable(path: str) -> str:
    """A path as errors write it, such as "net.features[3].steps"."""
    path = re.sub(r"\._children\['(\d+)'\]", r"[\1]", re.sub(r"\0[^\0]*\0", "", path))
    return re.sub(r"\._children\['(\w+)'\]", r".\1", path)
