"""Tables of classes by name, which let a string such as "adam" stand for an object."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable
from typing import Any

from ._core.errors import MXNetError

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]

_TABLES: dict[type, dict[str, type]] = {}


class _UnknownName(MXNetError, ValueError, AssertionError):
    """Callers catch either of the last two, since MXNet raises both."""


def get_registry(base_class: type) -> dict[str, type]:
    """A copy of the table of the registered subclasses of `base_class`, by lower-case name."""
    return dict(_TABLES.get(base_class, {}))


def get_register_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A class decorator that registers a subclass of `base_class`. Messages call it a `nickname`."""
    table = _TABLES.setdefault(base_class, {})

    def register(klass: type, name: str | None = None) -> type:
        """Makes the class known by `name`, by default its own. Case does not matter."""
        if not issubclass(klass, base_class):
            raise TypeError(f"expected a subclass of {base_class.__name__}, but got {klass.__name__}")
        key = (name or klass.__name__).lower()
        if table.get(key, klass) is not klass:
            warnings.warn(f"the {nickname} {key!r} now means {klass}, not {table[key]}", stacklevel=2)
        table[key] = klass
        return klass

    return register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function of names that gives a class decorator, which registers the class under each of them."""
    register = get_register_func(base_class, nickname)

    def alias(*aliases: str) -> Callable[[type], type]:
        def decorate(klass: type) -> type:
            for name in aliases:
                register(klass, name)
            return klass

        return decorate

    return alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function that makes an instance of a registered class."""
    table = _TABLES.setdefault(base_class, {})

    def create(*args: Any, **kwargs: Any) -> Any:
        """Makes an instance from a name and arguments, or from their JSON.

        An instance is returned as it is.
        """
        name, rest = (args[0], args[1:]) if args else (kwargs.pop(nickname, None), ())
        if isinstance(name, base_class):
            if rest or kwargs:
                raise TypeError(f"the {nickname} is made already, so it takes no more arguments")
            return name
        if isinstance(name, dict):
            return create(**name)
        if not isinstance(name, str):
            raise TypeError(f"expected a {base_class.__name__} or the name of one, but got {name!r}")
        if name.startswith("{"):
            return create(**json.loads(name))
        if name.startswith("["):
            name, kwargs = json.loads(name)
        if name.lower() not in table:
            raise _UnknownName(
                f"expected one of the {nickname}s {', '.join(sorted(table))}, but got {name!r}"
            )
        return table[name.lower()](*rest, **kwargs)

    return create
