"""What an operator's body may know of, and leave in, the trace that is running it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from typing import Any

from ... import _native
from .dim import Dim, Size
from .ir import Value
from .symbolic import Real, Symbols


class _Active(threading.local):
    trace: Trace | None = None


_active = _Active()


class Trace:
    """A scope in which operators expand to primitives."""

    def __init__(self, training: bool = False) -> None:
        self.training = training
        # Whether the operator now expanding follows NumPy, so that it may give 0-d results.
        self.numpy = False
        self.for_onnx = False  # whether users' operators expand by their ONNX rules
        self.for_file = False  # whether it will only be written as a symbol file, and never run
        self.symbols = Symbols()
        self.streams = 0
        # What a call adds to that count: more for a loop's earlier steps, and less for what did not run.
        self.stream_offset: Value | None = None
        self.sizes: list[int] = []  # the traced call's value of each size symbol
        self.measured: list[Value] = []  # behind each size that depends on data
        # Each size of 0 that `open_size` was asked for, and which of them an earlier attempt found to mean 0.
        self.opened: list[Size] = []
        self.empty: Collection[int] = ()
        self.assignments: list[tuple[Value, Value]] = []
        self.new_states: dict[Value, Callable[[int], None] | None] = {}  # see `primitives.advance`
        self.read_only: dict[int, str] = {}  # by a family of tracers, why a write to it is an error

    def dim(self, source: tuple[Any, ...], value: int) -> Dim:
        """The call's next size, from (input, axis), from (-1, int argument), or from (-2, index in
        `measured`).
        """
        symbol = self.symbols.intern(Dim, "symbol", source, value)
        self.symbols.slots[symbol.serial] = len(self.sizes)
        self.sizes.append(value)
        return symbol

    def open_size(self) -> Size:
        """A size that becomes the first one it must equal.

        That is what 0 means in the shape of a classic symbol.
        """
        count = len(self.opened)
        self.opened.append(0 if count in self.empty else self.symbols.intern(Dim, "open", (count,), 5040))
        return self.opened[-1]

    def read_size(self, count: Value) -> Dim:
        """The size that a 0-d int64 value comes to in each call."""
        raise NotImplementedError

    def real(self, position: int, value: float) -> Real:
        """The call's scalar argument at `position`."""
        return self.symbols.intern(Real, "symbol", (position,), value)

    @property
    def generator(self) -> tuple[int, Value | None]:
        """Where the next draw comes from. Set it back before tracing the same work again."""
        return self.streams, self.stream_offset

    @generator.setter
    def generator(self, position: tuple[int, Value | None]) -> None:
        self.streams, self.stream_offset = position

    def next_stream(self) -> int:
        """Reserves one stream of random numbers, counted from the call's first."""
        self.streams += 1
        return self.streams - 1

    def activated(self) -> _native.Swap:
        """A scope in which this is the `active_trace`."""
        return _native.Swap(_active, trace=self)


def active_trace() -> Trace:
    """The trace that called the running operator."""
    if _active.trace is None:
        raise RuntimeError("an operator's body can only run inside a trace")
    return _active.trace
