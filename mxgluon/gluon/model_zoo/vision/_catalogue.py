"""The models by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

MODELS: dict[str, Callable[..., Any]] = {}


def model(
    name: str, function_name: str, build: Callable[..., Any], *settings: Any, **fixed: Any
) -> Callable[..., Any]:
    """Lists `build(*settings, ...)` under `name`, and returns it as a function."""

    def make(**kwargs: Any) -> Any:
        return build(*settings, **{**kwargs, **fixed})

    make.__name__ = make.__qualname__ = function_name
    make.__module__ = build.__module__
    arguments = [*map(repr, settings), *(f"{key}={value!r}" for key, value in fixed.items())]
    make.__doc__ = f"`{build.__name__}({', '.join(arguments)}, **kwargs)`."
    MODELS[name] = make
    return make
