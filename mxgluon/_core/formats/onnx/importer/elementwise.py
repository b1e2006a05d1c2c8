"""Rules for functions of single elements: arithmetic, activations, casts and random numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy

from .... import primitives as p
from ....graph import DType, Value
from ....graph.dtype import boolean, float32, float64, int64
from ....ops.activation import LeakyReLU
from ....ops.arguments import as_value, choice
from ....ops.sampling import normal, uniform
from ....transforms.patterns import literal
from .rules import element_type, rule
from .sizes import integers


def _in_floats(function: Callable[[Value], Value], x: Value) -> Value:
    return function(x) if x.dtype.is_float else p.cast(function(p.cast(x, float64)), x.dtype)


_PLAIN: dict[str, Callable[..., Value]] = {
    "Abs": p.absolute,
    "Acos": p.acos,
    "Acosh": p.acosh,
    "Add": p.add,
    "And": p.bit_and,
    "Asin": p.asin,
    "Asinh": p.asinh,
    "Atanh": p.atanh,
    "BitwiseAnd": p.bit_and,
    "BitwiseNot": p.invert,
    "BitwiseOr": p.bit_or,
    "BitwiseXor": p.bit_xor,
    "Ceil": p.ceil,
    "Celu": lambda x, alpha=1.0: p.where(x > 0, x, alpha * p.expm1(p.minimum(x, 0) / alpha)),
    "Cos": p.cos,
    "Cosh": p.cosh,
    "Div": p.div,
    "Elu": lambda x, alpha=1.0: p.elu(x, alpha=alpha),
    "Equal": p.eq,
    "Erf": lambda x: _in_floats(p.erf, x),
    "Exp": p.exp,
    "Expm1": p.expm1,
    "Floor": p.floor,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: p.clip(x * alpha + beta, low=0, high=1),
    "HardSwish": p.hard_swish,
    "Identity": lambda x: x,
    "IsNaN": lambda x: p.ne(x, x),
    "LeakyRelu": lambda x, alpha=0.01: p.leaky_relu(x, slope=alpha),
    "Less": p.lt,
    "LessOrEqual": p.le,
    "Log": p.log,
    "Log1p": p.log1p,
    "Max": lambda *xs: functools.reduce(p.maximum, xs),
    "Mean": lambda *xs: p.cast(p.total(map(p.wide, xs)) / len(xs), xs[0].dtype),
    "Min": lambda *xs: functools.reduce(p.minimum, xs),
    "Mish": lambda x: x * p.tanh(p.softplus(x)),
    "Neg": p.neg,
    "Not": p.invert,
    "Or": p.bit_or,
    "Reciprocal": lambda x: 1 / x,
    "Relu": p.relu,
    "Round": p.round_even,
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: p.elu(x, alpha=alpha) * gamma,
    "Sigmoid": p.sigmoid,
    "Sign": p.sign,
    "Sin": p.sin,
    "Sinh": p.sinh,
    "Softplus": p.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqrt": p.sqrt,
    "Sub": p.sub,
    "Sum": lambda *xs: p.total(xs),
    "SwiGLU": lambda a, b, alpha=1.0: a * p.sigmoid(a * alpha) * b,
    "Swish": lambda x, alpha=1.0: x * p.sigmoid(x * alpha),
    "Tan": p.tan,
    "Tanh": p.tanh,
    "ThresholdedRelu": lambda x, alpha=1.0: p.where(x > alpha, x, 0),
    "Where": p.where,
    "Xor": p.bit_xor,
}
for _name, _function in _PLAIN.items():
    rule(_name)(_function)


@rule("PRelu")
def _(x: Value, slope: Value, opset: int) -> Value:
    return p.where(x < 0, x * (p.along(slope, 1, x.ndim) if opset < 7 and slope.ndim == 1 else slope), x)


@rule("Shrink")
def _(x: Value, bias: float = 0.0, lambd: float = 0.5) -> Value:
    return _in_floats(lambda x: p.where(x < -lambd, x + bias, p.where(x > lambd, x - bias, 0)), x)


@rule("Gelu")
def _(x: Value, approximate: str = "none") -> Value:
    return LeakyReLU.body(
        x, act_type=choice("approximate", approximate, {"none": "gelu", "tanh": "gelu_tanh"})
    )


@rule("Pow", settings=[1])
def _(x: Value, exponent: Value) -> Value:
    dtype = x.dtype
    if exponent.dtype is not dtype:  # The exponent must keep its value.
        dtype = x.dtype.wide if x.dtype.is_float else float64 if exponent.dtype.is_float else int64
    return p.cast(p.cast(x, dtype) ** p.cast(exponent, dtype), x.dtype)


@rule("Mod")
def _(a: Value, b: Value, fmod: int = 0) -> Value:
    if not choice("fmod", fmod, (0, 1)):
        return a % b
    if not a.dtype.is_float:
        return a - a / b * b
    rest = abs(a) % abs(b)
    return p.where(a < 0, -rest, rest)


@rule("BitShift")
def _(x: Value, count: Value, direction: str) -> Value:
    bits, whole = 8 * x.dtype.itemsize, p.cast(x, int64)
    count = p.cast(count, int64)
    count = p.where((count < 0) | (count > bits), bits, count)
    # In three steps, since the whole power of two may not fit.
    factors = [p.gather(p.constant(2 ** numpy.arange(23)), (count + i) / 3) for i in range(3)]
    for factor in factors:
        is_left = choice("direction", direction, {"LEFT": True, "RIGHT": False})
        whole = whole * factor if is_left else (whole - whole % factor) / factor
    return p.cast(whole, x.dtype)


@rule("IsInf")
def _(x: Value, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    above, below = (p.scalar(flag, boolean) for flag in (detect_positive, detect_negative))
    return (p.eq(x, math.inf) & above) | (p.eq(x, -math.inf) & below)


@rule("Clip", settings=[1, 2])
def _(x: Value, min: Any = None, max: Any = None, *, opset: int) -> Value:
    if 6 <= opset < 11:  # The attributes have defaults.
        largest = float(numpy.finfo("float32").max)
        min, max = -largest if min is None else min, largest if max is None else max
    low, high = (literal(bound) if isinstance(bound, Value) else bound for bound in (min, max))
    if low is not None and high is not None:
        return p.clip(x, low=low, high=high)
    x = x if min is None else p.maximum(x, min)
    return x if max is None else p.minimum(x, max)


def _convert(x: Value, dtype: DType) -> Value:
    # Folded, so that patterns and kernels still see a number.
    if dtype.is_float and x.dtype.wide is float32 and (number := literal(x)) is not None:
        return p.reshape(p.scalar(number, dtype), x.shape) if dtype.wide is dtype else p.cast(x, dtype)
    return p.cast(x, dtype)


# `saturate` and `round_mode` concern only 8-bit floats.
rule("Cast")(lambda x, to, saturate=1, round_mode="up": _convert(x, element_type(to)))
rule("CastLike")(lambda x, like, saturate=1, round_mode="up": _convert(x, like.dtype))


# Random numbers come from our generator, so `mx.random.seed` decides them and a node's `seed` does not.


@rule("Dropout", settings=[1])
def _(
    x: Value, ratio: Any = None, training: Value | None = None, is_test: int = 1, seed: int = 0, *, opset: int
) -> list[Value]:
    mask_dtype = boolean if opset >= 10 else x.dtype
    if is_test and (training is None or not integers(training)[0]):
        return [x, p.full(x.shape, 1, mask_dtype)]
    ratio = as_value(0.5 if ratio is None else ratio, float32)
    kept = uniform(x.shape) >= ratio
    return [p.where(kept, x * p.cast(1 / (1 - ratio), x.dtype), 0), p.cast(kept, mask_dtype)]


@rule("Bernoulli")
def _(x: Value, dtype: int = 0, seed: float = 0) -> Value:
    # Not through ONNX's definition, which gives 1 with the opposite probability.
    return p.cast(uniform(x.shape, x.dtype.wide) < p.wide(x), element_type(dtype) if dtype else x.dtype)


@rule("RandomUniform")
def _(shape: Any, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float = 0) -> Value:
    return uniform(tuple(shape), element_type(dtype)) * (high - low) + low


@rule("RandomNormal")
def _(shape: Any, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float = 0) -> Value:
    return normal(tuple(shape), element_type(dtype)) * scale + mean


@rule("RandomUniformLike")
def _(x: Value, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float = 0) -> Value:
    return uniform(x.shape, element_type(dtype) if dtype else x.dtype) * (high - low) + low


@rule("RandomNormalLike")
def _(x: Value, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float = 0) -> Value:
    return normal(x.shape, element_type(dtype) if dtype else x.dtype) * scale + mean
