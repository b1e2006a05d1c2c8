"""Group normalization of (samples, channels, ...) data. Instance norm has a group for each channel."""

from __future__ import annotations

from typing import Any

from ..graph import Size, Type, Value, product
from .base import float_dtype, primitive
from .elementwise import sqrt
from .layout import along, reshape, zeros_like
from .normalization import moments
from .reduction import mean, reduce

__all__ = ["group_norm", "group_norm_grad"]


@primitive
def group_norm(x: Value, gamma: Value, beta: Value, *, groups: Size, eps: float) -> list[Type]:
    """The result, and the mean and the biased variance of each group of each sample.

    `gamma` and `beta` have an entry for each channel. All three inputs are float32, or all float64.
    """
    statistic = Type((x.shape[0], groups), float_dtype(x, gamma, beta))
    return [x.type, statistic, statistic]


@primitive
def group_norm_grad(g: Value, x: Value, gamma: Value, *statistics: Value, eps: float) -> list[Type]:
    """The gradient of `x`, and each sample's terms of the gradients of gamma and beta."""
    terms = Type(x.shape[:2], x.dtype)
    return [x.type, terms, terms]


def _grouped(x: Value, groups: Size) -> Value:
    members = 1 if groups is x.shape[1] else x.shape[1] // groups
    return reshape(x, (x.shape[0], groups, members * product(x.shape[2:])))


def _spread(statistic: Value) -> Value:
    return reshape(statistic, (*statistic.shape, 1))


def _deviation(x: Value, centre: Value) -> Value:
    distance = _grouped(x, centre.shape[1]) - _spread(centre)
    return distance - mean(distance, [2], keepdims=True)  # The stored mean is rounded.


@group_norm.define
def _(x: Value, gamma: Value, beta: Value, groups: Size, eps: float) -> list[Value]:
    centred, centre, variance = moments(_grouped(x, groups), [2])
    normal = reshape(centred * (1 / sqrt(variance + eps)), x.shape)
    y = normal * along(gamma, 1, x.ndim) + along(beta, 1, x.ndim)
    return [y, *(reshape(statistic, statistic.shape[:2]) for statistic in (centre, variance))]


@group_norm_grad.define
def _(g: Value, x: Value, gamma: Value, centre: Value, variance: Value, eps: float) -> list[Value]:
    inverse = 1 / sqrt(_spread(variance) + eps)
    normal, h = _deviation(x, centre) * inverse, _grouped(g * along(gamma, 1, x.ndim), centre.shape[1])
    dx = (h - mean(h, [2], keepdims=True) - normal * mean(h * normal, [2], keepdims=True)) * inverse
    terms = (reduce(part, "sum", range(2, x.ndim)) for part in (g * reshape(normal, x.shape), g))
    return [reshape(dx, x.shape), *terms]


@group_norm.define_gradient
def _(gs: Any, ys: Any, x: Value, gamma: Value, beta: Value, groups: Size, eps: float) -> list[Value]:
    g, of_mean, of_variance = gs
    dx, *terms = group_norm_grad(zeros_like(x) if g is None else g, x, gamma, *ys[1:], eps=eps)
    dx = _grouped(dx, groups) if of_mean is not None or of_variance is not None else dx
    if of_mean is not None:
        dx = dx + _spread(of_mean) / dx.shape[2]
    if of_variance is not None:
        dx = dx + _spread(of_variance) * 2 / dx.shape[2] * _deviation(x, ys[1])
    return [reshape(dx, x.shape), *(reduce(part, "sum", [0]) for part in terms)]
