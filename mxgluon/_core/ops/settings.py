"""Checks and completes the settings that network operators take."""

from __future__ import annotations

import operator
from typing import Any

from ..errors import ShapeError
from ..graph import Value
from .arguments import ArgumentError


def per_axis(name: str, given: Any, count: int, default: int | None = None) -> tuple[int, ...]:
    """One int for each of `count` axes: from as many, from a lone int, or else from `default`."""
    if given is not None and not isinstance(given, (tuple, list)):
        return (operator.index(given),) * count
    if default is not None and all(n == default for n in given or ()):
        return (default,) * count
    if given is None or len(given) != count:
        raise ShapeError(f"expected {count} value(s) for {name}, but got {given!r}")
    return tuple(map(operator.index, given))


def check_rank(name: str, x: Value, *ranks: int) -> None:
    if x.ndim not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise ShapeError(f"expected {name} of {wanted} dimensions, but got the shape {x.shape}")


def check_shape(name: str, x: Value, expected: Any) -> None:
    if x.shape != tuple(expected):
        raise ShapeError(f"expected {name} of shape {tuple(expected)}, but got {x.shape}")


def optional_input(name: str, given: Value | None, flag: str, used: bool) -> Value | None:
    """An input that counts only when its flag is set, and that must then be there."""
    if used and given is None:
        raise ArgumentError(f"{flag} is set, but no {name} was given")
    return given if used else None
