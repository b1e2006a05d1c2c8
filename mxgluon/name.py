"""Automatic names for blocks and symbols."""

from __future__ import annotations

import collections
import threading

__all__ = ["NameManager", "Prefix", "current"]


class _Current:
    def __get__(self, instance: object, owner: type) -> NameManager:
        return current()


class NameManager:
    """Counts from 0 for each kind of thing. As a `with` block it names what this thread makes."""

    current = _Current()

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()

    def get(self, name: str | None, hint: str) -> str:
        """`name` if there is one, and otherwise `hint` with its next number."""
        if name:
            return name
        self._counts[hint] += 1
        return f"{hint}{self._counts[hint] - 1}"

    def __enter__(self) -> NameManager:
        _scopes.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.stack.pop()


class Prefix(NameManager):
    """A name manager that puts `prefix` before every name."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack = [NameManager()]


_scopes = _Scopes()


def current() -> NameManager:
    """This thread's innermost name manager."""
    return _scopes.stack[-1]
