"""Extends an array with its own edges, reflections or repetitions."""

from __future__ import annotations

from collections.abc import Callable

from ..graph import Shape, Size, Type, Value, larger, same
from .base import primitive
from .elementwise import maximum, minimum
from .indexing import gather, scatter
from .layout import concat, narrow, pad_p
from .sources import iota

__all__ = ["BORDERS", "extend"]


def _folded(at: Value, period: Size, turn: Size) -> Value:
    at = at % period
    return minimum(at, turn - at)


# From positions beyond an axis of `n` elements to those whose values they show.
BORDERS: dict[str, Callable[[Value, Size], Value]] = {
    "edge": lambda at, n: minimum(maximum(at, 0), n - 1),
    "wrap": lambda at, n: at % n,
    "reflect": lambda at, n: _folded(at, larger(2 * n - 2, 1), larger(2 * n - 2, 1)),
    "symmetric": lambda at, n: _folded(at, 2 * n, 2 * n - 1),
}


@primitive
def extend(x: Value, *, before: Shape, after: Shape, mode: str) -> Type:
    """`numpy.pad` in one of the modes of `BORDERS`."""
    return pad_p.infer(x, x, before=before, after=after)  # type: ignore[no-any-return]


def _shown(x: Value, before: Shape, after: Shape, mode: str) -> dict[int, list[Value]]:
    """For each axis that grows, the positions that its two borders show."""
    return {
        axis: [BORDERS[mode](iota(n) + at, size) for n, at in ((low, -low), (high, size))]
        for axis, (low, size, high) in enumerate(zip(before, x.shape, after))
        if not (same(low, 0) and same(high, 0))
    }


@extend.define
def _(x: Value, before: Shape, after: Shape, mode: str) -> Value:
    for axis, (low, high) in _shown(x, before, after, mode).items():
        x = concat([gather(x, low, axis), x, gather(x, high, axis)], axis)
    return x


@extend.define_gradient
def _(g: Value, y: Value, x: Value, before: Shape, after: Shape, mode: str) -> Value:
    shown = {axis: concat(sides, 0) for axis, sides in _shown(x, before, after, mode).items()}

    def folded(part: Value, axes: list[int]) -> Value:
        """Adds the borders onto what they show. The inside stays a view, so it is copied only once."""
        if not axes:
            return part
        axis, *rest = axes
        low, size = before[axis], x.shape[axis]
        borders = concat([narrow(part, axis, 0, low), narrow(part, axis, low + size, after[axis])], axis)
        inside = folded(narrow(part, axis, low, size), rest)
        return scatter(inside, shown[axis], folded(borders, rest), axis, add=True)

    return folded(g, list(shown))
