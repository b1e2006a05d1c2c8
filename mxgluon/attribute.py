"""Annotations for the symbols that are made inside a scope."""

from __future__ import annotations

import threading
from collections.abc import Mapping

__all__ = ["AttrScope", "current"]


class _Current:
    def __get__(self, instance: object, owner: type) -> AttrScope:
        return current()


class AttrScope:
    """As a `with` block, gives these annotations to each symbol that this thread makes."""

    current = _Current()

    def __init__(self, **annotations: str) -> None:
        if not all(isinstance(value, str) for value in annotations.values()):
            raise ValueError(f"expected annotations that are text, but got {annotations}")
        self._annotations = annotations

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """The scope's annotations, overridden by `attr`."""
        return {**self._annotations, **(attr or {})}

    def __enter__(self) -> AttrScope:
        _scopes.stack.append(AttrScope(**current().get(self._annotations)))
        return _scopes.stack[-1]

    def __exit__(self, *exception: object) -> None:
        _scopes.stack.pop()


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack = [AttrScope()]


_scopes = _Scopes()


def current() -> AttrScope:
    """This thread's innermost scope."""
    return _scopes.stack[-1]
