"""The models by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

MODELS: dict[str, Callable[..., Any]] = {}


def model(name: str, function_name: str, build: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
    """Lists `build(*settings, ...)` under `name`, and returns it as a function."""

    def make(**kwargs: Any) -> Any:
        return build(*settings, **kwargs)

    make.__name__ = make.__qualname__ = function_name
    make.__module__ = build.__module__
    make.__doc__ = f"`{build.__name__}({', '.join(map(repr, settings))}, **kwargs)`."
    MODELS[name] = make
    return make


def finished(net: Any, name: str, pretrained: bool | str, ctx: Any, root: Any) -> Any:
    """The model, if no published weights are asked for."""
    if pretrained:
        raise NotImplementedError(f"published weights cannot be fetched; use load_parameters on {name}")
    return net
