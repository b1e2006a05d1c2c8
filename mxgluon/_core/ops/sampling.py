"""Draws from the standard distributions, built from the one uniform primitive.

A program cannot loop until it succeeds, so a rejection sampler makes a fixed number of proposals for each
draw and keeps the first that is accepted. The counts leave under one draw in 1e9 with none.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import primitives as p
from ..graph import DType, Shape, Size, Value, product
from ..graph.dtype import float32, float64, int64

_BITS = 24  # in each number of the primitive


def uniform(shape: Shape, dtype: DType = float32) -> Value:
    """Uniform in [0, 1). A half-precision dtype may round to 1."""
    draws = p.cast(p.reshape(p.random_uniform(product(shape)), shape), dtype)
    return draws + p.cast(uniform(shape), dtype) * 2.0**-_BITS if dtype is float64 else draws


def integers(shape: Shape) -> Value:
    """Uniform int64 in [0, 2**63)."""
    high, middle, low = (p.cast(uniform(shape) * 2.0**bits, int64) for bits in (63 - 2 * _BITS, _BITS, _BITS))
    return (high * 2**_BITS + middle) * 2**_BITS + low


def exponential(shape: Shape, dtype: DType = float32) -> Value:
    """Exponential with mean 1."""
    return p.cast(-p.log1p(-uniform(shape, dtype.wide)), dtype)


def normal(shape: Shape, dtype: DType = float32) -> Value:
    """Normal with mean 0 and variance 1, by the Box-Muller transform."""
    radius = p.sqrt(2 * exponential(shape, dtype.wide))
    return p.cast(radius * p.cos(2 * math.pi * uniform(shape, dtype.wide)), dtype)


def _first_accepted(propose: Callable[[], tuple[Value, Value]], rounds: int, fallback: Value) -> Value:
    result = fallback
    for _ in range(rounds):
        candidate, accepted = propose()
        result = p.where(accepted, candidate, result)
    return result


def gamma(alpha: Value) -> Value:
    """Gamma with scale 1, one for each of the shape parameters, by Marsaglia and Tsang's method."""
    small = alpha < 1
    d = p.where(small, alpha + 1, alpha) - 1 / 3

    def propose() -> tuple[Value, Value]:
        z = normal(alpha.shape, alpha.dtype)
        step = z / p.sqrt(9 * d)
        valid = step > -1
        step = p.where(valid, step, 0)
        growth = step * (3 + step * (3 + step))  # (1 + step)**3 - 1, with no cancellation for a large alpha
        bound = 0.5 * z * z + d * (3 * p.log1p(step) - growth)
        return d * (1 + growth), valid & (-exponential(alpha.shape, alpha.dtype) < bound)

    boost = p.where(small, p.exp(-exponential(alpha.shape, alpha.dtype) / alpha), 1)
    return p.where(alpha >= 0, _first_accepted(propose, 7, d) * boost, math.nan)


def _poisson_by_inversion(shape: Shape, rate: Value) -> Value:
    mass = p.exp(-rate)
    total, drawn, count = mass, uniform(shape, float64), p.full(shape, 0, float64)
    for k in range(1, 38):
        count = p.where(drawn >= total, k, count)
        mass = mass * rate / k
        total = total + mass
    return count


def _poisson_by_rejection(shape: Shape, rate: Value) -> Value:
    """Hörmann's transformed rejection."""
    b = 0.931 + 2.53 * p.sqrt(rate)
    a = -0.059 + 0.02483 * b

    def propose() -> tuple[Value, Value]:
        u = p.cast(uniform(shape), float64) - 0.5
        edge = 0.5 - abs(u)
        k = p.floor((2 * a / edge + b) * u + rate + 0.43)
        height = uniform(shape) * p.cast((1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b), float32)
        return k, (k >= 0) & (height < p.exp(p.cast(k * p.log(rate) - rate - p.lgamma(k + 1), float32)))

    return _first_accepted(propose, 15, p.floor(rate))


def poisson(shape: Shape, rate: Value) -> Value:
    """Poisson, with rates that broadcast to `shape`."""
    exact, number = p.cast(p.stop_gradient(rate), float64), rate.made_by(p.scalar_p)
    if number:  # A guard spares the method that is not needed.
        drawn = (_poisson_by_inversion if number.attrs["value"] < 10 else _poisson_by_rejection)(shape, exact)
    else:
        low, high = p.minimum(exact, 10), p.maximum(exact, 10)
        drawn = p.where(exact < 10, _poisson_by_inversion(shape, low), _poisson_by_rejection(shape, high))
    return p.cast(p.where(exact >= 0, drawn, math.nan), rate.dtype)


def categorical(weights: Value, draws: Shape) -> Value:
    """int64 classes, in proportion to the weights along the last axis, which `draws` replaces."""
    *batch, classes = weights.shape
    totals = p.cumsum(p.reshape(p.cast(weights, float64), (product(batch), classes)), 1)
    targets = uniform((product(batch), product(draws)), float64) * p.narrow(totals, 1, classes - 1, 1)
    return p.reshape(p.minimum(p.count_below(totals, targets, inclusive=True), classes - 1), (*batch, *draws))


def permutation(size: Size) -> Value:
    """The int64 numbers below `size`, in random order."""
    return p.argsort(uniform((size,), float64), 0)
