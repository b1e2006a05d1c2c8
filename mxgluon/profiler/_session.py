"""One recording: the native profiler's kernel times, and the spans and counts that Python adds to them."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import _native
from .._core.engine import current_tracing
from .._core.engine.reports import spans
from ..gluon import Block, HybridBlock
from ..gluon._blocks.naming import descendants

CUSTOM_TYPE = "CustomOp "  # starts the type of a place that is a custom operator
_MOST_MARKS = 1 << 17
_MOST_TOTALS = 1 << 14


class Mark(NamedTuple):
    """An event from Python. `kind` is "slice" if it nests on its thread, "span", "counter" or "instant"."""

    kind: str
    category: str
    name: str
    thread: int
    time: int  # in nanoseconds
    amount: Any  # a duration, a counter's value, or an instant's scope


class Totals(NamedTuple):
    calls: int
    total: Any
    least: Any
    most: Any

    def plus(self, other: Totals | None) -> Totals:
        if other is None:
            return self
        least, most = min(self.least, other.least), max(self.most, other.most)
        return Totals(self.calls + other.calls, self.total + other.total, least, most)


class Session:
    running: Session | None = None

    def __init__(self) -> None:
        self.native = _native.Profiler()
        self.records = True, True, True  # eager operators, compiled programs, memory
        self.open = False  # whether it goes on once another, begun inside it, has ended
        self.lock = threading.RLock()
        self.marks: collections.deque[Mark] = collections.deque(maxlen=_MOST_MARKS)
        self.dropped = 0
        self.totals: dict[tuple[str, str, bool], Totals] = {}  # by category, name, and being a counter

    def mark(self, kind: str, category: str, name: str, time: int, amount: Any) -> None:
        with self.lock:
            self.dropped += len(self.marks) == _MOST_MARKS
            self.marks.append(Mark(kind, category, name, _native.profiler_thread(), time, amount))
            if kind != "instant":
                key = category, name, kind == "counter"
                if len(self.totals) >= _MOST_TOTALS and key not in self.totals:
                    key = "(others)", "(others)", key[2]
                self.totals[key] = Totals(1, amount, amount, amount).plus(self.totals.get(key))

    def forget(self, totals: bool, events: bool) -> None:
        with self.lock:
            self.native.forget(totals, events)
            if totals:
                self.totals.clear()
            if events:
                self.marks.clear()
                self.dropped = 0


@contextlib.contextmanager
def timed(category: str, name: str) -> Iterator[None]:
    session, begin = Session.running, _native.profiler_clock()
    try:
        yield
    finally:
        if session is not None:
            session.mark("slice", category, name, begin, _native.profiler_clock() - begin)


class _Within(threading.local):
    """The outermost block that this thread is calling, with its descendants' paths; and the present place."""

    root: tuple[Block, str, dict[int, str]] | None = None
    path = ""


_within = _Within()
_known_paths: dict[int, tuple[weakref.ref[Block], dict[int, str]]] = {}  # by the id of the outermost block


@contextlib.contextmanager
def placed(path: str, kind: str) -> Iterator[None]:
    """A scope whose kernels count for `path`."""
    outer, _within.path = _within.path, path
    place = _native.profiler_swap_place([path.encode(errors="backslashreplace").decode(), kind])
    try:
        yield
    finally:
        _within.path = outer
        _native.profiler_swap_place(place)


def inside(name: str) -> str:
    """The path of something that begins in the present place."""
    return f"{_within.path}/{name}" if _within.path else name


def _paths_of(root: Block) -> dict[int, str]:
    key = id(root)
    if (known := _known_paths.get(key)) is None:
        known = _known_paths[key] = weakref.ref(root, lambda _: _known_paths.pop(key, None)), {}
    return known[1]


def _path_to(block: Block, root: Block, start: str, paths: dict[int, str]) -> str:
    if (path := paths.get(id(block))) is None:
        found = {id(x): path for path, x in descendants(root)}
        paths.clear()
        paths.update(found)
        path = found.get(id(block))
    # A block that is no part of the tree is named after where it was called.
    return inside(_name(block)) if path is None else start + path


def _name(block: Block) -> str:
    return block.name or type(block).__name__


def _watched(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def watched(self: Block, *args: Any, **kwargs: Any) -> Any:
        if current_tracing() is not None:
            return call(self, *args, **kwargs)
        outer = _within.root
        path = inside(_name(self)) if outer is None else _path_to(self, *outer)
        _within.root = outer or (self, path, _paths_of(self))
        try:
            with placed(path, type(self).__name__), timed("block", path):
                return call(self, *args, **kwargs)
        finally:
            _within.root = outer

    return watched


@contextlib.contextmanager
def _engine_span(category: str, name: str) -> Iterator[None]:
    if category == spans.CUSTOM:
        with placed(inside(name), CUSTOM_TYPE + name), timed(category, f"{name}::pure_python"):
            yield
    else:
        with timed(category, name or _within.path or "program"):
            yield


# Replacing the methods while a session runs leaves not even a test of a flag in them at other times.
_CALLS = {kind: vars(kind)["__call__"] for kind in (Block, HybridBlock)}
_switching = threading.Lock()


def run(session: Session | None) -> None:
    """Makes `session` the one that records, in all threads."""
    with _switching:
        Session.running = session
        _known_paths.clear()
        spans.opener = _engine_span if session else None
        for kind, call in _CALLS.items():
            kind.__call__ = _watched(call) if session else call  # type: ignore[method-assign]
        if session:
            session.native.start(*session.records)
        else:
            _native.profiler_stop()


def _stop_in_child() -> None:
    """Nobody would read what a forked worker records, and another thread may have held the locks."""
    global _switching
    _switching = threading.Lock()
    if Session.running:
        run(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)
