"""What a program adds to a profile by itself. They record only while the profiler runs."""

from __future__ import annotations

import contextlib
import numbers
import operator
import threading
from collections.abc import Iterator
from typing import Any, TypeVar

from .. import _native
from .._core.engine import Tracing, current_tracing
from .._core.errors import MXNetError
from ._session import Session, inside, placed, timed

_S = TypeVar("_S", bound="_Span")


class _Named:
    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"expected a str as the name of a {type(self).__name__}, but got {name!r}")
        self.name = name

    def __str__(self) -> str:
        return self.name


class Domain(_Named):
    """A heading for tasks, frames, counters and markers."""

    def new_task(self, name: str) -> Task:
        """A `Task` in this domain."""
        return Task(self, name)

    def new_frame(self, name: str) -> Frame:
        """A `Frame` in this domain."""
        return Frame(self, name)

    def new_counter(self, name: str, value: int | None = None) -> Counter:
        """A `Counter` in this domain."""
        return Counter(self, name, value)

    def new_marker(self, name: str) -> Marker:
        """A `Marker` in this domain."""
        return Marker(self, name)


def _name_of(domain: Domain) -> str:
    if not isinstance(domain, Domain):
        raise TypeError(f"expected a Domain, but got {domain!r}")
    return domain.name


class _Span(_Named):
    def __init__(self, category: str, name: str) -> None:
        super().__init__(name)
        self._category = category
        self._begin: int | None = None

    def start(self) -> None:
        """Begins the span."""
        self._begin = _native.profiler_clock()

    def stop(self) -> None:
        """Ends it, on any thread. It may then be started again."""
        begin, self._begin = self._begin, None
        if begin is None:
            raise MXNetError(f"the {type(self).__name__} {self.name!r} was stopped before it was started")
        if session := Session.running:
            session.mark("span", self._category, self.name, begin, _native.profiler_clock() - begin)

    def __enter__(self: _S) -> _S:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class Task(_Span):
    """A piece of work, timed from `start` to `stop`, or over a `with` block."""

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(_name_of(domain), name)


class Frame(_Span):
    """One round of a loop, such as a batch, timed as a `Task` is."""

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(f"{_name_of(domain)},frame", name)


class Event(_Span):
    """A `Task` in no domain."""

    def __init__(self, name: str) -> None:
        super().__init__("event", name)


class Counter(_Named):
    """An integer that the trace plots over time."""

    def __init__(self, domain: Domain, name: str, value: int | None = None) -> None:
        super().__init__(name)
        self._category, self._value, self._lock = _name_of(domain), 0, threading.RLock()
        if value is not None:
            self.set_value(value)

    def set_value(self, value: int) -> None:
        """Sets the count."""
        if not isinstance(value, numbers.Real):
            raise TypeError(f"expected a number for the counter {self.name!r}, but got {value!r}")
        with self._lock:
            self._value = int(value)
            if session := Session.running:
                session.mark("counter", self._category, self.name, _native.profiler_clock(), self._value)

    def _change(self, how: Any, delta: int) -> Counter:
        with self._lock:
            self.set_value(how(self._value, delta))
        return self

    def increment(self, delta: int = 1) -> None:
        """Adds to the count, as `+=` does."""
        self._change(operator.add, delta)

    def decrement(self, delta: int = 1) -> None:
        """Subtracts from the count, as `-=` does."""
        self._change(operator.sub, delta)

    def __iadd__(self, delta: int) -> Counter:
        return self._change(operator.add, delta)

    def __isub__(self, delta: int) -> Counter:
        return self._change(operator.sub, delta)


class Marker(_Named):
    """A moment in the trace."""

    _SCOPES = (("global", "g"), ("process", "p"), ("thread", "t"), ("task", "t"), ("marker", "t"))

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name)
        self.domain, self._category = domain, f"{_name_of(domain)},instant_marker"

    def mark(self, scope: str = "process") -> None:
        """Marks the present moment, across "global", "process", or else ("thread", "task", "marker") this
        thread.
        """
        letters = dict(self._SCOPES)
        if scope not in letters:
            raise ValueError(
                f"expected one of {', '.join(map(repr, letters))} as the scope, but got {scope!r}"
            )
        if session := Session.running:
            session.mark("instant", self._category, self.name, _native.profiler_clock(), letters[scope])


@contextlib.contextmanager
def scope(name: str = "<unk>:", append_mode: bool = True) -> Iterator[None]:
    """A `with` block, or a decorator, whose operators get a row of this name in the table by block.

    With `append_mode` the name goes behind that of the enclosing scope or block.
    """
    if not isinstance(name, str):
        raise TypeError(f"expected a str as the name of a scope, but got {name!r}")
    name = name.removesuffix(":")
    tracing = current_tracing()
    if isinstance(tracing, Tracing):  # The program outlives any session, so it always learns the name.
        with tracing.block(tracing.place.block, f"{tracing.place.block_type}/{name}"):
            yield
    elif Session.running:
        path = inside(name) if append_mode else name
        with placed(path, "scope"), timed("scope", path):
            yield
    else:
        yield
