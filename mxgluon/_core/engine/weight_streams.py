"""The random streams that initializers draw from.

Deferred initialization falls between two dropouts in an eager call, but before both in a hybridized one.
Weights therefore have a range of streams to themselves, so that a seed gives the same weights and masks
either way.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

from ... import _native

_FIRST = 1 << 62
_lock = threading.RLock()
_next = _FIRST
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def position() -> int:
    """How many of the streams have been used."""
    return _next - _FIRST


def rewind(used: int = 0) -> None:
    """Goes back to a `position`; by default to the first stream, as seeding must."""
    global _next
    _next = _FIRST + used


@contextlib.contextmanager
def drawing_weights() -> Iterator[None]:
    """A scope in which random operators use these streams. One thread at a time is inside."""
    global _next
    with _lock:
        seed, outer = _native.random_state()
        if outer >= _FIRST:
            yield
            return
        _native.set_random_state(seed, _next)
        try:
            yield
        finally:
            seed, streams = _native.random_state()
            if streams >= _FIRST:  # Otherwise the generator was seeded meanwhile.
                _next = streams
                _native.set_random_state(seed, outer)
