"""Lets the profiler, which stands above the engine, see the stretches in which the engine runs Python."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

COMPILE, CUSTOM = "compile", "Custom Operator"

opener: Callable[[str, str], contextlib.AbstractContextManager[None]] | None = None  # set while it runs


def span(category: str, name: str) -> contextlib.AbstractContextManager[None]:
    present = opener
    return present(category, name) if present else contextlib.nullcontext()
