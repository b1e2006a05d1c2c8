"""A Python function behind a native cache of programs."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy

from .... import _native
from ... import errors
from ..array import is_sparse
from ..objects.tree import leaves
from ..reports.explanation import Explanation
from ..reports.held_memory import HeldMemory
from ..reports.history import History
from ..reports.memory_plan import MemoryPlan, Placement
from ..reports.spans import COMPILE, span
from ..tracing.tracing import Traced, current_tracing, stale_tracer, trace_call
from .entry import Compiled, compile_trace

_native.set_types(
    errors.MXNetError, errors.BoundsError, errors.OutOfMemoryError, numpy.integer, numpy.floating
)


class CachedFunction(_native.CachedOp):
    """Calls `function` by tracing it once, and then running the program with no Python.

    A trace is kept for each structure of the arguments, with their dtypes, ranks and device, the thread's
    modes, the arguments that are neither arrays nor floats, and the guards that it recorded. `ints` gives, by
    position or keyword, the arguments whose ints may also change freely: as a "real" operand, or as a "size".
    """

    _shares_memory = False
    _history: History | None = None
    _instances: ClassVar[weakref.WeakSet[CachedFunction]] = weakref.WeakSet()

    def __init__(
        self,
        function: Callable[..., Any],
        static_alloc: bool = False,
        static_shape: bool = False,
        ints: Mapping[int | str, str] | None = None,
    ) -> None:
        super().__init__(static_alloc or static_shape, static_shape, dict(ints or {}))
        self._function = function
        self._lock = threading.RLock()  # The native cache holds it around a miss.
        self._instances.add(self)

    @staticmethod
    def invalidate_all(change: str) -> None:
        """`invalidate` for every function in the process."""
        for function in list(CachedFunction._instances):
            function.invalidate(change)

    def _traced(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Traced:
        return trace_call(self._function, args, kwargs, roles)

    def _compile(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Compiled:
        with span(COMPILE, getattr(self, "name", "")):
            traced = self._traced(args, kwargs, roles)
            compiled = compile_trace(traced, self._shares_memory)
        if self._shares_memory:
            compiled.program.mark_eager()
        return compiled

    def _on_overlap(self) -> Callable[..., Any] | None:
        """What to call instead, if an array that the program writes shares memory with another that it uses.

        With None, the program reads the other as it was before the call.
        """
        return None

    def invalidate(self, change: str) -> None:
        """Drops every trace. `change` is what `explain` will give as the cause of the next."""
        self.clear()
        if self._history is not None:
            self._history.invalidate(change)

    def _divert(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Takes the calls that cannot run: those inside a trace, and those given a tracer, a sparse array or
        something unhashable.
        """
        if current_tracing() is not None:
            return self._function(*args, **kwargs)
        given = leaves((args, kwargs))
        if any(isinstance(leaf, _native.Tracer) for leaf in given):
            raise stale_tracer()
        for sparse in filter(is_sparse, given):
            return sparse._call(self, args, kwargs)
        kinds = ", ".join(sorted({type(leaf).__name__ for leaf in given if not isinstance(leaf, Hashable)}))
        raise TypeError(
            f"expected mxgluon arrays, numbers and other hashable values as arguments, "
            f"but got {kinds or 'others'}; convert data with mx.nd.array or mx.np.array"
        )

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        """The program that this call would use. Nothing runs."""
        arena_bytes, rows, held = self._described(args, kwargs)[1:]
        history = self._history
        told = "Not hybridized: this is what hybridize() would compile." if history is None else str(history)
        cause = None if history is None else history.cause
        return Explanation.of(rows, arena_bytes, HeldMemory(**held), told, cause)

    def memory_plan(self, *args: Any, **kwargs: Any) -> MemoryPlan:
        """The arena that this call would use. Nothing runs."""
        compiled, arena_bytes, placements, held = self._placements(args, kwargs)
        buffers = [
            Placement(name, offset, size, first, last, 1 if buffer < 0 else compiled.tenants[buffer])
            for buffer, name, offset, size, first, last in placements
        ]
        return MemoryPlan(arena_bytes, buffers, HeldMemory(**held))


def _renew_locks() -> None:
    """A forked child lacks the threads that were tracing, and would wait for them for ever."""
    for function in CachedFunction._instances:
        function._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
