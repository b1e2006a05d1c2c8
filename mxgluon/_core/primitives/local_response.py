"""Local response normalization, across the channels on axis 1."""

from __future__ import annotations

from typing import Any

from ..graph import Type, Value
from .base import float_dtype, primitive
from .elementwise import exp, log
from .layout import narrow, pad, replaced
from .resampling import total

__all__ = ["local_response", "local_response_grad"]


def _window_sums(x: Value, window: int) -> Value:
    margin = replaced([0] * x.ndim, 1, window // 2)
    padded = pad(x, margin, margin)
    return total(narrow(padded, 1, offset, x.shape[1]) for offset in range(window))


@primitive
def local_response(x: Value, **attrs: Any) -> Type:
    """`x / (knorm + alpha * s) ** beta`, where `s` is the mean square over an odd `window` of channels."""
    return Type(x.shape, float_dtype(x))


@local_response.define
def _(x: Value, alpha: float, beta: float, knorm: float, window: int) -> Value:
    return x * exp(log(knorm + _window_sums(x * x, window) * (alpha / window)) * -beta)


@primitive
def local_response_grad(x: Value, g: Value, **attrs: Any) -> Type:
    return x.type


@local_response_grad.define
def _(x: Value, g: Value, alpha: float, beta: float, knorm: float, window: int) -> Value:
    scale = knorm + _window_sums(x * x, window) * (alpha / window)
    direct = g * exp(log(scale) * -beta)
    return direct - x * _window_sums(direct * x / scale, window) * (2 * alpha * beta / window)


local_response.define_gradient(lambda g, y, x, **attrs: local_response_grad(x, g, **attrs))
