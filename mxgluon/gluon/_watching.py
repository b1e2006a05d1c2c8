"""Drops the traces that went through a block or a parameter, once the tree or the storage is another.

The traces' own guards answer for all other state.
"""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

from .._core.engine.state import Singular


class _Call(threading.local):
    """What this thread's call of a block is in the middle of."""

    cache: Any = None  # the cache that is being filled
    paths: dict[int, str] | None = None  # in a trace: how the outermost block reaches each descendant
    observer: Any = None  # gets (block, result) after each block, all of which then run without their caches
    on_symbols = False  # whether the block was given symbols from outside any trace
    shapes_only = False  # whether parameters only learn their shapes


call = _Call()
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class Watched(Singular):
    """Something that a trace may depend on."""

    name: Any
    _watching_caches: weakref.WeakSet[Any] | None = None

    def _watch_trace(self) -> None:
        """Notes that the trace in progress depends on this."""
        if call.cache is not None:
            with _lock:
                vars(self).setdefault("_watching_caches", weakref.WeakSet()).add(call.cache)

    def _drop_traces(self, change: str) -> None:
        """`change` ends a sentence that begins with this thing's name."""
        # What a forward stores on its block is part of the call, and no reason to trace again.
        if self._watching_caches and call.paths is None and call.observer is None:
            with _lock:
                watchers = list(vars(self).pop("_watching_caches", ()))
            for cache in watchers:
                cache.invalidate(f"{type(self).__name__} {self.name!r} {change}")
