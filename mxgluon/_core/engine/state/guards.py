"""Turns what a watch has followed into the checks of csrc/python/guards.h.

An object is *pinned* if the trace is valid only for that very one, which is the cheapest to check. What the
call is given, what it replaces, and what has been replaced between calls is *loaded* on each call, and may be
any object of the same type that holds the same. A loaded array is an input of the program.
"""

from __future__ import annotations

import collections
import functools
import reprlib
import types
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy

from ...graph import Dim, Expression
from ...graph.symbolic import symbols_in
from ..objects.code import Author, Use, author_of
from ..objects.facets import ABSENT, Attributes, Buffer, Closure, Globals, Singular, is_plain
from ..tracing.tracer import Tracer
from .records import MANY, Node, Record
from .watch import TABLES, Watch

Entry = tuple[Any, str, Any, int]


class Guards(NamedTuple):
    objects: int  # how many a call loads or builds
    checks: list[tuple[str, Any, Any, list[Entry]]]
    feeds: list[tuple[str, int, int]]  # a kind, an object, and for an array its place among the captured
    distinct: list[int]
    fixed: list[Any]


def guarded_keys(record: Record) -> list[Any]:
    """All that are followed, but for what the call overwrites and never reads, and empty tables."""
    unread = {key for key in record.changed() if record.uses.get(key) is Use.STORE}
    if isinstance(record.node.object, Singular):  # A block drops its traces when it gains one of these.
        unread |= {key for key in TABLES if record.start.get(key) == {}}
    return [key for key in record.uses if key not in unread]


