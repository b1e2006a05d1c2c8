"""Elementwise composites. They have names so that ONNX and fused epilogues can recognize them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..graph import Type, Value
from .base import Primitive, float_dtype, like_first
from .elementwise import erf, exp, expm1, log1p, maximum, minimum, relu, sigmoid, tanh, where


def _float_like(x: Value, **attrs: Any) -> Type:
    return Type(x.shape, float_dtype(x))


def _composite(
    name: str, definition: Callable[..., Value], gradient: Any = None, infer: Any = _float_like
) -> Primitive:
    composite = Primitive(name, infer)
    composite.definition, composite.gradient = definition, gradient
    return composite


def _normal_cdf(x: Value) -> Value:
    return 0.5 * (1 + erf(x * math.sqrt(0.5)))


gelu = _composite(
    "gelu",
    lambda x: x * _normal_cdf(x),
    lambda g, y, x: g * (_normal_cdf(x) + x * exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))),
)
gelu_tanh = _composite(
    "gelu_tanh", lambda x: 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
)
softplus = _composite("softplus", lambda x: relu(x) + log1p(exp(-abs(x))), lambda g, y, x: g * sigmoid(x))
leaky_relu = _composite(
    "leaky_relu",
    lambda x, slope: where(x > 0, x, x * slope),
    lambda g, y, x, slope: where(x > 0, g, g * slope),
)
elu = _composite(
    "elu",
    lambda x, alpha: where(x > 0, x, alpha * expm1(x)),
    lambda g, y, x, alpha: where(x > 0, g, g * (y + alpha)),
)
# `low` and `high` are numbers. The gradient passes at the bounds themselves.
clip = _composite(
    "clip",
    lambda x, low, high: minimum(maximum(x, low), high),
    lambda g, y, x, low, high: where((x >= low) & (x <= high), g, 0),
    like_first,
)
silu = _composite("silu", lambda x: x * sigmoid(x))
hard_swish = _composite("hard_swish", lambda x: x * (clip(x + 3, low=0, high=6) * (1 / 6)))
