"""MXNet's knob for how many operators its engine runs as one batch.

The setting is kept for code that reads it back, and changes nothing: eager operators run as they are called,
and `hybridize` runs a whole block as one program.
"""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Iterator

__all__ = ["bulk", "set_bulk_size"]


class _Setting(threading.local):
    size = 0


_setting = _Setting()


def set_bulk_size(size: int) -> int:
    """Sets this thread's bulk size, and returns what it was."""
    previous, _setting.size = _setting.size, operator.index(size)
    return previous


@contextlib.contextmanager
def bulk(size: int) -> Iterator[None]:
    """A `with` block in which the bulk size is `size`."""
    previous = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(previous)