class GuardWriter:
    """`first` are the nodes that each call starts from: the owner, the arguments and the keywords."""

    def __init__(self, watch: Watch, first: Sequence[Node]) -> None:
        assert watch.tracing is not None
        self._watch, self._tracing = watch, watch.tracing
        self._names_without = functools.cache(
            frozenset(watch.names).difference
        )  # Most holders share one set.
        self.objects = [node.real for node in first]  # as this call has them
        self._indices = {id(node.object): i for i, node in enumerate(first)}
        # To tell users what has changed: by path, a description, and a line that names it.
        self.facts: dict[str, tuple[str, str]] = {}
        self._checks: list[Any] = []
        fixing = [
            x for x in self._tracing.symbols.guards.values() if x.relation in ("is", "eq") and x.outcome
        ]
        self._fixed_symbols = set(map(id, symbols_in(tuple(fixing))))  # Python has needed their values.
        self._pinned = self._find_pinned()
        self._queue = collections.deque([*first, *(x for x in watch.roots if x in self._pinned)])
        done = set()
        while self._queue:
            if (node := self._queue.popleft()) not in done:
                done.add(node)
                self._check_node(node)

    def _find_pinned(self) -> set[Node]:
        nodes = self._watch.nodes
        pending = [x for x in nodes.values() if x.is_pinned] + [
            x for x in self._watch.roots if not x.is_given
        ]
        pinned = set()
        while pending:
            if (node := pending.pop()) in pinned:
                continue
            pinned.add(node)
            for record in (x for x in node.records if not x.is_bulk):
                moved = {*record.changed(), *record.varying}
                values = [record.start.get(key) for key in record.uses if key not in moved]
                pending += [x for value in values if (x := nodes.get(id(value))) and x.real is x.object]
        return pinned

    def is_loaded(self, x: Any) -> bool:
        return id(x) in self._indices

    def reserve(self, value: Any = None) -> int:
        """The index of one more object."""
        self.objects.append(value)
        return len(self.objects) - 1

    def recipe_of(self, node: Node) -> tuple[str, Any]:
        index = self._indices.get(id(node.object))
        return ("constant", node.real) if index is None else ("object", index)

    def _tell(self, path: str, text: str, line: str) -> None:
        self.facts[path] = text, line

    def _holder(self, node: Node) -> Any:
        return self._indices.get(id(node.object), (node.real,))

    def _check_node(self, node: Node) -> None:
        if node.is_array:
            self._check_array(node)
        for record in node.records:
            if record.node is node:
                self._check_record(record)

    def _check_array(self, node: Node) -> None:
        array = node.object
        if self.is_loaded(array):
            is_free = node in self._watch.sources and node.contents is None
            shape = array._fixed_shape if node.is_measured and not is_free else None
            detail = array._dtype_code, array.ndim, array._device, shape
            self._checks.append(("array", self._holder(node), detail, []))
            form = f"{array._dtype} of rank {array.ndim}" + f" and shape {shape}" * (shape is not None)
            self._tell(f"the form of {node.path}", form, self._watch.line_naming(node.name))
        if node.contents is not None:
            self._checks.append(("contents", self._holder(node), node.contents, []))
            self._tell(node.path, _digest(node.contents), node.line)

    def _check_record(self, record: Record) -> None:
        node, facet, holder = record.node, record.facet, self._holder(record.node)
        line = self._watch.line_naming(node.name)
        if node.use is not Use.READ and type(node.object) is list:
            return
        if isinstance(facet, Buffer):
            self._checks.append(("buffer", holder, record.start["bytes"], []))
            self._tell(node.path, _digest(record.start["bytes"]), line)
            return
        if record.is_bulk:
            entries = [(key, "equal", x, 0) for key, x in record.start.items()]
        else:
            entries = [self._entry(record, key) for key in guarded_keys(record)]
        is_fixed = record.is_bulk or all(entry[1] in ("same", "equal") for entry in entries)
        if facet.is_constant and is_fixed and node in self._pinned:
            return
        if isinstance(facet, Globals):
            self._checks.append(("names", holder, None, entries))
            if record.module is not None:
                names = self._names_without(frozenset(record.start))
                self._checks.append(("attributes", (record.module,), (type(record.module), names), []))
        elif isinstance(facet, Attributes):
            self._check_attributes(record, entries)
        elif facet.check != "computed":
            is_given = node.real is not node.object
            if not is_given:
                self._tell(f"the length of {node.path}", str(len(entries)), line)
            if len(entries) > MANY:
                self._tell(
                    node.path, _digest(numpy.fromiter(map(id, record.before.values()), "u8").tobytes()), line
                )
            if facet.view is not None:
                view = facet.view(node.real)
                self._checks.append(
                    ("computed", holder, None, [(facet.view, "load", type(view), len(self.objects))])
                )
                holder = self.reserve(view)
            if not (is_given and all(entry[1] == "present" for entry in entries)):
                self._checks.append((facet.check, holder, None, entries))
        elif entries:
            self._checks.append(("computed", holder, None, entries))

    def _check_attributes(self, record: Record, entries: list[Entry]) -> None:
        node, facet = record.node, record.facet
        assert isinstance(facet, Attributes)
        # Nobody gives new attributes to a library's function, and our own blocks notice theirs.
        if type(node.object) is types.FunctionType:
            if author_of(node.object.__module__) is not Author.USER:
                return
        elif isinstance(node.object, Singular) and not entries:
            if author_of(type(node.object).__module__) is not Author.USER:
                return
        unread = {*record.uses, *record.namesakes}.difference(guarded_keys(record))
        unread |= {key for key in record.changed() if self._watch.names.get(key, Use.NONE) <= Use.STORE}
        if node.is_open:
            kind, names = "all_attributes", frozenset({*record.start, *unread, *facet.ignored})
        else:
            kind, names = "attributes", self._names_without(facet.ignored | unread)
        self._checks.append((kind, self._holder(node), (type(node.real), names), entries))

    def _entry(self, record: Record, key: Any) -> Entry:
        value, reader = record.start.get(key, ABSENT), record.facet.reader(key)
        if value is ABSENT:
            return reader, "absent", None, 0
        if id(value) in self._watch.numbers and id(value) not in self._indices:
            if id(value) in self._fixed_symbols:
                self._tell(record.path(key), repr(value.value), self._watch.line_of(record, key))
            self._indices[id(value)] = self.reserve(record.before[key])
            return reader, "load", type(record.before[key]), self._indices[id(value)]
        if value is not record.before[key] and issubclass(type(value), (Expression, Tracer)):
            return reader, "present", None, 0
        is_told = record.tells_apart and record.node.real is record.node.object  # The signature has the rest.
        path, line = (record.path(key), self._watch.line_of(record, key)) if is_told else ("", "")
        if is_plain(value):
            if is_told and not isinstance(record.facet, Closure):
                self._tell(path, _digest(value) if type(value) is bytes else reprlib.repr(value), line)
            return reader, "equal", value, 0
        node = self._watch.nodes.get(id(value))
        if node is None or (record.uses[key] is Use.STORE and not isinstance(record.facet, Closure)):
            return reader, "same", value, 0
        self._queue.append(node)
        if node not in self._pinned or self._indices.get(id(value)) == 0:
            if is_told:
                self._tell(path, f"a {type(value).__name__}", line)
            if id(value) in self._indices:
                return reader, "alias", None, self._indices[id(value)]
            self._indices[id(value)] = self.reserve(node.real)
            return reader, "load", type(node.real), self._indices[id(value)]
        if is_told:
            self._tell(path, f"the {type(value).__name__} at {id(value):#x}", line)
        return reader, "equal" if _is_value(node) else "same", value, 0

    def _feeds(self) -> Iterator[tuple[str, int, int]]:
        for place, array in enumerate(self._tracing.arrays[self._tracing.arguments :]):
            if self.is_loaded(array):
                yield "array", self._indices[id(array)], place
        for source in self._watch.sources:
            if not isinstance(source, Node):
                yield "size" if type(source) is Dim else "real", self._indices[id(source)], 0
            elif self.is_loaded(source.object):
                yield "shape", self._indices[id(source.object)], 0
            else:  # It has turned out to be pinned.
                index = self.reserve(source.object)
                self._checks.append(
                    ("sequence", ((source.object,),), None, [(0, "load", type(source.object), index)])
                )
                yield "shape", index, 0

    def finish(self) -> Guards:
        feeds, nodes = list(self._feeds()), self._watch.nodes
        # Two ways to one object are an alias in the trace, so two objects in the trace must stay two.
        mutable = [x for x in nodes.values() if x.records and not x.records[0].facet.is_constant]
        loaded = [x for x in mutable if self._indices.get(id(x.object), 0) > 2]
        loaded = [x for x in loaded if x.real is x.object or id(x.real) not in nodes]
        kinds = {type(x.real) for x in loaded}
        fixed = [x.real for x in mutable if type(x.real) in kinds and not self.is_loaded(x.object)]
        distinct = [self._indices[id(x.object)] for x in loaded]
        return Guards(
            len(self.objects), self._checks, feeds, distinct if len(loaded + fixed) > 1 else [], fixed
        )


def _is_value(node: Node) -> bool:
    """Whether it is something like a date, which holds nothing that we follow, but has its own equality."""
    kind: Any = type(node.object)
    return not (node.records or node.is_array) and kind.__hash__ not in (None, object.__hash__)


def _digest(data: bytes) -> str:
    return f"values with the checksum {zlib.crc32(data):08x}"
