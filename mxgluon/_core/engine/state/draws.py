"""What gives another answer each time: random numbers, clocks, files and iterators."""

from __future__ import annotations

import contextlib
import datetime
import io
import itertools
import operator
import os
import pickle
import random
import sys
import time
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy

_CLOCKS = "time perf_counter monotonic process_time thread_time"
_VARYING = {
    **{getattr(time, name + unit): "reads the clock" for name in _CLOCKS.split() for unit in ("", "_ns")},
    os.urandom: "draws a random number",
    open: "opens a file",
    **dict.fromkeys((os.stat, os.listdir), "looks at a file"),
    input: "reads its input",
}


def _is_numpy_generator(x: Any) -> bool:
    # NumPy 2 loads that module on first use. With the OpenSSL that it needs, it takes 5 MB.
    module = sys.modules.get("numpy.random")
    return bool(module) and issubclass(
        type(x), (numpy.random.RandomState, numpy.random.Generator, numpy.random.BitGenerator)
    )


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    if isinstance(generator, numpy.random.RandomState):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        if state is not None:
            generator.setstate(state)
    elif isinstance(generator, numpy.random.RandomState):
        generator.set_state(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


def _numpy_global() -> Any:
    return numpy.random.rand.__self__ if "numpy.random" in sys.modules else None  # type: ignore[attr-defined]


def _position(iterator: Any) -> Any:
    """Something that moves when the iterator does. One that cannot tell is taken to have moved."""
    if type(iterator) is itertools.count:
        return repr(iterator)
    return operator.length_hint(iterator) if hasattr(iterator, "__length_hint__") else object()


class Draws:
    """Those of one call. Python's generators announce theirs, whereas NumPy's must be compared afterwards."""

    def __init__(self) -> None:
        self.found: list[tuple[str, str]] = []  # each line, and what it does
        self._states: dict[int, tuple[Any, Any]] = {}  # the generators that were used, as they were before
        self._suspects: dict[int, tuple[Any, Any, str]] = {}  # with the name by which the code has it
        self._iterators: list[tuple[Any, Any, str]] = []
        self._frames: dict[int, Any] = {}  # of the generator objects that were there before the call
        self._opaque: dict[int, Any] = {}  # files, and whatever else keeps its state in C
        self._seeded: dict[int, Any] = {}  # the generators that the call has made from a seed
        self._python_state = random.getstate()
        self._numpy_state = None if (shared := _numpy_global()) is None else _state_of(shared)

    def claims(self, x: Any, name: str) -> bool:
        """Whether `x`, which the call can reach as `name`, is a source. If so, it is watched from now on."""
        kind = type(x)
        if _is_numpy_generator(x):
            state = self._first_numpy_state() if x is _numpy_global() else _state_of(x)
            self._suspects.setdefault(id(x), (x, state, name))
        elif kind is types.GeneratorType:
            self._frames[id(x.gi_frame)] = x.gi_frame
        elif issubclass(kind, io.IOBase):
            if all(x is not y for y in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
                self._opaque[id(x)] = x
        elif kind in weakref.ProxyTypes:
            return False
        elif type(getattr(kind, "__next__", None)) is types.WrapperDescriptorType:
            self._iterators.append((x, _position(x), name))
        else:
            return issubclass(kind, random.Random)
        return True

    def add_opaque(self, x: Any) -> None:
        """Notes an object that no watch can look into. Unless it is a value or a lock, it may change."""
        kind: Any = type(x)
        if kind.__hash__ in (None, object.__hash__) and kind.__module__ not in (
            "builtins",
            "_thread",
            "numpy",
        ):
            self._opaque[id(x)] = x

    def _first_numpy_state(self) -> Any:
        if self._numpy_state is None:  # The call has loaded the module.
            seed: Any = numpy.random.get_bit_generator().seed_seq  # type: ignore[attr-defined]
            self._numpy_state = _state_of(numpy.random.RandomState(numpy.random.MT19937(seed)))
        return self._numpy_state

    def note_new_generator(self, frame: Any) -> None:
        """`frame` is that of `Random.__init__`."""
        if frame.f_locals.get("x") is not None:
            self._seeded[id(frame.f_locals["self"])] = frame.f_locals["self"]

    def resumes(self, frame: Any) -> bool:
        return id(frame) in self._frames

    def effect_of(self, builtin: Any) -> str | None:
        """What a built-in function that is about to run does, if it may do otherwise the next time."""
        owner = getattr(builtin, "__self__", None)
        if issubclass(type(owner), random.Random):
            return (
                None
                if builtin.__name__ == "getstate" or id(owner) in self._seeded
                else "draws a random number"
            )
        if owner is datetime.datetime or owner is datetime.date:
            return "reads the clock" if builtin.__name__ in ("now", "utcnow", "today") else None
        return f"uses a {type(owner).__name__}" if id(owner) in self._opaque else _VARYING.get(builtin)

    def note(self, line: str, effect: str, source: Any = None) -> None:
        if (line, effect) not in self.found:
            self.found.append((line, effect))
        if type(source) is random.Random and vars(source) and id(source) not in self._states:
            is_global = source is random.random.__self__  # type: ignore[attr-defined]
            self._states[id(source)] = source, self._python_state if is_global else _state_of(source)

    def moved(self, names_numpy: bool) -> Iterator[tuple[str, str]]:
        """The name of each source that the call has moved unannounced, and what that does.

        Other threads may draw from NumPy's global generator, so it counts only if the code `names_numpy`.
        """
        if names_numpy and (shared := _numpy_global()) is not None:
            self.claims(shared, "random")
        for key, (generator, state, name) in self._suspects.items():
            if pickle.dumps(state) != pickle.dumps(_state_of(generator)):
                self._states[key] = generator, state
                yield name, "draws a random number"
        for iterator, position, name in self._iterators:
            if position != _position(iterator):
                yield name, "advances an iterator"

    def undo(self) -> None:
        for generator, state in self._states.values():
            _restore(generator, state)

    def kept(self) -> Draws:
        """Only what `repeated` needs."""
        self._suspects, self._iterators, self._frames, self._opaque, self._seeded = {}, [], {}, {}, {}
        return self

    @contextlib.contextmanager
    def repeated(self) -> Iterator[None]:
        """A scope that draws the same random numbers again, as an export does."""
        now = [(generator, _state_of(generator)) for generator, _ in self._states.values()]
        try:
            self.undo()
            yield
        finally:
            for generator, state in now:
                _restore(generator, state)
