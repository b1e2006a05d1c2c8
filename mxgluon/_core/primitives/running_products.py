"""Running products, and the linear recurrence that is their gradient."""

from __future__ import annotations

from ..graph import Type, Value
from .base import common_dtype, primitive
from .layout import narrow, pad, replaced

__all__ = ["cumprod"]


@primitive
def cumprod(factors: Value, *terms: Value, axis: int, backwards: bool) -> Type:
    """`y[i] = y[i - 1] * factors[i]` along `axis`, from one. Given `terms`, it adds `terms[i]`, from zero."""
    return Type(factors.shape, common_dtype(factors, *terms))


def _delayed(x: Value, axis: int, steps: int, fill: int, backwards: bool) -> Value:
    nothing = [0] * x.ndim
    kept, gap = narrow(x, axis, steps * backwards, x.shape[axis] - steps), replaced(nothing, axis, steps)
    return pad(kept, nothing, gap, fill) if backwards else pad(kept, gap, nothing, fill)


@cumprod.define
def _(factors: Value, *terms: Value, axis: int, backwards: bool) -> Value:
    reach = 1
    while reach < factors.shape[axis]:  # Each round doubles how many steps an element holds.
        terms = tuple(x + factors * _delayed(x, axis, reach, 0, backwards) for x in terms)
        factors = factors * _delayed(factors, axis, reach, 1, backwards)
        reach *= 2
    return terms[0] if terms else factors


@cumprod.define_gradient
def _(g: Value, y: Value, factors: Value, *terms: Value, axis: int, backwards: bool) -> list[Value]:
    # Nothing is divided, so a factor may be zero.
    if factors.shape[axis] == 0:
        return [g] * (1 + len(terms))
    total = cumprod(_delayed(factors, axis, 1, 0, not backwards), g, axis=axis, backwards=not backwards)
    return [total * _delayed(y, axis, 1, 0 if terms else 1, backwards), *(total for _ in terms)]
